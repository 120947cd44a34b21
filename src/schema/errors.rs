//! What the API server would refuse in an object, by field.

use serde_json::Value;

use super::path::{PathRef, shorten};
use crate::api::FieldPath;

/// How many are kept of one object.
pub const MAX_ERRORS: usize = 200;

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
    /// Fields whose value is missing or unusable, and no longer as the user meant it. Rules' findings on them are dropped.
    pub unusable: Vec<FieldPath>,
}

impl FieldErrors {
    /// One more than a report shows is kept, so that it can tell that there are more.
    pub(super) fn is_full(&self) -> bool {
        self.found.len() > MAX_ERRORS
    }

    pub(super) fn add(&mut self, path: &PathRef, message: impl Into<String>, hint: impl Into<String>) {
        self.push(path, message.into(), hint.into(), false);
    }

    pub(super) fn push(&mut self, path: &PathRef, message: String, hint: String, at_key: bool) {
        if !self.is_full() {
            self.found.push(FieldError { field: path.to_path(), message, hint, at_key });
        }
    }

    pub(super) fn give_up_on(&mut self, path: &PathRef) {
        if self.unusable.len() <= MAX_ERRORS {
            self.unusable.push(path.to_path());
        }
    }
}

/// A value as a message quotes it.
pub fn show(value: &Value) -> String {
    match value {
        Value::String(text) => format!("{:?}", shorten(text, 80)),
        Value::Array(_) => "a list".into(),
        Value::Object(_) => "a map".into(),
        scalar => scalar.to_string(),
    }
}
