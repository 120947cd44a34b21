//! A schema as a tree.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::bounds::Bounds;
use super::cel::CelRules;
use super::types::Type;
use crate::api::Segment;

/// One node of a schema.
pub(super) struct SchemaNode {
    pub of_type: Type,
    pub nullable: bool,
    pub default: Option<Value>,
    pub required: Vec<String>,
    pub properties: BTreeMap<String, SchemaNode>,
    /// The items of a list, or the values of a map with free keys.
    pub elements: Option<Box<SchemaNode>>,
    pub keeps_unknown_fields: bool,
    pub uniqueness: Uniqueness,
    pub bounds: Bounds,
    pub rules: Option<CelRules>,
}

pub(super) enum Uniqueness {
    None,
    Whole,
    ByKeys(Vec<String>),
}

impl SchemaNode {
    pub(super) fn new(schema: &Value) -> Self {
        let strings = |key: &str| serde::Deserialize::deserialize(&schema[key]).unwrap_or_default();
        let properties = schema["properties"].as_object().into_iter().flatten();
        let elements = [&schema["items"], &schema["additionalProperties"]].into_iter().find(|inner| inner.is_object());
        let mut node = Self {
            of_type: Type::new(schema),
            nullable: schema["nullable"] == true,
            default: schema.get("default").filter(|default| !default.is_null()).cloned(),
            required: strings("required"),
            properties: properties.map(|(name, inner)| (name.clone(), SchemaNode::new(inner))).collect(),
            elements: elements.map(|inner| Box::new(SchemaNode::new(inner))),
            keeps_unknown_fields: schema["x-kubernetes-preserve-unknown-fields"] == true
                || schema["additionalProperties"] == true,
            uniqueness: match schema["x-kubernetes-list-type"].as_str() {
                Some("set") => Uniqueness::Whole,
                Some("map") => Uniqueness::ByKeys(strings("x-kubernetes-list-map-keys")),
                _ => Uniqueness::None,
            },
            bounds: Bounds::new(schema),
            rules: CelRules::new(schema),
        };
        if schema["x-kubernetes-embedded-resource"] == true {
            node.properties.extend(["apiVersion", "kind", "metadata"].map(|name| (name.into(), Self::new(&json!({})))));
        }
        if let Some(items) = node.elements.as_mut().filter(|_| node.of_type == Type::Array) {
            items.keeps_unknown_fields |= node.keeps_unknown_fields;
        }
        node
    }

    pub(super) fn has(&self, path: &[Segment]) -> bool {
        let Some((first, rest)) = path.split_first() else { return true };
        let inner = match first {
            Segment::Index(_) => self.elements.as_deref(),
            named => named.name().and_then(|name| self.properties.get(name)),
        };
        inner.is_some_and(|inner| inner.has(rest))
    }

    pub(super) fn field(&self, name: &str) -> Option<&SchemaNode> {
        self.properties.get(name).or(self.elements.as_deref())
    }
}
