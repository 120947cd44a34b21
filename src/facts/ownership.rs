//! Which cluster an object belongs to, by the references and labels of Cluster API.

use std::sync::Arc;

use super::{Relation, Store};
use crate::api::foreign::{Cluster, ControlPlane, Machine, MachineDeployment, control_plane_kinds};
use crate::api::{Key, Kind, Meta, ProxmoxCluster, given, names};

/// It bounds the work that one review can cause.
const MAX_USERS: usize = 128;

/// A Machine, MachineDeployment or control plane, as far as it decides where a machine goes.
pub struct MachineUser<'a> {
    pub cluster: Key,
    pub domain: Domain<'a>,
}

/// Which failure domain Cluster API gives the machine.
#[derive(Clone, Copy, PartialEq)]
pub enum Domain<'a> {
    Named(&'a str),
    None,
    AnyForControlPlane,
    Unknown,
}

impl<'a> Domain<'a> {
    pub fn given(field: &'a Option<String>) -> Domain<'a> {
        given(field).map_or(Domain::None, Domain::Named)
    }
}

/// The ProxmoxCluster of a Cluster API Cluster.
pub fn infrastructure_of<'a>(store: &'a Store, cluster: &Key) -> Option<&'a Arc<ProxmoxCluster>> {
    let named = store.get::<Cluster>(cluster).and_then(|it| it.spec.infrastructure_ref.to(Kind::ProxmoxCluster));
    match named {
        Some(name) => store.get(&cluster.sibling(name)),
        None => store.linked(Relation::Cluster, cluster).next(),
    }
}

impl Store {
    /// The key of the Cluster API Cluster that a ProxmoxCluster or a control plane belongs to.
    pub fn cluster_of(&self, kind: Kind, meta: &Meta) -> Option<Key> {
        let relation = if kind == Kind::ProxmoxCluster { Relation::Infrastructure } else { Relation::ControlPlane };
        let referring = || self.keys_linked(Kind::Cluster, relation, &meta.key()).next().cloned();
        let owner = meta.owner(Kind::Cluster).map(|owner| meta.sibling(&owner.name));
        owner.or_else(referring).or_else(|| meta.cluster_key())
    }

    /// The control planes with machines that refer to `to` in this way.
    pub fn control_planes_linked(&self, relation: Relation, to: &Key) -> impl Iterator<Item = &ControlPlane> {
        let keys =
            control_plane_kinds().flat_map(move |kind| self.keys_linked(kind, relation, to).map(move |it| (kind, it)));
        keys.filter_map(|(kind, key)| self.get_as::<ControlPlane>(kind, key)).map(Arc::as_ref)
    }

    /// Whether any machine of a Cluster has joined it.
    pub fn has_nodes(&self, cluster: &Key) -> bool {
        self.linked::<Machine>(Relation::Cluster, cluster).any(|machine| machine.status.node_ref.is_some())
    }

    /// Whether a cluster has been provisioned. A move or a restore loses the status, but not the machines.
    pub fn is_provisioned(&self, cluster: &ProxmoxCluster) -> bool {
        cluster.status.initialization.is_done()
            || self.cluster_of(Kind::ProxmoxCluster, &cluster.metadata).is_some_and(|key| {
                self.get::<Cluster>(&key).is_some_and(|owner| owner.status.infrastructure_provisioned())
                    || self.machines_of(&key).any(|machine| machine.has_provider_id)
            })
    }

    /// The keys of the Clusters whose machines are made from a ProxmoxMachineTemplate.
    pub fn clusters_using(&self, template: &Meta) -> Vec<Key> {
        self.template_users(template).into_iter().map(|user| user.cluster).collect()
    }

    /// What a ProxmoxMachine belongs to.
    pub fn machine_user(&self, meta: &Meta) -> Option<MachineUser<'_>> {
        if let Some(machine) = self.linked::<Machine>(Relation::Infrastructure, &meta.key()).next() {
            let cluster = meta.sibling(&machine.spec.cluster_name);
            return Some(MachineUser { cluster, domain: Domain::given(&machine.spec.failure_domain) });
        }
        // Cluster API creates the ProxmoxMachine before its Machine.
        let deployment =
            meta.label(names::DEPLOYMENT_NAME).and_then(|name| self.get::<MachineDeployment>(&meta.sibling(name)));
        let domain = match deployment {
            Some(deployment) => Domain::given(&deployment.spec.template.spec.failure_domain),
            None if meta.label(names::CONTROL_PLANE).is_some() => Domain::AnyForControlPlane,
            None => Domain::Unknown,
        };
        Some(MachineUser { cluster: meta.cluster_key()?, domain })
    }

    /// What makes machines from a ProxmoxMachineTemplate.
    pub fn template_users(&self, meta: &Meta) -> Vec<MachineUser<'_>> {
        let key = meta.key();
        let deployments = self.linked::<MachineDeployment>(Relation::Infrastructure, &key).map(|it| MachineUser {
            cluster: meta.sibling(&it.spec.cluster_name),
            domain: Domain::given(&it.spec.template.spec.failure_domain),
        });
        let control_planes = self.control_planes_linked(Relation::Infrastructure, &key).filter_map(|it| {
            let cluster = self.cluster_of(it.spec.kind, &it.metadata)?;
            Some(MachineUser { cluster, domain: Domain::AnyForControlPlane })
        });
        let mut users: Vec<_> = deployments.chain(control_planes).take(MAX_USERS).collect();
        if users.is_empty() {
            users.extend(meta.cluster_key().map(|cluster| MachineUser { cluster, domain: Domain::Unknown }));
        }
        users
    }
}
