//! Whether Proxmox has room for all the machines of a cluster, and for a rollout.

use std::collections::{BTreeMap, BTreeSet};

use super::built::built_machines;
use super::places::{Place, places};
use crate::api::{Kind, ProxmoxCluster};
use crate::definition::{Definition, Group, Origin};
use crate::facts::CredentialSource;
use crate::rules::text::listed;
use crate::rules::{Level, MAX_FAULTS, Occasion, Reporter, Review, Rule, Scope, waivers};
use crate::scheduler::{Candidate, Evaluation, Need, Resource, Unfit, Waivers};

pub const RULES: &[Rule] = &[DOES_NOT_FIT];

const DOES_NOT_FIT: Rule = Rule {
    name: "fleet-does-not-fit",
    level: Level::Warn,
    scope: Scope::Definition,
    summary: "The replicas, with a rollout's surge, exceed the memory, vCPUs, storage, PCI devices or VMIDs that are left.",
    about: "It sums the machines of a cluster that have no VM yet, adds the largest surge, and compares that with what the \
            nodes that could take them have left. Memory is counted as in `capacity-low`, and not at all with a \
            `memoryAdjustment` of 0. vCPUs count only with a `cpuAdjustment`. Disks are summed on LVM. Any other storage may be thin, so there only a single disk \
            that is larger than all its free space counts. Where the ProxmoxMachines are not at hand, a VM counts as a \
            group's if its name starts with the group's.",
    bad: "
kind: ProxmoxMachineTemplate
spec: {template: {spec: {templateID: 9000, allowedNodes: [pve2, pve3], memoryMiB: 32768}}}
---
kind: MachineDeployment
spec:
  clusterName: demo
  replicas: 4
  template: {spec: {infrastructureRef: {kind: ProxmoxMachineTemplate, name: demo}}}",
    good: "
kind: ProxmoxMachineTemplate
spec: {template: {spec: {templateID: 9000, allowedNodes: [pve2, pve3], memoryMiB: 32768}}}
---
kind: MachineDeployment
spec:
  clusterName: demo
  replicas: 3
  template: {spec: {infrastructureRef: {kind: ProxmoxMachineTemplate, name: demo}}}",
    check: does_not_fit,
};

/// Memory, storage, VMIDs, vCPUs and devices.
const KINDS: usize = 5;

/// What is left of each resource.
type Supply = BTreeMap<(CredentialSource, Resource), u64>;

/// What a group asks of one kind of resource. Each machine takes its share from any one entry of the supply.
struct Demand {
    /// The group's place in its definition.
    group: usize,
    each: u64,
    supply: Supply,
}

/// The machines that a group has yet to get.
#[derive(Clone, Copy)]
struct Pending {
    replicas: u64,
    surge: u64,
}

impl Pending {
    fn of(group: &Group, built: u64) -> Pending {
        let [replicas, surge] = [group.replicas, group.surge].map(|it| u64::try_from(it).unwrap_or(0));
        let surge = surge.saturating_sub(built.saturating_sub(replicas));
        Pending { replicas: replicas.saturating_sub(built), surge }
    }
}

/// Demands that together exceed a supply.
struct Shortage<'d> {
    demands: Vec<&'d Demand>,
    supply: &'d Supply,
}

fn does_not_fit(review: &Review, report: &mut Reporter) {
    for definition in review.definitions() {
        let Some(cluster) = definition.infrastructure else { continue };
        let (mut by_kind, mut inventories) = (<[Vec<Demand>; KINDS]>::default(), BTreeMap::new());
        for (index, group) in definition.groups.iter().enumerate() {
            let places = places(review, group, Some(cluster));
            for (all, demand) in by_kind.iter_mut().zip(demands(review, index, group, &places).unwrap_or_default()) {
                all.extend(demand);
            }
            inventories.extend(places.into_iter().filter_map(|it| Some((it.target.source, it.inventory?))));
        }
        // Counting the VMs walks the inventory, which a cluster that would fit anew is spared.
        let anew: Vec<_> = definition.groups.iter().map(|group| Pending::of(group, 0)).collect();
        if by_kind.iter().all(|demands| shortages(demands, &anew).is_empty()) {
            continue;
        }
        let built = built_machines(definition, review.facts, inventories.values().map(AsRef::as_ref));
        let pending: Vec<_> = definition.groups.iter().zip(built).map(|(it, built)| Pending::of(it, built)).collect();
        for shortage in by_kind.iter().flat_map(|demands| shortages(demands, &pending)) {
            say(definition, cluster, &shortage, &pending, report);
        }
    }
}

/// One of each kind. None if a Proxmox is unknown.
fn demands(review: &Review, index: usize, group: &Group, places: &[Place]) -> Option<[Option<Demand>; KINDS]> {
    if places.iter().any(|place| place.inventory.is_none()) {
        return None;
    }
    let waivers = waivers_of(review, group)?;
    let mut needs = <[Vec<_>; KINDS]>::default();
    for place in places {
        place.evaluate(review, &waivers, |evaluation: &Evaluation| {
            let mut add = |kind: usize, need: Option<Need>| needs[kind].push((&place.target.source, need));
            // Where not even one fits, `machine-too-large` or `capacity-low` says so.
            let has_room = |at: &&Candidate| !at.unfit.iter().any(|it| matches!(it, Unfit::Capacity(_)));
            evaluation.feasible().filter(has_room).for_each(|at| add(0, evaluation.memory_need(at)));
            evaluation.feasible().for_each(|at| add(1, evaluation.storage_need(at)));
            evaluation.feasible().for_each(|at| add(3, evaluation.cpu_need(at)));
            evaluation.feasible().for_each(|at| add(4, evaluation.device_need(at)));
            let vmids = evaluation.vmid_need();
            if evaluation.feasible().next().is_some() && vmids.as_ref().is_none_or(|need| need.left > 0) {
                add(2, vmids);
            }
        });
    }
    Some(needs.map(|needs| {
        let needs: Vec<_> = needs.into_iter().map(|(source, need)| Some((source, need?))).collect::<Option<_>>()?;
        let each = needs.iter().map(|(_, need)| need.amount).min()?;
        let supply = needs.into_iter().map(|(source, need)| ((source.clone(), need.resource), need.left)).collect();
        Some(Demand { group: index, each, supply })
    }))
}

/// What the scheduler will let pass for the group's machines.
fn waivers_of(review: &Review, group: &Group) -> Option<Waivers> {
    let key = group.template?.metadata.key();
    let template = match review.kind() == Kind::ProxmoxMachineTemplate && review.meta().name == key.name {
        true => review.object.clone(),
        false => review.siblings.entry(Kind::ProxmoxMachineTemplate, &key)?.object(),
    };
    let of_template = Review::new(&template, Occasion::Audit, review.facts, review.policy);
    let waived = waivers::in_force(&of_template.among(review.siblings, review.siblings));
    Some(waivers::for_scheduler(waived, review.policy))
}

/// Each group that does not fit alone, and then the first supply that is too small for the others which depend on it.
fn shortages<'d>(demands: &'d [Demand], pending: &[Pending]) -> Vec<Shortage<'d>> {
    let is_short = |demand: &&Demand| {
        let Pending { replicas, surge } = pending[demand.group];
        replicas.saturating_add(surge) > demand.slots()
    };
    let (alone, others): (Vec<_>, Vec<_>) = demands.iter().partition(is_short);
    let supplies: BTreeSet<_> = others.iter().map(|demand| &demand.supply).collect();
    let together = supplies.into_iter().take(MAX_FAULTS).find_map(|supply| {
        let demands = others.iter().copied().filter(|demand| demand.depends_on(supply)).collect();
        Some(Shortage { demands, supply }).filter(|it| it.needed(pending) > it.left())
    });
    let alone = alone.into_iter().map(|demand| Shortage { demands: vec![demand], supply: &demand.supply });
    alone.chain(together).collect()
}

impl Demand {
    /// How many of its machines the supply holds.
    fn slots(&self) -> u64 {
        self.supply.values().fold(0, |sum, left| sum.saturating_add(left / self.each))
    }

    fn depends_on(&self, supply: &Supply) -> bool {
        self.supply.keys().all(|own| {
            supply.contains_key(own) || supply.keys().any(|other| own.0 == other.0 && own.1.is_part_of(&other.1))
        })
    }
}

impl Shortage<'_> {
    fn left(&self) -> u128 {
        self.supply.values().map(|left| u128::from(*left)).sum()
    }

    fn for_replicas(&self, pending: &[Pending]) -> u128 {
        let each = self.demands.iter().map(|it| u128::from(it.each) * u128::from(pending[it.group].replicas));
        each.fold(0, u128::saturating_add)
    }

    fn for_surge(&self, pending: &[Pending]) -> u128 {
        self.demands.iter().map(|it| u128::from(it.each) * u128::from(pending[it.group].surge)).max().unwrap_or(0)
    }

    fn needed(&self, pending: &[Pending]) -> u128 {
        self.for_replicas(pending).saturating_add(self.for_surge(pending))
    }
}

fn say(
    definition: &Definition,
    cluster: &ProxmoxCluster,
    shortage: &Shortage,
    pending: &[Pending],
    report: &mut Reporter,
) {
    let resources = || shortage.supply.keys().map(|(_, resource)| resource);
    let names: BTreeSet<_> = resources().map(name_of).collect();
    let names = listed(names.iter().map(String::as_str));
    let (unit, holder, field, hint) = match resources().next() {
        Some(Resource::Memory { .. }) => (
            "MiB of memory",
            format!("on {names}"),
            "memoryMiB",
            "use fewer or smaller machines, allow more nodes, or overcommit with the cluster's \
             schedulerHints.memoryAdjustment",
        ),
        Some(Resource::Cpus { .. }) => (
            "vCPUs",
            format!("on {names}"),
            "numCores",
            "use fewer or smaller machines, allow more nodes, or raise the cluster's schedulerHints.cpuAdjustment",
        ),
        Some(Resource::Devices { .. }) => (
            "PCI devices",
            format!("on {names}"),
            "pciDevices",
            "use fewer machines, or roll out with maxSurge: 0 and maxUnavailable: 1, so that an old machine frees its device first",
        ),
        Some(Resource::Storage { .. }) => (
            "GiB of storage",
            format!("on {names}"),
            "disks.bootVolume.sizeGb",
            "use smaller disks (sizeGb counts GiB, not MiB) or fewer machines, or make room on the storage",
        ),
        Some(Resource::Vmids { .. }) | None => {
            ("VMIDs", format!("in {names}"), "vmIDRange", "use a wider vmIDRange, or fewer machines")
        }
    };
    let mut demands = shortage.demands.clone();
    demands.sort_by_key(|it| std::cmp::Reverse(it.each.saturating_mul(pending[it.group].replicas)));
    let groups = || demands.iter().map(|demand| &definition.groups[demand.group]);
    let (first, left) = (demands[0], shortage.left());
    let whose = if demands.len() == 1 { definition.groups[first.group].to_string() } else { "the cluster".into() };
    let machines = demands.iter().fold(0_u64, |sum, it| sum.saturating_add(pending[it.group].replicas));
    let (needed, surge) = (shortage.for_replicas(pending), shortage.for_surge(pending));
    let mut message = match first.slots() {
        0 => format!("each machine of {whose} needs {} {unit}, and {holder} there are {left} left", first.each),
        _ => format!(
            "{whose} needs {needed} {unit} for {machines} new machines and {surge} more in a rollout, and {holder} \
             there are {left} left"
        ),
    };
    if shortage.needed(pending) <= left {
        message += &format!(", spread so that they hold {} machines", first.slots());
    }
    let mut origins: Vec<_> = groups().map(Group::replicas_origin).collect();
    let sizes = groups().flat_map(|group| group.machine_origins(field));
    let is_size_at_fault = first.slots() == 0 || field == "vmIDRange";
    origins.splice(if is_size_at_fault { 0..0 } else { origins.len()..origins.len() }, sizes);
    origins.push(Origin::in_infrastructure(cluster, "allowedNodes"));
    report.fault_between(origins, format_args!("{field} {whose}"), message).hint(hint);
}

fn name_of(resource: &Resource) -> String {
    match resource {
        Resource::Memory { node } | Resource::Cpus { node } | Resource::Devices { node, .. } => node.clone(),
        Resource::Storage { id, .. } => id.clone(),
        Resource::Vmids { start, end } => format!("{start}-{end}"),
    }
}
