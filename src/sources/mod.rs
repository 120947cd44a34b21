//! Fills the facts from watches and inventories.
