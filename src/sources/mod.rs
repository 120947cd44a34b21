//! Fills the facts from watches and inventories.

mod changes;
mod judge;
mod kube;
pub mod proxmox;
mod watch;

pub use self::changes::{Changes, Listener, News, SharedEstate};
pub use self::judge::{Judge, Reader};
pub use self::kube::{FIELD_MANAGER, Kube, KubeError};
pub use self::proxmox::{NoAccess, Outage, Proxmoxes, Site, Snapshot};
pub use self::watch::{start_watches, synced};
