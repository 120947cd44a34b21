//! Endpoints that another cluster has, or that a pool could hand out.

use std::net::IpAddr;

use super::findings::{MAX_OVERLAPS, MAX_PAIRS, Proximity, name_waiver, to_report, whose, without};
use super::neighbours::{allocated, clusters_around, neighbours};
use super::usage::Usage;
use crate::api::foreign::IpPool;
use crate::api::{DeclaredPool, Kind, ProxmoxCluster, field};
use crate::facts::Store;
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
            that provider. An endpoint that was claimed from a pool is no conflict with that pool, but a written one \
            is denied if the cluster's own `poolRef` could hand it out.",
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
    if let Some((pool, (ours, clusters))) = review.get().and_then(|pool| Some((pool, clusters_around(review, pool)?))) {
        let exposed =
            |other| endpoint_in(&ours, other).filter(|address| !is_reserved(review.store, pool, other, *address));
        for (other, address) in clusters.into_iter().filter_map(|other| Some((other, exposed(other)?))) {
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
    let (is_given, port) = (cluster.spec.is_given_its_endpoint(), cluster.spec.control_plane_endpoint.port);
    let hint = if cluster.spec.external_managed_control_plane {
        "have the control plane provider use an address that nobody else does"
    } else if is_given {
        "add it to the excludedAddresses of the endpoint's pool, and create this cluster again"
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
            .warn_if(proximity != Proximity::SameProxmox || is_given);
    }
    for other in pools.into_iter().filter(|pool| !is_reserved(review.store, pool, cluster, address)) {
        report
            .fault(HOST, address, format!("{address} could be handed out by an IPAM pool"))
            .related(other.kind(), &other.metadata.key(), "spec.addresses")
            .hint("add it to that pool's excludedAddresses")
            .warn_if(is_given || !review.named_pools().iter().any(|it| it.is(other)));
    }
}

/// Whether the pool has given a cluster's endpoint to that cluster, or to a claim that somebody made to keep it free.
fn is_reserved(store: &Store, pool: &IpPool, cluster: &ProxmoxCluster, address: IpAddr) -> bool {
    let key = pool.metadata.key();
    cluster.endpoint_pool().as_ref() == Some(&key)
        || allocated(store, &key, address).is_some_and(|(_, claim)| {
            claim.metadata.key() == cluster.endpoint_claim() || claim.metadata.owner_references.is_empty()
        })
}
