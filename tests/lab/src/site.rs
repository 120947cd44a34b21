//! A whole management cluster.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::control_plane::ControlPlane;
use crate::crds::Crds;
use crate::proxgate::{Launch, Proxgate};
use crate::stand_ins::StandIns;
use crate::workload::Workload;

/// A control plane with proxgate registered, and the controller manager and the stand-ins at work.
pub struct Site {
    pub stand_ins: StandIns,
    pub gate: Proxgate,
    pub plane: ControlPlane,
}

impl Site {
    /// The watch filter label of a [`Site::workload`].
    pub const FILTER: &str = "site";

    pub fn start(crds: Crds, launch: Launch) -> Self {
        let plane = ControlPlane::start_with(crds);
        let gate = launch.start(&plane);
        let has_collector = plane.start_controller_manager();
        Self { stand_ins: StandIns::start_with(&plane.kube, !has_collector), gate, plane }
    }

    /// A new workload, for this site's proxgate to reconcile.
    pub fn workload(&self) -> Workload {
        let mut workload = Workload::new(&self.plane.kube, &self.stand_ins, &new_namespace(), Self::FILTER);
        workload.log = Some(self.gate.log.clone());
        workload
    }

    /// A new workload with a reconciler of its own, which the test may kill. The site's proxgate answers the webhooks,
    /// and must run with `--watch-filter` to keep out of the rest.
    pub fn workload_with_reconciler(&self, launch: Launch) -> (Workload, Proxgate) {
        let namespace = new_namespace();
        let workload = Workload::new(&self.plane.kube, &self.stand_ins, &namespace, &namespace);
        let launch = launch.unregistered().args(&["--namespace", &namespace, "--watch-filter", &namespace]);
        (workload, launch.start(&self.plane))
    }
}

/// All are of one length, so that none is the beginning of another.
fn new_namespace() -> String {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    format!("test-{:03}", NEXT.fetch_add(1, Ordering::Relaxed))
}
