//! What rules and placement may know.

pub mod inventory;
