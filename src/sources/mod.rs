//! Fills the facts from watches and inventories.

mod changes;
mod kube;

pub use self::changes::{Changes, Listener, News, SharedEstate};
pub use self::kube::{FIELD_MANAGER, Kube, KubeError};
