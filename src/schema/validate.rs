//! The walk that validates a decoded object: types, required fields, list keys, bounds and CEL rules.

use std::collections::HashMap;

use serde_json::{Map, Value};

use super::errors::{FieldErrors, show};
use super::path::PathRef;
use super::shape::{SchemaNode, Uniqueness};
use super::types::Type;

#[derive(Clone, Copy, PartialEq)]
pub enum Validity {
    Whole,
    /// Something inside is missing or was taken out, so a CEL rule on it would mislead.
    Damaged,
    /// The parent has to take it out.
    Unusable,
}

pub(super) fn walk(shape: &SchemaNode, value: &mut Value, path: &PathRef, errors: &mut FieldErrors) -> Validity {
    if value.is_null() && shape.nullable {
        return Validity::Whole;
    }
    if !shape.of_type.fits(value) {
        let (message, hint) = shape.of_type.explain(value);
        // A dash before each line of a map would give entries that lack these.
        match shape.elements.as_ref().filter(|entry| shape.of_type == Type::Array && !entry.required.is_empty()) {
            Some(entry) => {
                errors.add(path, message, format!("{hint}; each needs `{}`", entry.required.join("` and `")))
            }
            None => errors.add(path, message, hint),
        }
        let Some(meant) = shape.of_type.convert(value) else {
            errors.give_up_on(path);
            return Validity::Unusable;
        };
        *value = meant;
    }
    if !shape.bounds.check(value, path, errors) {
        errors.give_up_on(path);
        return Validity::Unusable;
    }
    let validity = match value {
        Value::Object(fields) => map(shape, fields, path, errors),
        Value::Array(items) => list(shape, items, path, errors),
        _ => Validity::Whole,
    };
    if let Some(rules) = shape.rules.as_ref().filter(|_| validity == Validity::Whole && !errors.is_full()) {
        rules.check(value, path, errors);
    }
    validity
}

fn map(shape: &SchemaNode, fields: &mut Map<String, Value>, path: &PathRef, errors: &mut FieldErrors) -> Validity {
    let mut validity = Validity::Whole;
    for name in shape.required.iter().filter(|name| !fields.contains_key(*name)) {
        validity = Validity::Damaged;
        let field = path.key(name);
        // A misspelt field has been reported as unknown already.
        if !errors.unusable.contains(&field.to_path()) {
            errors.add(&field, format!("`{name}` is required"), format!("add `{name}`"));
            errors.give_up_on(&field);
        }
    }
    fields.retain(|name, value| {
        let inner = shape.field(name).map_or(Validity::Whole, |inner| walk(inner, value, &path.key(name), errors));
        if inner != Validity::Whole {
            validity = Validity::Damaged;
        }
        inner != Validity::Unusable
    });
    validity
}

fn list(shape: &SchemaNode, items: &mut [Value], path: &PathRef, errors: &mut FieldErrors) -> Validity {
    let Some(inner) = &shape.elements else { return Validity::Whole };
    let mut validity = Validity::Whole;
    let mut first_with = HashMap::new();
    for (index, item) in items.iter_mut().enumerate() {
        let entry = path.index(index);
        let item_validity = walk(inner, item, &entry, errors);
        if item_validity != Validity::Whole {
            validity = Validity::Damaged;
        }
        if item_validity == Validity::Unusable {
            *item = inner.of_type.placeholder();
            continue;
        }
        let (identity, key) = match &shape.uniqueness {
            Uniqueness::None => continue,
            Uniqueness::Whole => (item.to_string(), None),
            Uniqueness::ByKeys(keys) if keys.iter().any(|key| item.get(key).is_none()) => continue,
            Uniqueness::ByKeys(keys) => (keys.iter().map(|key| format!("{},", item[key])).collect(), keys.first()),
        };
        let first = *first_with.entry(identity).or_insert(index);
        match key {
            _ if first == index => {}
            None => errors.add(&entry, format!("{} repeats entry {first}", show(item)), "remove one of the two"),
            Some(key) => {
                let message = format!("entry {first} also has the {key} {}", show(&item[key]));
                errors.add(&entry.key(key), message, format!("give each entry a `{key}` of its own"));
            }
        }
    }
    validity
}
