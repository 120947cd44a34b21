//! What runs where, what is stuck and why, and how much room is left.
//!
//! The machines' states are those that the reconciler has reported, so they can be told without Proxmox.

mod gather;
mod machine;
mod remedy;
#[cfg(test)]
mod tests;
mod text;

pub use gather::{Query, cluster_keys, status};
pub use text::write;
