//! Finding out what is there. Nothing here changes Proxmox or Kubernetes.

pub mod adoption;
pub mod health;
mod situation;
mod vm;

pub use self::situation::Observation;
pub use self::vm::{connect, observe_vm};
