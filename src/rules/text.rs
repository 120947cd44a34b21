//! Pieces of messages.

pub use crate::text::*;
