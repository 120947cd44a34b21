//! Addresses that two parties would both use.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use rangemap::RangeInclusiveMap;

use super::endpoint::HOST;
use super::{Level, MAX_FAULTS, Occasion, Reporter, Review, Rule, Scope, access};
use crate::api::foreign::{IpAddress, IpAddressClaim, IpPool};
use crate::api::{AnyObject, DeclaredPool, Key, Kind, ProxmoxAbandonedVm, ProxmoxCluster, Zone, field};
use crate::facts::{CredentialSource, Credentials, ProxmoxSet, Relation, Store};
use crate::net::{AddressSet, Span};

pub const RULES: &[Rule] = &[POOL_OVERLAP, ENDPOINT_TAKEN];

/// How many neighbours on another Proxmox are looked at. Those on the same one can cause a denial, so all of them are.
const MAX_NEIGHBOURS: usize = 16;
/// How many denials, and how many warnings, are reported about one neighbour.
const MAX_OVERLAPS: usize = 8;
/// How many overlapping pairs of pools are searched for those. Cluster API takes 100 failure domains.
const MAX_PAIRS: usize = 1024;
const MAYBE_APART: &str = "which is fine only if their networks are separate";

/// The other ProxmoxClusters, made or yet to be, and people's own IPAM pools, that hold any of these addresses.
fn neighbours<'a>(
    review: &Review<'a>,
    spans: impl Iterator<Item = Span>,
) -> (Vec<&'a ProxmoxCluster>, Vec<&'a IpPool>) {
    let (store, meta) = (review.store, review.meta());
    let is_self = |kind, key: &Key| kind == review.kind() && key.name == meta.name && key.namespace == meta.namespace;
    let (mut clusters, mut pools, spans) = (BTreeSet::new(), BTreeSet::new(), Vec::from_iter(spans));
    for (kind, key) in spans.iter().flat_map(|span| store.holders(*span)).filter(|(kind, key)| !is_self(*kind, key)) {
        if kind == Kind::ProxmoxCluster {
            clusters.insert(key);
        } else if store.get::<IpPool>(key).is_some_and(|pool| !is_a_clusters(pool, review.get())) {
            pools.insert(key);
        }
    }
    let mut clusters: Vec<&ProxmoxCluster> =
        clusters.into_iter().filter_map(|key| store.get(key).map(AsRef::as_ref)).collect();
    let topologies = spans.iter().flat_map(|span| store.topologies_holding(*span));
    let mut topologies: BTreeMap<_, _> = topologies.map(|it| (it.cluster.metadata.key(), it)).collect();
    meta.topology_owner().and_then(|own| topologies.remove(&own));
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

/// All that the reviewed cluster's pools could hand out.
fn own_spans<'a>(review: &'a Review) -> impl Iterator<Item = Span> + 'a {
    review.pools().iter().flat_map(|(_, pool)| pool.allocatable.spans())
}

/// For each address, the place of the first of the reviewed cluster's pools that holds it. By family.
struct OwnPools([RangeInclusiveMap<u128, usize>; 2]);

impl OwnPools {
    fn of(review: &Review) -> OwnPools {
        let mut first = [RangeInclusiveMap::new(), RangeInclusiveMap::new()];
        for (index, (_, pool)) in review.pools().iter().enumerate().rev() {
            pool.allocatable.spans().for_each(|span| first[span.family as usize].insert(span.range(), index));
        }
        OwnPools(first)
    }

    fn holding(&self, set: &AddressSet) -> BTreeSet<usize> {
        let ranges = set.spans().flat_map(|span| self.0[span.family as usize].overlapping(span.range()));
        ranges.map(|(_, index)| *index).collect()
    }
}

/// Whether a pool was made for a cluster, and so is checked as part of it. A restored pool has no owner yet, only its name
/// to show that.
fn is_a_clusters(pool: &IpPool, cluster: Option<&ProxmoxCluster>) -> bool {
    pool.metadata.owner(Kind::ProxmoxCluster).is_some() || cluster.is_some_and(|cluster| declares(cluster, pool))
}

fn declares(cluster: &ProxmoxCluster, pool: &IpPool) -> bool {
    cluster.metadata.namespace == pool.metadata.namespace
        && cluster.spec.pools().any(|declared| declared.name(&cluster.metadata.name) == pool.metadata.name)
}

/// The pools that hold any of these addresses and that a ProxmoxCluster owns, each with its owner's key.
pub(super) fn owned_pools<'a>(store: &'a Store, addresses: &AddressSet) -> Vec<(&'a IpPool, Key)> {
    let holders = addresses.spans().flat_map(|span| store.holders(span));
    let keys: BTreeSet<_> = holders.filter(|(kind, _)| *kind == Kind::InClusterIPPool).map(|(_, key)| key).collect();
    let with_owner = |key: &Key| {
        let pool: &IpPool = store.get(key).map(AsRef::as_ref)?;
        Some((pool, key.sibling(&pool.metadata.owner(Kind::ProxmoxCluster)?.name)))
    };
    keys.into_iter().filter_map(with_owner).collect()
}

/// Addresses that are still allocated from a pool that its cluster no longer declares, or whose cluster has gone.
pub(super) struct StillAllocated<'a> {
    pub(super) addresses: AddressSet,
    /// None if the pool is the reviewed cluster's, or its cluster has gone.
    pub(super) rival: Option<&'a Arc<ProxmoxCluster>>,
    is_abandoned: bool,
}

impl StillAllocated<'_> {
    pub(super) fn message(&self) -> String {
        if self.is_abandoned {
            return format!(
                "{} is kept for an abandoned VM of a deleted cluster, until its ProxmoxAbandonedVM goes",
                self.addresses
            );
        }
        let owner = if self.rival.is_some() { whose(true) } else { "this cluster".to_owned() };
        format!("{} is still in use, from a pool that {owner} no longer declares", self.addresses)
    }
}

/// Those among the addresses that are added to one of a cluster's pools, on the same Proxmox.
pub(super) fn still_allocated<'a>(
    review: &Review<'a>,
    cluster: &ProxmoxCluster,
    declared: &DeclaredPool,
    added: &AddressSet,
) -> Vec<StillAllocated<'a>> {
    let (store, ours) = (review.store, Side::of(cluster, declared));
    let of_pool = |(pool, owner): (&IpPool, Key)| {
        let is_own = owner == cluster.metadata.key();
        let rival = store.get::<ProxmoxCluster>(&owner).filter(|_| !is_own);
        if declares(rival.map_or(cluster, AsRef::as_ref), pool) {
            return None;
        }
        // A cluster goes only after its machines, so nothing but an abandoned VM can outlast it.
        let is_abandoned = !is_own && rival.is_none();
        let allocated = store.linked::<IpAddress>(Relation::Pool, &pool.metadata.key());
        let allocated = allocated.filter(|it| !is_abandoned || is_abandoned_near(review, it, ours));
        let in_use = allocated.filter_map(|it| it.spec.address.parse().ok()).filter(|it| added.contains(*it));
        let addresses = AddressSet::of(declared.family, in_use.map(Span::single));
        let is_near = |it: &Arc<ProxmoxCluster>| share_proxmox(review, ours, Side::whole(it));
        (!addresses.is_empty() && rival.is_none_or(is_near)).then_some(StillAllocated {
            addresses,
            rival,
            is_abandoned,
        })
    };
    owned_pools(store, added).into_iter().filter_map(of_pool).collect()
}

/// Whether an address is that of an abandoned VM on our Proxmox.
fn is_abandoned_near(review: &Review, address: &IpAddress, ours: Side) -> bool {
    let claim = review.store.get::<IpAddressClaim>(&address.metadata.sibling(&address.spec.claim_ref.name));
    let owner = claim.and_then(|claim| claim.metadata.owner(Kind::ProxmoxAbandonedVM));
    owner.and_then(|owner| review.store.get::<ProxmoxAbandonedVm>(&Key::global(&owner.name))).is_some_and(|record| {
        // The operator's record names the region, whichever namespaces that allows.
        let region = [CredentialSource::Region(record.spec.region.clone())].into();
        let theirs = ProxmoxSet::new(region, |source: &CredentialSource| review.facts.remote.credentials(source));
        proxmoxes(review, &ours.0.metadata.namespace, ours.sources()).intersects(&theirs)
    })
}

/// A cluster's addresses in one zone, or those that serve all of its zones.
#[derive(Clone, Copy)]
pub(super) struct Side<'a>(&'a ProxmoxCluster, Option<&'a Zone>);

impl<'a> Side<'a> {
    pub(super) fn of(cluster: &'a ProxmoxCluster, pool: &DeclaredPool<'a>) -> Side<'a> {
        Side(cluster, pool.zone.map(|(_, zone)| zone))
    }

    pub(super) fn whole(cluster: &'a ProxmoxCluster) -> Side<'a> {
        Side(cluster, None)
    }

    fn sources(self) -> BTreeSet<CredentialSource> {
        let (namespace, spec) = (&self.0.metadata.namespace, &self.0.spec);
        match self.1 {
            Some(zone) => [CredentialSource::of_cluster(namespace, spec, Some(zone))].into(),
            None => CredentialSource::all_of_cluster(namespace, spec).into_iter().map(|(source, _)| source).collect(),
        }
    }
}

/// Credentials that the namespace may not use count as unknown.
fn proxmoxes<'a, 'r>(
    review: &'r Review<'a>,
    namespace: &'r str,
    sources: BTreeSet<CredentialSource>,
) -> ProxmoxSet<impl Fn(&CredentialSource) -> Credentials + use<'a, 'r>> {
    ProxmoxSet::new(sources, move |source| match access::permit(source, namespace, review.store, review.policy) {
        Ok(()) => review.facts.remote.credentials(source),
        Err(_) => Credentials::Unknown,
    })
}

/// Whether two sides are certainly on one Proxmox, and so most likely on one network.
pub(super) fn share_proxmox(review: &Review, ours: Side, theirs: Side) -> bool {
    let [ours, theirs] = [ours, theirs].map(|side| proxmoxes(review, &side.0.metadata.namespace, side.sources()));
    ours.intersects(&theirs)
}

/// Up to `most` of the overlaps that deny and as many of the rest, so that warnings cannot crowd out a denial. Each comes
/// with whether it denies.
fn to_report<T>(overlaps: impl Iterator<Item = T>, most: usize, denies: impl Fn(&T) -> bool) -> Vec<(T, bool)> {
    let (mut chosen, mut denials) = (Vec::new(), 0);
    for overlap in overlaps.take(MAX_PAIRS) {
        if denies(&overlap) {
            chosen.push((overlap, true));
            denials += 1;
        } else if chosen.len() - denials < most {
            chosen.push((overlap, false));
        }
        if denials == most {
            break;
        }
    }
    chosen
}

/// The end of a message about another cluster.
fn whose(shared: bool) -> String {
    if shared {
        "another cluster on the same Proxmox".to_owned()
    } else {
        format!("a cluster that may be on another Proxmox, {MAYBE_APART}")
    }
}

pub(super) const POOL_OVERLAP: Rule = Rule {
    name: "pool-overlap",
    level: Level::Deny,
    scope: Scope::Neighbours,
    summary: "Two pools share an allocatable address.",
    about: "IPAM does not compare pools, so two machines would get one address. It is a denial between two pools of one \
            cluster, and between clusters on the same Proxmox: the same region or URL, or neither names a region or a \
            Secret. It is a warning if the Proxmox differs or is unknown, or if the other is somebody's own IPAM pool. \
            Waive it for clusters on separate VLANs that reuse a range.",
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
    overlap_within(review, report);
    if let Some(cluster) = review.get() {
        overlap_of_cluster(review, cluster, report);
        overlap_with_dropped_pools(review, cluster, report);
    } else if let Some(pool) = review.get() {
        overlap_of_pool(review, pool, report);
    }
}

/// What is left of a pool without the shared addresses.
fn without(pool: &AddressSet, shared: &AddressSet) -> String {
    let mut rest = pool.clone();
    shared.spans().for_each(|span| rest.remove(span));
    if rest.is_empty() {
        "choose a range that nobody else uses".to_owned()
    } else {
        format!("take that out of this pool, which leaves {rest}")
    }
}

fn overlap_within(review: &Review, report: &mut Reporter) {
    let pools = review.pools();
    if pools.iter().all(|(declared, _)| declared.zone.is_none()) {
        return;
    }
    let own = OwnPools::of(review);
    let pairs = pools.iter().enumerate().flat_map(|(index, later)| {
        let earlier = own.holding(&later.1.allocatable).into_iter().take_while(move |first| *first < index);
        earlier.map(move |first| (later, &pools[first]))
    });
    let before = pools_before(review);
    let overlaps = pairs.map(|((declared, pool), (other, theirs))| {
        (declared, &pool.allocatable, other, pool.allocatable.intersection(&theirs.allocatable))
    });
    let chosen = to_report(overlaps, MAX_FAULTS, |(declared, _, other, shared)| {
        let held = |pool: &DeclaredPool| holders(&before, shared).any(|old| old.zone_name() == pool.zone_name());
        !(held(declared) && held(other))
    });
    for ((declared, ours, other, shared), denies) in chosen {
        let message = format!("{shared} could also be handed out by {}", other.field());
        report.fault(declared.addresses_field(), &shared, message).hint(without(ours, &shared)).warn_if(!denies);
    }
}

fn overlap_of_cluster(review: &Review, cluster: &ProxmoxCluster, report: &mut Reporter) {
    let (clusters, pools) = neighbours(review, own_spans(review));
    if clusters.is_empty() && pools.is_empty() {
        return;
    }
    let (own, before) = (OwnPools::of(review), pools_before(review));
    // Each of our pools that shares addresses with this set, and those addresses.
    let overlaps = |theirs: AddressSet| {
        own.holding(&theirs).into_iter().map(move |index| {
            let (declared, pool) = &review.pools()[index];
            (declared, &pool.allocatable, pool.allocatable.intersection(&theirs))
        })
    };

    for other in clusters {
        let pairs = other.spec.pools().flat_map(|it| overlaps(it.read().allocatable).map(move |found| (it, found)));
        let chosen = to_report(pairs, MAX_OVERLAPS, |(theirs, (declared, _, shared))| {
            let theirs = Side::of(other, theirs);
            share_proxmox(review, Side::of(cluster, declared), theirs) && !is_receding(review, &before, shared, theirs)
        });
        for ((theirs, (declared, ours, shared)), denies) in chosen {
            let is_certain = denies || share_proxmox(review, Side::of(cluster, declared), Side::of(other, &theirs));
            report
                .fault(
                    declared.addresses_field(),
                    &shared,
                    format!("{shared} could also be handed out by {}", whose(is_certain)),
                )
                .related(Kind::ProxmoxCluster, &other.metadata.key(), field!(spec).join(theirs.addresses_field()))
                .hint(without(ours, &shared))
                .warn_if(!denies);
        }
    }
    for other in pools {
        for (declared, _, shared) in other.allocatable().into_iter().flat_map(overlaps).take(MAX_OVERLAPS) {
            report
                .fault(
                    declared.addresses_field(),
                    &shared,
                    format!("{shared} could also be handed out by an IPAM pool"),
                )
                .related(other.kind(), &other.metadata.key(), "spec.addresses")
                .hint("keep the ranges apart, unless machines use only one of the two")
                .warn_if(true);
        }
    }
}

fn overlap_with_dropped_pools(review: &Review, cluster: &ProxmoxCluster, report: &mut Reporter) {
    let before = pools_before(review);
    for (declared, pool) in review.pools() {
        let written = review.store.get::<IpPool>(&cluster.metadata.sibling(&declared.name(&cluster.metadata.name)));
        let mut added = pool.allocatable.clone();
        written.and_then(|it| it.allocatable()).iter().flat_map(AddressSet::spans).for_each(|span| added.remove(span));
        let old =
            before.iter().filter(|(old, _)| (old.zone_name(), old.family) == (declared.zone_name(), declared.family));
        old.flat_map(|(_, old)| old.spans()).for_each(|span| added.remove(span));
        for found in still_allocated(review, cluster, declared, &added).into_iter().take(MAX_OVERLAPS) {
            report
                .fault(declared.addresses_field(), &found.addresses, found.message())
                .hint(without(&pool.allocatable, &found.addresses))
                // A stored cluster is held back where its pool is written, and goes on once the addresses are free.
                .warn_if(matches!(review.occasion, Occasion::Audit));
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

/// What somebody's own IPAM pool could hand out, and the clusters that hold any of it.
fn clusters_around<'a>(review: &Review<'a>, pool: &IpPool) -> Option<(AddressSet, Vec<&'a ProxmoxCluster>)> {
    let ours = pool.allocatable()?;
    let (mut clusters, _) = neighbours(review, ours.spans());
    clusters.retain(|cluster| !is_a_clusters(pool, Some(cluster)));
    Some((ours, clusters))
}

fn overlap_of_pool(review: &Review, pool: &IpPool, report: &mut Reporter) {
    let Some((ours, clusters)) = clusters_around(review, pool) else { return };
    for (cluster, theirs) in clusters.iter().flat_map(|cluster| cluster.spec.pools().map(move |pool| (cluster, pool))) {
        let shared = ours.intersection(&theirs.read().allocatable);
        if !shared.is_empty() {
            report
                .fault("addresses", &shared, format!("{shared} could also be handed out by a cluster's own pool"))
                .related(Kind::ProxmoxCluster, &cluster.metadata.key(), field!(spec).join(theirs.addresses_field()))
                .hint("keep the ranges apart, unless machines use only one of the two");
        }
    }
}

pub(super) const ENDPOINT_TAKEN: Rule = Rule {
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
    if let Some(address) = cluster.spec.control_plane_endpoint.address() {
        own_endpoint(review, cluster, address, report);
    }
    for other in neighbours(review, own_spans(review)).0 {
        let holders = review.pools().iter().filter_map(|it| Some((it, endpoint_in(&it.1.allocatable, other)?)));
        let chosen = to_report(holders, MAX_OVERLAPS, |((declared, _), _)| {
            share_proxmox(review, Side::of(cluster, declared), Side::whole(other))
        });
        for (((declared, pool), address), is_certain) in chosen {
            report
                .fault(
                    declared.addresses_field(),
                    format_args!("pool {address}"),
                    format!("the pool holds {address}, the endpoint of {}", whose(is_certain)),
                )
                .related(Kind::ProxmoxCluster, &other.metadata.key(), THEIR_HOST)
                .hint(without(&pool.allocatable, &AddressSet::of(declared.family, [Span::single(address)])))
                .warn_if(!is_certain);
        }
    }
}

fn own_endpoint(review: &Review, cluster: &ProxmoxCluster, address: IpAddr, report: &mut Reporter) {
    let (external, port) = (cluster.spec.external_managed_control_plane, cluster.spec.control_plane_endpoint.port);
    let hint = if external {
        "have the control plane provider use an address that nobody else does"
    } else {
        "choose an address that nobody else uses"
    };
    let (clusters, pools) = neighbours(review, std::iter::once(Span::single(address)));
    for other in clusters {
        let theirs = &other.spec.control_plane_endpoint;
        let holders = || other.spec.pools().filter(|pool| pool.read().allocatable.contains(address));
        let is_near = |pool: &DeclaredPool| share_proxmox(review, Side::whole(cluster), Side::of(other, pool));
        let (what, side, field) = match holders().take(MAX_PAIRS).find(is_near).or_else(|| holders().next()) {
            _ if theirs.address() == Some(address) && theirs.port == port => {
                ("is the endpoint of", Side::whole(other), THEIR_HOST.into())
            }
            Some(pool) => ("lies in the pool of", Side::of(other, &pool), field!(spec).join(pool.addresses_field())),
            None => continue,
        };
        let is_certain = share_proxmox(review, Side::whole(cluster), side);
        report
            .fault(HOST, address, format!("{address} {what} {}", whose(is_certain)))
            .related(Kind::ProxmoxCluster, &other.metadata.key(), field)
            .hint(hint)
            .warn_if(!is_certain || external);
    }
    for other in pools {
        report
            .fault(HOST, address, format!("{address} could be handed out by an IPAM pool"))
            .related(other.kind(), &other.metadata.key(), "spec.addresses")
            .hint("add it to that pool's excludedAddresses")
            .warn_if(true);
    }
}

#[cfg(test)]
mod tests {
    use crate::rules::examples::{findings_of, found};

    fn cluster(meta: &str, range: &str, more: &str) -> String {
        format!(
            "kind: ProxmoxCluster\nmetadata: {{{meta}}}\nspec: {{ipv4Config: {{addresses: [{range}], prefix: 24}}, {more}}}\n---\n"
        )
    }

    #[test]
    fn two_secrets_with_one_url_are_one_proxmox() {
        let manifests = |url: &str| {
            let clusters = [
                cluster("name: first", "10.0.0.5", "credentialsRef: {name: a}"),
                cluster("", "10.0.0.5", "credentialsRef: {name: b}"),
            ];
            found("pool-overlap", &(secret("a", "one") + &secret("b", url) + &clusters.concat()))
        };
        assert_eq!(manifests("one"), ["deny spec.ipv4Config.addresses"]);
        assert_eq!(manifests("two"), ["warn spec.ipv4Config.addresses"]);
    }

    fn secret(name: &str, url: &str) -> String {
        format!("kind: Secret\nmetadata: {{name: {name}}}\nstringData: {{url: 'https://{url}'}}\n---\n")
    }

    #[test]
    fn a_neighbour_on_our_proxmox_is_found_behind_any_number_elsewhere() {
        let with_secret = |name: &str, url| {
            let more = format!("credentialsRef: {{name: {name}}}, controlPlaneEndpoint: {{host: 10.0.0.9, port: 1}}");
            secret(name, url) + &cluster(&format!("name: {name}"), "10.0.0.5", &more)
        };
        let elsewhere: String = (0..40).map(|number| with_secret(&format!("a{number}"), "other")).collect();
        let manifests = elsewhere + &with_secret("rival", "ours") + &with_secret("new", "ours");
        assert_eq!(found("pool-overlap", &manifests)[0], "deny spec.ipv4Config.addresses");
        assert_eq!(found("endpoint-taken", &manifests)[0], "deny spec.controlPlaneEndpoint.host");
    }

    #[test]
    fn a_zone_on_our_proxmox_is_found_behind_any_number_elsewhere() {
        let zone = |index, region| {
            format!("{{zone: z{index}, region: {region}, ipv4Config: {{addresses: [10.0.0.5, 10.0.0.9], prefix: 24}}}}")
        };
        let zones: Vec<_> = (0..40).map(|index| zone(index, if index < 39 { "west" } else { "east" })).collect();
        let manifests = format!(
            "kind: ProxmoxCluster\nmetadata: {{name: first}}\nspec: {{zoneConfig: [{}]}}\n---\n",
            zones.join(", ")
        ) + &cluster("", "10.0.0.5", "region: east, controlPlaneEndpoint: {host: 10.0.0.9, port: 1}");
        assert_eq!(found("pool-overlap", &manifests)[0], "deny spec.ipv4Config.addresses");
        assert_eq!(found("endpoint-taken", &manifests)[0], "deny spec.controlPlaneEndpoint.host");
    }

    #[test]
    fn any_number_of_old_overlaps_hides_no_new_one() {
        let ranges: Vec<_> = (1..=40).map(|last| format!("10.0.0.{last}")).collect();
        let old: Vec<_> = ranges.iter().map(String::as_str).collect();
        let (wide, new) = (["10.0.0.1-10.0.0.99"], ["10.0.0.50"]);
        let between = zoned("name: first", &wide) + &zoned("", &old) + &zoned("", &[&old[..], &new].concat());
        assert_eq!(found("pool-overlap", &between)[0], "deny spec.zoneConfig[40].ipv4Config.addresses");
        let within = zoned("", &[&wide[..], &old].concat()) + &zoned("", &[&wide[..], &old, &new].concat());
        assert_eq!(found("pool-overlap", &within)[0], "deny spec.zoneConfig[41].ipv4Config.addresses");
    }

    #[test]
    fn an_old_overlap_may_shrink_but_not_grow() {
        let before = cluster("name: first", "10.0.0.10-10.0.0.30", "") + &cluster("", "10.0.0.20-10.0.0.40", "");
        assert_eq!(
            found("pool-overlap", &(before.clone() + &cluster("", "10.0.0.25-10.0.0.40", ""))),
            ["warn spec.ipv4Config.addresses"]
        );
        assert_eq!(
            found("pool-overlap", &(before + &cluster("", "10.0.0.19-10.0.0.40", ""))),
            ["deny spec.ipv4Config.addresses"]
        );
    }

    #[test]
    fn an_abandoned_vm_keeps_its_address_after_its_cluster_has_gone() {
        let owner = |kind, name| {
            format!(
                "ownerReferences: [{{apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2, kind: {kind}, name: {name}}}]"
            )
        };
        let found = |claimant, name: &str, url| {
            let left = format!(
                "kind: ProxmoxRegion\nmetadata: {{name: east}}\nspec: {{credentialsRef: {{name: east}}}}\n---\n\
                 kind: ProxmoxAbandonedVM\nmetadata: {{name: vm}}\nspec: {{region: east}}\n---\n\
                 kind: InClusterIPPool\nmetadata: {{name: gone-v4-icip, {}}}\nspec: {{addresses: [10.0.0.5], prefix: 24}}\n---\n\
                 kind: IPAddressClaim\nmetadata: {{name: a, {}}}\n---\n\
                 kind: IPAddress\nspec: {{address: 10.0.0.5, claimRef: {{name: a}}, poolRef: {{kind: InClusterIPPool, name: gone-v4-icip}}}}\n---\n",
                owner("ProxmoxCluster", "gone"),
                owner(claimant, "vm"),
            );
            let new = cluster(&format!("name: {name}"), "10.0.0.5", "credentialsRef: {name: own}");
            found("pool-overlap", &(secret("east", "one") + &secret("own", url) + &left + &new))
        };
        assert_eq!(found("ProxmoxAbandonedVM", "again", "one"), ["deny spec.ipv4Config.addresses"]);
        assert_eq!(found("ProxmoxAbandonedVM", "again", "two"), [""; 0], "it is on another Proxmox");
        assert_eq!(found("ProxmoxAbandonedVM", "gone", "one"), [""; 0], "it takes the old pool over");
        assert_eq!(found("ProxmoxMachine", "again", "one"), [""; 0], "the address only waits for its reuse");
    }

    #[test]
    fn a_neighbour_is_named_only_to_who_may_read_it() {
        let told = |namespace: &str| {
            let manifests = cluster(&format!("name: hidden, namespace: {namespace}"), "10.0.0.5", "")
                + &cluster("", "10.0.0.5", "");
            findings_of("pool-overlap", &manifests)[0].to_string().contains("hidden")
        };
        assert_eq!([told("default"), told("other")], [true, false]);
    }

    /// A cluster with a zone for each range.
    fn zoned(meta: &str, ranges: &[&str]) -> String {
        let zone = |(index, range)| format!("{{zone: z{index}, ipv4Config: {{addresses: [{range}], prefix: 16}}}}");
        let zones: Vec<_> = ranges.iter().enumerate().map(zone).collect();
        format!("kind: ProxmoxCluster\nmetadata: {{{meta}}}\nspec: {{zoneConfig: [{}]}}\n---\n", zones.join(", "))
    }

    #[test]
    fn an_old_overlap_between_zones_may_shrink_and_hides_no_new_one() {
        let (first, second) = ("10.0.0.10-10.0.0.30", "10.0.0.20-10.0.0.40");
        let update = |ranges: &[&str]| found("pool-overlap", &(zoned("", &[first, second]) + &zoned("", ranges)));
        let at = |level, zone| format!("{level} spec.zoneConfig[{zone}].ipv4Config.addresses");
        assert_eq!(update(&[first, "10.0.0.25-10.0.0.40"]), [at("warn", 1)]);
        assert_eq!(update(&[first, "10.0.0.19-10.0.0.40"]), [at("deny", 1)]);
        assert_eq!(update(&[first, second, "10.0.0.40"]), [at("deny", 2), at("warn", 1)]);
    }

    #[test]
    fn two_clusters_with_many_zones_are_compared_only_so_far() {
        let ranges: Vec<_> = (1..200).map(|last| format!("10.0.0.{last}")).collect();
        let ranges: Vec<_> = ranges.iter().map(String::as_str).collect();
        let manifests = zoned("name: first", &ranges) + &zoned("", &ranges[100..]);
        let found = found("pool-overlap", &manifests);
        assert_eq!((found.len(), &*found[0]), (super::MAX_OVERLAPS, "deny spec.zoneConfig[0].ipv4Config.addresses"));
    }
}
