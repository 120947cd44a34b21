//! Objects in a file that SOPS has encrypted. It adds its own field to every document, and takes it out on decrypting.

use serde_json::Value;

use super::read::Item;

const FIELD: &str = "sops";

fn has_field(item: &Item) -> bool {
    item.node.get(FIELD).is_some_and(|sops| sops.get("mac").is_some())
}

/// The object without SOPS's field.
pub fn stripped(item: &Item) -> Value {
    let mut object = item.node.to_json();
    if let Some(fields) = object.as_object_mut().filter(|_| has_field(item)) {
        fields.remove(FIELD);
    }
    object
}

/// Whether any of the object's own values is encrypted. Often only those of the Secrets in the file are.
pub fn hides_values(item: &Item) -> bool {
    has_field(item) && stripped(item).to_string().contains("\"ENC[")
}
