//! Finds what a command line names, and tells the manifests in a repository from its other files.

mod build;
mod ignores;
mod kustomization;
mod load;
mod overlays;
mod patch;
mod templates;
mod walk;

#[cfg(test)]
mod tests;

pub use build::kustomize_build;
pub use load::{Selection, load, load_crds};
pub use overlays::Overlays;
