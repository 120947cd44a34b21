//! What rules and placement may know.
//!
//! A fact is present, absent or unknown. Kubernetes objects are in the [`Estate`]; whatever takes a request to learn is
//! behind [`Remote`].

mod entry;
mod estate;
mod holdings;
pub mod inventory;
mod remote;
mod targets;

pub use entry::{Entry, MachineRecord, Relation, Unreadable};
pub use estate::{Change, Coverage, Estate};
pub use holdings::Holdings;
pub use remote::{Credentials, Facts, Remote, Sight, Source};
pub use targets::{Target, infrastructure_of, targets};
