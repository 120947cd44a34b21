//! Helpers for editing an object as JSON.

use serde_json::Value;

pub type Fields = serde_json::Map<String, Value>;

/// The object at `pointer`, if there is one.
pub fn fields_at<'a>(value: &'a mut Value, pointer: &str) -> Option<&'a mut Fields> {
    value.pointer_mut(pointer)?.as_object_mut()
}

/// The objects in the list `key`.
pub fn items<'a>(holder: &'a mut Fields, key: &str) -> impl Iterator<Item = &'a mut Fields> + use<'a> {
    holder.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten().filter_map(Value::as_object_mut)
}

pub fn drop_all(holder: &mut Fields, keys: &[&str]) {
    holder.retain(|key, _| !keys.contains(&key.as_str()));
}

pub fn rename(holder: &mut Fields, from: &str, to: &str) {
    if let Some(value) = holder.remove(from) {
        holder.insert(to.to_owned(), value);
    }
}
