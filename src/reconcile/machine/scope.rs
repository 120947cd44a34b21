//! A machine and the Kubernetes objects around it, as the store has them now.

use std::sync::Arc;

use super::outcome::NotReady;
use crate::api::foreign::{Cluster, Machine};
use crate::api::{
    Condition, Endpoint, Key, Kind, MachineSpec, Placement, ProxmoxCluster, ProxmoxMachine, Reason, Zone, given, names,
};
use crate::facts::{CredentialSource, Store, infrastructure_of};
use crate::proxmox::Mark;
use crate::reconcile::context::paused;
use crate::scheduler::{self, Target};

pub struct MachineScope {
    pub machine: ProxmoxMachine,
    pub owner: Option<Arc<Machine>>,
    pub cluster: Option<Arc<Cluster>>,
    pub infrastructure: Option<Arc<ProxmoxCluster>>,
}

impl MachineScope {
    pub fn of(store: &Store, machine: ProxmoxMachine) -> MachineScope {
        let meta = &machine.metadata;
        let owner = meta.owner(Kind::Machine).and_then(|owner| store.get::<Machine>(&meta.sibling(&owner.name)));
        let cluster = owner.map(|owner| owner.spec.cluster_name.as_str()).or(meta.cluster_name());
        let cluster = cluster.map(|name| meta.sibling(name));
        MachineScope {
            owner: owner.cloned(),
            infrastructure: cluster.as_ref().and_then(|key| infrastructure_of(store, key)).cloned(),
            cluster: cluster.and_then(|key| store.get(&key).cloned()),
            machine,
        }
    }

    pub fn key(&self) -> Key {
        self.machine.metadata.key()
    }

    /// The Cluster in the machine's label, by which the store indexes it.
    pub fn cluster_key(&self) -> Option<Key> {
        self.machine.metadata.cluster_key()
    }

    /// Only for a machine with an `OwnedVm`, which cannot be had without a placement.
    pub fn marked(&self) -> (Mark, &Placement) {
        Mark::of(&self.machine)
            .zip(self.machine.spec.placement.as_ref())
            .expect("a VM is ours only by its placement's mark")
    }

    /// The node that the VM is built for.
    pub fn placed_node(&self) -> Option<&str> {
        given(&self.machine.spec.placement.as_ref()?.node)
    }

    pub fn is_deleting(&self) -> bool {
        self.machine.metadata.is_deleting()
    }

    pub fn paused(&self) -> Condition {
        paused(&self.machine.metadata, self.cluster.as_deref())
    }

    /// `clusterctl move` strips the paused annotation just before it deletes the machine that it has copied.
    pub fn is_paused_or_moving(&self) -> bool {
        self.paused().holds() || self.machine.metadata.annotation(names::DELETE_FOR_MOVE).is_some()
    }

    /// The VMID to look at: the one that we chose, or else CAPMOX's.
    pub fn vmid(&self) -> Option<u32> {
        let theirs = || self.machine.spec.vmid?.try_into().ok().filter(|vmid| scheduler::VMIDS.contains(vmid));
        Mark::of(&self.machine).map(|mark| mark.vmid).or_else(theirs)
    }

    /// Whether the VM has been in service. The Machine's spec tells so even when all status is lost.
    pub fn has_booted(&self) -> bool {
        self.machine.status.initialization.is_done()
            || self.has_joined()
            || self.owner.as_ref().is_some_and(|owner| given(&owner.spec.provider_id).is_some())
    }

    pub fn has_joined(&self) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.status.node_ref.is_some())
    }

    pub fn infrastructure(&self) -> Result<&ProxmoxCluster, NotReady> {
        self.infrastructure.as_deref().ok_or_else(MachineScope::no_cluster)
    }

    /// The Cluster's, which is the one in use, and the ProxmoxCluster's.
    pub fn endpoints(&self) -> impl Iterator<Item = &Endpoint> {
        let of_cluster = self.cluster.iter().map(|it| &it.spec.control_plane_endpoint);
        of_cluster
            .chain(self.infrastructure.iter().map(|it| &it.spec.control_plane_endpoint))
            .filter(|it| it.is_complete())
    }

    pub fn no_cluster() -> NotReady {
        NotReady::working(
            Reason::WaitingForClusterInfrastructureReady,
            "The machine's Cluster or ProxmoxCluster does not exist.",
        )
    }

    /// The bootstrap Secret, once Cluster API's contract lets a VM be built.
    pub fn bootstrap_secret(&self) -> Result<Key, NotReady> {
        let Some(owner) = &self.owner else {
            return Err(NotReady::working(Reason::WaitingForMachine, "No Machine owns this ProxmoxMachine yet."));
        };
        if !self.cluster.as_ref().is_some_and(|cluster| cluster.status.infrastructure_provisioned()) {
            let message = "The Cluster's infrastructure is not provisioned yet. See its ProxmoxCluster.";
            return Err(NotReady::working(Reason::WaitingForClusterInfrastructureReady, message));
        }
        let name = given(&owner.spec.bootstrap.data_secret_name);
        let name = name.ok_or_else(|| {
            NotReady::working(Reason::WaitingForBootstrapData, "The Machine has no bootstrap data yet.")
        })?;
        Ok(owner.metadata.sibling(name))
    }

    /// The zones that a new VM may go to, where `None` is the cluster outside its zones. Never empty.
    pub fn open_zones(&self) -> Result<Vec<Option<&Zone>>, NotReady> {
        let domain = self.owner.as_ref().and_then(|owner| given(&owner.spec.failure_domain));
        scheduler::open_zones(&self.machine.spec, &self.infrastructure()?.spec, domain).map_err(|names| {
            let message = format!("The ProxmoxCluster has no zone {}. Add it to zoneConfig.", names.join(" or "));
            NotReady::blocked(Reason::ZoneNotFound, message)
        })
    }

    /// The name of the zone that the VM is in.
    pub fn zone_name(&self) -> Option<&str> {
        scheduler::placed_zone(&self.machine.spec)
    }

    pub fn zone(&self) -> Option<&Zone> {
        self.infrastructure.as_ref()?.spec.zone(self.zone_name()?)
    }

    /// The spec, credentials and nodes that apply in the zone where the machine has been placed.
    pub fn target(&self) -> Target<'_> {
        Target::placed(&self.machine.metadata.namespace, &self.machine.spec, self.infrastructure.as_deref())
    }

    pub fn target_in<'a>(&'a self, spec: &'a MachineSpec, zone: Option<&'a Zone>) -> Target<'a> {
        Target::new(&self.machine.metadata.namespace, spec, self.infrastructure.as_deref(), zone)
    }

    /// The credentials that may lead to the VM, the likeliest first. A cluster can go from a Secret to a region and
    /// back, so the one that built the VM need not be the one in use now.
    pub fn sources(&self) -> Vec<CredentialSource> {
        let (spec, namespace) = (&self.machine.spec, &self.machine.metadata.namespace);
        let placed = spec.placed_region();
        let regions = [placed, given(&spec.region)].into_iter().flatten();
        let mut sources: Vec<_> = regions.map(|name| CredentialSource::Region(name.into())).collect();
        if let Some(cluster) = &self.infrastructure {
            if given(&spec.region).is_none() {
                sources.push(CredentialSource::of_cluster(namespace, &cluster.spec, self.zone()));
            }
            let own = cluster.spec.named_secret(namespace).map_or(CredentialSource::Process, CredentialSource::Secret);
            sources.extend(placed.is_none().then_some(own));
        }
        sources.dedup();
        sources
    }
}
