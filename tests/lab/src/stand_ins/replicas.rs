//! MachineDeployments and KubeadmControlPlanes: they keep their number of Machines, but roll nothing out.
//!
//! As in Cluster API, a Machine is replaced only once it is gone, and a control plane changes one Machine at a time.
//! Unlike there, `remediate-machine` needs no MachineHealthCheck, and nothing guards etcd's quorum.

use std::sync::Arc;

use serde_json::{Value, json};

use super::cache::{CLUSTER_NAME, Pass, cluster_name, controller, has_annotation, is_deleting, is_owned_by, is_paused};
use super::clusters::is_provisioned;
use super::machines::has_joined;
use crate::json::{condition, items, merged, name};

pub(super) const CONTROL_PLANE: &str = "cluster.x-k8s.io/control-plane";
const REMEDIATE: &str = "cluster.x-k8s.io/remediate-machine";

pub(super) fn reconcile(pass: &mut Pass) {
    for group in ["KubeadmControlPlane", "MachineDeployment"].iter().flat_map(|kind| pass.all(kind)).collect::<Vec<_>>()
    {
        let Some(cluster) = pass.get("Cluster", cluster_name(&group)) else { continue };
        if is_paused(&cluster) || is_deleting(&cluster) || is_paused(&group) {
            continue;
        }
        if group["kind"] == "MachineDeployment" {
            deployment(pass, &group);
        } else if is_provisioned(&cluster) {
            control_plane(pass, &group, &cluster);
        }
    }
}

fn deployment(pass: &mut Pass, deployment: &Value) -> Option<()> {
    let (spec, set_name) = (&deployment["spec"], format!("{}-set", name(deployment)));
    let labels = json!({
        CLUSTER_NAME: spec["clusterName"], "cluster.x-k8s.io/deployment-name": name(deployment), "cluster.x-k8s.io/set-name": set_name,
    });
    let set = pass.get("MachineSet", &set_name).or_else(|| {
        let metadata = json!({"labels": labels, "ownerReferences": [controller(deployment)]});
        let spec =
            json!({"clusterName": spec["clusterName"], "selector": spec["selector"], "template": spec["template"]});
        pass.create("MachineSet", &set_name, json!({"metadata": metadata, "spec": spec})).map(Arc::new)
    })?;

    let machines = members(pass, deployment, &set);
    machines.iter().filter(|machine| has_annotation(machine, REMEDIATE)).for_each(|machine| pass.delete(machine));
    machines
        .iter()
        .filter(|machine| !is_deleting(machine))
        .skip(wanted(deployment))
        .for_each(|machine| pass.delete(machine));
    let blueprint = merged(&spec["template"], json!({"metadata": {"labels": labels}}));
    (machines.len()..wanted(deployment)).try_for_each(|_| add_machine(pass, &set, &blueprint))
}

fn control_plane(pass: &mut Pass, plane: &Value, cluster: &Value) -> Option<()> {
    let machines = members(pass, plane, plane);
    if machines.iter().any(|machine| is_deleting(machine)) {
        return None;
    }
    let is_settled = machines.iter().all(|machine| has_joined(machine));
    let is_full = machines.len() >= wanted(plane);
    let sick = machines
        .iter()
        .find(|machine| has_annotation(machine, REMEDIATE) && (!has_joined(machine) || (is_settled && is_full)));
    if let Some(machine) = sick.or(machines.get(wanted(plane))) {
        pass.delete(machine);
        return None;
    }
    if is_full || !is_settled {
        return None;
    }

    let eligible = items(&cluster["status"]["failureDomains"]).iter().filter(|domain| domain["controlPlane"] == true);
    let load = |domain: &&Value| machines.iter().filter(|machine| machine["spec"]["failureDomain"] == **domain).count();
    let template = &plane["spec"]["machineTemplate"];
    let labels =
        json!({CLUSTER_NAME: name(cluster), CONTROL_PLANE: "", "cluster.x-k8s.io/control-plane-name": name(plane)});
    let blueprint = json!({
        "metadata": merged(&template["metadata"], json!({"labels": labels})),
        "spec": {
            "clusterName": name(cluster), "version": plane["spec"]["version"], "infrastructureRef": template["spec"]["infrastructureRef"],
            "failureDomain": eligible.map(|domain| &domain["name"]).min_by_key(load),
        },
    });
    add_machine(pass, plane, &blueprint)
}

fn wanted(group: &Value) -> usize {
    group["spec"]["replicas"].as_u64().unwrap_or(1) as usize
}

/// The Machines of `owner`, whose number goes into the status of `group`.
fn members(pass: &mut Pass, group: &Value, owner: &Value) -> Vec<Arc<Value>> {
    let mut machines = pass.all("Machine");
    machines.retain(|machine| is_owned_by(machine, owner));
    let ready = machines.iter().filter(|machine| condition(machine, "Available")["status"] == "True").count();
    pass.report(group, json!({"replicas": machines.len(), "readyReplicas": ready, "availableReplicas": ready}));
    machines
}

/// Clones the template, and then makes its Machine. Of the template, only `spec.template` is copied.
fn add_machine(pass: &mut Pass, owner: &Value, blueprint: &Value) -> Option<()> {
    let template = pass.follow(&blueprint["spec"]["infrastructureRef"])?;
    let machine_name =
        format!("{}-{}", name(owner), std::iter::repeat_with(fastrand::lowercase).take(5).collect::<String>());
    let metadata = merged(&blueprint["metadata"], json!({"ownerReferences": [controller(owner)]}));
    let origin = json!({"annotations": {
        "cluster.x-k8s.io/cloned-from-name": name(&template),
        "cluster.x-k8s.io/cloned-from-groupkind": "ProxmoxMachineTemplate.infrastructure.cluster.x-k8s.io",
    }});
    let clone = merged(&template["spec"]["template"], json!({"metadata": merged(&metadata, origin)}));
    let infrastructure = pass.create("ProxmoxMachine", &machine_name, clone)?;

    let references = json!({
        "infrastructureRef": {"kind": "ProxmoxMachine", "name": machine_name},
        "bootstrap": {"configRef": {"apiGroup": "bootstrap.cluster.x-k8s.io", "kind": "KubeadmConfig", "name": machine_name}},
    });
    let machine = json!({"metadata": metadata, "spec": merged(&blueprint["spec"], references)});
    if pass.create("Machine", &machine_name, machine).is_none() {
        pass.delete(&infrastructure);
        return None;
    }
    Some(())
}
