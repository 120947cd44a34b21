//! One place that a machine may land in, with the scheduler's answer for it.

use std::collections::{BTreeMap, HashMap};
use std::mem::discriminant;

use crate::api::{AnyObject, Kind, MachineSpec, Nic};
use crate::facts::inventory::{Hardware, Inventory, Lookup, OnDoubt, Template};
use crate::facts::{Facts, Store};
use crate::rules::network::MAX_NICS;
use crate::rules::text::listed;
use crate::rules::{Mode, Review};
use crate::scheduler::{Cause, Evaluation, Target, Unfit};

pub struct Place<'a> {
    /// What is being validated.
    pub object: &'a AnyObject,
    pub facts: Facts<'a>,
    pub siblings: &'a Store,
    /// Whether CAPMOX, and not proxgate, will build the machine.
    pub is_guard: bool,
    pub target: &'a Target<'a>,
    /// With the zone's overrides.
    pub spec: &'a MachineSpec,
    pub inventory: &'a Inventory,
    pub on_doubt: OnDoubt<'a>,
    pub evaluation: &'a Evaluation<'a>,
    /// The existing nodes that it may run on. Empty if that cannot be told.
    pub nodes: Vec<&'a str>,
    /// The templates that some node would use, if their hardware is known.
    pub hardware: Vec<(&'a Template, &'a Hardware)>,
}

/// One reason, as it was found on each of several nodes, or once for the whole zone. Never empty.
pub struct UnfitNodes<'a, C> {
    pub found: Vec<(Option<&'a str>, C)>,
}

impl<'a, C: Copy> UnfitNodes<'a, C> {
    /// The first, which stands for the others.
    pub fn cause(&self) -> C {
        self.found[0].1
    }

    pub fn causes(&self) -> impl Iterator<Item = C> {
        self.found.iter().map(|(_, cause)| *cause)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &'a str> {
        self.found.iter().filter_map(|(node, _)| *node)
    }

    pub fn listed(&self) -> String {
        listed(self.nodes())
    }
}

impl<'a> Place<'a> {
    pub fn new(review: &'a Review, evaluation: &'a Evaluation<'a>) -> Self {
        let (target, inventory) = (evaluation.request.target, evaluation.request.inventory);
        let existing = || evaluation.candidates.iter().filter(|candidate| candidate.node.is_some());
        let nodes: Vec<_> = existing().map(|candidate| candidate.name).collect();
        let used: BTreeMap<u32, &Template> = match &evaluation.templates {
            Lookup::Present(all) if nodes.is_empty() => all.iter().map(|&it| (it.id, it)).collect(),
            _ => existing().filter_map(|candidate| candidate.source?.template).map(|it| (it.id, it)).collect(),
        };
        Self {
            object: review.object,
            facts: review.facts,
            siblings: review.siblings,
            is_guard: review.policy.mode == Mode::Guard,
            target,
            spec: &target.spec,
            inventory,
            on_doubt: evaluation.request.on_doubt,
            evaluation,
            nodes,
            hardware: used.into_values().filter_map(|it| Some((it, it.hardware.as_deref()?))).collect(),
        }
    }

    /// The template, or all that the selector picks.
    pub fn templates(&self) -> &[&'a Template] {
        if let Lookup::Present(templates) = &self.evaluation.templates { templates } else { &[] }
    }

    /// The reasons of one filter. Those that differ only in their node, or its copy of the template, form a group.
    pub fn unfit<C: Cause>(&self, of_filter: impl Fn(Unfit<'a>) -> Option<C>) -> Vec<UnfitNodes<'a, C>> {
        let of_zone = self.evaluation.unfit.iter().map(|unfit| (None, unfit));
        let candidates = self.evaluation.candidates.iter();
        let of_nodes = candidates.flat_map(|it| it.unfit.iter().map(|unfit| (Some(it.name), unfit)));
        let (mut groups, mut indexes) = (Vec::<UnfitNodes<C>>::new(), HashMap::new());
        for (node, unfit) in of_zone.chain(of_nodes) {
            let Some(cause) = of_filter(*unfit) else { continue };
            let key = (discriminant(&cause), cause.field(self.spec), unfit.cause().subject());
            let index = *indexes.entry(key).or_insert_with(|| {
                groups.push(UnfitNodes { found: Vec::new() });
                groups.len() - 1
            });
            groups[index].found.push((node, cause));
        }
        groups
    }

    /// The NICs that the machine lists, with their places.
    pub fn nics(&self) -> impl Iterator<Item = (usize, &'a Nic)> + use<'a> {
        self.spec.network.devices.iter().enumerate().take(MAX_NICS)
    }
}

/// The places where a VM may yet be built. What a machine was built from no longer matters.
pub fn open_targets<'a, 'b>(review: &'b Review<'a>) -> &'b [Target<'a>] {
    let has_vm = review.kind() == Kind::ProxmoxMachine && review.machine().is_some_and(MachineSpec::has_vm);
    if has_vm { &[] } else { review.targets() }
}
