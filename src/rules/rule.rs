//! A rule: its page and its check.

use super::{Level, Reporter, Review};

pub struct Rule {
    /// Public: people put it in waivers and configuration.
    pub name: &'static str,
    pub level: Level,
    pub scope: Scope,
    /// What is wrong, in one line.
    pub summary: &'static str,
    /// What it would lead to, and the edges of the rule. Markdown.
    pub about: &'static str,
    /// YAML documents with only the fields that matter, of which the last is validated. An earlier one with the same kind
    /// and name is its previous version. Unless they say otherwise, all are called `demo` and belong to a cluster of that
    /// name.
    pub bad: &'static str,
    pub good: &'static str,
    pub check: fn(&Review, &mut Reporter),
}

/// What a rule needs to know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// Guards access: runs first, and no annotation, move or restore excuses it.
    Access,
    Object,
    Neighbours,
    /// Reads [`Review::definitions`], and reports at every object that has a part in a fault.
    Definition,
    Inventory,
    /// Runs in guard mode only.
    Guard,
}
