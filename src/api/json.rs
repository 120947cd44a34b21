//! Small tools for objects in their JSON form.

use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// A field whose value is not of its type.
#[derive(Clone, Debug)]
pub struct DecodeError {
    pub field: String,
    pub cause: String,
}

impl fmt::Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.cause)
    }
}

impl std::error::Error for DecodeError {}

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, DecodeError> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text)).map_err(|error| {
        // The position is in JSON that no person wrote.
        let cause = error.inner().to_string();
        let cause = cause.rsplit_once(" at line ").map_or(cause.as_str(), |(cause, _)| cause);
        DecodeError { field: error.path().to_string(), cause: cause.to_owned() }
    })
}

/// Goes through text, so that each type's decoder is compiled once.
pub fn decode<T: DeserializeOwned>(value: &Value) -> Result<T, DecodeError> {
    parse(&value.to_string())
}

/// A value as Kubernetes would store it: without nulls, empty lists and empty objects.
pub fn encode(value: &impl Serialize) -> Value {
    let mut value = serde_json::to_value(value).unwrap_or_default();
    prune(&mut value);
    value
}

fn prune(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.retain(|_, field| {
            prune(field);
            !(field.is_null()
                || field.as_array().is_some_and(Vec::is_empty)
                || field.as_object().is_some_and(Map::is_empty))
        }),
        Value::Array(items) => items.iter_mut().for_each(prune),
        _ => {}
    }
}

/// Objects as a YAML stream for kubectl, which reads YAML 1.1.
pub fn to_yaml(objects: &[Value]) -> anyhow::Result<String> {
    objects.iter().map(|object| Ok(format!("---\n{}", serde_saphyr::to_string(object)?))).collect()
}

/// The JSON merge patch that turns `old` into `new`, if they differ.
pub fn merge_patch(old: &Value, new: &Value) -> Option<Value> {
    if old == new {
        return None;
    }
    let (Value::Object(old), Value::Object(new)) = (old, new) else { return Some(new.clone()) };
    let removed = old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = new
        .iter()
        .filter_map(|(key, value)| Some((key.clone(), merge_patch(old.get(key).unwrap_or(&Value::Null), value)?)));
    Some(Value::Object(removed.chain(changed).collect()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_merge_patch_holds_only_what_changed() {
        let old = json!({"same": 1, "gone": 2, "deep": {"same": 1, "list": [1]}});
        let new = json!({"same": 1, "deep": {"same": 1, "list": [1, 2]}, "added": {"a": 1}});
        assert_eq!(merge_patch(&old, &new), Some(json!({"gone": null, "deep": {"list": [1, 2]}, "added": {"a": 1}})));
        assert_eq!(merge_patch(&old, &old), None);
    }
}
