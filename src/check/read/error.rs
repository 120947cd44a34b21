//! What keeps a file from being read.

use crate::check::limits;

/// Why a file, or one document of it, cannot be read. The message never quotes the file, which may hold a secret.
#[derive(Debug, Clone, PartialEq)]
pub struct ReadError {
    pub message: String,
    pub hint: Option<&'static str>,
    /// The byte offset in the decoded text.
    pub at: usize,
}

impl ReadError {
    pub fn new(at: usize, message: impl Into<String>) -> Self {
        Self { message: message.into(), hint: None, at }
    }

    pub fn hint(self, hint: &'static str) -> Self {
        Self { hint: Some(hint), ..self }
    }

    /// Of an object, or of a List that cannot be read an item at a time.
    pub fn too_large(at: usize) -> Self {
        let (values, mebibytes) = (limits::OBJECT_VALUES, limits::OBJECT_BYTES >> 20);
        Self::new(at, format!("the object is past the limit of {values} values or {mebibytes} MiB"))
    }

    pub(super) fn too_deep(at: usize) -> Self {
        Self::new(at, format!("lists and maps are nested deeper than the limit of {}", limits::DEPTH))
    }
}
