//! Pools that share addresses.

use std::collections::BTreeSet;

use rangemap::RangeInclusiveMap;

use super::findings::{MAX_OVERLAPS, Proximity, name_waiver, to_report, whose, without};
use super::leftovers::still_allocated;
use super::neighbours::neighbours;
use super::side::{Side, share_proxmox};
use super::usage::Usage;
use super::{ipam, named};
use crate::api::foreign::IpPool;
use crate::api::{AnyObject, DeclaredPool, Kind, ProxmoxCluster, field};
use crate::net::AddressSet;
use crate::rules::{Level, MAX_FAULTS, Occasion, Reporter, Review, Rule, Scope};

pub const POOL_OVERLAP: Rule = Rule {
    name: "pool-overlap",
    level: Level::Deny,
    scope: Scope::Neighbours,
    summary: "Two pools share an allocatable address.",
    about: "IPAM does not compare pools, so two machines would get one address. It is a denial between two pools of one \
            cluster, and between clusters on the same Proxmox: the same region or URL, neither names a region or a \
            Secret, or `check` has one `--inventory` for both. So is an address that a VM still holds from a pool which \
            is no longer declared. Many clusters may name one pool in a `poolRef`, but it must not overlap their own \
            other pools. It is a warning if the Proxmox differs or is unknown, if the machines of the two \
            certainly sit on different VLANs, or if the other is somebody's own IPAM pool or one that outlived its \
            cluster. Two IPAM pools are warned about if machines draw from both on one bridge and VLAN.\n\n\
            A cluster's range is no conflict if its control plane and MachineDeployments are known, and each draws \
            elsewhere: from a zone's pool, or through `ipPoolRef` with `defaultIPv4: false`. In guard mode that is a warning. \
            In provider mode, a new machine that is given a duplicate address all the same is not started. \
            Waive the rule for separate networks that it cannot see.",
    bad: "
kind: ProxmoxCluster
metadata: {name: first}
spec:
  ipv4Config: {addresses: [10.0.0.20-10.0.0.60], prefix: 24, gateway: 10.0.0.1}
---
kind: ProxmoxCluster
spec:
  ipv4Config: {addresses: [10.0.0.60-10.0.0.99], prefix: 24, gateway: 10.0.0.1}",
    good: "
kind: ProxmoxCluster
metadata: {name: first}
spec:
  ipv4Config: {addresses: [10.0.0.20-10.0.0.60], prefix: 24, gateway: 10.0.0.1}
---
kind: ProxmoxCluster
spec:
  ipv4Config: {addresses: [10.0.0.61-10.0.0.99], prefix: 24, gateway: 10.0.0.1}",
    check: pool_overlap,
};

fn pool_overlap(review: &Review, report: &mut Reporter) {
    let cluster = review.get::<ProxmoxCluster>();
    let usage = cluster.map(|cluster| Usage::of(review, cluster));
    overlap_within(review, usage.as_ref(), report);
    if let Some((cluster, usage)) = cluster.zip(usage.as_ref()) {
        overlap_of_cluster(review, usage, report);
        overlap_with_dropped_pools(review, cluster, usage, report);
        named::overlaps(review, cluster, report);
    } else if let Some(pool) = review.get() {
        ipam::overlap_of_pool(review, pool, report);
    } else if review.kind() == Kind::ProxmoxMachineTemplate {
        ipam::overlap_of_template(review, report);
    }
    name_waiver(report, || usage.as_ref().map_or("", Usage::groups_advice));
}

/// The places of the reviewed cluster's pools that count. Idle ones come last, so that they hide no denial.
fn ranked(review: &Review, usage: Option<&Usage>) -> Vec<usize> {
    let declared = |index: usize| &review.pools()[index].0;
    let places = (0..review.pools().len()).filter(|index| !usage.is_some_and(|it| it.is_ignored(declared(*index))));
    let (idle, in_use): (Vec<_>, Vec<_>) =
        places.partition(|index| usage.is_some_and(|it| it.is_idle(declared(*index))));
    [in_use, idle].concat()
}

/// For each address, the place of the first of the ranked pools that holds it. By family.
struct OwnPools([RangeInclusiveMap<u128, usize>; 2]);

impl OwnPools {
    fn of(review: &Review, ranked: &[usize]) -> OwnPools {
        let mut first = [RangeInclusiveMap::new(), RangeInclusiveMap::new()];
        for &index in ranked.iter().rev() {
            let spans = review.pools()[index].1.allocatable.spans();
            spans.for_each(|span| first[span.family as usize].insert(span.range(), index));
        }
        OwnPools(first)
    }

    fn holding(&self, set: &AddressSet) -> BTreeSet<usize> {
        let ranges = set.spans().flat_map(|span| self.0[span.family as usize].overlapping(span.range()));
        ranges.map(|(_, index)| *index).collect()
    }
}

fn overlap_within(review: &Review, usage: Option<&Usage>, report: &mut Reporter) {
    let pools = review.pools();
    if pools.iter().all(|(declared, _)| declared.zone.is_none()) {
        return;
    }
    let ranked = ranked(review, usage);
    let own = OwnPools::of(review, &ranked);
    let pairs = ranked.iter().flat_map(|&index| {
        let earlier = own.holding(&pools[index].1.allocatable).into_iter().filter(move |first| *first != index);
        earlier.map(move |first| (&pools[index], &pools[first]))
    });
    let before = pools_before(review);
    let overlaps = pairs.map(|((declared, pool), (other, theirs))| {
        (declared, &pool.allocatable, other, pool.allocatable.intersection(&theirs.allocatable))
    });
    let chosen = to_report(overlaps, MAX_FAULTS, |(declared, _, other, shared)| {
        let held = |pool: &DeclaredPool| holders(&before, shared).any(|old| old.zone_name() == pool.zone_name());
        let is_old = held(declared) && held(other);
        !is_old && !usage.is_some_and(|it| it.is_idle(declared))
    });
    for ((declared, ours, other, shared), denies) in chosen {
        let message = format!("{shared} could also be handed out by {}", other.field());
        report.fault(declared.addresses_field(), &shared, message).hint(without(ours, &shared)).warn_if(!denies);
    }
}

fn overlap_of_cluster(review: &Review, usage: &Usage, report: &mut Reporter) {
    let (clusters, pools) = neighbours(review, usage.spans_in_use());
    if clusters.is_empty() && pools.is_empty() {
        return;
    }
    let (own, before) = (OwnPools::of(review, &ranked(review, Some(usage))), pools_before(review));
    // Each of our pools that shares addresses with this set, and those addresses.
    let overlaps = |theirs: AddressSet| {
        own.holding(&theirs).into_iter().map(move |index| {
            let (declared, pool) = &review.pools()[index];
            (declared, &pool.allocatable, pool.allocatable.intersection(&theirs))
        })
    };

    for other in clusters {
        let their_usage = Usage::of(review, other);
        let in_use = other.spec.pools().filter(|it| !their_usage.is_ignored(it));
        let pairs = in_use.flat_map(|it| overlaps(it.read().allocatable).map(move |found| (it, found)));
        let proximity =
            |ours: &DeclaredPool, theirs: &DeclaredPool| usage.proximity(Some(ours), &their_usage, Some(theirs));
        let chosen = to_report(pairs, MAX_OVERLAPS, |(theirs, (declared, _, shared))| {
            proximity(declared, theirs) == Proximity::SameProxmox
                && !is_receding(review, &before, shared, Side::of(other, theirs))
        });
        for ((theirs, (declared, ours, shared)), denies) in chosen {
            report
                .fault(
                    declared.addresses_field(),
                    &shared,
                    format!("{shared} could also be handed out by {}", whose(proximity(declared, &theirs))),
                )
                .related(Kind::ProxmoxCluster, &other.metadata.key(), field!(spec).join(theirs.addresses_field()))
                .hint(without(ours, &shared))
                .warn_if(!denies);
        }
    }
    for other in pools {
        let is_named = review.named_pools().iter().any(|it| it.is(other));
        for (declared, _, shared) in other.allocatable().into_iter().flat_map(overlaps).take(MAX_OVERLAPS) {
            report
                .fault(
                    declared.addresses_field(),
                    &shared,
                    format!("{shared} could also be handed out by an IPAM pool"),
                )
                .related(other.kind(), &other.metadata.key(), "spec.addresses")
                .hint("keep the ranges apart, unless machines use only one of the two")
                .warn_if(!is_named);
        }
    }
}

fn overlap_with_dropped_pools(review: &Review, cluster: &ProxmoxCluster, usage: &Usage, report: &mut Reporter) {
    let before = pools_before(review);
    for (declared, pool) in usage.pools_in_use() {
        let written = review.store.get::<IpPool>(&cluster.metadata.sibling(&declared.name(&cluster.metadata.name)));
        let mut added = pool.allocatable.clone();
        written.and_then(|it| it.allocatable()).iter().flat_map(AddressSet::spans).for_each(|span| added.remove(span));
        let old =
            before.iter().filter(|(old, _)| (old.zone_name(), old.family) == (declared.zone_name(), declared.family));
        old.flat_map(|(_, old)| old.spans()).for_each(|span| added.remove(span));
        for found in still_allocated(review, Side::of(cluster, declared), &added).into_iter().take(MAX_OVERLAPS) {
            report
                .fault(declared.addresses_field(), &found.addresses, found.message())
                .hint(without(&pool.allocatable, &found.addresses))
                // A stored cluster is held back where its pool is written, and goes on once the addresses are free.
                .warn_if(matches!(review.occasion, Occasion::Audit) || usage.is_idle(declared));
        }
    }
}

/// A pool as it was before the update, and what it could hand out.
type OldPool<'a> = (DeclaredPool<'a>, AddressSet);

fn pools_before<'a>(review: &Review<'a>) -> Vec<OldPool<'a>> {
    let pools = review.old().and_then(AnyObject::cluster_spec).into_iter().flat_map(|old| old.pools());
    pools.map(|pool| (pool, pool.read().allocatable)).collect()
}

/// The pools that held all of these addresses.
fn holders<'a>(before: &'a [OldPool<'a>], shared: &'a AddressSet) -> impl Iterator<Item = &'a DeclaredPool<'a>> {
    let holds = |old: &AddressSet| shared.spans().all(|span| old.within(span).next() == Some(span));
    before.iter().filter(move |(_, old)| holds(old)).map(|(pool, _)| pool)
}

/// Whether an update leaves only part of an overlap that was there, which is a step in the right direction.
fn is_receding(review: &Review, before: &[OldPool], shared: &AddressSet, theirs: Side) -> bool {
    let Some(old) = review.old().and_then(|old| old.get::<ProxmoxCluster>()) else { return false };
    holders(before, shared).any(|ours| share_proxmox(review, Side::of(old, ours), theirs))
}
