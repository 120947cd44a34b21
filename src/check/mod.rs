//! Judges manifests without a cluster.
