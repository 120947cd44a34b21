//! Who keeps the addresses that two stored clusters both declare, since a conflict can race past the webhook.
//!
//! The rules compare specs. What counts here is what has been written into InClusterIPPools.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::collisions::{
    ENDPOINT_TAKEN, POOL_OVERLAP, Proximity, Side, Usage, owned_pools, still_allocated, waiver_advice,
};
use super::{Finding, Level, Occasion, Policy, Reporter, Review, Rule, waivers};
use crate::api::foreign::IpPool;
use crate::api::{AnyObject, DeclaredPool, Key, Kind, ProxmoxCluster, names};
use crate::facts::{Facts, Relation, Store};
use crate::net::{AddressSet, Family};

fn pool_key(cluster: &ProxmoxCluster, declared: &DeclaredPool) -> Key {
    cluster.metadata.sibling(&declared.name(&cluster.metadata.name))
}

/// What the InClusterIPPool of a declared pool hands out now.
fn written(store: &Store, cluster: &ProxmoxCluster, declared: &DeclaredPool) -> Option<AddressSet> {
    store.get::<IpPool>(&pool_key(cluster, declared))?.allocatable()
}

/// Whether any of a cluster's pools has been written.
pub fn has_pool(store: &Store, cluster: &ProxmoxCluster) -> bool {
    cluster.spec.pools().any(|declared| store.get::<IpPool>(&pool_key(cluster, &declared)).is_some())
}

/// Whether a cluster declares addresses that its pools lack so far, and that the other one uses.
fn intrudes(store: &Store, cluster: &ProxmoxCluster, other: &ProxmoxCluster) -> bool {
    let served = |it: &ProxmoxCluster, family| {
        let pools: Vec<_> = it.spec.pools().filter_map(|declared| written(store, it, &declared)).collect();
        AddressSet::of(family, pools.iter().flat_map(AddressSet::spans))
    };
    let declared: Vec<_> = cluster.spec.pools().map(|declared| declared.read().allocatable).collect();
    let endpoint = other.spec.control_plane_endpoint.address().filter(|_| has_pool(store, other));
    Family::BOTH.into_iter().any(|family| {
        let mut wanted = AddressSet::of(family, declared.iter().flat_map(AddressSet::spans));
        served(cluster, family).spans().for_each(|span| wanted.remove(span));
        !wanted.intersection(&served(other, family)).is_empty() || endpoint.is_some_and(|it| wanted.contains(it))
    })
}

/// Whether a rival that is not older than the reviewed cluster has waived the rule, and so accepted the conflict for both.
fn is_waived_by(review: &Review, rival: &Arc<ProxmoxCluster>, rule: &Rule) -> bool {
    let may_waive = [names::WAIVE, names::CLONED_FROM].iter().any(|name| rival.metadata.annotation(name).is_some());
    let object = AnyObject::ProxmoxCluster(rival.clone());
    may_waive
        && review.meta().creation_timestamp <= rival.metadata.creation_timestamp
        && waivers::in_force(&Review::new(&object, Occasion::Audit, review.facts, review.policy)).contains(&rule.name)
}

/// Whether it is the rival that has to give way. Age decides last, since a creation time has whole seconds only.
pub(super) fn comes_first(review: &Review, cluster: &ProxmoxCluster, rival: &Arc<ProxmoxCluster>, rule: &Rule) -> bool {
    let store = review.store;
    let rank = |it: &ProxmoxCluster, other| {
        let age = (it.metadata.creation_timestamp.clone(), it.metadata.key());
        (intrudes(store, it, other), !store.is_provisioned(it), !has_pool(store, it), age)
    };
    is_waived_by(review, rival, rule) || rank(cluster, rival) < rank(rival, cluster)
}

/// The denial, if any, that keeps a cluster from adding these addresses to one of its pools. Every cluster that holds
/// any of them is looked at, also one whose spec has moved on while its pool has not.
pub fn validate_new_addresses(
    cluster: &Arc<ProxmoxCluster>,
    declared: &DeclaredPool,
    added: &AddressSet,
    facts: Facts,
    policy: &Policy,
) -> Option<Finding> {
    let (store, object) = (facts.store, AnyObject::ProxmoxCluster(cluster.clone()));
    let review = Review::new(&object, Occasion::Audit, facts, policy);
    let usage = Usage::of(&review, cluster);
    // Should a machine come to draw from an idle pool, it is held back if its own address is a duplicate.
    if usage.is_idle(declared) {
        return None;
    }
    let waived = waivers::in_force(&review);
    let is_enforced = |rule: &Rule| policy.level(rule) == Some(Level::Deny) && !waived.contains(&rule.name);
    let holders = added.spans().flat_map(|span| store.holders(span)).filter_map(|(kind, key)| {
        if kind == Kind::ProxmoxCluster {
            return Some(key.clone());
        }
        Some(key.sibling(&store.get::<IpPool>(key)?.metadata.owner(Kind::ProxmoxCluster)?.name))
    });
    let own_key = cluster.metadata.key();
    let rivals: BTreeSet<Key> = holders.filter(|key| *key != own_key).collect();
    let shared_with = |other: &ProxmoxCluster, theirs: &DeclaredPool| {
        written(store, other, theirs).map(|theirs| added.intersection(&theirs)).filter(|shared| !shared.is_empty())
    };
    let deny = |rule: &'static Rule, value: String, message: String, rival: Option<&ProxmoxCluster>| {
        let mut findings = Vec::new();
        let mut report = Reporter { rule, kind: Kind::ProxmoxCluster, findings: &mut findings };
        let finding = report.fault(declared.addresses_field(), value, message);
        finding.hint(format!("take that out of this pool{}", waiver_advice(rule)));
        if let Some(rival) = rival {
            review.disclose(finding.related(Kind::ProxmoxCluster, &rival.metadata.key(), "spec"));
        }
        findings.pop()
    };

    let others = cluster.spec.pools().filter(|other| other.field() != declared.field() && is_enforced(&POOL_OVERLAP));
    for other in others {
        let Some(shared) = shared_with(cluster, &other).filter(|_| !usage.is_idle(&other)) else { continue };
        // IPAM cannot refuse the edit of an unused pool, so two of those may trade ranges.
        let is_unused = store.keys_linked(Kind::IPAddress, Relation::Pool, &pool_key(cluster, &other)).next().is_none();
        if !is_unused || !shared.intersection(&other.read().allocatable).is_empty() {
            let message = format!("{shared} is handed out by the pool of {}", other.field());
            return deny(&POOL_OVERLAP, shared.to_string(), message, None);
        }
    }
    if is_enforced(&POOL_OVERLAP) {
        for found in still_allocated(&review, Side::of(cluster, declared), added) {
            if !found.rival.is_some_and(|rival| is_waived_by(&review, rival, &POOL_OVERLAP)) {
                return deny(
                    &POOL_OVERLAP,
                    found.addresses.to_string(),
                    found.message(),
                    found.rival.map(AsRef::as_ref),
                );
            }
        }
        // Its Proxmox is unknown, so it may be ours.
        let is_unreadable = |owner: &Key| store.unreadable(Kind::ProxmoxCluster, owner).is_some();
        let unknown = owned_pools(store, added).into_iter().find(|(_, owner)| is_unreadable(owner));
        if let Some(theirs) = unknown.and_then(|(pool, _)| pool.allocatable()) {
            let shared = added.intersection(&theirs);
            let message = format!("{shared} is handed out by the pool of a cluster that cannot be decoded");
            return deny(&POOL_OVERLAP, shared.to_string(), message, None);
        }
    }
    for rival in rivals.iter().filter_map(|key| store.get::<ProxmoxCluster>(key)) {
        let their_usage = Usage::of(&review, rival);
        let denies = |rule, theirs: Option<&DeclaredPool>| {
            is_enforced(rule)
                && !is_waived_by(&review, rival, rule)
                && usage.proximity(Some(declared), &their_usage, theirs) == Proximity::SameProxmox
        };
        for theirs in rival.spec.pools() {
            if let Some(shared) = shared_with(rival, &theirs).filter(|_| denies(&POOL_OVERLAP, Some(&theirs))) {
                let message = format!("{shared} is handed out by the pool of another cluster on the same Proxmox");
                return deny(&POOL_OVERLAP, shared.to_string(), message, Some(rival));
            }
        }
        if let Some(address) = rival.spec.control_plane_endpoint.address().filter(|it| added.contains(*it))
            && has_pool(store, rival)
            && denies(&ENDPOINT_TAKEN, None)
        {
            let message = format!("{address} is the endpoint of another cluster on the same Proxmox");
            return deny(&ENDPOINT_TAKEN, address.to_string(), message, Some(rival));
        }
    }
    None
}
