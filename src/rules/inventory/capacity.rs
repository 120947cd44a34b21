//! Whether a machine fits: ever, and right now.

use super::{Faults, Place, report};
use crate::facts::inventory::{Hardware, Node};
use crate::rules::text::listed;
use crate::rules::{Level, Rule, Scope};

pub const RULES: &[Rule] = &[MACHINE_TOO_LARGE, CAPACITY_LOW];

/// No VM runs with this many times its node's memory, whatever the adjustment.
const MAX_OVERCOMMIT: u64 = 10;

const MACHINE_TOO_LARGE: Rule = Rule {
    name: "machine-too-large",
    level: Level::Deny,
    scope: Scope::Inventory,
    summary: "The machine has more vCPUs or memory than any allowed node could ever give.",
    about: "vCPUs are `numSockets` times `numCores`, and Proxmox starts no VM with more than its node has. A node's \
            memory is scaled by the cluster's `schedulerHints.memoryAdjustment`.",
    bad: "
kind: ProxmoxMachine
spec: {allowedNodes: [pve1], numSockets: 2, numCores: 16}",
    good: "
kind: ProxmoxMachine
spec: {allowedNodes: [pve1], numSockets: 2, numCores: 8}",
    check: report,
};

const CAPACITY_LOW: Rule = Rule {
    name: "capacity-low",
    level: Level::Warn,
    scope: Scope::Inventory,
    summary: "The machine fits on no node right now, or `vmIDRange` is used up.",
    about: "A node's free memory is its total, scaled by `schedulerHints.memoryAdjustment`, less what its VMs and \
            containers are configured with, stopped ones too. The machine waits until there is room, unless neither \
            `allowedNodes` nor that adjustment is set: then it overcommits its template's node.",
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

pub(super) fn examine(place: &Place, faults: &mut Faults) {
    cpus(place, faults);
    memory(place, faults);
    if let Some(range) = &place.spec.vmid_range
        && let (Ok(start), Ok(end)) = (range.start.try_into(), range.end.try_into())
        && place.inventory.range_is_full(start, end)
    {
        let message = format!("all {} VM IDs from {start} to {end} are taken", end - start + 1);
        let fault = faults.note(&CAPACITY_LOW, "vmIDRange", format!("{start}-{end}"), message);
        fault.hint("widen the range, or remove VMs from it");
    }
}

/// What the spec asks for; where it is silent, the least that a template has.
fn figure(place: &Place, asked: Option<i32>, of_template: fn(&Hardware) -> u64) -> Option<u64> {
    let asked = asked.and_then(|asked| u64::try_from(asked).ok()).filter(|&asked| asked > 0);
    asked.or_else(|| place.hardware().map(|(_, hardware)| of_template(hardware)).min())
}

fn cpus(place: &Place, faults: &mut Faults) {
    let (spec, nodes) = (place.spec, &place.inventory.nodes);
    let sockets = figure(place, spec.num_sockets, |hardware| hardware.sockets.into()).unwrap_or(1);
    let cores = figure(place, spec.num_cores, |hardware| hardware.cores.into()).unwrap_or(1);
    let cpus = sockets.saturating_mul(cores);
    let barred = place.nodes_where(|node| nodes[node].cpus.is_some_and(|has| cpus > has.into()));
    let Some(most) = barred.iter().filter_map(|&node| nodes[node].cpus).max() else { return };
    let field = if spec.num_cores.is_none() && spec.num_sockets.is_some() { "numSockets" } else { "numCores" };
    let names = listed(barred.iter().copied());
    let message =
        format!("{cpus} vCPUs ({sockets} x {cores} cores) are too many for {names}, with at most {most} CPUs");
    let hint = format!("keep numSockets x numCores within {most}, or allow a larger node");
    faults.note(&MACHINE_TOO_LARGE, field, cpus, message).hint(hint).blocks(place, &barred);
}

fn memory(place: &Place, faults: &mut Faults) {
    let Some(mib) = figure(place, place.spec.memory_mib, |hardware| hardware.memory_mib) else { return };
    let adjustment = place.target.memory_adjustment();
    let nodes = &place.inventory.nodes;
    // CAPMOX counts memory only if it has nodes to choose from.
    let is_counted = !place.is_guard || place.target.nodes.is_some();

    let barred = place.nodes_where(|node| nodes[node].allocatable_mib(adjustment).is_some_and(|has| mib > has));
    if let Some(most) = barred.iter().filter_map(|&node| nodes[node].allocatable_mib(adjustment)).max() {
        let message =
            format!("{mib} MiB is too much for {}, with at most {most} MiB to give", listed(barred.iter().copied()));
        let hint = "lower memoryMiB, which counts MiB and not bytes, or allow a larger node";
        // Without the cluster, its adjustment is not known.
        let certain = (is_counted && place.target.cluster.is_some()) || mib > most.saturating_mul(MAX_OVERCOMMIT);
        let fault = faults.note(&MACHINE_TOO_LARGE, "memoryMiB", mib, message).hint(hint);
        fault.blocks(place, if certain { &barred } else { &[] });
    }

    let open = place.nodes.iter().filter(|node| !barred.contains(node)).map(|&name| (name, &nodes[name]));
    let online = open.filter(|(_, node)| node.is_online());
    let is_full = |node: &Node| node.free_mib(adjustment).is_some_and(|free| free < mib);
    if is_counted
        && online.clone().all(|(_, node)| is_full(node))
        && let Some((name, node)) = online.max_by_key(|(_, node)| node.free_mib(adjustment))
        && let Some(total) = node.allocatable_mib(adjustment)
    {
        let message = format!(
            "{mib} MiB fits on no allowed node right now; the emptiest, {}, has given out {} of {total} MiB",
            listed([name]),
            node.committed_mib
        );
        let hint = "lower memoryMiB, free some, or raise the cluster's schedulerHints.memoryAdjustment";
        faults.note(&CAPACITY_LOW, "memoryMiB", mib, message).hint(hint);
    }
}
