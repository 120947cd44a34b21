//! Reads manifests as kubectl does, keeping the position of every value.

mod budget;
mod dialect;
mod documents;
mod error;
pub mod files;
mod json;
mod scalar;
mod text;
mod tree;
mod yaml;

#[cfg(test)]
mod tests;

pub use documents::{Document, DocumentReader, Item};
pub use error::ReadError;
pub use text::Text;
pub use tree::{ByteRange, TreeNode};
