//! Holds other projects' objects to their CRDs, where those are at hand.
//!
//! A CRD may come after its objects, so [`Index`] only notes where both stand while the files are read. [`findings`] then
//! parses again what has to be validated.

mod cluster;
mod crd;
mod defaults;
mod findings;
mod index;
mod references;

#[cfg(test)]
mod tests;

pub use cluster::fetch_crds;
pub use findings::findings;
pub use index::Index;

/// The end of the name of every API group of Cluster API and its providers.
pub const CLUSTER_API: &str = "cluster.x-k8s.io";
