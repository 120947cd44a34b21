//! The store as tasks share it. Every change to it is announced.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use super::trigger::{Listeners, Trigger};
use crate::api::{Key, Kind};
use crate::facts::{Change, Coverage, Entry, Store, Unreadable};

/// Cheap to clone.
#[derive(Clone)]
pub struct SharedStore {
    store: Arc<RwLock<Store>>,
    /// For each kind that is being listed, the answers to our writes since the list began. Lock it before the store.
    written_during_list: Arc<Mutex<HashMap<Kind, HashMap<Key, Entry>>>>,
    pub listeners: Listeners,
}

impl SharedStore {
    pub fn new(store: Store) -> SharedStore {
        SharedStore {
            store: Arc::new(RwLock::new(store)),
            written_during_list: Arc::default(),
            listeners: Listeners::default(),
        }
    }

    /// May be taken again while it is held. Hold it briefly, and never across an await.
    pub fn read(&self) -> RwLockReadGuard<'_, Store> {
        self.store.read_recursive()
    }

    pub(super) fn put(&self, entry: Entry) {
        self.announce(self.modify(|store| store.put(entry)));
    }

    pub(super) fn put_unreadable(&self, object: Unreadable) {
        self.announce(self.modify(|store| store.put_unreadable(object)));
    }

    /// Call it before the list is requested.
    pub(super) fn begin_list(&self, kind: Kind) {
        self.written_during_list.lock().insert(kind, HashMap::new());
    }

    /// Stores a listed object. It replaces what is held even at a lower resource version, as after an etcd restore.
    /// Only a write of ours since the list began can really be newer.
    pub(super) fn put_listed(&self, listed: Entry) {
        let mut lists = self.written_during_list.lock();
        let written = lists.get_mut(&listed.kind()).and_then(|written| written.remove(&listed.key()));
        let newer = written.filter(|written| written.uid() == listed.uid() && written.version() > listed.version());
        let trigger = self.modify(|store| store.replace(newer.unwrap_or(listed)));
        drop(lists);
        self.announce(trigger);
    }

    pub(super) fn end_list(&self, kind: Kind) {
        self.written_during_list.lock().remove(&kind);
    }

    /// Stores the answer to a write of ours, so that the next pass does not act on the state before it. An object that
    /// is not held is not added: the watch may have seen it deleted since that write.
    pub(super) fn update(&self, entry: Entry) {
        let (mut lists, mut store) = (self.written_during_list.lock(), self.store.write());
        let (kind, key) = (entry.kind(), entry.key());
        if store.entry(kind, &key).is_none_or(|known| known.uid() != entry.uid()) {
            return;
        }
        if let Some(written) = lists.get_mut(&kind)
            && written.get(&key).is_none_or(|earlier| earlier.version() < entry.version())
        {
            written.insert(key, entry.clone());
        }
        let change = store.put(entry);
        drop((lists, store));
        self.announce(change.map(Trigger::Object));
    }

    pub(super) fn remove(&self, kind: Kind, key: &Key) {
        self.announce(self.modify(|store| store.remove(kind, key)));
    }

    pub(super) fn set_coverage(&self, kind: Kind, coverage: Coverage) {
        if self.read().coverage(kind) != coverage {
            self.store.write().set_coverage(kind, coverage);
            self.listeners.announce(&Trigger::Coverage);
        }
    }

    /// Changes what is kept for topologies, which is derived from objects and so is not announced.
    pub(super) fn change_topologies(&self, change: impl FnOnce(&mut Store)) {
        change(&mut self.store.write());
    }

    /// Changes one object, and gives what is to be announced once no lock is held.
    fn modify(&self, change: impl FnOnce(&mut Store) -> Option<Change>) -> Vec<Trigger> {
        let mut store = self.store.write();
        let unreadable = store.count_unreadable();
        let change = change(&mut store).map(Trigger::Object);
        change.into_iter().chain((store.count_unreadable() != unreadable).then_some(Trigger::Coverage)).collect()
    }

    fn announce(&self, trigger: impl IntoIterator<Item = Trigger>) {
        trigger.into_iter().for_each(|trigger| self.listeners.announce(&trigger));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const KIND: Kind = Kind::Namespace;

    fn namespace(version: u64, team: &str) -> Entry {
        let meta = json!({"name": "n", "uid": "u", "resourceVersion": version.to_string(), "labels": {"team": team}});
        Entry::read(KIND, json!({"metadata": meta})).unwrap()
    }

    /// What is held after a list, given what was held before it and what we wrote meanwhile.
    fn after_list(held: Entry, written: Option<Entry>, listed: Entry) -> Entry {
        let store = SharedStore::new(Store::default());
        store.put(held);
        store.begin_list(KIND);
        written.into_iter().for_each(|entry| store.update(entry));
        store.put_listed(listed);
        store.read().entry(KIND, &Key::global("n")).unwrap().clone()
    }

    #[test]
    fn a_list_replaces_what_is_held_at_any_version() {
        for version in [8, 9, 10] {
            assert_eq!(after_list(namespace(9, "old"), None, namespace(version, "new")), namespace(version, "new"));
        }
    }

    #[test]
    fn a_list_does_not_undo_a_write_that_overtook_it() {
        // The second is held from before a restore.
        for held in [namespace(3, "a"), namespace(9, "a")] {
            assert_eq!(after_list(held, Some(namespace(5, "ours")), namespace(4, "a")), namespace(5, "ours"));
        }
        assert_eq!(after_list(namespace(3, "a"), Some(namespace(5, "ours")), namespace(6, "b")), namespace(6, "b"));
    }

    #[test]
    fn a_list_that_shows_nothing_new_wakes_nothing() {
        let mut store = Store::default();
        store.put(namespace(3, "a"));
        assert!(store.replace(namespace(3, "a")).is_none());
    }
}
