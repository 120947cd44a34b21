//! A scalar as a node's content, which borrows its text from the file.

use serde_json::Value;

use super::tree::Content;
pub use crate::scalar::Scalar;

impl<'a> Scalar<'a> {
    pub fn into_value(self) -> Result<Content<'a>, &'static str> {
        Ok(match self {
            Scalar::String(text) => Content::String(text),
            other => match other.into_json()? {
                Value::Bool(flag) => Content::Bool(flag),
                Value::Number(number) => Content::Number(number),
                _ => Content::Null,
            },
        })
    }
}
