//! Bridges, resource pools, and the hypervisors' own addresses.

use super::{Faults, Place, report};
use crate::api::{DeclaredPool, FIRST_NIC, Zone, given};
use crate::facts::{Sight, Source};
use crate::rules::text::{listed, quoted, suggest};
use crate::rules::{Level, Report, Review, Rule, Scope};

pub const RULES: &[Rule] = &[BRIDGE_NOT_FOUND, RESOURCE_POOL_NOT_FOUND, ADDRESS_IS_HYPERVISOR];

/// More than a cluster can have failure domains.
const MAX_PROXMOXES: usize = 128;

const BRIDGE_NOT_FOUND: Rule = Rule {
    name: "bridge-not-found",
    level: Level::Deny,
    scope: Scope::Inventory,
    summary: "There is no such bridge or SDN vnet.",
    about: "Proxmox accepts any name, and then cannot start the VM. A vnet counts once the SDN configuration is applied. \
            If some of the allowed nodes have the bridge, it is a warning.",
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

const RESOURCE_POOL_NOT_FOUND: Rule = Rule {
    name: "resource-pool-not-found",
    level: Level::Deny,
    scope: Scope::Inventory,
    summary: "There is no such Proxmox resource pool.",
    about: "`pool` is a resource pool, which groups VMs for permissions. It is neither a storage nor an IP pool.",
    bad: "
kind: ProxmoxMachine
spec: {pool: kubernetes}",
    good: "
kind: ProxmoxMachine
spec: {pool: k8s}",
    check: report,
};

pub(super) fn examine(place: &Place, faults: &mut Faults) {
    let network = &place.spec.network;
    for (index, nic) in place.nics() {
        if let Some(name) = given(&nic.bridge) {
            bridge(place, name, Some(index), faults);
        }
    }
    if let (true, [template]) = (network.keeps_template_nic(), place.templates())
        && let Some(name) = template.hardware.as_ref().and_then(|hardware| given(&hardware.nics.get(FIRST_NIC)?.bridge))
    {
        bridge(place, name, None, faults);
    }

    if let Some(pool) = given(&place.spec.pool).filter(|pool| place.inventory.pool(pool).is_absent()) {
        let pools = place.inventory.pools.iter().flatten().map(String::as_str);
        let hint = suggest(pool, pools).unwrap_or("remove pool, or create it with `pveum pool add`".into());
        let message = format!("Proxmox has no resource pool {}", quoted(pool));
        faults.note(&RESOURCE_POOL_NOT_FOUND, "pool", pool, message).hint(hint).blocks_all();
    }
}

pub(super) fn bridge_field(index: usize) -> String {
    format!("network.networkDevices[{index}].bridge")
}

/// `index` is that of the NIC; none for the one that the machine keeps from its template.
fn bridge(place: &Place, name: &str, index: Option<usize>, faults: &mut Faults) {
    let inventory = place.inventory;
    let lacks = |node: &str| inventory.bridge(node, name).is_absent();
    let mut barred = place.nodes_where(lacks);
    if place.nodes.is_empty() {
        // Wherever the machine will go, a bridge that no node has is a mistake.
        let online = inventory.nodes.iter().filter(|(_, node)| node.is_online()).map(|(node, _)| node.as_str());
        barred.extend(online.clone().all(lacks).then_some(online).into_iter().flatten());
    }
    let Some(bridges) = barred.first().and_then(|&node| inventory.nodes.get(node)?.bridges.as_ref()) else { return };

    let has =
        |node: &&String| inventory.nodes[*node].bridges.as_ref().is_some_and(|bridges| bridges.contains_key(name));
    let elsewhere = listed(inventory.nodes.keys().filter(has).map(String::as_str));
    let mut hint = suggest(name, bridges.keys().map(String::as_str)).unwrap_or("create the bridge".into());
    if !elsewhere.is_empty() {
        hint = format!(
            "keep allowedNodes within [{elsewhere}], or use one of {}",
            listed(bridges.keys().map(String::as_str))
        );
    }
    let mut message = format!("there is no bridge or vnet {} on {}", quoted(name), listed(barred.iter().copied()));
    if index.is_none() {
        message += ", and the template's net0 uses it";
    }
    let field = index.map_or("network.networkDevices".into(), bridge_field);
    let fault = faults.note(&BRIDGE_NOT_FOUND, &field, name, message).hint(hint);
    if place.nodes.is_empty() {
        fault.blocks_all_if(barred.len() == inventory.nodes.len());
    } else {
        fault.blocks(place, &barred);
    }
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

fn address_is_hypervisor(review: &Review, report: &mut Report) {
    // A template's addresses are nobody's allocation.
    let Some(cluster) = review.cluster().filter(|_| !review.kind().is_template()) else { return };
    let namespace = &review.meta().namespace;
    let mut sources: Vec<_> =
        Source::all_of_cluster(namespace, cluster).into_iter().map(|(source, _)| source).collect();
    sources.sort();
    sources.dedup();
    for source in sources.into_iter().take(MAX_PROXMOXES) {
        let Sight::Seen(inventory) = review.sight(&source) else { continue };
        let hypervisors =
            || inventory.nodes.iter().flat_map(|(name, node)| node.addresses.iter().map(move |&at| (at, name)));
        let leads_here = |zone: Option<&Zone>| Source::of_cluster(namespace, cluster, zone) == source;
        let is_used_here = |pool: &DeclaredPool| match pool.zone {
            Some((_, zone)) => leads_here(Some(zone)),
            None => cluster.zone_config.iter().filter(|zone| !zone.has_pool()).map(Some).chain([None]).any(leads_here),
        };
        for (declared, pool) in review.pools() {
            for (address, node) in hypervisors().filter(|&(address, _)| pool.allocatable.contains(address)) {
                let index =
                    pool.entries.iter().position(|entry| entry.as_ref().is_ok_and(|span| span.contains(address)));
                let field = format!("{}.addresses[{}]", declared.field(), index.unwrap_or_default());
                let message = format!("the pool holds {address}, the address of the Proxmox node {}", quoted(node));
                let hint = format!("shrink or split the range so that it leaves out {address}");
                report.fault(field, address, message).hint(hint).warn_if(!is_used_here(declared));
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
