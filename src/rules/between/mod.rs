//! Faults that lie between the objects of a cluster.

pub mod class;
pub mod cluster_network;
pub mod pool_size;
pub mod provider_id;
pub mod references;
pub mod selector;
#[cfg(test)]
mod tests;
pub mod versions;
pub mod vip;
