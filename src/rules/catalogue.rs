//! The list of all rules.

use super::*;

pub struct Rule {
    /// Public: people put it in waivers and configuration.
    pub name: &'static str,
    pub level: Level,
    pub scope: Scope,
    /// What is wrong, in one line.
    pub summary: &'static str,
    /// What it would lead to, and the edges of the rule. Markdown.
    pub about: &'static str,
    /// YAML documents with only the fields that matter, of which the last is judged. An earlier one with the same kind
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
    Inventory,
    /// Runs in guard mode only.
    Guard,
}

const SUBJECTS: &[&[Rule]] = &[
    access::RULES,
    endpoint::RULES,
    pools::RULES,
    names::RULES,
    source::RULES,
    network::RULES,
    edits::RULES,
    collisions::RULES,
    allocation::RULES,
    pool_size::RULES,
    waivers::RULES,
    stranding::RULES,
    inventory::token::RULES,
    inventory::nodes::RULES,
    inventory::template::RULES,
    inventory::storage::RULES,
    inventory::network::RULES,
    inventory::pool::RULES,
    inventory::capacity::RULES,
    inventory::capmox::RULES,
    capmox_refuses::RULES,
    regions::RULES,
    provider_id::RULES,
    hypervisor::RULES,
];

pub fn all() -> impl Iterator<Item = &'static Rule> {
    SUBJECTS.iter().copied().flatten()
}

/// What to tell someone who named a rule that does not exist.
pub fn advice_on(name: &str) -> String {
    let guess = text::closest(name, all().map(|rule| rule.name));
    guess.map_or("`proxgate rules` lists them".to_owned(), |guess| format!("did you mean {guess}?"))
}

pub fn find(name: &str) -> Option<&'static Rule> {
    all().find(|rule| rule.name == name)
}
