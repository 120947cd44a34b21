//! The findings of one run, and the four ways to print them.

mod diagnostic;
mod format;
mod github;
pub mod inert;
mod location;
mod passed_over;
mod sarif;
mod text;

#[cfg(test)]
mod tests;

pub use self::diagnostic::{Diagnostic, ObjectField, Report, SCHEMA, UNREADABLE, UNRENDERED};
pub use self::format::Format;
pub use self::location::Location;
pub use self::passed_over::{PassedOver, SkipReason};
