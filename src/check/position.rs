//! The files of one run, and where an object stands in them.

use super::read::{Document, Text};

pub struct InputFile {
    pub name: String,
    pub text: Text,
    /// It is kept for the documents that could be read, but does not count as checked.
    pub is_passed_over: bool,
}

/// Enough to find an object in its file again.
#[derive(Clone, Copy)]
pub struct ObjectPosition {
    pub file: usize,
    pub document: Document,
    pub item: usize,
}
