//! Faults that lie between the objects of a cluster.

pub mod built;
pub mod class;
pub mod cluster_network;
pub mod dns;
#[cfg(test)]
mod fit_tests;
pub mod fleet;
pub mod image;
mod image_names;
mod places;
pub mod pool_size;
pub mod provider_id;
pub mod quota;
pub mod references;
pub mod selector;
pub mod size;
pub mod spread;
pub mod subnet;
#[cfg(test)]
mod tests;
pub mod versions;
pub mod vip;
