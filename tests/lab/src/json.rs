//! Small helpers for objects held as JSON.

use serde_json::{Map, Value};

/// Parses one YAML document.
#[track_caller]
pub fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap_or_else(|error| panic!("bad YAML: {error}"))
}

/// Parses a YAML stream, leaving out empty documents.
#[track_caller]
pub fn yaml_documents(text: &str) -> Vec<Value> {
    let documents: Vec<Value> = serde_saphyr::from_multiple(text).unwrap_or_else(|error| panic!("bad YAML: {error}"));
    documents.into_iter().filter(|document| !document.is_null()).collect()
}

/// `base` after a JSON merge patch: maps merge, `null` removes, and anything else replaces.
pub fn merged(base: &Value, patch: Value) -> Value {
    let Value::Object(changes) = patch else { return patch };
    let mut result = base.as_object().cloned().unwrap_or_else(Map::new);
    for (key, change) in changes {
        let old = result.remove(&key).unwrap_or_default();
        if !change.is_null() {
            result.insert(key, merged(&old, change));
        }
    }
    Value::Object(result)
}

/// The object's condition of this type, or `null`.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    items(&object["status"]["conditions"]).iter().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

/// The object's `metadata.name`.
pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn namespace(object: &Value) -> &str {
    text(&object["metadata"]["namespace"])
}

/// A string, or nothing.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A list, or nothing.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
