//! What the stand-ins know, and how they write.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::json::{items, merged, name, namespace, text};
use crate::kube::{Change, Kube, Reply, named};

pub(super) const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";

#[derive(Default)]
pub(super) struct Cache {
    /// By kind, namespace and name.
    objects: BTreeMap<(String, String, String), Arc<Value>>,
    /// When a deletion was first seen, by UID. A `deletionTimestamp` has whole seconds only.
    deletions: BTreeMap<String, Instant>,
}

fn key(object: &Value) -> (String, String, String) {
    (text(&object["kind"]).into(), namespace(object).into(), name(object).into())
}

/// With a single etcd behind the API server, resource versions are ordered.
fn version(object: &Value) -> u64 {
    text(&object["metadata"]["resourceVersion"]).parse().unwrap_or(0)
}

impl Cache {
    /// Gives the namespace that changed; an empty one concerns all.
    pub(super) fn absorb(&mut self, change: Change) -> String {
        match change {
            Change::Listed(kind, list) => {
                self.objects.retain(|(known, ..), object| known != kind || version(object) > version(&list));
                for item in items(&list["items"]) {
                    self.store(merged(item, json!({"apiVersion": list["apiVersion"], "kind": kind})));
                }
                String::new()
            }
            Change::Written(object) => {
                let namespace = namespace(&object).into();
                self.store(object);
                namespace
            }
            Change::Deleted(object) => {
                self.deletions.remove(text(&object["metadata"]["uid"]));
                if self.objects.get(&key(&object)).is_some_and(|known| version(known) <= version(&object)) {
                    self.objects.remove(&key(&object));
                }
                // An address of a global pool may be awaited in any namespace.
                let is_global = object["spec"]["poolRef"]["kind"] == "GlobalInClusterIPPool";
                if is_global { String::new() } else { namespace(&object).into() }
            }
        }
    }

    fn store(&mut self, mut object: Value) {
        object["metadata"]["managedFields"].take();
        if self.objects.get(&key(&object)).is_none_or(|known| version(known) < version(&object)) {
            self.objects.insert(key(&object), Arc::new(object));
        }
    }
}

/// One look at a namespace. Its writes go straight into the cache, so that the next pass does not repeat them.
pub(super) struct Pass<'a> {
    pub(super) kube: &'a Kube,
    cache: &'a mut Cache,
    pub(super) namespace: &'a str,
    /// Whether something has to be tried again.
    pub(super) failed: bool,
}

impl<'a> Pass<'a> {
    pub(super) fn new(kube: &'a Kube, cache: &'a mut Cache, namespace: &'a str) -> Self {
        Self { kube, cache, namespace, failed: false }
    }

    pub(super) fn all(&self, kind: &str) -> Vec<Arc<Value>> {
        let from_here = self.cache.objects.range((kind.into(), self.namespace.into(), String::new())..);
        from_here
            .take_while(|(key, _)| key.0 == kind && key.1 == self.namespace)
            .map(|(_, object)| object.clone())
            .collect()
    }

    pub(super) fn in_any_namespace(&self, kind: &str) -> Vec<Arc<Value>> {
        self.cache.objects.iter().filter(|(key, _)| key.0 == kind).map(|(_, object)| object.clone()).collect()
    }

    /// An object of this namespace, or of none.
    pub(super) fn get(&self, kind: &str, name: &str) -> Option<Arc<Value>> {
        [self.namespace, ""]
            .iter()
            .find_map(|scope| self.cache.objects.get(&(kind.into(), (*scope).into(), name.into())))
            .cloned()
    }

    pub(super) fn deleting_for(&mut self, object: &Value) -> Duration {
        self.cache.deletions.entry(text(&object["metadata"]["uid"]).into()).or_insert_with(Instant::now).elapsed()
    }

    /// What a reference with `kind` and `name` points at.
    pub(super) fn follow(&self, reference: &Value) -> Option<Arc<Value>> {
        self.get(text(&reference["kind"]), text(&reference["name"]))
    }

    /// Asks the API server, because the watch of one kind may lag behind that of another.
    pub(super) fn is_gone(&mut self, object: &Value) -> bool {
        let reply = self.kube.read(object);
        self.failed |= !reply.is_ok() && reply.code != 404;
        let uid = &object["metadata"]["uid"];
        reply.code == 404 || (reply.is_ok() && !uid.is_null() && reply.body["metadata"]["uid"] != *uid)
    }

    pub(super) fn create(&mut self, kind: &str, name: &str, content: Value) -> Option<Value> {
        self.note(self.kube.create(&merged(&named(kind, self.namespace, name), content)))
    }

    /// Writes only if that changes something, and only over the version that was seen.
    pub(super) fn patch(&mut self, object: &Value, patch: Value) {
        let Some(latest) = self.cache.objects.get(&key(object)).cloned() else { return };
        if merged(&latest, patch.clone()) != *latest {
            let lock = json!({"metadata": {"resourceVersion": latest["metadata"]["resourceVersion"]}});
            self.note(self.kube.patch(object, merged(&patch, lock)));
        }
    }

    /// Sets the members of `status` that are not null.
    pub(super) fn report(&mut self, object: &Value, status: Value) {
        let status = merged(&json!({}), status);
        if merged(&object["status"], status.clone()) != object["status"] {
            self.write_status(object, status);
        }
    }

    pub(super) fn write_status(&mut self, object: &Value, status: Value) {
        self.note(self.kube.patch_status(object, status));
    }

    pub(super) fn delete(&mut self, object: &Value) {
        if !is_deleting(object) {
            self.note(self.kube.delete(object));
        }
    }

    pub(super) fn hold(&mut self, object: &Value, finalizer: &str) {
        if !items(&object["metadata"]["finalizers"]).contains(&finalizer.into()) {
            self.edit_list(object, "finalizers", |list| list.push(finalizer.into()));
        }
    }

    pub(super) fn release(&mut self, object: &Value, finalizer: &str) {
        self.edit_list(object, "finalizers", |list| list.retain(|held| held != finalizer));
    }

    /// Makes `owner` the object's controller, in place of any other.
    pub(super) fn adopt(&mut self, object: &Value, owner: &Value) {
        if !is_owned_by(object, owner) {
            self.edit_list(object, "ownerReferences", |list| {
                list.retain(|reference| reference["controller"] != true);
                list.push(controller(owner));
            });
        }
    }

    fn edit_list(&mut self, object: &Value, list: &str, edit: impl FnOnce(&mut Vec<Value>)) {
        let Some(latest) = self.cache.objects.get(&key(object)) else { return };
        let mut members = items(&latest["metadata"][list]).to_vec();
        edit(&mut members);
        self.patch(object, json!({"metadata": {list: (!members.is_empty()).then_some(members)}}));
    }

    fn note(&mut self, reply: Reply) -> Option<Value> {
        if !reply.is_ok() {
            if matches!(reply.code, 400 | 403 | 422) {
                eprintln!("a stand-in's write in {} was refused: {reply}", self.namespace);
            }
            self.failed |= reply.code != 404;
            return None;
        }
        if reply.body["kind"] != "Status" {
            self.cache.store(reply.body.clone());
        }
        Some(reply.body)
    }
}

pub(super) fn controller(owner: &Value) -> Value {
    json!({
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name(owner), "uid": owner["metadata"]["uid"],
        "controller": true, "blockOwnerDeletion": true,
    })
}

pub(super) fn is_owned_by(object: &Value, owner: &Value) -> bool {
    items(&object["metadata"]["ownerReferences"]).iter().any(|reference| reference["uid"] == owner["metadata"]["uid"])
}

pub(super) fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

pub(super) fn has_annotation(object: &Value, annotation: &str) -> bool {
    !object["metadata"]["annotations"][annotation].is_null()
}

pub(super) fn is_paused(object: &Value) -> bool {
    object["spec"]["paused"] == true || has_annotation(object, "cluster.x-k8s.io/paused")
}

/// The name of the Cluster that an object belongs to.
pub(super) fn cluster_name(object: &Value) -> &str {
    object["spec"]["clusterName"].as_str().unwrap_or(text(&object["metadata"]["labels"][CLUSTER_NAME]))
}
