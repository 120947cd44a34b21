//! What the API server does to an object before any webhook sees it: pruning and defaults.

use serde_json::{Map, Value};

use super::errors::FieldErrors;
use super::path::{PathRef, shorten};
use super::shape::SchemaNode;
use super::types::Type;
use crate::text::closest;

pub struct Decoder<'a> {
    pub(super) root: &'a SchemaNode,
    pub errors: &'a mut FieldErrors,
}

impl Decoder<'_> {
    pub(super) fn walk(&mut self, shape: &SchemaNode, value: &mut Value, path: &PathRef) {
        match (value, shape.of_type, shape.elements.as_deref()) {
            (Value::Object(fields), Type::Object, _) => {
                let is_unknown = |name: &str| shape.field(name).is_none() && !shape.keeps_unknown_fields;
                for name in fields.keys().filter(|name| is_unknown(name)) {
                    self.unknown(shape, fields, name, path);
                }
                fields.retain(|name, value| match shape.field(name) {
                    Some(inner) => !value.is_null() || inner.nullable || inner.default.is_some(),
                    None => shape.keeps_unknown_fields,
                });
                for (name, inner) in &shape.properties {
                    if let Some(default) = inner.default.as_ref().filter(|_| !fields.contains_key(name)) {
                        fields.insert(name.clone(), default.clone());
                    }
                }
                for (name, value) in fields {
                    if let Some(inner) = shape.field(name) {
                        self.child(inner, value, &path.key(name));
                    }
                }
            }
            (Value::Array(items), Type::Array, Some(inner)) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.child(inner, item, &path.index(index));
                }
            }
            _ => {}
        }
    }

    fn child(&mut self, shape: &SchemaNode, value: &mut Value, path: &PathRef) {
        if let Some(default) = shape.default.as_ref().filter(|_| value.is_null() && !shape.nullable) {
            *value = default.clone();
        }
        self.walk(shape, value, path);
    }

    fn unknown(&mut self, parent: &SchemaNode, fields: &Map<String, Value>, name: &str, path: &PathRef) {
        if self.errors.is_full() {
            return;
        }
        let names = || parent.properties.keys().map(String::as_str);
        let hint = if let Some(meant) = closest(name, names()) {
            self.errors.give_up_on(&path.key(meant));
            let (value, takes) = (&fields[name], parent.properties[meant].of_type);
            if fields.contains_key(meant) {
                format!("did you mean `{meant}`? That is given too, so keep only that one")
            } else if value.is_null() || takes.fits(value) {
                format!("did you mean `{meant}`?")
            } else {
                format!("did you mean `{meant}`? It takes {}", takes.in_words())
            }
        } else if let Some(home) = self.only_home(name) {
            format!("check the indentation: this field belongs at `{home}`")
        } else {
            format!("the fields here are {}", names().collect::<Vec<_>>().join(", "))
        };
        self.errors.push(&path.key(name), format!("unknown field `{}`", shorten(name, 80)), hint, true);
    }

    /// The path of the field with this name, if the spec has exactly one.
    fn only_home(&self, name: &str) -> Option<String> {
        let mut homes = Vec::new();
        find_homes(self.root.properties.get("spec")?, name, "spec", &mut homes);
        homes.pop().filter(|_| homes.is_empty())
    }
}

fn find_homes(shape: &SchemaNode, name: &str, path: &str, homes: &mut Vec<String>) {
    if let Some(inner) = &shape.elements {
        find_homes(inner, name, &format!("{path}[]"), homes);
    }
    for (field, inner) in &shape.properties {
        let path = format!("{path}.{field}");
        find_homes(inner, name, &path, homes);
        if field == name {
            homes.push(path);
        }
    }
}
