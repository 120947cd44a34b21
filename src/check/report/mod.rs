//! The findings of one run, and the four ways to print them.

mod diagnostic;
mod format;
mod github;
mod inert;
mod location;
mod sarif;
mod text;

#[cfg(test)]
mod tests;

pub use self::diagnostic::{Diagnostic, Report, SCHEMA, UNREADABLE, UNRENDERED};
pub use self::format::Format;
pub use self::location::Location;
