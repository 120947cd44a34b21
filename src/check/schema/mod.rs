//! Checks an object against a structural CRD schema, as the API server does on create.
//!
//! The API server works in two steps with the defaulting webhook between them, and so does this: [`Schema::decode`],
//! then [`Schema::validate`]. A walk of our own handles structure, which JSON Schema does not see Kubernetes' way.
//! Each node's bounds (jsonschema) and CEL rules are compiled when a value first reaches that node.

mod bounds;
mod decode;
mod metadata;
mod types;
mod validate;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::OnceLock;

use kube::core::cel::CompiledSchema;
use serde_json::{Value, json};

use self::bounds::Bounds;
use self::types::Type;
use super::limits;
use super::path::{PathRef, shorten};
use crate::api::{FieldPath, Segment};

/// Something that the API server would refuse.
#[derive(Debug, Clone, PartialEq)]
pub struct FieldError {
    pub field: FieldPath,
    pub message: String,
    pub hint: String,
    /// The field's name is at fault, not its value.
    pub at_key: bool,
}

#[derive(Debug, Default)]
pub struct FieldErrors {
    pub found: Vec<FieldError>,
    /// Fields whose value is missing or unusable, and no longer as the user meant it. What a rule says of one is noise.
    pub unusable: Vec<FieldPath>,
}

impl FieldErrors {
    /// One more than a report shows is kept, so that it can tell that there are more.
    fn is_full(&self) -> bool {
        self.found.len() > limits::FINDINGS
    }

    fn add(&mut self, path: &PathRef, message: impl Into<String>, hint: impl Into<String>) {
        self.push(path, message.into(), hint.into(), false);
    }

    fn push(&mut self, path: &PathRef, message: String, hint: String, at_key: bool) {
        if !self.is_full() {
            self.found.push(FieldError { field: path.to_path(), message, hint, at_key });
        }
    }

    fn give_up_on(&mut self, path: &PathRef) {
        if self.unusable.len() <= limits::FINDINGS {
            self.unusable.push(path.to_path());
        }
    }
}

/// One version of one kind.
pub struct Schema {
    root: Shape,
}

impl Schema {
    /// From a CRD version's `openAPIV3Schema`.
    pub fn new(schema: &Value) -> Self {
        let mut root = Shape::new(schema);
        for (name, schema) in [("apiVersion", json!({})), ("kind", json!({})), ("metadata", metadata::schema())] {
            root.properties.insert(name.into(), Shape::new(&schema));
        }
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

    /// Reports what the schema refuses in a decoded object. A value of the wrong type is converted or taken out, so
    /// that the rules can still judge the rest.
    pub fn validate(&self, object: &mut Value, errors: &mut FieldErrors) {
        validate::walk(&self.root, object, &PathRef::Root, errors);
        metadata::validate(&object["metadata"], errors);
    }
}

/// One node of a schema.
struct Shape {
    of_type: Type,
    nullable: bool,
    default: Option<Value>,
    required: Vec<String>,
    properties: BTreeMap<String, Shape>,
    /// The items of a list, or the values of a map with free keys.
    elements: Option<Box<Shape>>,
    keeps_unknown_fields: bool,
    uniqueness: Uniqueness,
    bounds: Bounds,
    rules: Option<(Value, OnceLock<CompiledSchema>)>,
}

enum Uniqueness {
    None,
    Whole,
    ByKeys(Vec<String>),
}

impl Shape {
    fn new(schema: &Value) -> Self {
        let strings = |key: &str| serde::Deserialize::deserialize(&schema[key]).unwrap_or_default();
        let properties = schema["properties"].as_object().into_iter().flatten();
        let elements = [&schema["items"], &schema["additionalProperties"]].into_iter().find(|inner| inner.is_object());
        let rules = schema.get("x-kubernetes-validations");
        Self {
            of_type: Type::new(schema),
            nullable: schema["nullable"] == true,
            default: schema.get("default").filter(|default| !default.is_null()).cloned(),
            required: strings("required"),
            properties: properties.map(|(name, inner)| (name.clone(), Shape::new(inner))).collect(),
            elements: elements.map(|inner| Box::new(Shape::new(inner))),
            keeps_unknown_fields: schema["x-kubernetes-preserve-unknown-fields"] == true
                || schema["additionalProperties"] == true,
            uniqueness: match schema["x-kubernetes-list-type"].as_str() {
                Some("set") => Uniqueness::Whole,
                Some("map") => Uniqueness::ByKeys(strings("x-kubernetes-list-map-keys")),
                _ => Uniqueness::None,
            },
            bounds: Bounds::new(schema),
            rules: rules.map(|rules| (json!({"x-kubernetes-validations": rules}), OnceLock::new())),
        }
    }

    fn has(&self, path: &[Segment]) -> bool {
        let Some((first, rest)) = path.split_first() else { return true };
        let inner = match first {
            Segment::Index(_) => self.elements.as_deref(),
            named => named.name().and_then(|name| self.properties.get(name)),
        };
        inner.is_some_and(|inner| inner.has(rest))
    }

    fn field(&self, name: &str) -> Option<&Shape> {
        self.properties.get(name).or(self.elements.as_deref())
    }
}

/// A value as a message quotes it.
fn show(value: &Value) -> String {
    match value {
        Value::String(text) => format!("{:?}", shorten(text, 80)),
        Value::Array(_) => "a list".into(),
        Value::Object(_) => "a map".into(),
        scalar => scalar.to_string(),
    }
}
