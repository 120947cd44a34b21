//! The API server's answer, and assertions about it.

use std::fmt;

use serde_json::Value;

use crate::json::{items, text};

#[derive(Clone, Debug)]
#[must_use = "a refusal is no panic until `ok` is called"]
pub struct Reply {
    /// The HTTP status, or 0 if no answer came.
    pub code: u16,
    /// The object, or a `Status`.
    pub body: Value,
    pub warnings: Vec<String>,
}

/// One reason for a refusal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    pub field: String,
    pub message: String,
}

impl Reply {
    pub fn is_ok(&self) -> bool {
        (200..300).contains(&self.code)
    }

    /// The object, from a request that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> Value {
        assert!(self.is_ok(), "the request failed: {self}");
        self.body
    }

    /// The object, from a request that must have succeeded without a warning.
    #[track_caller]
    pub fn clean(self) -> Value {
        assert!(self.warnings.is_empty(), "expected no warning: {self}");
        self.ok()
    }

    pub fn message(&self) -> &str {
        text(&self.body["message"])
    }

    pub fn causes(&self) -> Vec<Cause> {
        let cause =
            |cause: &Value| Cause { field: text(&cause["field"]).into(), message: text(&cause["message"]).into() };
        items(&self.body["details"]["causes"]).iter().map(cause).collect()
    }

    /// Asserts that `rule` refused the request at exactly `field`, and gives what it said.
    #[track_caller]
    pub fn denied(&self, rule: &str, field: &str) -> String {
        let tag = format!("[{rule}]");
        match self.causes().into_iter().find(|cause| cause.field == field && cause.message.contains(&tag)) {
            Some(cause) => cause.message,
            None => panic!("expected a denial by {tag} at {field}: {self}"),
        }
    }

    /// Asserts that the request succeeded with a warning by `rule`, and gives that.
    #[track_caller]
    pub fn warned(&self, rule: &str) -> String {
        let tag = format!("[{rule}]");
        match self.warnings.iter().find(|warning| warning.contains(&tag)) {
            Some(warning) if self.is_ok() => warning.clone(),
            _ => panic!("expected success with a warning by {tag}: {self}"),
        }
    }

    /// Whether `rule` had anything to say, at any level.
    pub fn mentions(&self, rule: &str) -> bool {
        self.to_string().contains(&format!("[{rule}]"))
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "HTTP {} {}", self.code, self.message())?;
        for Cause { field, message } in self.causes() {
            write!(formatter, "\n  cause: {field}: {message}")?;
        }
        self.warnings.iter().try_for_each(|warning| write!(formatter, "\n  warning: {warning}"))
    }
}
