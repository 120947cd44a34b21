//! Keeps copies of the templates that ClusterClasses name, and expands each topology whose objects are yet to be made.
//!
//! The watches keep no bootstrap text and read one version of each kind, so the templates are fetched apart.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::sleep;
use tracing::debug;

use super::{Kube, Listener, Trigger};
use crate::api::foreign::Cluster;
use crate::api::{Key, Kind};
use crate::facts::{Change, ClassTemplate, ExpandedCluster, Relation, Store};

const AT_ONCE: usize = 4;
/// For a template that exists but could not be read, as while its conversion webhook is starting.
const RETRY: Duration = Duration::from_secs(10);

/// What has changed since the last round.
#[derive(Default)]
struct Stale {
    classes: BTreeSet<Key>,
    clusters: BTreeSet<Key>,
}

impl Stale {
    /// Tells whether the change matters.
    fn note(&mut self, change: &Change, store: &Store) -> bool {
        let before = (self.classes.len(), self.clusters.len());
        match change.kind {
            Kind::Cluster if !change.linked(Relation::Class).is_empty() && change.is_edit() => {
                self.clusters.insert(change.key.clone());
            }
            // An expansion takes the name of the ProxmoxCluster that was made from it.
            Kind::ProxmoxCluster if change.sides().count() == 1 => {
                self.clusters.extend(change.sides().filter_map(|side| side.object().meta().topology_owner()));
            }
            Kind::ClusterClass if change.is_edit() => drop(self.classes.insert(change.key.clone())),
            kind if kind.is_for_classes() => {
                self.classes.extend(store.keys_linked(Kind::ClusterClass, Relation::Template, &change.key).cloned());
            }
            _ => {}
        }
        before != (self.classes.len(), self.clusters.len())
    }
}

/// It listens from the moment of the call, so that no object of the first lists is missed.
pub(super) fn run(kube: Kube) -> impl Future<Output = ()> {
    let (stale, changed) = (Arc::new(Mutex::new(Stale::default())), Arc::new(Notify::new()));
    let listener: Arc<Listener> = Arc::new({
        let (store, stale, changed) = (kube.store.clone(), stale.clone(), changed.clone());
        move |trigger| {
            if let Trigger::Object(change) = trigger
                && stale.lock().note(change, &store.read())
            {
                changed.notify_one();
            }
        }
    });
    kube.store.listeners.listen(&listener);
    async move {
        let _listening = listener;
        let mut unread = BTreeSet::new();
        loop {
            tokio::select! {
                () = changed.notified() => {}
                () = sleep(RETRY), if !unread.is_empty() => stale.lock().classes.append(&mut unread),
            }
            let Stale { classes, mut clusters } = std::mem::take(&mut *stale.lock());
            // These first, so that no slow template holds them up.
            expand_all(&kube, std::mem::take(&mut clusters)).await;
            if !classes.is_empty() {
                kube.store.change_topologies(Store::prune_templates);
            }
            for class in &classes {
                copy_templates(&kube, class).await;
                let store = kube.store.read();
                clusters.extend(store.keys_linked(Kind::Cluster, Relation::Class, class).cloned());
                if store.missing_templates(class).iter().any(|it| store.entry(it.kind, &it.key).is_some()) {
                    unread.insert(class.clone());
                }
            }
            expand_all(&kube, clusters).await;
        }
    }
}

async fn expand_all(kube: &Kube, clusters: BTreeSet<Key>) {
    for key in &clusters {
        let expanded = {
            let store = kube.store.read();
            let cluster = store.get::<Cluster>(key).filter(|cluster| cluster.awaits_its_objects());
            cluster.and_then(|cluster| ExpandedCluster::of(cluster, &store))
        };
        kube.store.change_topologies(|store| store.topologies.set_expanded(key, expanded));
        // The watches and the reconcilers share this thread.
        tokio::task::yield_now().await;
    }
}

/// Fetches the templates of a class that the store has no copy of.
pub(super) async fn copy_templates(kube: &Kube, class: &Key) {
    let missing = kube.store.read().missing_templates(class);
    for (template, object) in fetch(kube, missing).await {
        kube.store.change_topologies(|store| store.topologies.put_template(template, object));
    }
}

/// Those that can be read. Without the others a topology is judged in part.
pub async fn fetch(kube: &Kube, templates: Vec<ClassTemplate>) -> Vec<(ClassTemplate, Value)> {
    let fetch_one = |template: ClassTemplate| async move {
        let read = kube.get_in(template.kind, Some(template.version), &template.key).await;
        let mut object =
            read.inspect_err(|error| debug!(key = %template.key, %error, "cannot read a template")).ok()??;
        if let Some(metadata) = object["metadata"].as_object_mut() {
            metadata.retain(|name, _| ["name", "namespace", "uid", "generation"].contains(&name.as_str()));
        }
        Some((template, object))
    };
    let fetched: Vec<_> = stream::iter(templates).map(fetch_one).buffered(AT_ONCE).collect().await;
    fetched.into_iter().flatten().collect()
}
