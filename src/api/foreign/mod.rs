//! The few fields that we read of other projects' kinds. Each type reads every version that [`super::Kind`] lists.

/// Gives each struct what it needs to be read from whatever fields are there.
macro_rules! lenient {
    ($($item:item)*) => {
        $(#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)] #[serde(default, rename_all = "camelCase")] $item)*
    };
}

mod bootstrap;
mod cluster;
mod control_plane;
mod deployment;
mod ipam;
mod machine;
mod reference;
mod vip;

pub use bootstrap::*;
pub use cluster::*;
pub use control_plane::*;
pub use deployment::*;
pub use ipam::*;
pub use machine::*;
pub use reference::*;
pub use vip::{Announcer, Vip};

use super::{Object, Unread};

pub type Namespace = Object<Unread>;
