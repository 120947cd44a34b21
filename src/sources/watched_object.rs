//! An object of any kind, for kube's watcher.
//!
//! `DynamicObject` would not do. It fails on some metadata that the API server stores, such as a time late in the year
//! 9999, and one object that fails takes its whole list with it.

use std::borrow::Cow;

use kube::Resource;
use kube::api::{ApiResource, DynamicObject, ObjectMeta};
use kube::core::DynamicResourceScope;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::api::{Key, tree};

#[derive(Clone, Debug)]
pub struct WatchedObject {
    pub json: Value,
    /// Only the name, the namespace and the resource version.
    metadata: ObjectMeta,
}

impl WatchedObject {
    pub fn key(&self) -> Key {
        let meta = &self.metadata;
        Key::new(meta.namespace.as_deref().unwrap_or_default(), meta.name.as_deref().unwrap_or_default())
    }
}

impl<'de> Deserialize<'de> for WatchedObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut json = tree::deserialize(deserializer)?;
        if let Some(Value::Object(meta)) = json.get_mut("metadata") {
            meta.remove("managedFields");
        }
        let [name, namespace, resource_version] =
            ["name", "namespace", "resourceVersion"].map(|field| json["metadata"][field].as_str().map(str::to_owned));
        Ok(WatchedObject { json, metadata: ObjectMeta { name, namespace, resource_version, ..ObjectMeta::default() } })
    }
}

impl Resource for WatchedObject {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::group(resource)
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::version(resource)
    }

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::kind(resource)
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::plural(resource)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[cfg(test)]
mod tests {
    use kube::api::{ObjectList, WatchEvent};

    use super::*;

    #[test]
    fn a_deep_object_is_read_in_a_list_and_in_an_event() {
        let deep = "[".repeat(9000) + &"]".repeat(9000);
        let object = format!(r#"{{"metadata": {{"namespace": "a", "name": "b"}}, "spec": {{"any": {deep}}}}}"#);
        let list: ObjectList<WatchedObject> = serde_json::from_str(&format!(r#"{{"items": [{object}]}}"#)).unwrap();
        let event = serde_json::from_str(&format!(r#"{{"type": "ADDED", "object": {object}}}"#)).unwrap();
        let WatchEvent::<WatchedObject>::Added(added) = event else { panic!("{event:?}") };
        assert_eq!([list.items[0].key(), added.key()], [Key::new("a", "b"), Key::new("a", "b")]);
    }
}
