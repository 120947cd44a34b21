//! Bridges, what NICs ask of them, and the hypervisors' own addresses.

use super::{Faults, Place, report};
use crate::api::{DeclaredPool, Zone};
use crate::facts::inventory::Inventory;
use crate::facts::{CredentialSource, InventoryState};
use crate::rules::text::{listed, quoted, suggest};
use crate::rules::{Level, Reporter, Review, Rule, Scope};
use crate::scheduler::{Field, NetworkUnfit, Unfit};

pub const RULES: &[Rule] = &[BRIDGE_NOT_FOUND, NIC_UNSUPPORTED, ADDRESS_IS_HYPERVISOR];

/// More than a cluster can have failure domains.
const MAX_PROXMOXES: usize = 128;
const MAX_QUEUES: i32 = 64;

const BRIDGE_NOT_FOUND: Rule = Rule {
    name: "bridge-not-found",
    level: Level::Deny,
    scope: Scope::Inventory,
    summary: "There is no such bridge or SDN vnet.",
    about: "Proxmox accepts any name, and then cannot start the VM. A vnet counts once the SDN configuration is applied. \
            If some of the allowed nodes have the bridge, it is a warning. Proxmox does not list a bridge that is \
            defined in `/etc/network/interfaces.d`: waive this rule for one.",
    bad: "
kind: ProxmoxMachine
spec:
  allowedNodes: [pve1]
  network: {networkDevices: [{name: net0, bridge: vmbr7}]}",
    good: "
kind: ProxmoxMachine
spec:
  allowedNodes: [pve1]
  network: {networkDevices: [{name: net0, bridge: vmbr0}]}",
    check: report,
};

const NIC_UNSUPPORTED: Rule = Rule {
    name: "nic-unsupported",
    level: Level::Deny,
    scope: Scope::Inventory,
    summary: "A NIC has more than 64 queues, an MTU above its bridge's, or a VLAN on a vnet that is not VLAN-aware.",
    about: "Proxmox refuses that many queues, so they are denied even without an inventory. It accepts the other two, and \
            then cannot start the VM: they are warnings, and machines pass such a node over. An MTU is compared only \
            with a bridge that is configured with one.",
    bad: "
kind: ProxmoxMachine
spec:
  network: {networkDevices: [{name: net0, bridge: vmbr0, queues: 128}]}",
    good: "
kind: ProxmoxMachine
spec:
  network: {networkDevices: [{name: net0, bridge: vmbr0, queues: 8}]}",
    check: nic_unsupported,
};

fn nic_unsupported(review: &Review, report: &mut Reporter) {
    for (index, nic) in crate::rules::network::nics(review) {
        let Some(queues) = nic.queues.filter(|&queues| queues > MAX_QUEUES) else { continue };
        report
            .fault(
                Field::Queues(index),
                queues,
                format!("Proxmox gives a NIC at most {MAX_QUEUES} queues, not {queues}"),
            )
            .hint(format!("use as many queues as the machine has vCPUs, up to {MAX_QUEUES}"));
    }
    super::report(review, report);
}

pub(super) fn rule_of(cause: &NetworkUnfit) -> &'static Rule {
    match cause {
        NetworkUnfit::BridgeNowhere { .. } | NetworkUnfit::BridgeAbsent { .. } => &BRIDGE_NOT_FOUND,
        NetworkUnfit::MtuTooHigh { .. } | NetworkUnfit::NotVlanAware { .. } => &NIC_UNSUPPORTED,
    }
}

pub(super) fn examine(place: &Place, faults: &mut Faults) {
    for group in place.unfit(|unfit| if let Unfit::Network(cause) = unfit { Some(cause) } else { None }) {
        let (value, (message, hint)) = match group.cause() {
            NetworkUnfit::BridgeNowhere { bridge, nic, .. } => {
                let online = place.inventory.nodes.iter().filter(|(_, node)| node.is_online());
                let online: Vec<_> = online.map(|(name, _)| name.as_str()).collect();
                (bridge.to_owned(), absent_bridge(place.inventory, bridge, nic.is_none(), &online))
            }
            NetworkUnfit::BridgeAbsent { bridge, nic, .. } => {
                let nodes: Vec<_> = group.nodes().collect();
                (bridge.to_owned(), absent_bridge(place.inventory, bridge, nic.is_none(), &nodes))
            }
            NetworkUnfit::MtuTooHigh { bridge, mtu, limit, .. } => {
                let message =
                    format!("an MTU of {mtu} is above the {limit} of {} on {}", quoted(bridge), group.listed());
                (format!("{bridge} {mtu}"), (message, "set mtu: 1 for the bridge's, or raise the bridge's".into()))
            }
            NetworkUnfit::NotVlanAware { bridge, vlan, .. } => {
                let message =
                    format!("the vnet {} is not VLAN-aware, so a VM with a VLAN cannot start", quoted(bridge));
                (format!("{bridge} {vlan}"), (message, "remove vlan, or make the vnet VLAN-aware".into()))
            }
        };
        faults.note_unfit(place, rule_of(&group.cause()), &group, value, message).hint(hint);
    }
}

/// What is wrong, and what to do.
fn absent_bridge(inventory: &Inventory, name: &str, is_the_templates: bool, nodes: &[&str]) -> (String, String) {
    let bridges = nodes.first().and_then(|&node| inventory.nodes.get(node)?.bridges.as_ref());
    let choices = bridges.into_iter().flat_map(|bridges| bridges.keys()).map(String::as_str);
    let having =
        inventory.nodes.iter().filter(|(_, node)| node.bridges.as_ref().is_some_and(|it| it.contains_key(name)));
    let hint = match listed(having.map(|(node, _)| node.as_str())) {
        nowhere if nowhere.is_empty() => suggest(name, choices).unwrap_or("create the bridge".into()),
        elsewhere => format!("keep allowedNodes within [{elsewhere}], or use one of {}", listed(choices)),
    };
    let user = if is_the_templates { ", and the template's net0 uses it" } else { "" };
    (format!("there is no bridge or vnet {} on {}{user}", quoted(name), listed(nodes.iter().copied())), hint)
}

const ADDRESS_IS_HYPERVISOR: Rule = Rule {
    name: "address-is-hypervisor",
    level: Level::Deny,
    scope: Scope::Inventory,
    summary: "A pool holds the address of a Proxmox node.",
    about: "A machine that got it would cut the hypervisor off the network. As the control plane endpoint it is a \
            warning, since the node may run a proxy.",
    bad: "
kind: ProxmoxCluster
spec:
  ipv4Config: {addresses: [10.10.0.200-10.10.0.250], prefix: 24, gateway: 10.10.0.1}",
    good: "
kind: ProxmoxCluster
spec:
  ipv4Config: {addresses: [10.10.0.200-10.10.0.240], prefix: 24, gateway: 10.10.0.1}",
    check: address_is_hypervisor,
};

fn address_is_hypervisor(review: &Review, report: &mut Reporter) {
    // No address is allocated from a cluster template.
    let Some(cluster) = review.cluster().filter(|_| !review.kind().is_template()) else { return };
    let namespace = &review.meta().namespace;
    let mut sources: Vec<_> =
        CredentialSource::all_of_cluster(namespace, cluster).into_iter().map(|(source, _)| source).collect();
    sources.sort();
    sources.dedup();
    for source in sources.into_iter().take(MAX_PROXMOXES) {
        let InventoryState::Seen(inventory) = review.inventory_state(&source) else { continue };
        let hypervisors =
            || inventory.nodes.iter().flat_map(|(name, node)| node.addresses.iter().map(move |&at| (at, name)));
        let leads_here = |zone: Option<&Zone>| CredentialSource::of_cluster(namespace, cluster, zone) == source;
        let is_used_here = |pool: &DeclaredPool| match pool.zone {
            Some((_, zone)) => leads_here(Some(zone)),
            None => cluster.zone_config.iter().filter(|zone| !zone.has_pool()).map(Some).chain([None]).any(leads_here),
        };
        for (declared, pool) in review.pools() {
            for (address, node) in hypervisors().filter(|&(address, _)| pool.allocatable.contains(address)) {
                let index =
                    pool.entries.iter().position(|entry| entry.as_ref().is_ok_and(|span| span.contains(address)));
                let field = declared.addresses_field().index(index.unwrap_or_default());
                let message = format!("the pool holds {address}, the address of the Proxmox node {}", quoted(node));
                let hint = format!("shrink or split the range so that it leaves out {address}");
                report.fault(field, address, message).hint(hint).warn_if(!is_used_here(declared));
            }
        }
        for named in review.named_pools() {
            for (address, node) in hypervisors().filter(|&(address, _)| named.allocatable.contains(address)) {
                let message = format!("the pool holds {address}, the address of the Proxmox node {}", quoted(node));
                let is_used = cluster
                    .ip_configs()
                    .any(|it| is_used_here(&it) && it.key(review.meta()) == Some(named.pool.metadata.key()));
                report
                    .fault(&named.field, address, message)
                    .related(named.pool.kind(), &named.pool.metadata.key(), "spec.addresses")
                    .hint("add it to that pool's excludedAddresses")
                    .warn_if(!is_used);
            }
        }
        let endpoint = cluster.control_plane_endpoint.address();
        if let Some((address, node)) = hypervisors().find(|&(address, _)| Some(address) == endpoint) {
            let message = format!("{address} is the address of the Proxmox node {}", quoted(node));
            let hint = "use a free address, unless that node forwards the port to the control plane";
            report.fault("controlPlaneEndpoint.host", address, message).hint(hint).warn_if(true);
        }
    }
}
