//! Where a machine may land: what ties it to a cluster, and what holds for it in each zone.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Estate, Facts, Relation, Source};
use crate::api::foreign::{Cluster, KubeadmControlPlane, Machine, MachineDeployment};
use crate::api::{Key, Kind, MachineSpec, Meta, ProxmoxCluster, Zone, given, names};

/// More than a cluster can have failure domains. It bounds the work that one review can cause.
const MAX_TARGETS: usize = 128;

/// One place that a machine may land in.
#[derive(Clone, Debug)]
pub struct Target<'a> {
    pub source: Source,
    pub cluster: Option<&'a ProxmoxCluster>,
    pub zone: Option<&'a Zone>,
    /// The machine's spec, with the zone's overrides.
    pub spec: Cow<'a, MachineSpec>,
    /// The nodes that it may run on. None if no list applies, which keeps it on its template's node.
    pub nodes: Option<Vec<&'a str>>,
    /// False if nothing ties the machine to this Proxmox, which is only the likeliest. Then a fault is a warning at most.
    pub certain: bool,
}

impl<'a> Target<'a> {
    /// What holds for a machine of `namespace` in one zone of a cluster, or outside all zones.
    pub fn new(
        namespace: &str,
        spec: &'a MachineSpec,
        cluster: Option<&'a ProxmoxCluster>,
        zone: Option<&'a Zone>,
    ) -> Target<'a> {
        let source = match (spec.placed_region().or(given(&spec.region)), cluster) {
            (Some(region), _) => Source::Region(region.to_owned()),
            (None, Some(cluster)) => Source::of_cluster(namespace, &cluster.spec, zone),
            (None, None) => Source::Process,
        };
        let listed =
            |list: &'a [String]| (!list.is_empty()).then(|| list.iter().map(String::as_str).collect::<Vec<_>>());
        let nodes = match (listed(&spec.allowed_nodes), zone.and_then(|zone| listed(&zone.nodes))) {
            (Some(own), Some(zones)) => {
                let zones = BTreeSet::from_iter(zones);
                Some(own.into_iter().filter(|node| zones.contains(node)).collect())
            }
            (own, zones) => own.or(zones).or_else(|| listed(&cluster?.spec.allowed_nodes)),
        };
        let spec = match zone.and_then(|zone| zone.machine_overrides.as_ref()) {
            Some(overrides) => Cow::Owned(spec.with_overrides(overrides)),
            None => Cow::Borrowed(spec),
        };
        Target { source, cluster, zone, spec, nodes, certain: true }
    }

    /// `schedulerHints.memoryAdjustment`, in percent.
    pub fn memory_adjustment(&self) -> u64 {
        self.given_adjustment().unwrap_or(100)
    }

    /// The same for a new VM. With no nodes listed and no figure given, other guests' memory holds nothing back, as in
    /// CAPMOX: a lone node is often overcommitted.
    pub fn placement_adjustment(&self) -> u64 {
        self.given_adjustment().unwrap_or(if self.nodes.is_some() { 100 } else { 0 })
    }

    fn given_adjustment(&self) -> Option<u64> {
        self.cluster?.spec.scheduler_hints.memory_adjustment?.try_into().ok()
    }

    pub fn zone_name(&self) -> Option<&'a str> {
        self.zone.map(|zone| zone.zone.as_str())
    }
}

/// The ProxmoxCluster of a Cluster API Cluster.
pub fn infrastructure_of<'a>(estate: &'a Estate, cluster: &Key) -> Option<&'a Arc<ProxmoxCluster>> {
    let named = estate.get::<Cluster>(cluster).and_then(|it| it.spec.infrastructure_ref.to(Kind::ProxmoxCluster));
    match named {
        Some(name) => estate.get(&cluster.sibling(name)),
        None => estate.linked(Relation::Cluster, cluster).next(),
    }
}

impl Estate {
    /// The key of the Cluster API Cluster that a ProxmoxCluster or a KubeadmControlPlane belongs to.
    pub fn cluster_of(&self, kind: Kind, meta: &Meta) -> Option<Key> {
        let relation = if kind == Kind::ProxmoxCluster { Relation::Infrastructure } else { Relation::ControlPlane };
        let referring = || self.keys_linked(Kind::Cluster, relation, &meta.key()).next().cloned();
        let owner = meta.owner(Kind::Cluster).map(|owner| meta.sibling(&owner.name));
        owner.or_else(referring).or_else(|| meta.cluster_key())
    }

    /// Whether a cluster has been provisioned. A move or a restore loses the status, but not the machines.
    pub fn is_provisioned(&self, cluster: &ProxmoxCluster) -> bool {
        cluster.status.initialization.is_done()
            || self.cluster_of(Kind::ProxmoxCluster, &cluster.metadata).is_some_and(|key| {
                self.get::<Cluster>(&key).is_some_and(|owner| owner.status.infrastructure_provisioned())
                    || self.machines_of(&key).any(|machine| machine.built)
            })
    }

    /// The keys of the Clusters whose machines are made from a ProxmoxMachineTemplate.
    pub fn clusters_using(&self, template: &Meta) -> Vec<Key> {
        template_users(self, template).into_iter().map(|user| user.cluster).collect()
    }
}

/// Which failure domain Cluster API gives the machine.
#[derive(Clone, Copy, PartialEq)]
enum Domain<'a> {
    Named(&'a str),
    None,
    AnyForControlPlane,
    Unknown,
}

impl<'a> Domain<'a> {
    fn given(field: &'a Option<String>) -> Domain<'a> {
        given(field).map_or(Domain::None, Domain::Named)
    }
}

#[derive(PartialEq)]
struct User<'a> {
    cluster: Key,
    domain: Domain<'a>,
}

/// Every place that a ProxmoxMachine, or one made from a ProxmoxMachineTemplate, may land in. Empty while its cluster
/// or its zone is not known.
pub fn targets<'a>(kind: Kind, meta: &'a Meta, spec: &'a MachineSpec, facts: Facts<'a>) -> Vec<Target<'a>> {
    let Facts { estate, remote } = facts;
    let namespace = meta.namespace.as_str();
    let users = if kind.is_template() {
        template_users(estate, meta)
    } else {
        machine_user(estate, meta).into_iter().collect()
    };

    let mut targets: Vec<Target<'a>> = Vec::new();
    let mut add = |cluster: &'a ProxmoxCluster, domain, certain| {
        for zone in zones(spec, cluster, domain) {
            let same = |target: &Target| {
                target.cluster.is_some_and(|other| std::ptr::eq(other, cluster))
                    && target.zone_name() == zone.map(|zone| zone.zone.as_str())
            };
            if targets.len() < MAX_TARGETS && !targets.iter().any(same) {
                let target = Target::new(namespace, spec, Some(cluster), zone);
                targets.push(Target { certain: certain || given(&spec.region).is_some(), ..target });
            }
        }
    };
    for user in &users {
        if let Some(cluster) = infrastructure_of(estate, &user.cluster) {
            add(cluster, user.domain, true);
            continue;
        }
        match estate.get::<Cluster>(&user.cluster).and_then(|it| it.spec.infrastructure_ref.to(Kind::ProxmoxCluster)) {
            Some(name) => {
                remote.missed(Kind::ProxmoxCluster, &meta.sibling(name));
                continue;
            }
            None => {
                [Kind::Cluster, Kind::ProxmoxCluster].into_iter().for_each(|kind| remote.missed(kind, &user.cluster))
            }
        }
        if let Some(namesake) = estate.get::<ProxmoxCluster>(&user.cluster) {
            add(namesake, user.domain, false);
        }
    }
    let pinned = given(&spec.region).is_some();
    let mut neighbours = estate.in_namespace::<ProxmoxCluster>(namespace);
    let only_neighbour = neighbours.next().filter(|_| neighbours.next().is_none());
    if users.is_empty() && kind.is_template() {
        remote.missed(Kind::MachineDeployment, &meta.sibling(""));
        remote.missed(Kind::KubeadmControlPlane, &meta.sibling(""));
    }
    if let Some(cluster) = only_neighbour.filter(|_| users.is_empty() && !pinned) {
        add(cluster, Domain::Unknown, false);
    }
    if targets.is_empty() && (pinned || (users.is_empty() && only_neighbour.is_none())) {
        targets.push(Target { certain: pinned, ..Target::new(namespace, spec, None, None) });
    }
    targets
}

fn machine_user<'a>(estate: &'a Estate, meta: &Meta) -> Option<User<'a>> {
    if let Some(machine) = estate.linked::<Machine>(Relation::Infrastructure, &meta.key()).next() {
        let cluster = meta.sibling(&machine.spec.cluster_name);
        return Some(User { cluster, domain: Domain::given(&machine.spec.failure_domain) });
    }
    // Cluster API creates the ProxmoxMachine before its Machine.
    let deployment =
        meta.label(names::DEPLOYMENT_NAME).and_then(|name| estate.get::<MachineDeployment>(&meta.sibling(name)));
    let domain = match deployment {
        Some(deployment) => Domain::given(&deployment.spec.template.spec.failure_domain),
        None if meta.label(names::CONTROL_PLANE).is_some() => Domain::AnyForControlPlane,
        None => Domain::Unknown,
    };
    Some(User { cluster: meta.cluster_key()?, domain })
}

fn template_users<'a>(estate: &'a Estate, meta: &Meta) -> Vec<User<'a>> {
    let key = meta.key();
    let deployments = estate.linked::<MachineDeployment>(Relation::Infrastructure, &key).map(|it| User {
        cluster: meta.sibling(&it.spec.cluster_name),
        domain: Domain::given(&it.spec.template.spec.failure_domain),
    });
    let control_planes = estate.linked::<KubeadmControlPlane>(Relation::Infrastructure, &key).filter_map(|it| {
        let cluster = estate.cluster_of(Kind::KubeadmControlPlane, &it.metadata)?;
        Some(User { cluster, domain: Domain::AnyForControlPlane })
    });
    let mut users: Vec<User> = deployments.chain(control_planes).take(MAX_TARGETS).collect();
    if users.is_empty() {
        users.extend(meta.cluster_key().map(|cluster| User { cluster, domain: Domain::Unknown }));
    }
    users
}

/// The zones that a machine may get, where `None` is the cluster outside its zones. Names that the cluster lacks are
/// left out.
fn zones<'a>(spec: &'a MachineSpec, cluster: &'a ProxmoxCluster, domain: Domain<'a>) -> Vec<Option<&'a Zone>> {
    let cluster = &cluster.spec;
    let find = |name: Option<&str>| match name {
        None | Some(names::DEFAULT_ZONE) => Some(None),
        Some(name) => cluster.zone(name).map(Some),
    };
    if let Some(placement) = &spec.placement {
        return find(given(&placement.zone)).into_iter().collect();
    }
    let own = || -> Vec<Option<&'a Zone>> {
        if spec.allowed_zones.is_empty() {
            return find(given(&spec.network.zone)).into_iter().collect();
        }
        spec.allowed_zones.iter().take(MAX_TARGETS).filter_map(|name| find(Some(name))).collect()
    };
    let for_control_plane = || cluster.failure_domains().filter(|zone| zone.takes_control_plane()).map(Some);
    match domain {
        Domain::Named(name) => find(Some(name)).into_iter().collect(),
        Domain::AnyForControlPlane if for_control_plane().next().is_some() => for_control_plane().collect(),
        Domain::None | Domain::AnyForControlPlane => own(),
        Domain::Unknown if !spec.allowed_zones.is_empty() => own(),
        Domain::Unknown => {
            // A cluster whose zones all name regions has no Proxmox outside them.
            let has_own =
                Source::all_of_cluster("", cluster).first().is_some_and(|(_, field)| !field.starts_with("zoneConfig"));
            let own = own().into_iter().filter(|zone| zone.is_some() || has_own);
            own.chain(cluster.failure_domains().map(Some)).collect()
        }
    }
}
