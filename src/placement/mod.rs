//! Where a new VM goes: its node, the template and the storage to use there, and its VMID.
//!
//! Only what is certain rules a node out. What the token cannot see is left for Proxmox to refuse.

mod cordon;
mod fit;
mod template;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::ops::RangeInclusive;

pub use cordon::{Cordon, is_same_proxmox};
pub use fit::iso_storage;
pub use template::{require_template, templates_for};

use crate::api::MachineSpec;
use crate::facts::inventory::{Hardware, Inventory};

pub const VMIDS: RangeInclusive<u32> = 100..=999_999_999;

pub struct Request<'a> {
    /// With the zone's overrides applied.
    pub spec: &'a MachineSpec,
    /// None keeps the VM on a node that holds its template.
    pub allowed_nodes: Option<&'a [&'a str]>,
    /// `schedulerHints.memoryAdjustment`.
    pub memory_adjustment: u64,
    pub cordon: &'a Cordon,
    pub crowd: &'a Crowd,
    /// Nodes on which this machine has failed. They come last.
    pub shunned: &'a [String],
}

/// What the inventory does not tell about each node.
#[derive(Clone, Debug, Default)]
pub struct Crowd {
    /// Machines of the same control plane or MachineDeployment.
    pub siblings: BTreeMap<String, usize>,
    /// What has been promised to VMs that are still being built.
    pub promised: BTreeMap<String, Size>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    pub memory_mib: u64,
    pub cpus: u64,
}

impl Size {
    /// Each figure is 0 if neither the spec nor the template tells it.
    pub fn of(spec: &MachineSpec, template: Option<&Hardware>) -> Size {
        let asked = |figure: Option<i32>| figure.and_then(|figure| u64::try_from(figure).ok()).filter(|&n| n > 0);
        let sockets = asked(spec.num_sockets).or(template.map(|hardware| hardware.sockets.into()));
        let cores = asked(spec.num_cores).or(template.map(|hardware| hardware.cores.into()));
        Size {
            memory_mib: asked(spec.memory_mib).or(template.map(|hardware| hardware.memory_mib)).unwrap_or(0),
            cpus: sockets.unwrap_or(1) * cores.unwrap_or(0),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Choice {
    pub node: String,
    pub template: u32,
    pub template_node: String,
    /// One clone call cannot reach the node, so the VM is cloned beside its template and then migrated.
    pub migrates: bool,
    /// For the bootstrap ISO. A `snippetStorage` may not exist yet.
    pub iso_storage: String,
    pub size: Size,
}

/// Why there is no choice, as a condition's reason and message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Obstacle {
    pub reason: &'static str,
    pub message: String,
}

/// The node with the fewest siblings; among equals, one that needs no migration; then the one with the most room.
pub fn choose(inventory: &Inventory, request: &Request) -> Result<Choice, Obstacle> {
    let templates = templates_for(inventory, request.spec)?;
    fit::disk_storage(inventory, request.spec)?;
    let nodes: BTreeSet<&str> = match request.allowed_nodes {
        None => templates.iter().map(|template| template.node.as_str()).collect(),
        Some([]) => {
            let message = "No node is both in allowedNodes and in the machine's zone. Widen one of them.".into();
            return Err(Obstacle { reason: "NoNodeFits", message });
        }
        Some(allowed) => allowed.iter().copied().collect(),
    };

    let (mut fitting, mut message) = (Vec::new(), String::from("No node can take the VM."));
    for node in nodes {
        match fit::on_node(inventory, request, &templates, node) {
            Ok(choice) => fitting.push(choice),
            Err(why) => _ = write!(message, " {node}: {why}."),
        }
    }
    let rank = |choice: &Choice| {
        let siblings = request.crowd.siblings.get(&choice.node).copied().unwrap_or(0);
        (request.shunned.contains(&choice.node), siblings, choice.migrates)
    };
    let room = |choice: &Choice| fit::room(inventory, request, &choice.node);
    let best = fitting.into_iter().min_by(|a, b| rank(a).cmp(&rank(b)).then(room(b).total_cmp(&room(a))));
    best.ok_or(Obstacle { reason: "NoNodeFits", message })
}

/// The VMIDs that a machine may take.
pub fn vmid_range(spec: &MachineSpec) -> Option<RangeInclusive<u32>> {
    let clamped = |id: i64| id.clamp((*VMIDS.start()).into(), (*VMIDS.end()).into()) as u32;
    spec.vmid_range.as_ref().map(|range| clamped(range.start)..=clamped(range.end))
}

/// The lowest VMID that no visible guest holds and nobody has spoken for.
pub fn first_free_vmid(inventory: &Inventory, mut range: RangeInclusive<u32>, taken: &BTreeSet<u32>) -> Option<u32> {
    range.find(|vmid| !inventory.guests.contains_key(vmid) && !taken.contains(vmid))
}
