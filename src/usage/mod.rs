//! Where machines are, and how full the nodes, storages and pools. `plan` and `status` both show it.

mod figures;
mod location;
mod proxmoxes;
mod text;

pub use figures::{Changes, PoolFigures, StorageKey, Usage};
pub use location::Location;
pub use proxmoxes::{Proxmox, ProxmoxId, ProxmoxList};
pub use text::{gib, quorum_warning};
