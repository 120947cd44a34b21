//! What a guest boots from: the NoCloud files for cloud-init, Talos or Ignition, and the ISO that carries them.

mod data;
mod error;
mod guest;
mod ignition;
mod image;
mod netplan;
mod network;
mod networkd;
mod nocloud;
#[cfg(test)]
mod tests;
mod yaml;

pub use data::{Data, Flavor};
pub use error::Error;
pub use guest::{Address, Dhcp, InstanceData, node_addresses};
pub use network::is_mac;
pub use nocloud::iso;
