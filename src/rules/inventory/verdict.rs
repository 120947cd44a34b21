//! Weighs the faults of every place: deny when the machine can be built nowhere, warn when only somewhere.

use std::collections::{BTreeSet, HashMap};

use super::faults::{Blocks, Fault, Faults, Origin};
use super::place::{Place, open_targets};
use super::{capacity, capmox, cpu, devices, network, nodes, pool, storage, template, token};
use crate::api::{FieldPath, MachineSpec, Zone, field, names};
use crate::facts::{CredentialSource, InventoryState};
use crate::rules::{Level, Review, waivers};
use crate::scheduler::{self, Action, Cordon, Field, NodeLoads, Request, Target, Waivers};

type Examine = fn(&Place, &mut Faults);

const OF_A_MACHINE: &[Examine] = &[
    nodes::examine,
    template::examine,
    devices::examine,
    storage::examine,
    network::examine,
    pool::examine,
    cpu::examine,
    capacity::examine,
    token::examine,
    capmox::examine,
];
/// Those that make sense of a zone's overrides, without a machine.
const OF_OVERRIDES: &[Examine] =
    &[nodes::examine_source, template::examine, devices::examine, storage::examine, network::examine, pool::examine];

/// What is wrong with one place.
#[derive(Default)]
struct Examined {
    faults: Vec<Fault>,
    /// How many of its nodes exist.
    nodes: usize,
    /// Whether the scheduler finds no node for the VM right now.
    is_closed: bool,
    /// The warning about that, used only if no other fault explains it.
    standstill: Option<Fault>,
}

pub(super) fn of_machine(review: &Review) -> Vec<Fault> {
    let targets = open_targets(review);
    if targets.is_empty() {
        return Vec::new();
    }
    let waived = waivers::in_force(review);
    let waivers = waivers::for_scheduler(waived.clone(), review.policy);
    let mut places: Vec<_> = targets.iter().map(|target| examine(review, target, &waivers, OF_A_MACHINE)).collect();

    // A rule that is turned down or waived must not make another one deny. The engine lowers a waived rule's own denial,
    // and must still see it, to know it as an old fault when the waiver is taken off.
    let is_denying = |fault: &Fault| review.policy.level(fault.rule) == Some(Level::Deny);
    let is_waived = |fault: &Fault| waived.contains(&fault.rule.name);
    weigh(&mut places, targets, is_denying, is_waived);
    let nowhere = weigh(&mut places, targets, |it| is_denying(it) && !is_waived(it), |it| !is_waived(it));

    let is_said = |fault: &Fault| (nowhere || !fault.quiet) && !is_waived(fault);
    if places.iter().all(|place| place.is_closed && !place.faults.iter().any(is_said)) {
        places.iter_mut().for_each(|place| place.faults.extend(place.standstill.take()));
    }
    let mut all = merged(places, targets);
    all.retain(|fault| nowhere || !fault.quiet);
    all
}

/// Decides for the `concerned` faults whether they deny, given those that are `counted`. Tells whether no place is left.
fn weigh(
    places: &mut [Examined],
    targets: &[Target],
    counted: impl Fn(&Fault) -> bool,
    concerned: impl Fn(&Fault) -> bool,
) -> bool {
    let closure = |place: &Examined| {
        let blocks = || place.faults.iter().filter(|fault| counted(fault)).map(|fault| &fault.blocks);
        let outright = blocks().any(|blocks| *blocks == Blocks::Everything);
        let closed: BTreeSet<_> =
            blocks().flat_map(|blocks| if let Blocks::Nodes(nodes) = blocks { &nodes[..] } else { &[] }).collect();
        (outright, !outright && !closed.is_empty() && closed.len() == place.nodes)
    };
    let closures: Vec<_> = places.iter().map(closure).collect();
    let nowhere = closures.iter().all(|&(outright, together)| outright || together);
    for ((place, target), (_, together)) in places.iter_mut().zip(targets).zip(closures) {
        for fault in place.faults.iter_mut().filter(|fault| concerned(fault)) {
            let is_decisive = match fault.blocks {
                // It is for the operator to raise a warning's level.
                _ if fault.rule.level == Level::Warn => true,
                Blocks::Nothing => false,
                Blocks::Nodes(_) => together && nowhere,
                // CAPMOX picks a node blindly, so one that cannot work is one too many.
                Blocks::Everything => nowhere || fault.rule.name == capmox::LOCAL_CLONE.name,
            };
            fault.denies = is_decisive && target.certain;
        }
    }
    nowhere
}

/// A fault that several zones share is said once.
fn merged(places: Vec<Examined>, targets: &[Target]) -> Vec<Fault> {
    let (mut all, mut indexes) = (Vec::<Fault>::new(), HashMap::new());
    for (place, target) in places.into_iter().zip(targets) {
        for fault in place.faults {
            let key = (fault.rule.name, fault.field, fault.message.clone());
            let index = *indexes.entry(key).or_insert_with(|| {
                all.push(Fault { origin: origin(target, fault.field), ..fault });
                all.len() - 1
            });
            all[index].zones.push(target.zone_name().unwrap_or(names::DEFAULT_ZONE).to_owned());
        }
    }
    for fault in &mut all {
        if fault.zones.len() >= targets.len() {
            fault.zones.clear();
        }
        fault.zones.dedup();
    }
    all
}

/// Only warnings: the cluster's other zones still work, and a template is often made after its cluster.
pub(super) fn of_overrides(review: &Review) -> Vec<Fault> {
    let Some(cluster) = review.cluster() else { return Vec::new() };
    let mut all = Vec::new();
    for (index, zone) in cluster.zone_config.iter().enumerate().filter(|(_, zone)| zone.machine_overrides.is_some()) {
        let (namespace, blank) = (&review.meta().namespace, MachineSpec::default());
        let source = CredentialSource::of_cluster(namespace, cluster, Some(zone));
        let target = Target { source, ..Target::new(namespace, &blank, None, Some(zone)) };
        for fault in examine(review, &target, &Waivers::default(), OF_OVERRIDES).faults {
            let Some(path) = override_path(index, zone, fault.field) else { continue };
            all.push(Fault { origin: Some(Origin { cluster: None, path }), ..fault });
        }
    }
    all
}

/// Maintenances and other machines' reservations are left out: they are temporary, and no fault of the manifest.
fn examine(review: &Review, target: &Target, waivers: &Waivers, examiners: &[Examine]) -> Examined {
    let InventoryState::Seen(inventory) = review.inventory_state(&target.source) else { return Examined::default() };
    let (inventory, store, cordon) = (&*inventory, review.store, &Cordon::default());
    let on_doubt = &|path: &str| review.facts.remote.doubt(&target.source, path);
    let request = Request { target, action: Action::Clone, inventory, on_doubt, store, cordon, waivers };
    let evaluation = scheduler::evaluate(request, &NodeLoads::default());
    let (place, mut faults) = (Place::new(review, &evaluation), Faults::default());
    examiners.iter().for_each(|examine| examine(&place, &mut faults));
    let is_closed = evaluation.feasible().next().is_none();
    let standstill = is_closed.then(|| capacity::standstill(&place)).flatten();
    Examined { faults: faults.0, nodes: place.nodes.len(), is_closed, standstill }
}

/// The field of the ProxmoxCluster that supplies a machine's field in this place, if one does.
fn origin(target: &Target, field: Field) -> Option<Origin> {
    let (cluster, zone, network) = (target.cluster?, target.zone?, &target.spec.network);
    if let Field::Bridge(nic) | Field::Vlan(nic) = field
        && network.devices.iter().position(|nic| nic.name == network.main_nic()) != Some(nic)
    {
        return None;
    }
    let index = cluster.spec.zone_config.iter().position(|other| other.zone == zone.zone)?;
    Some(Origin { cluster: Some(cluster.metadata.key()), path: override_path(index, zone, field)? })
}

/// The override that a zone sets for a machine's field.
fn override_path(index: usize, zone: &Zone, field: Field) -> Option<FieldPath> {
    let overrides = zone.machine_overrides.as_ref()?;
    let (name, is_set) = match field {
        Field::SourceNode => ("sourceNode", overrides.source_node.is_some()),
        Field::TemplateId => ("templateID", overrides.template_id.is_some()),
        Field::TemplateSelector | Field::MatchTags => ("templateSelector", overrides.template_selector.is_some()),
        Field::Storage => ("storage", overrides.storage.is_some()),
        Field::Pool => ("pool", overrides.pool.is_some()),
        Field::Bridge(_) => ("bridge", overrides.bridge.is_some()),
        Field::Vlan(_) => ("vlan", overrides.vlan.is_some()),
        _ => return None,
    };
    is_set.then(|| field!(zoneConfig[index].machineOverrides).child(name))
}
