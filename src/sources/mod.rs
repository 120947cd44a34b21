//! Fills the facts from watches and inventories.

mod changes;
mod kube;
pub mod proxmox;

pub use self::changes::{Changes, Listener, News, SharedEstate};
pub use self::kube::{FIELD_MANAGER, Kube, KubeError};
pub use self::proxmox::{NoAccess, Outage, Proxmoxes, Site, Snapshot};
