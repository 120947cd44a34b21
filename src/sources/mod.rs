//! Fills the facts from watches and inventories.

mod kube;
pub mod proxmox;
mod shared_store;
pub mod topologies;
mod trigger;
mod validator;
mod watch;
mod watched_object;

pub use self::kube::{FIELD_MANAGER, Kube, KubeError};
pub use self::proxmox::{InventoryCache, NoAccess, Proxmoxes};
pub use self::shared_store::SharedStore;
pub use self::trigger::{Listener, Trigger};
pub use self::validator::{Reader, Validator};
pub use self::watch::{start_watches, synced};
