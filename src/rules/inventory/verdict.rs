//! Weighs the faults of every place: deny when the machine can be built nowhere, warn when only somewhere.

use std::collections::BTreeSet;

use super::{Place, capacity, capmox, network, nodes, storage, template, token};
use crate::api::{Key, Kind, MachineSpec, Zone};
use crate::facts::{Sight, Source, Target};
use crate::rules::text::listed;
use crate::rules::{Level, Report, Review, Rule};

type Examine = fn(&Place, &mut Faults);

const OF_A_MACHINE: &[Examine] = &[
    nodes::examine,
    template::examine,
    storage::examine,
    storage::examine_snippets,
    network::examine,
    capacity::examine,
    token::examine,
    capmox::examine,
];
/// Those that make sense of a zone's overrides, without a machine.
const OF_OVERRIDES: &[Examine] = &[nodes::examine_source, template::examine, storage::examine, network::examine];

pub struct Fault {
    rule: &'static Rule,
    field: String,
    value: String,
    message: String,
    hint: String,
    blocks: Blocks,
    /// Somebody else's choice, and normal while the machine has somewhere else to go.
    quiet: bool,
    denies: bool,
    /// The zones where it holds, if not everywhere.
    zones: Vec<String>,
    /// The ProxmoxCluster and its field, if the value comes from a zone's overrides.
    origin: Option<(Key, String)>,
}

#[derive(PartialEq)]
enum Blocks {
    Nothing,
    Nodes(Vec<String>),
    Everything,
}

#[derive(Default)]
pub struct Faults(Vec<Fault>);

impl Faults {
    /// Notes a fault that blocks nothing yet, and so only warns.
    pub fn note(&mut self, rule: &'static Rule, field: &str, value: impl ToString, message: String) -> &mut Fault {
        self.0.push_mut(Fault {
            rule,
            field: field.into(),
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
}

impl Fault {
    pub fn hint(&mut self, hint: impl Into<String>) -> &mut Self {
        self.hint = hint.into();
        self
    }

    /// If `certain`, it keeps the machine from being built on any node of this place.
    pub fn blocks_all_if(&mut self, certain: bool) -> &mut Self {
        self.blocks = if certain { Blocks::Everything } else { Blocks::Nothing };
        self
    }

    pub fn blocks_all(&mut self) -> &mut Self {
        self.blocks_all_if(true)
    }

    pub fn blocks(&mut self, place: &Place, nodes: &[&str]) -> &mut Self {
        self.blocks = match nodes.len() {
            0 => Blocks::Nothing,
            count if count == place.nodes.len() => Blocks::Everything,
            _ => Blocks::Nodes(nodes.iter().map(|&node| node.into()).collect()),
        };
        self
    }

    /// Keeps it unsaid unless the machine can be built nowhere.
    pub fn quiet(&mut self) -> &mut Self {
        self.quiet = true;
        self
    }
}

/// The `check` of every rule that an `examine` notes.
pub fn report(review: &Review, report: &mut Report) {
    let faults = review
        .faults
        .get_or_init(|| if review.cluster().is_some() { of_overrides(review) } else { of_machine(review) });
    for fault in faults.iter().filter(|fault| fault.rule.name == report.rule.name) {
        let message = match fault.zones.len() {
            0 => fault.message.clone(),
            1 => format!("in zone {}, {}", listed(fault.zones.iter().map(String::as_str)), fault.message),
            _ => format!("in zones {}: {}", listed(fault.zones.iter().map(String::as_str)), fault.message),
        };
        let finding = report.fault(&fault.field, &fault.value, message).hint(&fault.hint).warn_if(!fault.denies);
        if let Some((cluster, field)) = &fault.origin {
            finding.message += "; it comes from machineOverrides";
            finding.related(Kind::ProxmoxCluster, cluster, format!("spec.{field}"));
        }
    }
}

/// The places where a VM may yet be built. What a machine was built from no longer matters.
pub fn open_targets<'a, 'b>(review: &'b Review<'a>) -> &'b [Target<'a>] {
    let is_built = review.kind() == Kind::ProxmoxMachine && review.machine().is_some_and(MachineSpec::has_vm);
    if is_built { &[] } else { review.targets() }
}

pub(super) fn of_machine(review: &Review) -> Vec<Fault> {
    let (targets, mut all, mut nowhere) = (open_targets(review), Vec::<Fault>::new(), true);
    for target in targets {
        let (faults, blocked) = examine(review, target, OF_A_MACHINE);
        nowhere &= blocked;
        for mut fault in faults {
            fault.origin = origin(target, &fault.field);
            let zone = target.zone_name().unwrap_or(crate::api::names::DEFAULT_ZONE).to_owned();
            let is_same = |other: &&mut Fault| {
                (other.rule.name, &other.field, &other.message) == (fault.rule.name, &fault.field, &fault.message)
            };
            match all.iter_mut().find(is_same) {
                Some(same) => same.zones.push(zone),
                None => all.push(Fault { zones: vec![zone], ..fault }),
            }
        }
    }
    all.retain_mut(|fault| {
        // CAPMOX picks a node blindly, so one that cannot work is one too many.
        fault.denies &= nowhere || fault.rule.level == Level::Warn || fault.rule.name == capmox::LOCAL_CLONE.name;
        if fault.zones.len() >= targets.len() {
            fault.zones.clear();
        }
        fault.zones.dedup();
        nowhere || !fault.quiet
    });
    all
}

/// Only warnings: the cluster's other zones still work, and a template is often made after its cluster.
fn of_overrides(review: &Review) -> Vec<Fault> {
    let Some(cluster) = review.cluster() else { return Vec::new() };
    let mut all = Vec::new();
    for (index, zone) in cluster.zone_config.iter().enumerate().filter(|(_, zone)| zone.machine_overrides.is_some()) {
        let (namespace, blank) = (&review.meta().namespace, MachineSpec::default());
        let source = Source::of_cluster(namespace, cluster, Some(zone));
        let target = Target { source, ..Target::new(namespace, &blank, None, Some(zone)) };
        for fault in examine(review, &target, OF_OVERRIDES).0 {
            if let Some(field) = overriding(zone, &fault.field) {
                all.push(Fault {
                    field: format!("zoneConfig[{index}].machineOverrides.{field}"),
                    denies: false,
                    ..fault
                });
            }
        }
    }
    all
}

/// The faults of one place, and whether they leave it no node. Each `denies` as if there were no other place.
fn examine(review: &Review, target: &Target, examiners: &[Examine]) -> (Vec<Fault>, bool) {
    let Sight::Seen(inventory) = review.sight(&target.source) else { return (Vec::new(), false) };
    let (place, mut faults) = (Place::new(review, target, &inventory), Faults::default());
    examiners.iter().for_each(|examine| examine(&place, &mut faults));

    // A rule that the operator has turned down must not make another one deny.
    let counted = || faults.0.iter().filter(|fault| review.policy.level(fault.rule) == Some(Level::Deny));
    let outright = counted().any(|fault| fault.blocks == Blocks::Everything);
    let closed: BTreeSet<&String> =
        counted().flat_map(|fault| if let Blocks::Nodes(nodes) = &fault.blocks { &nodes[..] } else { &[] }).collect();
    let together = !outright && !closed.is_empty() && closed.len() == place.nodes.len();
    for fault in &mut faults.0 {
        let decisive = match fault.blocks {
            // It is for the operator to raise a warning's level.
            _ if fault.rule.level == Level::Warn => true,
            Blocks::Nothing => false,
            Blocks::Nodes(_) => together,
            Blocks::Everything => true,
        };
        fault.denies = decisive && target.certain;
    }
    (faults.0, outright || together)
}

/// The field of the ProxmoxCluster that supplies a machine's field in this place, if one does.
fn origin(target: &Target, field: &str) -> Option<(Key, String)> {
    let (cluster, zone) = target.cluster.zip(target.zone)?;
    let name = overriding(zone, field)?;
    let main_nic = target.spec.network.devices.iter().position(|nic| nic.name == target.spec.network.main_nic());
    if name == "bridge" && Some(field) != main_nic.map(network::bridge_field).as_deref() {
        return None;
    }
    let index = cluster.spec.zone_config.iter().position(|other| other.zone == zone.zone)?;
    Some((cluster.metadata.key(), format!("zoneConfig[{index}].machineOverrides.{name}")))
}

/// The override that a zone sets for a machine's field.
fn overriding(zone: &Zone, field: &str) -> Option<&'static str> {
    let overrides = zone.machine_overrides.as_ref()?;
    let set = [
        ("sourceNode", overrides.source_node.is_some()),
        ("templateID", overrides.template_id.is_some()),
        ("templateSelector", overrides.template_selector.is_some()),
        ("storage", overrides.storage.is_some()),
        ("pool", overrides.pool.is_some()),
        ("bridge", overrides.bridge.is_some()),
    ];
    set.into_iter().find(|&(name, is_set)| is_set && field.split('.').any(|part| part == name)).map(|(name, _)| name)
}
