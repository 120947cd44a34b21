//! Nodes that do not exist, or do not answer.

use std::collections::BTreeSet;

use super::{Faults, Place};
use crate::api::{ClusterSpec, FieldPath, Kind, field, given};
use crate::facts::inventory::{Inventory, Node, Template};
use crate::facts::{CredentialSource, InventoryState};
use crate::rules::text::{listed, quoted, suggest};
use crate::rules::{Level, MAX_FAULTS, Reporter, Review, Rule, Scope};
use crate::scheduler::{Field, NodeUnfit, Unfit};

pub const RULES: &[Rule] = &[NODE_UNKNOWN];

const NODE_UNKNOWN: Rule = Rule {
    name: "node-unknown",
    level: Level::Deny,
    scope: Scope::Inventory,
    summary: "`sourceNode`, or every allowed node, does not exist.",
    about: "It covers a machine's `sourceNode` and `allowedNodes`, and a cluster's `allowedNodes` and zones' `nodes`. One \
            unknown node among known ones is a warning, and so is a node that is offline.",
    bad: "
kind: ProxmoxMachine
spec: {sourceNode: pve, templateID: 9000}",
    good: "
kind: ProxmoxMachine
spec: {sourceNode: pve1, templateID: 9000}",
    check: node_unknown,
};

fn node_unknown(review: &Review, report: &mut Reporter) {
    super::report(review, report);
    let Some(cluster) = review.cluster() else { return };
    let (namespace, is_template) = (&review.meta().namespace, review.kind() == Kind::ProxmoxClusterTemplate);
    let mut check = |field: &dyn Fn() -> FieldPath, names: &[String], sources: &[CredentialSource]| {
        // A patch may yet give a template's clusters their credentials.
        if names.is_empty() || (is_template && sources.contains(&CredentialSource::Process)) {
            return;
        }
        let seen = |source| {
            if let InventoryState::Seen(inventory) = review.inventory_state(source) { Some(inventory) } else { None }
        };
        let Some(inventories) = sources.iter().map(seen).collect::<Option<Vec<_>>>() else { return };
        let is_known = |name: &String| inventories.iter().any(|inventory| inventory.nodes.contains_key(name));
        let some_exist = names.iter().any(is_known);
        for (index, name) in names.iter().enumerate() {
            let home = inventories.iter().find(|inventory| inventory.nodes.contains_key(name)).or(inventories.first());
            if let Some((message, hint)) = home.and_then(|inventory| trouble(inventory, name)) {
                report.fault(field().index(index), name, message).hint(hint).warn_if(some_exist);
            }
        }
    };
    check(&|| field!(allowedNodes), &cluster.allowed_nodes, &sources_of_allowed_nodes(namespace, cluster));
    for (index, zone) in cluster.zone_config.iter().enumerate().filter(|(_, zone)| !zone.nodes.is_empty()) {
        let source = CredentialSource::of_cluster(namespace, cluster, Some(zone));
        check(&|| field!(zoneConfig[index].nodes), &zone.nodes, &[source]);
    }
}

/// The cluster's list holds outside its zones, and in each zone that has none of its own.
fn sources_of_allowed_nodes(namespace: &str, cluster: &ClusterSpec) -> Vec<CredentialSource> {
    if cluster.allowed_nodes.is_empty() {
        return Vec::new();
    }
    let declared = CredentialSource::all_of_cluster(namespace, cluster).into_iter().map(|(source, _)| source);
    let zones = cluster.zone_config.iter().filter(|zone| zone.nodes.is_empty()).map(Some);
    let mut users: BTreeSet<_> =
        zones.chain([None]).map(|zone| CredentialSource::of_cluster(namespace, cluster, zone)).collect();
    declared.filter(|source| users.remove(source)).collect()
}

/// What is wrong with a node, and what to do.
fn trouble(inventory: &Inventory, name: &str) -> Option<(String, String)> {
    match inventory.nodes.get(name) {
        Some(node) if node.is_online() => None,
        Some(_) => {
            Some((format!("node {} is not online", quoted(name)), "bring it back, or choose another node".into()))
        }
        None => {
            let hint = suggest(name, inventory.nodes.keys().map(String::as_str)).unwrap_or_default();
            Some((format!("Proxmox has no node {}", quoted(name)), hint))
        }
    }
}

pub(super) fn examine_source(place: &Place, faults: &mut Faults) {
    if place.spec.template_selector.is_some() {
        return selected_offline(place, faults);
    }
    let Some(name) = given(&place.spec.source_node) else { return };
    let Some((message, mut hint)) = trouble(place.inventory, name) else { return };
    let exists = place.inventory.nodes.contains_key(name);
    if let ([template], false) = (place.templates(), exists) {
        hint = format!("use {}, where template {} is", quoted(&template.node), template.id);
    }
    faults.note(&NODE_UNKNOWN, Field::SourceNode, name, message).hint(hint).blocks_all_if(!exists);
}

/// Proxmox clones on the template's node, so some copy must be on one that answers.
fn selected_offline(place: &Place, faults: &mut Faults) {
    let is_online = |template: &&Template| place.inventory.nodes.get(&template.node).is_some_and(Node::is_online);
    if let Some(template) = place.templates().first().filter(|_| !place.templates().iter().any(is_online)) {
        let message = format!("template {} is on {}, which is not online", template.id, quoted(&template.node));
        faults
            .note(&NODE_UNKNOWN, Field::TemplateSelector, &template.node, message)
            .hint("bring the node back, or select another template");
    }
}

pub(super) fn rule_of(cause: &NodeUnfit) -> Option<&'static Rule> {
    match cause {
        NodeUnfit::NoneAllowed | NodeUnfit::Absent | NodeUnfit::Offline => Some(&NODE_UNKNOWN),
        // `zone-region-conflict` needs no inventory, and a maintenance is no fault of the machine's.
        NodeUnfit::RegionConflict { .. } | NodeUnfit::HaMaintenance | NodeUnfit::Cordoned { .. } => None,
    }
}

pub(super) fn examine(place: &Place, faults: &mut Faults) {
    examine_source(place, faults);
    let (Some(allowed), own) = (&place.target.nodes, &place.spec.allowed_nodes) else { return };
    if place.evaluation.unfit.contains(&Unfit::Node(NodeUnfit::NoneAllowed)) {
        let zone_nodes = place.target.zone.into_iter().flat_map(|zone| &zone.nodes).map(String::as_str);
        let message = "none of the allowed nodes belongs to the machine's zone".into();
        let hint = format!("allow one of {}, or remove allowedNodes", listed(zone_nodes));
        faults.note(&NODE_UNKNOWN, Field::AllowedNodes, own.join(","), message).hint(hint).blocks_all().quiet();
    } else if own.is_empty() && place.nodes.is_empty() {
        // The cluster's own findings name each node of its list.
        let message = format!("the cluster allows only nodes that do not exist: {}", listed(allowed.iter().copied()));
        let hint = format!("set allowedNodes to some of {}", listed(place.inventory.nodes.keys().map(String::as_str)));
        faults.note(&NODE_UNKNOWN, Field::AllowedNodes, allowed.join(","), message).hint(hint).blocks_all();
    }
    let in_zone = own.iter().enumerate().filter(|(_, name)| place.evaluation.candidate(name).is_some());
    let troubles = in_zone.filter_map(|(index, name)| Some((index, name, trouble(place.inventory, name)?)));
    for (index, name, (message, hint)) in troubles.take(MAX_FAULTS) {
        let fault = faults.note(&NODE_UNKNOWN, Field::AllowedNode(index), name, message);
        fault.hint(hint).blocks_all_if(place.nodes.is_empty());
    }
}
