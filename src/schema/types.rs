//! A field's type, and what to say and do about a value of another.

use serde_json::{Value, json};

use super::errors::show;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Type {
    Object,
    Array,
    String,
    Boolean,
    Int32,
    Integer,
    Number,
    IntOrString,
    Any,
}

impl Type {
    pub fn new(schema: &Value) -> Self {
        match schema["type"].as_str() {
            _ if schema["x-kubernetes-int-or-string"] == true => Type::IntOrString,
            Some("object") => Type::Object,
            Some("array") => Type::Array,
            Some("string") => Type::String,
            Some("boolean") => Type::Boolean,
            Some("integer") if schema["format"] == "int32" => Type::Int32,
            Some("integer") => Type::Integer,
            Some("number") => Type::Number,
            _ => Type::Any,
        }
    }

    pub fn fits(self, value: &Value) -> bool {
        match self {
            Type::Object => value.is_object(),
            Type::Array => value.is_array(),
            Type::String => value.is_string(),
            Type::Boolean => value.is_boolean(),
            Type::Int32 => value.as_i64().is_some_and(|whole| i32::try_from(whole).is_ok()),
            Type::Integer => value.is_i64(),
            Type::Number => value.is_number(),
            Type::IntOrString => value.is_i64() || value.is_string(),
            Type::Any => true,
        }
    }

    pub fn in_words(self) -> &'static str {
        match self {
            Type::Object => "a map",
            Type::Array => "a list",
            Type::String => "a string",
            Type::Boolean => "true or false",
            Type::Int32 | Type::Integer => "a whole number",
            Type::Number => "a number",
            Type::IntOrString | Type::Any => "a whole number or a string",
        }
    }

    /// The message and the hint for a value that does not fit.
    pub fn explain(self, value: &Value) -> (String, &'static str) {
        if self == Type::Int32 && value.is_i64() {
            return (format!("{value} does not fit in 32 bits"), "check the number and its unit");
        }
        let hint = match (self, value) {
            (_, Value::Null) => "give the entry a value, or remove it",
            (Type::String, Value::Bool(_)) => "put it in quotes: YAML reads yes, no, on, off, y and n as true or false",
            (Type::String, Value::Number(_)) => "put it in quotes",
            (Type::Array, _) => "begin each entry with `- `, or put them in brackets",
            (Type::Object, Value::Array(_)) => "write `name: value` lines, without `- `",
            (Type::Object, _) => "write `name: value` lines below it, indented",
            (_, Value::String(_)) if self.convert(value).is_some() => "remove the quotes",
            (Type::Int32 | Type::Integer, Value::String(_) | Value::Number(_)) => "write digits only, with no unit",
            _ => "write a single value of that type",
        };
        (format!("expected {}, found {}", self.in_words(), show(value)), hint)
    }

    /// The value that was plainly meant, where only quotes are wrong.
    pub fn convert(self, value: &Value) -> Option<Value> {
        let meant = match value {
            Value::Number(number) => Value::String(number.to_string()),
            Value::String(text) => {
                serde_json::from_str(text).ok().filter(|meant: &Value| meant.is_i64() || meant.is_boolean())?
            }
            _ => return None,
        };
        self.fits(&meant).then_some(meant)
    }

    /// Holds the place of an unusable list entry, so that the later ones keep their index.
    pub fn placeholder(self) -> Value {
        match self {
            Type::Object => json!({}),
            Type::Array => json!([]),
            Type::Boolean => json!(false),
            Type::Int32 | Type::Integer | Type::Number => json!(0),
            Type::String | Type::IntOrString | Type::Any => json!(""),
        }
    }
}
