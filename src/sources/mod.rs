//! Fills the facts from watches and inventories.

mod changes;
mod judge;
mod kube;
pub mod proxmox;
mod watch;

pub use self::changes::{Listener, News, SharedEstate};
pub use self::judge::{Judge, Reader};
pub use self::kube::{FIELD_MANAGER, Kube, KubeError};
pub use self::proxmox::{NoAccess, Proxmoxes, Site};
pub use self::watch::{start_watches, synced};
