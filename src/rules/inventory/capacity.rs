//! Whether a machine fits: ever, and right now.

use super::place::UnfitNodes;
use super::{Fault, Faults, Place, report};
use crate::rules::text::listed;
use crate::rules::{Level, Rule, Scope};
use crate::scheduler::{CapacityUnfit, Field, Unfit};

pub const RULES: &[Rule] = &[MACHINE_TOO_LARGE, CAPACITY_LOW];

const MACHINE_TOO_LARGE: Rule = Rule {
    name: "machine-too-large",
    level: Level::Deny,
    scope: Scope::Inventory,
    summary: "The machine has more vCPUs or memory than any allowed node could ever give.",
    about: "vCPUs are `numSockets` times `numCores`, and Proxmox starts no VM with more than its node has. A node's \
            memory is scaled by the cluster's `schedulerHints.memoryAdjustment`, and a `cpuAdjustment` below 100 lowers its CPUs.",
    bad: "
kind: ProxmoxMachine
spec: {allowedNodes: [pve1], numSockets: 2, numCores: 16}",
    good: "
kind: ProxmoxMachine
spec: {allowedNodes: [pve1], numSockets: 2, numCores: 8}",
    check: report,
};

pub(super) const CAPACITY_LOW: Rule = Rule {
    name: "capacity-low",
    level: Level::Warn,
    scope: Scope::Inventory,
    summary: "The machine fits on no node right now, or `vmIDRange` is used up.",
    about: "A node's free memory is its total, scaled by `schedulerHints.memoryAdjustment`, less what its VMs and \
            containers are configured with, stopped ones too. The machine waits until there is room, unless neither \
            `allowedNodes` nor that adjustment is set: then it overcommits its template's node. A waiver does not make \
            it overcommit any other. The rule also says so when every allowed node is offline or in HA maintenance mode, \
            has given out the vCPUs that `cpuAdjustment` allows, or has no free PCI device.",
    bad: "
kind: ProxmoxMachine
spec:
  vmIDRange: {start: 9000, end: 9005}",
    good: "
kind: ProxmoxMachine
spec:
  vmIDRange: {start: 9000, end: 9099}",
    check: report,
};

pub(super) fn rule_of(cause: &CapacityUnfit) -> &'static Rule {
    match cause {
        CapacityUnfit::TooManyCpus { .. }
        | CapacityUnfit::CpusBeyondAdjustment { .. }
        | CapacityUnfit::TooMuchMemory { .. } => &MACHINE_TOO_LARGE,
        CapacityUnfit::MemoryShort { .. } | CapacityUnfit::CpusShort { .. } => &CAPACITY_LOW,
    }
}

pub(super) fn examine(place: &Place, faults: &mut Faults) {
    // CAPMOX counts memory only if it has nodes to choose from.
    let is_counted = !place.is_guard || place.target.nodes.is_some();
    for group in place.unfit(|unfit| if let Unfit::Capacity(cause) = unfit { Some(cause) } else { None }) {
        let names = group.listed();
        let most = group.causes().map(available).max().unwrap_or_default();
        match group.cause() {
            CapacityUnfit::TooManyCpus { sockets, cores, .. } => {
                let cpus = sockets * cores;
                let message = format!(
                    "{cpus} vCPUs ({sockets} x {cores} cores) are too many for {names}, with at most {most} CPUs"
                );
                let hint = format!("keep numSockets x numCores within {most}, or allow a larger node");
                faults.note_unfit(place, &MACHINE_TOO_LARGE, &group, cpus, message).hint(hint);
            }
            CapacityUnfit::TooMuchMemory { mib, .. } => {
                let message = format!("{mib} MiB is too much for {names}, with at most {most} MiB to give");
                faults
                    .note_unfit(place, &MACHINE_TOO_LARGE, &group, mib, message)
                    .hint("lower memoryMiB, which counts MiB and not bytes, or allow a larger node")
                    .warn_if(!is_counted && !group.causes().all(|cause| cause.is_beyond_adjustment()));
            }
            CapacityUnfit::MemoryShort { .. } if is_counted => memory_short(place, &group, faults),
            CapacityUnfit::MemoryShort { .. } => {}
            CapacityUnfit::CpusBeyondAdjustment { vcpus, .. } => {
                let message = format!("{vcpus} vCPUs are too many for {names}, with at most {most} to give");
                let hint = "use fewer, or raise the cluster's schedulerHints.cpuAdjustment";
                faults.note_unfit(place, &MACHINE_TOO_LARGE, &group, vcpus, message).hint(hint);
            }
            CapacityUnfit::CpusShort { vcpus, .. } if place.evaluation.feasible().next().is_none() => {
                let message =
                    format!("{vcpus} vCPUs do not fit on {names} right now, with at most {most} left to give");
                let hint = "use fewer, free some, or raise the cluster's schedulerHints.cpuAdjustment";
                faults.note(&CAPACITY_LOW, Field::NumCores, vcpus, message).hint(hint);
            }
            CapacityUnfit::CpusShort { .. } => {}
        }
    }
    if let Some(range) = &place.spec.vmid_range
        && let (Ok(start), Ok(end)) = (range.start.try_into(), range.end.try_into())
        && place.inventory.range_is_full(start, end)
    {
        let message = format!("all {} VM IDs from {start} to {end} are taken", end - start + 1);
        let fault = faults.note(&CAPACITY_LOW, Field::VmidRange, format!("{start}-{end}"), message);
        fault.hint("widen the range, or remove VMs from it");
    }
}

/// What the node has of what the VM asks for.
fn available(cause: CapacityUnfit) -> u64 {
    match cause {
        CapacityUnfit::TooManyCpus { cpus, .. } => cpus.into(),
        CapacityUnfit::TooMuchMemory { allocatable, .. } | CapacityUnfit::CpusBeyondAdjustment { allocatable, .. } => {
            allocatable
        }
        CapacityUnfit::MemoryShort { free, .. } | CapacityUnfit::CpusShort { free, .. } => free,
    }
}

/// One full node is normal. It is worth a warning only if no node that is online has the memory.
fn memory_short(place: &Place, group: &UnfitNodes<CapacityUnfit>, faults: &mut Faults) {
    let is_memory = |unfit: &Unfit| unfit.cause().field(place.spec) == Field::MemoryMib;
    let mut online = place.evaluation.candidates.iter().filter(|it| it.node.is_some_and(|node| node.is_online()));
    if online.all(|candidate| candidate.unfit.iter().any(is_memory))
        && let Some(&(Some(name), CapacityUnfit::MemoryShort { mib, allocatable, .. })) =
            group.found.iter().max_by_key(|(_, cause)| available(*cause))
    {
        let message = format!(
            "{mib} MiB fits on no allowed node right now; the emptiest, {}, has given out {} of {allocatable} MiB",
            listed([name]),
            place.inventory.nodes[name].committed_mib
        );
        let hint = "lower memoryMiB, free some, or raise the cluster's schedulerHints.memoryAdjustment";
        faults.note(&CAPACITY_LOW, Field::MemoryMib, mib, message).hint(hint);
    }
}

/// For a machine that no node takes right now, in case no other finding says why.
pub(super) fn standstill(place: &Place) -> Option<Fault> {
    let evaluation = place.evaluation;
    if place.is_guard || evaluation.zone_blocker().is_some() {
        return None;
    }
    let first = evaluation.candidates.first()?;
    let (node, why) = (listed([first.name]), evaluation.blocker(first)?);
    let message = format!("no allowed node can take the VM right now; {node}: {}", why.cause());
    let mut faults = Faults::default();
    faults.note(&CAPACITY_LOW, Field::AllowedNodes, node, message).hint("bring a node back, or allow another");
    faults.0.pop()
}
