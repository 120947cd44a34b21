//! Who else holds an address.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::side::{Side, proxmoxes};
use crate::api::foreign::{IpAddress, IpAddressClaim, IpPool};
use crate::api::{Key, Kind, ProxmoxCluster};
use crate::facts::{CredentialSource, Relation, Store};
use crate::net::{AddressSet, Span};
use crate::rules::Review;

/// How many neighbours on another Proxmox are looked at. Those on the same one can cause a denial, so all of them are.
pub const MAX_NEIGHBOURS: usize = 16;

/// The other ProxmoxClusters, made or yet to be, and people's own IPAM pools, that hold any of these addresses.
pub fn neighbours<'a>(
    review: &Review<'a>,
    spans: impl Iterator<Item = Span>,
) -> (Vec<&'a ProxmoxCluster>, Vec<&'a IpPool>) {
    let (store, meta) = (review.store, review.meta());
    let is_self = |kind, key: &Key| kind == review.kind() && key.name == meta.name && key.namespace == meta.namespace;
    let (mut clusters, mut pools, spans) = (BTreeSet::new(), BTreeSet::new(), Vec::from_iter(spans));
    for (kind, key) in spans.iter().flat_map(|span| store.holders(*span)).filter(|(kind, key)| !is_self(*kind, key)) {
        if kind == Kind::ProxmoxCluster {
            clusters.insert(key);
        } else if store.get::<IpPool>(key).is_some_and(|pool| !is_a_clusters(store, pool, review.get())) {
            pools.insert(key);
        }
    }
    let mut clusters: Vec<&ProxmoxCluster> =
        clusters.into_iter().filter_map(|key| store.get(key).map(AsRef::as_ref)).collect();
    let topologies = spans.iter().flat_map(|span| store.topologies_holding(*span));
    let mut topologies: BTreeMap<_, _> = topologies.map(|it| (it.cluster.metadata.key(), it)).collect();
    if let Some(own) = meta.topology_owner() {
        topologies.remove(&own);
        // Cluster API tries again under a new name, and may leave the last try behind.
        clusters.retain(|it| {
            it.metadata.owner(Kind::Cluster).is_some() || it.metadata.topology_owner().as_ref() != Some(&own)
        });
    }
    clusters.extend(topologies.into_values().filter_map(|it| it.infrastructure()?.object.get::<ProxmoxCluster>()));
    if clusters.len() > MAX_NEIGHBOURS {
        // Many clusters may share a range, each on its own Proxmox.
        let sources = |cluster: &ProxmoxCluster| -> BTreeSet<CredentialSource> {
            let zones = cluster.spec.zone_config.iter().map(|zone| Side(cluster, Some(zone)));
            zones.chain([Side::whole(cluster)]).flat_map(Side::sources).collect()
        };
        let ours = proxmoxes(review, &meta.namespace, review.get().map(sources).unwrap_or_default());
        let is_near =
            |other: &&'a ProxmoxCluster| ours.intersects(&proxmoxes(review, &other.metadata.namespace, sources(other)));
        let (near, elsewhere): (Vec<_>, Vec<_>) = clusters.into_iter().partition(is_near);
        clusters = near.into_iter().chain(elsewhere.into_iter().take(MAX_NEIGHBOURS)).collect();
    }
    (clusters, pools.into_iter().take(MAX_NEIGHBOURS).filter_map(|key| store.get(key).map(AsRef::as_ref)).collect())
}

/// Whether a pool was made for a cluster, and so is checked as part of it. A restored pool has no owner yet, only its name
/// to show that.
fn is_a_clusters(store: &Store, pool: &IpPool, cluster: Option<&ProxmoxCluster>) -> bool {
    let is_owned = pool.metadata.owner(Kind::ProxmoxCluster).is_some() && !is_stray(store, pool);
    is_owned || cluster.is_some_and(|cluster| declares(cluster, pool))
}

/// Whether a pool outlived its cluster. One whose addresses all have claims is judged by who holds those.
fn is_stray(store: &Store, pool: &IpPool) -> bool {
    let meta = &pool.metadata;
    let owner = meta.owner(Kind::ProxmoxCluster).map(|owner| meta.sibling(&owner.name));
    let is_accounted_for = || {
        let mut addresses = store.linked::<IpAddress>(Relation::Pool, &meta.key()).peekable();
        addresses.peek().is_some()
            && addresses.all(|it| store.entry(Kind::IPAddressClaim, &meta.sibling(&it.spec.claim_ref.name)).is_some())
    };
    owner.is_some_and(|owner| store.is_absent(Kind::ProxmoxCluster, &owner))
        && !meta.is_deleting()
        && !is_accounted_for()
}

pub fn declares(cluster: &ProxmoxCluster, pool: &IpPool) -> bool {
    cluster.metadata.namespace == pool.metadata.namespace
        && cluster.spec.pools().any(|declared| declared.name(&cluster.metadata.name) == pool.metadata.name)
}

/// What somebody's own IPAM pool could hand out, and the clusters that hold any of it.
pub fn clusters_around<'a>(review: &Review<'a>, pool: &IpPool) -> Option<(AddressSet, Vec<&'a ProxmoxCluster>)> {
    let ours = pool.allocatable()?;
    let (mut clusters, _) = neighbours(review, ours.spans());
    clusters.retain(|cluster| !is_a_clusters(review.store, pool, Some(cluster)));
    Some((ours, clusters))
}

/// A pool's record of an address, and its claim. One without a claim only waits for its reuse.
pub fn allocated<'a>(store: &'a Store, pool: &Key, address: IpAddr) -> Option<(&'a IpAddress, &'a IpAddressClaim)> {
    let mut records =
        store.linked::<IpAddress>(Relation::Pool, pool).filter(|it| it.spec.address.parse() == Ok(address));
    records.find_map(|it| Some((&**it, &**store.get::<IpAddressClaim>(&it.metadata.sibling(&it.spec.claim_ref.name))?)))
}
