//! Facts that take a request to learn. Whoever runs the rules supplies what it has, and may note what was asked for.

use std::sync::Arc;

use super::inventory::{Inventory, VmDetails};
use super::{CredentialSource, Store};
use crate::api::{Key, Kind};

#[derive(Clone, Debug, PartialEq)]
pub enum Credentials {
    Unknown,
    /// Why there are none, as a sentence for the user.
    Missing(Arc<str>),
    /// The API URL in its normal form: equal text is the same Proxmox.
    Found {
        url: Arc<str>,
    },
}

#[derive(Clone, Debug)]
pub enum InventoryState {
    /// Nobody has looked, or there are no credentials to look with.
    Unknown,
    /// Why Proxmox could not be read, as a sentence for the user.
    Unreachable(Arc<str>),
    Seen(Arc<Inventory>),
}

pub trait Remote {
    /// Whether whoever will read the findings may read this object. False when not known.
    fn may_read(&self, kind: Kind, key: &Key) -> bool;

    fn credentials(&self, source: &CredentialSource) -> Credentials;

    fn inventory_state(&self, source: &CredentialSource) -> InventoryState;

    /// A VM that the source's inventory lists.
    fn vm(&self, _source: &CredentialSource, _vmid: u32) -> Option<Arc<VmDetails>> {
        None
    }

    /// The store lacks an object that may have been created a moment ago. An empty name stands for any in the namespace.
    fn missed(&self, _kind: Kind, _key: &Key) {}

    /// The store lacks its copy of a template that this ClusterClass names.
    fn missed_templates(&self, _class: &Key) {}

    /// Whether the object comes from files, so that what is applied with it is at hand.
    fn is_from_files(&self) -> bool {
        false
    }

    /// Whether the source's inventory is the one that was given for all.
    fn has_common_inventory(&self, _source: &CredentialSource) -> bool {
        false
    }

    /// If those files lack this Secret: the ones in its namespace that could hold Proxmox credentials.
    fn secrets_besides(&self, _secret: &Key) -> Vec<Key> {
        Vec::new()
    }

    /// A denial rests on the store's copy of this object, or on there being none.
    fn relies_on(&self, _kind: Kind, _key: &Key) {}

    /// Something is taken to be absent from the source's inventory, but a `NoAccess` on this ACL path could hide it.
    fn doubt(&self, _source: &CredentialSource, _acl_path: &str) {}
}

#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub store: &'a Store,
    pub remote: &'a dyn Remote,
}
