//! Cluster API's Cluster controller.

use serde_json::{Value, json};

use super::cache::{CLUSTER_NAME, Pass, cluster_name, is_deleting, is_paused};
use crate::json::{name, text};
use crate::kube::named;

const FINALIZER: &str = "cluster.cluster.x-k8s.io";

pub(super) fn reconcile(pass: &mut Pass) {
    for cluster in pass.all("Cluster").iter().filter(|cluster| !is_paused(cluster)) {
        if is_deleting(cluster) { delete(pass, cluster) } else { provision(pass, cluster) }
    }
}

fn provision(pass: &mut Pass, cluster: &Value) {
    pass.hold(cluster, FINALIZER);
    let Some(infrastructure) = pass.follow(&cluster["spec"]["infrastructureRef"]) else { return };
    pass.adopt(&infrastructure, cluster);
    pass.patch(&infrastructure, json!({"metadata": {"labels": {CLUSTER_NAME: name(cluster)}}}));
    if !is_provisioned(cluster) && infrastructure["status"]["initialization"]["provisioned"] != true {
        return;
    }

    // The endpoint is copied once; failure domains, on every pass.
    let endpoint = &infrastructure["spec"]["controlPlaneEndpoint"];
    if text(&cluster["spec"]["controlPlaneEndpoint"]["host"]).is_empty() && !text(&endpoint["host"]).is_empty() {
        pass.patch(cluster, json!({"spec": {"controlPlaneEndpoint": endpoint}}));
    }
    let domains = &infrastructure["status"]["failureDomains"];
    if !is_provisioned(cluster) || cluster["status"]["failureDomains"] != *domains {
        let status = json!({"initialization": {"infrastructureProvisioned": true}, "failureDomains": domains});
        pass.write_status(cluster, status);
    }
}

/// Machines go first, then the infrastructure.
fn delete(pass: &mut Pass, cluster: &Value) {
    let kinds = ["MachineDeployment", "MachineSet", "KubeadmControlPlane", "Machine"];
    let members: Vec<_> =
        kinds.iter().flat_map(|kind| pass.all(kind)).filter(|member| cluster_name(member) == name(cluster)).collect();
    if !members.is_empty() {
        return members.iter().for_each(|member| pass.delete(member));
    }
    if finish(pass, &cluster["spec"]["infrastructureRef"]) {
        pass.release(cluster, FINALIZER);
    }
}

/// Deletes what a reference points at, and tells whether it is gone.
pub(super) fn finish(pass: &mut Pass, reference: &Value) -> bool {
    if let Some(object) = pass.follow(reference) {
        pass.delete(&object);
        return false;
    }
    let kind = text(&reference["kind"]);
    !kind.starts_with("Proxmox") || pass.is_gone(&named(kind, pass.namespace, text(&reference["name"])))
}

/// Whether a Cluster or Machine has seen its infrastructure provisioned. It never forgets that.
pub(super) fn is_provisioned(object: &Value) -> bool {
    object["status"]["initialization"]["infrastructureProvisioned"] == true
}
