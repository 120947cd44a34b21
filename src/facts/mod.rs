//! What the rules and the scheduler may know.
//!
//! A fact is present, absent or unknown. Kubernetes objects are in the [`Estate`]; whatever takes a request to learn is
//! behind [`Remote`].

mod entry;
mod estate;
mod holdings;
mod identity;
pub mod inventory;
mod ownership;
mod remote;

pub use entry::{Entry, MachineRecord, Relation, Unreadable};
pub use estate::{Change, Coverage, Estate};
pub use holdings::Holdings;
pub use identity::{ProxmoxIdentity, ProxmoxSet, same_proxmox};
pub use ownership::{Domain, infrastructure_of};
pub use remote::{Credentials, Facts, Remote, Sight, Source};
