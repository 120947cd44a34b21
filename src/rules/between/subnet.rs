//! Whether a pool's addresses end up on the network that they belong to.

use std::collections::{BTreeMap, BTreeSet};

use super::places::{Place, places};
use crate::api::foreign::IpPool;
use crate::api::{ProxmoxCluster, field};
use crate::definition::{Attachment, Group, Origin, Vlan, attachments};
use crate::net::Span;
use crate::rules::text::{listed, quoted};
use crate::rules::{Level, Reporter, Review, Rule, Scope};

pub const RULES: &[Rule] = &[MISPLACED];

const MISPLACED: Rule = Rule {
    name: "subnet-misplaced",
    level: Level::Warn,
    scope: Scope::Definition,
    summary: "Groups that draw from one pool sit on different bridges or VLANs, or an untagged NIC's pool is outside the subnets of its bridge.",
    about: "The machines would start, and reach neither their gateway nor each other. Groups are compared within one cluster \
            and one Proxmox. A bridge's subnets are those in which the nodes have an address on it, so one without an \
            address of the pool's family is not judged.",
    bad: "
kind: ProxmoxCluster
spec: {ipv4Config: {addresses: [10.77.0.20-10.77.0.60], prefix: 24}}
---
kind: MachineDeployment
spec: {clusterName: demo, template: {spec: {infrastructureRef: {kind: ProxmoxMachineTemplate, name: demo}}}}
---
kind: ProxmoxMachineTemplate
spec: {template: {spec: {network: {networkDevices: [{name: net0, bridge: vmbr0}]}}}}",
    good: "
kind: ProxmoxCluster
spec: {ipv4Config: {addresses: [10.77.0.20-10.77.0.60], prefix: 24}}
---
kind: MachineDeployment
spec: {clusterName: demo, template: {spec: {infrastructureRef: {kind: ProxmoxMachineTemplate, name: demo}}}}
---
kind: ProxmoxMachineTemplate
spec: {template: {spec: {network: {networkDevices: [{name: net0, bridge: vmbr0, vlan: 77}]}}}}",
    check: misplaced,
};

/// A NIC of a group's machines in one place.
struct Seat<'s, 'a> {
    group: &'s Group<'a>,
    place: &'s Place<'a>,
    attachment: Attachment<'a>,
    vlan: Vlan,
}

impl Seat<'_, '_> {
    fn origins(&self) -> Vec<Origin> {
        let nics = self.group.machine().into_iter().flat_map(|spec| &spec.network.devices);
        match nics.enumerate().find(|(_, nic)| nic.name == self.attachment.nic) {
            Some((index, _)) => self.group.machine_origins(field!(network.networkDevices[index])),
            None => self.group.machine_origins("network"),
        }
    }

    fn shown(&self) -> String {
        let tag = self.vlan.tag.map_or("untagged".to_owned(), |tag| format!("with VLAN {tag}"));
        format!("{} is on {} {tag}", self.group, quoted(&self.vlan.bridge))
    }

    fn differs_from(&self, other: &Seat) -> bool {
        let (ours, theirs) = (&self.vlan, &other.vlan);
        // A vnet, or a bridge such as vmbr20, may stand for the other's tag.
        let may_stand_for = |plain: &Vlan, tagged: &Vlan| {
            let is_named_for = |tag: i32| !plain.bridge.starts_with("vmbr") || plain.bridge.ends_with(&tag.to_string());
            plain.tag.is_none() && tagged.tag.is_some_and(is_named_for)
        };
        // Nodes may have different names for one network.
        let lists = self.place.target.nodes.as_ref().zip(other.place.target.nodes.as_ref());
        let share_a_node = || lists.is_none_or(|(ours, theirs)| ours.iter().any(|node| theirs.contains(node)));
        ours.is_apart_from(theirs)
            || (ours != theirs && !may_stand_for(ours, theirs) && !may_stand_for(theirs, ours) && share_a_node())
    }
}

fn misplaced(review: &Review, report: &mut Reporter) {
    for definition in review.definitions() {
        let Some(cluster) = definition.infrastructure else { continue };
        let groups: Vec<_> = definition.groups.iter().map(|it| (it, places(review, it, Some(cluster)))).collect();
        let mut by_pool: BTreeMap<_, Vec<Seat>> = BTreeMap::new();
        for (group, place) in groups.iter().flat_map(|(group, places)| places.iter().map(move |it| (*group, it))) {
            for attachment in attachments(&group.meta.namespace, &place.target) {
                let Some(vlan) = attachment.vlan.clone() else { continue };
                let seats = by_pool.entry((attachment.pool.clone(), attachment.source.clone())).or_default();
                seats.push(Seat { group, place, attachment, vlan });
            }
        }
        for seats in by_pool.values() {
            if !outside_bridge(review, cluster, seats, report) {
                apart(cluster, seats, report);
            }
        }
    }
}

fn pool_origin(review: &Review, cluster: &ProxmoxCluster, attachment: &Attachment) -> Option<Origin> {
    let own = attachment.declared.map(|declared| Origin::in_infrastructure(cluster, declared.addresses_field()));
    own.or_else(|| {
        review.store.get::<IpPool>(&attachment.pool).map(|it| Origin::new(it.kind(), &it.metadata, "spec.addresses"))
    })
}

/// Holds the seats of one pool against the first.
fn apart(cluster: &ProxmoxCluster, seats: &[Seat], report: &mut Reporter) {
    let (first, mut said) = (&seats[0], BTreeSet::new());
    for seat in seats.iter().filter(|it| !std::ptr::eq(it.group, first.group) && it.differs_from(first)) {
        if said.insert((&seat.group.template_ref.name, &seat.vlan)) {
            let pool = &seat.attachment.pool;
            let message =
                format!("{} and {}, but both draw from the pool {}", seat.shown(), first.shown(), quoted(&pool.name));
            let of_cluster = seat.attachment.declared.map(|it| Origin::in_infrastructure(cluster, it.field()));
            report
                .fault_between(seat.origins().into_iter().chain(first.origins()).chain(of_cluster), pool, message)
                .hint("give both the same bridge and VLAN, or give one of them a zone with a subnet of its own");
        }
    }
}

/// Tells whether it found anything in the seats of this pool.
fn outside_bridge(review: &Review, cluster: &ProxmoxCluster, seats: &[Seat], report: &mut Reporter) -> bool {
    let attachment = &seats[0].attachment;
    let pool = attachment.declared.map(|it| it.read()).or_else(|| review.store.get::<IpPool>(&attachment.pool)?.read());
    let Some(subnet) = pool.and_then(|pool| pool.subnet) else { return false };
    let mut by_bridge: BTreeMap<_, (Vec<Origin>, BTreeSet<String>)> = BTreeMap::new();
    for seat in seats.iter().filter(|seat| seat.vlan.tag.is_none()) {
        let nodes = seat.place.inventory.iter().flat_map(|inventory| inventory.nodes.values());
        let of_bridge = nodes.filter_map(|node| node.bridge_addresses.get(&seat.vlan.bridge)).flatten();
        let subnets = of_bridge.filter_map(|text| text.parse::<Span>().ok());
        let subnets: Vec<_> = subnets.filter(|it| it.family == subnet.family).collect();
        if !subnets.is_empty() && subnets.iter().all(|it| it.intersection(&subnet).is_none()) {
            let (origins, shown) = by_bridge.entry(&seat.vlan.bridge).or_default();
            origins.extend(seat.origins());
            shown.extend(subnets.iter().map(Span::to_string));
        }
    }
    let has_found = !by_bridge.is_empty();
    for (bridge, (mut origins, subnets)) in by_bridge {
        origins.extend(pool_origin(review, cluster, attachment));
        let message = format!(
            "the pool {} lies in {subnet}, but its machines are untagged on {}, where the nodes are in {}",
            quoted(&attachment.pool.name),
            quoted(bridge),
            listed(subnets.iter().map(String::as_str))
        );
        report
            .fault_between(origins, format_args!("{} {bridge}", attachment.pool), message)
            .hint("give the NIC the bridge or vlan of that subnet, or the pool addresses of the bridge's subnet");
    }
    has_found
}
