//! The estate as tasks share it, and news of what changes in it and in Proxmox.

use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use crate::api::{Key, Kind};
use crate::facts::inventory::Inventory;
use crate::facts::{Change, Coverage, Entry, Estate, Source};

pub enum News {
    Object(Change),
    /// Some kind was listed in full, or found not to be installed.
    Coverage,
    /// The credentials behind these sources changed, or whether their Proxmox answers, or what it shows.
    Proxmox {
        sources: Vec<Source>,
        /// None where there was or is no inventory.
        before: Option<Arc<Inventory>>,
        after: Option<Arc<Inventory>>,
    },
}

/// Called on the task that made the change, so it must be quick. It may read the estate.
pub type Listener = dyn Fn(&News) + Send + Sync;

/// Cheap to clone.
#[derive(Clone, Default)]
pub struct Changes {
    listeners: Arc<Mutex<Vec<Weak<Listener>>>>,
}

impl Changes {
    /// The listener hears all news for as long as its `Arc` lives.
    pub fn listen(&self, listener: &Arc<Listener>) {
        let mut listeners = self.listeners.lock();
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(Arc::downgrade(listener));
    }

    /// Call it with no lock held.
    pub fn announce(&self, news: &News) {
        let listeners: Vec<_> = self.listeners.lock().iter().filter_map(Weak::upgrade).collect();
        listeners.iter().for_each(|listener| listener(news));
    }
}

/// Cheap to clone.
#[derive(Clone)]
pub struct SharedEstate {
    estate: Arc<RwLock<Estate>>,
    pub changes: Changes,
}

impl SharedEstate {
    pub fn new(estate: Estate) -> SharedEstate {
        SharedEstate { estate: Arc::new(RwLock::new(estate)), changes: Changes::default() }
    }

    /// May be taken again while it is held. Hold it briefly, and never across an await.
    pub fn read(&self) -> RwLockReadGuard<'_, Estate> {
        self.estate.read_recursive()
    }

    pub(super) fn put(&self, entry: Entry) {
        let change = self.estate.write().put(entry);
        self.announce(change);
    }

    /// Takes in the answer to a write of ours, so that the next pass does not act on the state before it. Only the watch
    /// may add an object: this answer could be older than its deletion.
    pub(super) fn update(&self, entry: Entry) {
        let mut estate = self.estate.write();
        let is_known = estate.entry(entry.kind(), &entry.key()).is_some_and(|known| known.uid() == entry.uid());
        let change = if is_known { estate.put(entry) } else { None };
        drop(estate);
        self.announce(change);
    }

    pub(super) fn remove(&self, kind: Kind, key: &Key) {
        let change = self.estate.write().remove(kind, key);
        self.announce(change);
    }

    pub(super) fn set_coverage(&self, kind: Kind, coverage: Coverage) {
        if self.read().coverage(kind) != coverage {
            self.estate.write().set_coverage(kind, coverage);
            self.changes.announce(&News::Coverage);
        }
    }

    fn announce(&self, change: Option<Change>) {
        if let Some(change) = change {
            self.changes.announce(&News::Object(change));
        }
    }
}
