//! A fault of one place, and which of its nodes it blocks.

use super::place::{Place, UnfitNodes};
use crate::api::{FieldPath, Key};
use crate::rules::Rule;
use crate::scheduler::{Cause, Field, Permanence};

pub struct Fault {
    pub(super) rule: &'static Rule,
    pub(super) field: Field,
    pub(super) value: String,
    pub(super) message: String,
    pub(super) hint: String,
    pub(super) blocks: Blocks,
    /// Reported only if the machine can be built nowhere.
    pub(super) quiet: bool,
    pub(super) denies: bool,
    /// The zones where it holds, if not everywhere.
    pub(super) zones: Vec<String>,
    pub(super) origin: Option<Origin>,
}

/// The zone's override that the faulty value comes from.
pub(super) struct Origin {
    /// None if the ProxmoxCluster itself is under review.
    pub cluster: Option<Key>,
    /// Below the cluster's spec.
    pub path: FieldPath,
}

#[derive(PartialEq)]
pub(super) enum Blocks {
    Nothing,
    Nodes(Vec<String>),
    Everything,
}

#[derive(Default)]
pub(super) struct Faults(pub Vec<Fault>);

impl Faults {
    /// Notes a fault that blocks nothing yet, and so only warns.
    pub fn note(&mut self, rule: &'static Rule, field: Field, value: impl ToString, message: String) -> &mut Fault {
        self.0.push_mut(Fault {
            rule,
            field,
            value: value.to_string(),
            message,
            hint: String::new(),
            blocks: Blocks::Nothing,
            quiet: false,
            denies: false,
            zones: Vec::new(),
            origin: None,
        })
    }

    /// Notes a reason of the scheduler's. If it is permanent, it blocks the nodes that it was found on.
    pub fn note_unfit<C: Cause + Copy>(
        &mut self,
        place: &Place,
        rule: &'static Rule,
        group: &UnfitNodes<C>,
        value: impl ToString,
        message: String,
    ) -> &mut Fault {
        let permanent = group.found.iter().filter(|(_, cause)| cause.permanence() == Permanence::Permanent);
        let nodes: Option<Vec<String>> = permanent.map(|(node, _)| node.map(Into::into)).collect();
        let fault = self.note(rule, group.cause().field(place.spec), value, message);
        fault.blocks = match nodes {
            Some(nodes) if nodes.is_empty() => Blocks::Nothing,
            Some(nodes) if nodes.len() < place.nodes.len() => Blocks::Nodes(nodes),
            Some(_) | None => Blocks::Everything,
        };
        fault
    }
}

impl Fault {
    pub(super) fn hint(&mut self, hint: impl Into<String>) -> &mut Self {
        self.hint = hint.into();
        self
    }

    /// If `certain`, it keeps the machine from being built on any node of this place.
    pub(super) fn blocks_all_if(&mut self, certain: bool) -> &mut Self {
        self.blocks = if certain { Blocks::Everything } else { Blocks::Nothing };
        self
    }

    pub(super) fn blocks_all(&mut self) -> &mut Self {
        self.blocks_all_if(true)
    }

    /// For what stops proxgate, and may not stop CAPMOX.
    pub(super) fn warn_if(&mut self, uncertain: bool) -> &mut Self {
        if uncertain {
            self.blocks = Blocks::Nothing;
        }
        self
    }

    /// Hides it unless the machine can be built nowhere.
    pub(super) fn quiet(&mut self) -> &mut Self {
        self.quiet = true;
        self
    }
}
