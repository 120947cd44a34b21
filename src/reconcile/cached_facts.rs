//! Asking the rules about conflicts between clusters, which takes their credentials but no inventory.

use std::cell::RefCell;
use std::collections::BTreeSet;

use futures::future::join_all;

use super::Context;
use crate::api::{Key, Kind};
use crate::facts::{CredentialSource, Credentials, Facts, InventoryState, Remote};
use crate::sources::Proxmoxes;

/// What `search` finds, once the credentials that it asks for are read. Gives `doubt` if some of those stay unknown.
pub async fn find_conflict<T>(
    context: &Context,
    search: impl Fn(Facts) -> Option<T>,
    doubt: impl FnOnce() -> T,
) -> Option<T> {
    let attempt = || {
        let remote = CachedCredentials { proxmoxes: &context.proxmoxes, unread: RefCell::default() };
        let found = search(Facts { store: &context.kube.store.read(), remote: &remote });
        (found, remote.unread.take())
    };
    let (found, unread) = attempt();
    if found.is_some() || unread.is_empty() {
        return found;
    }
    join_all(unread.iter().map(|source| context.proxmoxes.fetch_credentials(source))).await;
    let (found, unread) = attempt();
    found.or_else(|| (!unread.is_empty()).then(doubt))
}

/// Shows the rules no inventory, and notes the credentials that are not known.
struct CachedCredentials<'a> {
    proxmoxes: &'a Proxmoxes,
    unread: RefCell<BTreeSet<CredentialSource>>,
}

impl Remote for CachedCredentials<'_> {
    fn may_read(&self, _: Kind, _: &Key) -> bool {
        false
    }

    fn credentials(&self, source: &CredentialSource) -> Credentials {
        let credentials = Remote::credentials(self.proxmoxes, source);
        if credentials == Credentials::Unknown {
            self.unread.borrow_mut().insert(source.clone());
        }
        credentials
    }

    fn inventory_state(&self, _: &CredentialSource) -> InventoryState {
        InventoryState::Unknown
    }
}
