//! Checks an object against a structural CRD schema, as the API server does on create.
//!
//! The API server works in two steps with the defaulting webhook between them, and so does this: [`Schema::decode`],
//! then [`Schema::validate`]. A walk of our own handles structure, which JSON Schema does not see Kubernetes' way.
//! Each node's bounds (jsonschema) and CEL rules are compiled when a value first reaches that node.

mod bounds;
mod cel;
mod decode;
mod errors;
mod metadata;
mod ours;
mod path;
mod shape;
mod types;
mod validate;
mod zero;

#[cfg(test)]
mod tests;

use serde_json::{Value, json};

pub use self::errors::{FieldError, FieldErrors, MAX_ERRORS, show};
pub use self::ours::{capmoxs, ours};
pub use self::path::{PathRef, shorten};
use self::shape::SchemaNode;
use crate::api::FieldPath;

/// One version of one kind.
pub struct Schema {
    root: SchemaNode,
}

impl Schema {
    /// From a CRD version's `openAPIV3Schema`.
    pub fn new(schema: &Value) -> Self {
        let mut root = SchemaNode::new(schema);
        for (name, schema) in [("apiVersion", json!({})), ("kind", json!({})), ("metadata", metadata::schema())] {
            root.properties.insert(name.into(), SchemaNode::new(&schema));
        }
        root.required.retain(|name| name != "status");
        Self { root }
    }

    /// Whether the schema names this field.
    pub fn has(&self, field: &FieldPath) -> bool {
        self.root.has(field.segments())
    }

    /// Reports and removes unknown fields, drops nulls and the status, and fills in the schema's defaults.
    pub fn decode(&self, object: &mut Value, errors: &mut FieldErrors) {
        decode::Decoder { root: &self.root, errors }.walk(&self.root, object, &PathRef::Root);
        if let Some(fields) = object.as_object_mut() {
            fields.remove("status");
        }
    }

    /// Does to a decoded object what a mutating webhook that is written in Go may do to its empty and missing fields.
    pub fn mend_zero_values(&self, object: &mut Value) {
        if let (Some(shape), Some(spec)) = (self.root.field("spec"), object.get_mut("spec")) {
            zero::mend(shape, spec);
        }
    }

    /// Reports what the schema refuses in a decoded object. A value of the wrong type is converted or taken out, so
    /// that the rules can still validate the rest.
    pub fn validate(&self, object: &mut Value, errors: &mut FieldErrors) {
        validate::walk(&self.root, object, &PathRef::Root, errors);
        metadata::validate(&object["metadata"], errors);
    }
}
