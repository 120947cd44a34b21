//! Endpoints that another cluster has, or that a pool could hand out.

use std::net::IpAddr;

use super::findings::{MAX_OVERLAPS, MAX_PAIRS, Proximity, name_waiver, to_report, whose, without};
use super::neighbours::{clusters_around, neighbours};
use super::usage::Usage;
use crate::api::{DeclaredPool, Kind, ProxmoxCluster, field};
use crate::net::{AddressSet, Span};
use crate::rules::endpoint::HOST;
use crate::rules::{Level, Reporter, Review, Rule, Scope};

pub const ENDPOINT_TAKEN: Rule = Rule {
    name: "endpoint-taken",
    level: Level::Deny,
    scope: Scope::Neighbours,
    summary: "Another cluster has this endpoint or could allocate it, or our pool holds theirs.",
    about: "It has the scope of `pool-overlap`. One address with different ports is a shared load balancer, and fine. An \
            endpoint that an external control plane's provider wrote gets a warning, since refusing it would only stall \
            that provider.",
    bad: "
kind: ProxmoxCluster
metadata: {name: first}
spec: {controlPlaneEndpoint: {host: 10.0.0.10, port: 6443}}
---
kind: ProxmoxCluster
spec: {controlPlaneEndpoint: {host: 10.0.0.10, port: 6443}}",
    good: "
kind: ProxmoxCluster
metadata: {name: first}
spec: {controlPlaneEndpoint: {host: 10.0.0.10, port: 6443}}
---
kind: ProxmoxCluster
spec: {controlPlaneEndpoint: {host: 10.0.0.10, port: 6444}}",
    check: endpoint_taken,
};

const THEIR_HOST: &str = "spec.controlPlaneEndpoint.host";

fn endpoint_taken(review: &Review, report: &mut Reporter) {
    let endpoint_in = |pool: &AddressSet, other: &ProxmoxCluster| {
        other.spec.control_plane_endpoint.address().filter(|it| pool.contains(*it))
    };
    if let Some((ours, clusters)) = review.get().and_then(|pool| clusters_around(review, pool)) {
        for (other, address) in clusters.into_iter().filter_map(|other| Some((other, endpoint_in(&ours, other)?))) {
            report
                .fault("addresses", address, format!("the pool holds {address}, the endpoint of a cluster"))
                .related(Kind::ProxmoxCluster, &other.metadata.key(), THEIR_HOST)
                .hint("add it to excludedAddresses");
        }
    }
    let Some(cluster) = review.get::<ProxmoxCluster>() else { return };
    let usage = Usage::of(review, cluster);
    if let Some(address) = cluster.spec.control_plane_endpoint.address() {
        own_endpoint(review, cluster, &usage, address, report);
    }
    for other in neighbours(review, usage.spans_in_use()).0 {
        let their_usage = Usage::of(review, other);
        let proximity = |ours: &DeclaredPool| usage.proximity(Some(ours), &their_usage, None);
        let holders = usage.pools_in_use().filter_map(|it| Some((it, endpoint_in(&it.1.allocatable, other)?)));
        let chosen = to_report(holders, MAX_OVERLAPS, |((ours, _), _)| proximity(ours) == Proximity::SameProxmox);
        for (((declared, pool), address), is_certain) in chosen {
            report
                .fault(
                    declared.addresses_field(),
                    format_args!("pool {address}"),
                    format!("the pool holds {address}, the endpoint of {}", whose(proximity(declared))),
                )
                .related(Kind::ProxmoxCluster, &other.metadata.key(), THEIR_HOST)
                .hint(without(&pool.allocatable, &AddressSet::of(declared.family, [Span::single(address)])))
                .warn_if(!is_certain);
        }
    }
    name_waiver(report, || usage.groups_advice());
}

fn own_endpoint(review: &Review, cluster: &ProxmoxCluster, usage: &Usage, address: IpAddr, report: &mut Reporter) {
    let (external, port) = (cluster.spec.external_managed_control_plane, cluster.spec.control_plane_endpoint.port);
    let hint = if external {
        "have the control plane provider use an address that nobody else does"
    } else {
        "choose an address that nobody else uses"
    };
    let (clusters, pools) = neighbours(review, std::iter::once(Span::single(address)));
    for other in clusters {
        let (theirs, their_usage) = (&other.spec.control_plane_endpoint, Usage::of(review, other));
        let holds = |pool: &DeclaredPool| pool.read().allocatable.contains(address) && !their_usage.is_ignored(pool);
        let holders = || other.spec.pools().filter(holds);
        let is_near = |pool: &DeclaredPool| usage.proximity(None, &their_usage, Some(pool)) == Proximity::SameProxmox;
        let (what, pool, field) = match holders().take(MAX_PAIRS).find(is_near).or_else(|| holders().next()) {
            _ if theirs.address() == Some(address) && theirs.port == port => {
                ("is the endpoint of", None, THEIR_HOST.into())
            }
            Some(pool) => ("lies in the pool of", Some(pool), field!(spec).join(pool.addresses_field())),
            None => continue,
        };
        let proximity = usage.proximity(None, &their_usage, pool.as_ref());
        report
            .fault(HOST, address, format!("{address} {what} {}", whose(proximity)))
            .related(Kind::ProxmoxCluster, &other.metadata.key(), field)
            .hint(hint)
            .warn_if(proximity != Proximity::SameProxmox || external);
    }
    for other in pools {
        report
            .fault(HOST, address, format!("{address} could be handed out by an IPAM pool"))
            .related(other.kind(), &other.metadata.key(), "spec.addresses")
            .hint("add it to that pool's excludedAddresses")
            .warn_if(true);
    }
}
