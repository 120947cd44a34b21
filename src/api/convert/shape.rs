//! The fields and types of a schema, to hold to them what comes out of an annotation.
//!
//! The API server checks nothing that a conversion returns, and silently prunes what its schema does not know.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use serde_json::Value;

use crate::api::names::V1ALPHA1;
use crate::api::{Kind, crds};

pub enum Shape {
    Object(BTreeMap<String, Shape>),
    Map(Box<Shape>),
    List(Box<Shape>),
    String,
    Integer,
    Boolean,
}

impl Shape {
    /// Of a whole object of a kind that has both versions.
    pub fn of(kind: Kind, version: &str) -> &'static Shape {
        static SHAPES: [[OnceLock<Shape>; 2]; Kind::ALL.len()] =
            [const { [const { OnceLock::new() }; 2] }; Kind::ALL.len()];
        SHAPES[kind as usize][usize::from(version == V1ALPHA1)]
            .get_or_init(|| Shape::new(&crds::schema(kind, version).unwrap_or_default()))
    }

    fn new(schema: &Value) -> Shape {
        match (schema["type"].as_str(), schema.get("additionalProperties")) {
            (Some("string"), _) => Shape::String,
            (Some("integer"), _) => Shape::Integer,
            (Some("boolean"), _) => Shape::Boolean,
            (Some("array"), _) => Shape::List(Box::new(Shape::new(&schema["items"]))),
            (_, Some(values)) => Shape::Map(Box::new(Shape::new(values))),
            _ => {
                let fields = schema["properties"].as_object().into_iter().flatten();
                Shape::Object(fields.map(|(name, field)| (name.clone(), Shape::new(field))).collect())
            }
        }
    }

    /// The path below `value` of the first field that is unknown or of another type, such as `.spec.tags[0]`.
    pub fn misfit(&self, value: &Value) -> Option<String> {
        match (self, value) {
            (Shape::Object(known), Value::Object(fields)) => fields.iter().find_map(|(name, field)| {
                let rest = known.get(name).map_or(Some(String::new()), |shape| shape.misfit(field))?;
                Some(format!(".{name}{rest}"))
            }),
            (Shape::Map(shape), Value::Object(entries)) => {
                entries.iter().find_map(|(key, entry)| Some(format!("[{key}]{}", shape.misfit(entry)?)))
            }
            (Shape::List(shape), Value::Array(items)) => {
                items.iter().enumerate().find_map(|(index, item)| Some(format!("[{index}]{}", shape.misfit(item)?)))
            }
            (Shape::String, Value::String(_)) | (Shape::Boolean, Value::Bool(_)) => None,
            (Shape::Integer, Value::Number(number)) if number.is_i64() => None,
            _ => Some(String::new()),
        }
    }
}
