//! The rules that need Proxmox's inventory.
//!
//! Most of them ask whether a machine can be built, and one answer depends on the others: a storage that only `pve1`
//! has and a bridge that only `pve2` has leave no node. So each file's `examine` notes faults with what they block, and
//! `verdict` weighs them together, once for each review.

pub mod capacity;
pub mod capmox;
pub mod network;
pub mod nodes;
mod place;
pub mod storage;
pub mod template;
#[cfg(test)]
mod tests;
pub mod token;
mod verdict;

use self::place::Place;
pub(super) use self::verdict::Fault;
use self::verdict::{Faults, report};
