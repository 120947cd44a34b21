//! `metadata`, which no CRD describes: the API server holds every object to the same rules.

use serde_json::{Value, json};

use super::errors::{FieldErrors, show};
use super::path::PathRef;
use crate::api::field;

const ANNOTATION_BYTES: usize = 256 << 10;
const NAME_FORM: &str =
    "use at most 253 lower-case letters, digits, `-` and `.`, each part beginning and ending with a letter or digit";
const NAMESPACE_FORM: &str =
    "use at most 63 lower-case letters, digits and `-`, beginning and ending with a letter or digit";
const LABEL_FORM: &str =
    "use at most 63 letters, digits, `-`, `_` and `.`, beginning and ending with a letter or digit";

pub fn schema() -> Value {
    let (string, boolean, integer) =
        (json!({"type": "string"}), json!({"type": "boolean"}), json!({"type": "integer"}));
    let time = json!({"type": "string", "format": "date-time"});
    let filled = json!({"type": "string", "minLength": 1});
    // Go reads a null as an empty string.
    let strings = json!({"type": "object", "additionalProperties": {"type": "string", "default": ""}});
    json!({"type": "object", "properties": {
        "name": string, "generateName": string, "namespace": string, "selfLink": string, "uid": string,
        "resourceVersion": string, "generation": integer, "deletionGracePeriodSeconds": integer,
        "creationTimestamp": time, "deletionTimestamp": time, "labels": strings, "annotations": strings,
        "finalizers": {"type": "array", "items": string},
        "managedFields": {"type": "array", "items": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
        "ownerReferences": {"type": "array", "items": {
            "type": "object",
            "required": ["apiVersion", "kind", "name", "uid"],
            "properties": {
                "apiVersion": filled, "kind": filled, "name": filled, "uid": filled,
                "controller": boolean, "blockOwnerDeletion": boolean,
            },
        }},
    }})
}

/// Checks what [`schema`] cannot say. Values of the wrong type have been taken out.
pub fn validate(metadata: &Value, errors: &mut FieldErrors) {
    let path = PathRef::Root.key("metadata");
    names(metadata, &path, errors);
    labels_and_annotations(metadata, &path, errors);

    let entries = |key: &str| metadata[key].as_array().into_iter().flatten().enumerate();
    for (index, finalizer) in entries("finalizers") {
        if !finalizer.as_str().is_some_and(is_qualified_name) {
            let message = format!("{} is not a finalizer's name", show(finalizer));
            errors.add(&path.key("finalizers").index(index), message, "write it like example.com/cleanup");
        }
    }
    for (index, _) in entries("ownerReferences").filter(|(_, owner)| owner["controller"] == true).skip(1) {
        let hint = "set `controller: true` on one owner only";
        errors.add(&path.key("ownerReferences").index(index), "the object already has a controller", hint);
    }
}

fn names(metadata: &Value, path: &PathRef, errors: &mut FieldErrors) {
    let stated = |key: &str| metadata[key].as_str().filter(|text| !text.is_empty());
    let refuse = |errors: &mut FieldErrors, key, form| {
        errors.add(&path.key(key), format!("{} is not a valid {key}", show(&metadata[key])), form);
    };
    if stated("name").is_some_and(|name| !is_subdomain(name)) {
        refuse(errors, "name", NAME_FORM);
    }
    // A random suffix follows, so the prefix may end in a dash.
    let completed = |prefix: &str| prefix.strip_suffix('-').map_or(prefix.into(), |stem| format!("{stem}a"));
    if stated("generateName").is_some_and(|prefix| prefix == "-" || !is_subdomain(&completed(prefix))) {
        refuse(errors, "generateName", NAME_FORM);
    }
    if stated("namespace").is_some_and(|namespace| namespace.len() > 63 || !is_dns_part(namespace)) {
        refuse(errors, "namespace", NAMESPACE_FORM);
    }
    let already_said = errors.unusable.iter().any(|unusable| field!(metadata.name).starts_with(unusable));
    if stated("name").or(stated("generateName")).is_none() && !already_said {
        errors.add(&path.key("name"), "the object has no name", "add `metadata.name`");
    }
}

fn labels_and_annotations(metadata: &Value, path: &PathRef, errors: &mut FieldErrors) {
    let pairs = |key: &str| {
        let pairs = metadata[key].as_object().into_iter().flatten();
        pairs.map(|(key, value)| (key.as_str(), value.as_str().unwrap_or_default()))
    };
    let refuse_key = |errors: &mut FieldErrors, parent: &PathRef, key: &str| {
        let hint = format!("after an optional domain and `/`, {LABEL_FORM}");
        errors.push(&parent.key(key), format!("{} is not a valid key", show(&key.into())), hint, true);
    };
    let (labels, annotations) = (path.key("labels"), path.key("annotations"));
    for (key, value) in pairs("labels") {
        if !is_qualified_name(key) {
            refuse_key(errors, &labels, key);
        }
        if !value.is_empty() && !is_label_value(value) {
            errors.add(&labels.key(key), format!("{} is not a valid label value", show(&value.into())), LABEL_FORM);
        }
    }
    for (key, _) in pairs("annotations").filter(|(key, _)| !is_qualified_name(&key.to_lowercase())) {
        refuse_key(errors, &annotations, key);
    }
    let bytes: usize = pairs("annotations").map(|(key, value)| key.len() + value.len()).sum();
    if bytes > ANNOTATION_BYTES {
        errors.add(&annotations, format!("the annotations hold {bytes} bytes"), format!("keep to {ANNOTATION_BYTES}"));
    }
}

fn is_word(text: &str, at_the_ends: fn(char) -> bool, also_inside: &[char]) -> bool {
    text.starts_with(at_the_ends)
        && text.ends_with(at_the_ends)
        && text.chars().all(|character| at_the_ends(character) || also_inside.contains(&character))
}

fn is_dns_part(text: &str) -> bool {
    is_word(text, |character| character.is_ascii_lowercase() || character.is_ascii_digit(), &['-'])
}

fn is_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_part)
}

fn is_label_value(text: &str) -> bool {
    text.len() <= 63 && is_word(text, |character| character.is_ascii_alphanumeric(), &['-', '_', '.'])
}

fn is_qualified_name(text: &str) -> bool {
    match text.split_once('/') {
        Some((domain, name)) => is_subdomain(domain) && is_label_value(name),
        None => is_label_value(text),
    }
}
