//! Fills the facts from watches and inventories.

mod changes;
mod kube;
pub mod proxmox;
mod validator;
mod watch;

pub use self::changes::{Listener, SharedStore, Trigger};
pub use self::kube::{FIELD_MANAGER, Kube, KubeError};
pub use self::proxmox::{InventoryCache, NoAccess, Proxmoxes};
pub use self::validator::{Reader, Validator};
pub use self::watch::{start_watches, synced};
