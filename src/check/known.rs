//! The facts of one run: what was known beforehand, with the files laid over it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::Manifests;
use super::secrets::Secret;
use crate::api::{AnyObject, Key, Kind, ProxmoxRegion};
use crate::facts::inventory::Inventory;
use crate::facts::{Credentials, Estate, Remote, Sight, Source};

/// What is known besides the files. By default nothing is, and what the files lack is unknown rather than absent.
#[derive(Default)]
pub struct Known {
    pub(super) estate: Estate,
    /// The cluster's own version of each object that the files replace.
    pub(super) replaced: HashMap<(Kind, Key), AnyObject>,
    /// Each for the region or the Secret of that name; the one under the empty name is for all others.
    pub inventories: HashMap<String, Arc<Inventory>>,
    /// Those of the names that the rules asked for.
    pub(super) consulted: RefCell<BTreeSet<String>>,
    /// What was learnt by asking the cluster and Proxmox.
    pub(super) fetched: HashMap<Source, (Credentials, Sight)>,
    /// Nobody waits for the verdict any more, so the work may end unfinished.
    pub(super) abandoned: CancellationToken,
    /// What the rules asked about, and whether they wanted its inventory too.
    pub(super) wanted: RefCell<BTreeMap<Source, bool>>,
}

impl Known {
    /// Lays the files' objects over the estate, as applying them would.
    pub fn apply(&mut self, manifests: &Manifests) {
        for (kind, key) in manifests.index.keys() {
            if let Some(old) = self.estate.remove(*kind, key).and_then(|change| change.before) {
                self.replaced.insert((*kind, key.clone()), old.object());
            }
        }
        for entry in manifests.subjects.iter().filter_map(|subject| subject.entry.clone()) {
            if self.abandoned.is_cancelled() {
                return;
            }
            self.estate.put(entry);
        }
    }

    pub(super) fn secret_of(&self, source: &Source) -> Option<Key> {
        match source {
            Source::Secret(key) => Some(key.clone()),
            Source::Region(name) => {
                Some(self.estate.get::<ProxmoxRegion>(&Key::global(name))?.spec.credentials_ref.key(""))
            }
            Source::Process => None,
        }
    }

    fn given_inventory(&self, source: &Source) -> Option<&Arc<Inventory>> {
        let name = match source {
            Source::Region(name) | Source::Secret(Key { name, .. }) => name,
            Source::Process => "",
        };
        let Some(named) = self.inventories.get(name) else { return self.inventories.get("") };
        self.consulted.borrow_mut().insert(name.to_owned());
        Some(named)
    }

    /// The names of the inventories that no verdict has drawn on. With a slip in one, its rules silently do not run.
    pub fn unused_inventories(&self) -> impl Iterator<Item = &str> {
        self.inventories
            .keys()
            .map(String::as_str)
            .filter(|name| !name.is_empty() && !self.consulted.borrow().contains(*name))
    }
}

/// Answers the rules from memory. It never dials anything.
pub(super) struct Answers<'a> {
    pub known: &'a Known,
    pub secrets: &'a HashMap<Key, Secret>,
}

impl Answers<'_> {
    fn fetched(&self, source: &Source, wants_sight: bool) -> Option<&(Credentials, Sight)> {
        *self.known.wanted.borrow_mut().entry(source.clone()).or_default() |= wants_sight;
        self.known.fetched.get(source)
    }
}

impl Remote for Answers<'_> {
    /// The reader has all these objects before them, and who will apply the files is not known.
    fn may_read(&self, _kind: Kind, _key: &Key) -> bool {
        true
    }

    fn credentials(&self, source: &Source) -> Credentials {
        let from_files = || {
            let key = self.known.secret_of(source)?;
            Some(self.secrets.get(&key)?.credentials(&key))
        };
        self.fetched(source, false).map(|fetched| fetched.0.clone()).or_else(from_files).unwrap_or(Credentials::Unknown)
    }

    fn sight(&self, source: &Source) -> Sight {
        match self.known.given_inventory(source) {
            Some(inventory) => Sight::Seen(inventory.clone()),
            None => self.fetched(source, true).map_or(Sight::Unknown, |fetched| fetched.1.clone()),
        }
    }
}
