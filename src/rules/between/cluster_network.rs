//! A Cluster's networks for pods and services.

use crate::api::{Kind, ProxmoxCluster};
use crate::definition::{Definition, Group, Origin};
use crate::facts::Store;
use crate::net::{Family, Span};
use crate::rules::{Level, MAX_FAULTS, Reporter, Review, Rule, Scope};

pub const RULES: &[Rule] = &[INVALID];

const INVALID: Rule = Rule {
    name: "cluster-network-invalid",
    level: Level::Warn,
    scope: Scope::Definition,
    summary: "The pod and service networks overlap, or have a family in which the nodes get no address.",
    about: "A pod could get a Service's address. And a network plugin cannot carry a family between nodes that have no \
            address in it. A NIC without a pool may get its addresses elsewhere, so its group is not judged.",
    bad: "
kind: Cluster
spec:
  clusterNetwork: {pods: {cidrBlocks: [10.100.0.0/16]}, services: {cidrBlocks: [10.96.0.0/12]}}",
    good: "
kind: Cluster
spec:
  clusterNetwork: {pods: {cidrBlocks: [10.244.0.0/16]}, services: {cidrBlocks: [10.96.0.0/12]}}",
    check: invalid,
};

fn invalid(review: &Review, report: &mut Reporter) {
    for definition in review.definitions() {
        let Some(cluster) = definition.cluster else { continue };
        let blocks = cluster.spec.cluster_network.blocks().take(MAX_FAULTS);
        let blocks: Vec<_> =
            blocks.filter_map(|(name, field, text)| Some((name, field, text, text.parse::<Span>().ok()?))).collect();
        let origin = |field| Origin::new(Kind::Cluster, &cluster.metadata, field);
        for (_, field, pods, span) in blocks.iter().filter(|block| block.0 == "pods") {
            let mut services = blocks.iter().filter(|block| block.0 == "services");
            if let Some((_, _, services, _)) = services.find(|block| block.3.intersection(span).is_some()) {
                let message = format!("the network for pods, {pods}, overlaps that for services, {services}");
                report.fault_between([origin(field)], pods, message).hint("give one of them another range");
            }
        }
        for family in Family::BOTH {
            let Some((name, field, text, _)) = blocks.iter().find(|block| block.3.family == family) else { continue };
            let Some((infrastructure, group)) = without_family(definition, family, review.store) else { continue };
            let config = if family == Family::V4 { "ipv4Config" } else { "ipv6Config" };
            let origins = [origin(field), Origin::in_infrastructure(infrastructure, config)];
            let message =
                format!("the network for {name} has {text}, but the machines of {group} get no {family} address");
            report
                .fault_between(origins.into_iter().chain(group.machine_origins("network")), text, message)
                .hint(format!("give the ProxmoxCluster an {config}, or take that range out of clusterNetwork"));
        }
    }
}

/// The first group whose NICs all have pools, none of them of this family.
fn without_family<'a>(
    definition: &'a Definition,
    family: Family,
    store: &Store,
) -> Option<(&'a ProxmoxCluster, &'a Group<'a>)> {
    let cluster = definition.infrastructure?;
    let lacks =
        |group: &&Group| group.subnets(cluster, store).is_some_and(|all| all.iter().all(|it| it.family != family));
    Some((cluster, definition.groups.iter().find(lacks)?))
}
