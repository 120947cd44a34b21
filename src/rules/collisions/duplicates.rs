//! Whether the address that a machine was given is somebody else's too.
//!
//! Pools may overlap while they are idle or on different VLANs, and any new machine can end that.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use super::leftovers::is_held_near;
use super::side::{Side, proxmoxes};
use super::usage::Usage;
use super::{ENDPOINT_TAKEN, POOL_OVERLAP};
use crate::api::foreign::{Cluster, IpAddress, IpAddressClaim, IpPool};
use crate::api::{AnyObject, Key, Kind, ProxmoxCluster, ProxmoxMachine, names};
use crate::definition::{Attachment, Vlan, attachments};
use crate::facts::{CredentialSource, Facts, Relation, Store};
use crate::net::Span;
use crate::rules::{Level, Occasion, Policy, Review, Rule, has_pool, waivers};
use crate::scheduler::Target;

/// Why a machine that has never run must not start with this address on this NIC. It names nothing of another cluster.
pub fn duplicate_address(
    machine: &ProxmoxMachine,
    cluster: &Arc<ProxmoxCluster>,
    nic: &str,
    address: IpAddr,
    has_booted: &dyn Fn(ProxmoxMachine) -> bool,
    facts: Facts,
    policy: &Policy,
) -> Option<String> {
    let (store, span, meta) = (facts.store, Span::single(address), &cluster.metadata);
    let others = store.holders(span).filter(|(kind, key)| *kind == Kind::ProxmoxCluster && **key != meta.key());
    let others: Vec<_> = others.filter_map(|(_, key)| store.get::<ProxmoxCluster>(key)).collect();
    let pools: BTreeSet<_> = store.holders(span).filter(|it| it.0 != Kind::ProxmoxCluster).map(|it| it.1).collect();
    if others.is_empty() && pools.len() < 2 {
        return None;
    }

    let target = Target::placed(&meta.namespace, &machine.spec, Some(cluster));
    let on_nic = attachments(&meta.namespace, &target).into_iter().filter(|it| it.nic == nic && it.declared.is_some());
    let mut drawn = on_nic.filter_map(|it| Some((allocated(store, &it.pool, address)?, it)));
    let is_ours = |claim: &IpAddressClaim| claimant(claim).is_none_or(|key| key == machine.metadata.key());
    let ((record, _), attachment) = drawn.find(|((_, claim), _)| is_ours(claim))?;
    let object = AnyObject::ProxmoxCluster(cluster.clone());
    let review = Review::new(&object, Occasion::Audit, facts, policy);
    let ours = Drawn { review: &review, cluster, machine, attachment, record, address };

    let owner =
        |pool: &Key| store.get(&pool.sibling(&store.get::<IpPool>(pool)?.metadata.owner(Kind::ProxmoxCluster)?.name));
    let mut other_pools = pools.into_iter().filter(|pool| **pool != ours.attachment.pool);
    let (rule, what) = if others.iter().any(|other| ours.is_endpoint_of(other)) {
        (&ENDPOINT_TAKEN, "is the endpoint of another cluster")
    } else if other_pools.any(|pool| ours.is_taken_from(pool, owner(pool), has_booted)) {
        (&POOL_OVERLAP, "was also given by an overlapping pool to another machine")
    } else {
        return None;
    };
    Some(format!(
        "The address {address} of {nic} {what} on the same Proxmox, and their VLANs may be the same. Delete the Machine, \
         and give its replacement another VLAN or range. Or, if the networks are separate, add the annotation {}: {} to \
         the ProxmoxCluster {}.",
        names::WAIVE,
        rule.name,
        meta.name
    ))
}

/// A pool's record of an address, and its claim. One without a claim only waits for its reuse.
fn allocated<'a>(store: &'a Store, pool: &Key, address: IpAddr) -> Option<(&'a IpAddress, &'a IpAddressClaim)> {
    let mut records =
        store.linked::<IpAddress>(Relation::Pool, pool).filter(|it| it.spec.address.parse() == Ok(address));
    records.find_map(|it| Some((&**it, &**store.get::<IpAddressClaim>(&it.metadata.sibling(&it.spec.claim_ref.name))?)))
}

fn claimant(claim: &IpAddressClaim) -> Option<Key> {
    Some(claim.metadata.sibling(&claim.metadata.owner(Kind::ProxmoxMachine)?.name))
}

/// An address that a machine drew from a pool of its cluster, which is the one under review.
struct Drawn<'r, 'a> {
    review: &'r Review<'a>,
    cluster: &'r Arc<ProxmoxCluster>,
    machine: &'r ProxmoxMachine,
    attachment: Attachment<'r>,
    record: &'r IpAddress,
    address: IpAddr,
}

impl Drawn<'_, '_> {
    fn is_endpoint_of(&self, other: &Arc<ProxmoxCluster>) -> bool {
        let (store, usage) = (self.review.store, Usage::of(self.review, other));
        // A hosted control plane's provider may write the endpoint to the Cluster alone.
        let owner = store.cluster_of(Kind::ProxmoxCluster, &other.metadata).and_then(|key| store.get::<Cluster>(&key));
        let endpoints = [Some(&other.spec.control_plane_endpoint), owner.map(|it| &it.spec.control_plane_endpoint)];
        endpoints.into_iter().flatten().any(|it| it.address() == Some(self.address))
            && (has_pool(store, other) || store.is_provisioned(other))
            && self.is_enforced(&ENDPOINT_TAKEN, Some(other))
            && !usage.vlans_of(None).is_some_and(|all| all.iter().all(|it| self.is_apart_from(it)))
            && self.shares_proxmox(&other.metadata.namespace, Side::whole(other).sources())
    }

    /// Whether another pool gave the address to somebody on our network who comes first.
    fn is_taken_from(
        &self,
        pool: &Key,
        owner: Option<&Arc<ProxmoxCluster>>,
        has_booted: &dyn Fn(ProxmoxMachine) -> bool,
    ) -> bool {
        let store = self.review.store;
        let held = allocated(store, pool, self.address).filter(|_| self.is_enforced(&POOL_OVERLAP, owner));
        let Some((record, claim)) = held.filter(|it| claimant(it.1) != Some(self.machine.metadata.key())) else {
            return false;
        };
        let Some(other) = claimant(claim).and_then(|key| store.machine(&key)).map(|it| it.object()) else {
            // An abandoned VM has it, or a machine that a restore has yet to link to its claim. Its VLAN is unknown.
            let side = Side(self.cluster, self.attachment.declared.and_then(|it| Some(it.zone?.1)));
            let is_ownerless = claim.metadata.owner_references.is_empty();
            let is_near = |it: &Arc<ProxmoxCluster>| self.shares_proxmox(&pool.namespace, Side::whole(it).sources());
            return is_held_near(self.review, record, side) || (is_ownerless && owner.is_some_and(is_near));
        };
        // Within one second the version tells, since it is the order in which the watch showed the two.
        let age = |it: &IpAddress| {
            (it.metadata.creation_timestamp.clone(), it.metadata.resource_version.parse::<u64>().unwrap_or(0))
        };
        let namespace = &other.metadata.namespace;
        let target = Target::placed(namespace, &other.spec, owner.map(AsRef::as_ref));
        let nics: Vec<_> = attachments(namespace, &target).into_iter().filter(|it| it.pool == *pool).collect();
        let is_apart =
            !nics.is_empty() && nics.iter().all(|it| it.vlan.as_ref().is_some_and(|it| self.is_apart_from(it)));
        let placements = self.machine.spec.placement.as_ref().zip(other.spec.placement.as_ref());
        !is_apart
            && (age(record) < age(self.record) || has_booted(other.clone()))
            && (placements.is_some_and(|(ours, theirs)| ours.proxmox == theirs.proxmox)
                || (owner.is_some() && self.shares_proxmox(&pool.namespace, [target.source.clone()].into())))
    }

    fn is_enforced(&self, rule: &Rule, other: Option<&Arc<ProxmoxCluster>>) -> bool {
        let (facts, policy) = (self.review.facts, self.review.policy);
        let waives = |cluster: &Arc<ProxmoxCluster>| {
            let object = AnyObject::ProxmoxCluster(cluster.clone());
            waivers::in_force(&Review::new(&object, Occasion::Audit, facts, policy)).contains(&rule.name)
        };
        policy.level(rule) == Some(Level::Deny) && !waives(self.cluster) && !other.is_some_and(waives)
    }

    fn is_apart_from(&self, theirs: &Vlan) -> bool {
        self.attachment.vlan.as_ref().is_some_and(|ours| ours.is_apart_from(theirs))
    }

    fn shares_proxmox(&self, namespace: &str, sources: BTreeSet<CredentialSource>) -> bool {
        let ours = proxmoxes(self.review, &self.cluster.metadata.namespace, [self.attachment.source.clone()].into());
        ours.intersects(&proxmoxes(self.review, namespace, sources))
    }
}
