//! What the controllers of Kubernetes, Cluster API and IPAM would do around a provider, in the namespaces that ask.

mod cache;
mod clusters;
mod garbage;
mod ipam;
mod machines;
mod replicas;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use self::cache::{Cache, Pass};
pub use self::machines::USER_DATA;
use crate::background::Task;
use crate::kube::{Change, Kube};
use crate::proxmox::Proxmox;

const WATCHED: [&str; 14] = [
    "Cluster",
    "Machine",
    "MachineSet",
    "MachineDeployment",
    "KubeadmControlPlane",
    "ProxmoxCluster",
    "ProxmoxMachine",
    "ProxmoxMachineTemplate",
    "ProxmoxAbandonedVM",
    "InClusterIPPool",
    "GlobalInClusterIPPool",
    "IPAddressClaim",
    "IPAddress",
    "Secret",
];

/// How often the simulators are looked at, and a failed write is tried again.
const TICK: Duration = Duration::from_millis(100);

/// Which stand-ins work in a namespace. By default, all.
#[derive(Clone)]
pub struct Roles {
    /// Answers a claim with its pool's lowest free address, and frees that when the claim is deleted.
    pub ipam: bool,
    /// How long one second of a pool's reuse grace lasts. By default 5 ms, which makes 0.3 s of a minute.
    pub grace_second: Duration,
    /// Deletes an object whose owners are all gone. It has no effect where the real garbage collector runs.
    pub garbage_collector: bool,
    /// Looks after Clusters and Machines, and keeps the replicas of MachineDeployments and KubeadmControlPlanes.
    pub cluster_api: bool,
    /// Reports a Machine as joined and available while its VM runs.
    pub kubelet: bool,
    /// Where to look for those VMs.
    pub proxmoxes: Vec<Proxmox>,
}

impl Default for Roles {
    fn default() -> Self {
        Self {
            ipam: true,
            grace_second: Duration::from_millis(5),
            garbage_collector: true,
            cluster_api: true,
            kubelet: true,
            proxmoxes: Vec::new(),
        }
    }
}

#[derive(Default)]
struct Assignments {
    roles: BTreeMap<String, Roles>,
    /// The namespaces that need a pass.
    stale: BTreeSet<String>,
}

/// One set of watches, and one thread that acts on them. They end with the last clone of this.
#[derive(Clone)]
pub struct StandIns {
    assignments: Arc<Mutex<Assignments>>,
    _watches: Arc<[Task]>,
}

impl StandIns {
    /// For a control plane without a controller manager.
    pub fn start(kube: &Kube) -> Self {
        Self::start_with(kube, true)
    }

    pub(crate) fn start_with(kube: &Kube, collect_garbage: bool) -> Self {
        ipam::protect_pools(kube);
        let (sender, changes) = mpsc::channel();
        let watches = WATCHED.iter().map(|kind| kube.watch(kind, sender.clone())).collect();
        let assignments = Arc::default();
        let (kube, shared) = (kube.clone(), Arc::downgrade(&assignments));
        std::thread::spawn(move || run(&kube, &changes, &shared, collect_garbage));
        Self { assignments, _watches: watches }
    }

    /// Starts or changes the work in a namespace. No pass with the old roles is under way once this returns.
    pub fn assign(&self, namespace: &str, change: impl FnOnce(&mut Roles)) {
        let mut assignments = self.assignments.lock();
        change(assignments.roles.entry(namespace.into()).or_default());
        assignments.stale.insert(namespace.into());
    }

    pub fn dismiss(&self, namespace: &str) {
        self.assignments.lock().roles.remove(namespace);
    }
}

fn run(kube: &Kube, changes: &Receiver<Change>, assignments: &Weak<Mutex<Assignments>>, collect_garbage: bool) {
    let mut cache = Cache::default();
    loop {
        let first = changes.recv_timeout(TICK).ok();
        let touched: BTreeSet<_> =
            first.into_iter().chain(changes.try_iter()).map(|change| cache.absorb(change)).collect();
        let Some(assignments) = assignments.upgrade() else { return };
        let Assignments { roles, stale } = &mut *assignments.lock();
        for (namespace, roles) in roles {
            let mut pass = Pass::new(kube, &mut cache, namespace);
            if stale.remove(namespace) || touched.contains(namespace) || touched.contains("") {
                reconcile(&mut pass, roles);
                if collect_garbage && roles.garbage_collector {
                    garbage::collect(&mut pass);
                }
            }
            if roles.kubelet {
                machines::report_nodes(&mut pass, &roles.proxmoxes);
            }
            if pass.failed {
                stale.insert(namespace.clone());
            }
        }
    }
}

fn reconcile(pass: &mut Pass, roles: &Roles) {
    if roles.cluster_api {
        clusters::reconcile(pass);
        replicas::reconcile(pass);
        machines::reconcile(pass);
    }
    if roles.ipam {
        ipam::reconcile(pass, roles.grace_second);
    }
}
