//! One place that a machine may land in, resolved against its Proxmox.

use crate::api::{AnyObject, MachineSpec, Nic, given};
use crate::facts::inventory::{Hardware, Inventory, Lookup, Template};
use crate::facts::{Facts, Target};
use crate::rules::network::MAX_NICS;
use crate::rules::{Mode, Review};

pub struct Place<'a> {
    /// What is being judged.
    pub object: &'a AnyObject,
    pub facts: Facts<'a>,
    /// Whether CAPMOX, and not proxgate, will build the machine.
    pub is_guard: bool,
    pub target: &'a Target<'a>,
    /// With the zone's overrides.
    pub spec: &'a MachineSpec,
    pub inventory: &'a Inventory,
    /// The template, or all that the selector picks. Unknown, too, if the spec names none.
    pub source: Lookup<Vec<&'a Template>>,
    /// The existing nodes that it may run on. Empty if that cannot be told.
    pub nodes: Vec<&'a str>,
}

impl<'a> Place<'a> {
    pub fn new(review: &'a Review, target: &'a Target<'a>, inventory: &'a Inventory) -> Self {
        let spec = &*target.spec;
        let source = match (&spec.template_selector, template_id(spec).map(|id| inventory.template(id))) {
            (Some(selector), _) => inventory.templates_tagged(&selector.match_tags, selector.match_policy),
            (None, Some(Lookup::Present(template))) => Lookup::Present(vec![template]),
            (None, Some(Lookup::Absent)) => Lookup::Absent,
            (None, _) => Lookup::Unknown,
        };
        let mut nodes: Vec<&str> = match (&target.nodes, &source) {
            (Some(listed), _) => listed.clone(),
            (None, Lookup::Present(templates)) => templates.iter().map(|template| template.node.as_str()).collect(),
            (None, _) => given(&spec.source_node).into_iter().collect(),
        };
        nodes.retain(|&node| inventory.nodes.contains_key(node));
        nodes.sort_unstable();
        nodes.dedup();
        let is_guard = review.policy.mode == Mode::Guard;
        Self { object: review.object, facts: review.facts, is_guard, target, spec, inventory, source, nodes }
    }

    pub fn templates(&self) -> &[&'a Template] {
        if let Lookup::Present(templates) = &self.source { templates } else { &[] }
    }

    /// What a VM on `node` may be cloned from: the node's own copy if it has one, else any.
    pub fn templates_for(&self, node: &'a str) -> impl Iterator<Item = &'a Template> + Clone {
        let has_own = self.templates().iter().any(|template| template.node == node);
        self.templates().iter().copied().filter(move |template| !has_own || template.node == node)
    }

    /// Those of the templates that some node would use, if their hardware is known.
    pub fn hardware(&self) -> impl Iterator<Item = (&'a Template, &'a Hardware)> + Clone {
        let is_used = |template: &Template| {
            let uses = |&node| self.templates_for(node).any(|used| used.id == template.id);
            self.nodes.is_empty() || self.nodes.iter().any(uses)
        };
        let used = self.templates().iter().copied().filter(move |template| is_used(template));
        used.filter_map(|template| Some((template, template.hardware.as_deref()?)))
    }

    /// The NICs that the machine lists, with their places.
    pub fn nics(&self) -> impl Iterator<Item = (usize, &'a Nic)> + use<'a> {
        self.spec.network.devices.iter().enumerate().take(MAX_NICS)
    }

    pub fn nodes_where(&self, condition: impl Fn(&'a str) -> bool) -> Vec<&'a str> {
        self.nodes.iter().copied().filter(|&node| condition(node)).collect()
    }

    /// The nodes for which every template that they could use has a fault.
    pub fn nodes_left_with(&self, has_fault: impl Fn(&'a Template, &'a str) -> bool) -> Vec<&'a str> {
        let known = !self.templates().is_empty();
        self.nodes_where(|node| known && self.templates_for(node).all(|template| has_fault(template, node)))
    }

    /// The storage for the disks, if the spec chooses one and may.
    pub fn disk_storage(&self) -> Option<&'a str> {
        given(&self.spec.storage).filter(|_| self.spec.is_full_clone())
    }

    /// The field that chooses the template.
    pub fn source_field(&self) -> &'static str {
        if self.spec.template_selector.is_some() { "templateSelector" } else { "templateID" }
    }
}

pub fn template_id(spec: &MachineSpec) -> Option<u32> {
    spec.template_id.and_then(|id| id.try_into().ok())
}
