//! Validates manifests without a cluster.
//!
//! [`Manifests`] takes in files one at a time: each object is checked against its schema and typed, and its tree is
//! dropped. [`run`] then runs the rules with all of them as each other's facts, and parses a document again only if a
//! finding needs a position in it.

mod applied;
mod classes;
mod copies;
mod crd;
#[cfg(test)]
mod fit_tests;
mod foreign;
mod inputs;
mod json_schema;
mod known;
mod limits;
mod live;
mod manifests;
mod position;
mod private;
mod read;
mod report;
mod sealed;
mod secrets;
mod service;
mod sops;
mod unrendered;
mod verdict;

#[cfg(test)]
mod definition_tests;
#[cfg(test)]
mod tests;

pub use inputs::{Overlays, Selection, kustomize_build, load, load_crds};
pub use json_schema::json_schemas;
pub use known::Known;
pub use live::Live;
pub use manifests::Manifests;
pub use read::files;
pub use report::{Diagnostic, Format, Report, inert};
pub use service::router;
pub use verdict::run;

/// Where an object that names no namespace is taken to be, unless the caller knows better.
pub const DEFAULT_NAMESPACE: &str = "default";
