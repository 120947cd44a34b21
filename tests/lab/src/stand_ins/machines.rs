//! Cluster API's Machine controller, the bootstrap provider, and the kubelet.

use serde_json::{Value, json};

use super::cache::{CLUSTER_NAME, Pass, cluster_name, controller, is_deleting, is_paused};
use super::clusters::{finish, is_provisioned};
use super::replicas::CONTROL_PLANE;
use crate::json::{condition, items, name, text};
use crate::proxmox::Proxmox;

const FINALIZER: &str = "machine.cluster.x-k8s.io";

/// The bootstrap data of a Machine that names none of its own.
pub const USER_DATA: &str =
    "## template: jinja\n#cloud-config\nruncmd:\n  - kubeadm join --token abcdef.0123456789abcdef\n";

pub(super) fn reconcile(pass: &mut Pass) {
    for machine in pass.all("Machine") {
        let cluster = pass.get("Cluster", cluster_name(&machine));
        if cluster.as_deref().is_some_and(is_paused) || is_paused(&machine) {
            continue;
        }
        if is_deleting(&machine) {
            if finish(pass, &machine["spec"]["infrastructureRef"]) {
                pass.release(&machine, FINALIZER);
            }
        } else if let Some(cluster) = cluster {
            pass.hold(&machine, FINALIZER);
            if is_provisioned(&cluster) {
                bootstrap(pass, &machine);
            }
            follow_infrastructure(pass, &machine);
        }
    }
}

fn bootstrap(pass: &mut Pass, machine: &Value) {
    if !machine["spec"]["bootstrap"]["dataSecretName"].is_null() {
        return;
    }
    let secret_name = format!("{}-bootstrap", name(machine));
    let secret = json!({
        "metadata": {"labels": {CLUSTER_NAME: cluster_name(machine)}, "ownerReferences": [controller(machine)]},
        "type": "cluster.x-k8s.io/secret",
        "stringData": {"value": USER_DATA, "format": "cloud-config"},
    });
    if pass.get("Secret", &secret_name).is_some() || pass.create("Secret", &secret_name, secret).is_some() {
        pass.patch(machine, json!({"spec": {"bootstrap": {"dataSecretName": secret_name}}}));
    }
}

fn follow_infrastructure(pass: &mut Pass, machine: &Value) {
    let Some(infrastructure) = pass.follow(&machine["spec"]["infrastructureRef"]) else { return };
    pass.adopt(&infrastructure, machine);
    pass.patch(&infrastructure, json!({"metadata": {"labels": {CLUSTER_NAME: cluster_name(machine)}}}));
    let (provider_id, status) = (&infrastructure["spec"]["providerID"], &infrastructure["status"]);
    if provider_id.is_string() && (is_provisioned(machine) || status["initialization"]["provisioned"] == true) {
        pass.patch(machine, json!({"spec": {"providerID": provider_id}}));
        let copied = json!({
            "initialization": {"infrastructureProvisioned": true},
            "addresses": status["addresses"], "failureDomain": status["failureDomain"],
        });
        pass.report(machine, copied);
    }
}

/// Gives a Machine its Node once its VM runs, and keeps its health in step with that VM.
pub(super) fn report_nodes(pass: &mut Pass, proxmoxes: &[Proxmox]) {
    for machine in pass.all("Machine").iter().filter(|machine| is_provisioned(machine)) {
        let is_up = proxmoxes.iter().any(|proxmox| runs(proxmox, machine));
        let status = if is_up { "True" } else { "False" };
        if condition(machine, "NodeReady")["status"] == status || (!is_up && !has_joined(machine)) {
            continue;
        }
        let mut kinds = vec!["Available", "Ready", "NodeReady", "NodeHealthy"];
        if machine["metadata"]["labels"][CONTROL_PLANE].is_string() {
            kinds.push("EtcdMemberHealthy");
        }
        let others =
            items(&machine["status"]["conditions"]).iter().filter(|other| !kinds.contains(&text(&other["type"])));
        let ours = kinds.iter().map(|kind| {
            let reason = if is_up { (*kind).to_owned() } else { format!("Not{kind}") };
            let since = &machine["metadata"]["creationTimestamp"];
            json!({"type": kind, "status": status, "reason": reason, "message": "", "lastTransitionTime": since})
        });
        let (node, conditions) = (&machine["spec"]["infrastructureRef"]["name"], others.cloned().chain(ours));
        pass.report(
            machine,
            json!({"phase": "Running", "nodeRef": {"name": node}, "conditions": conditions.collect::<Value>()}),
        );
    }
}

/// Whether a live VM would register a Node with this Machine's `providerID`.
fn runs(proxmox: &Proxmox, machine: &Value) -> bool {
    let id = text(&machine["spec"]["providerID"]).trim_start_matches("proxmox://");
    let state = proxmox.state();
    state.vms.iter().any(|(vmid, vm)| {
        let is_it = match id.split_once('/') {
            Some((_, number)) => {
                number.parse() == Ok(*vmid) && machine["spec"]["infrastructureRef"]["name"] == vm.name()
            }
            None => id == vm.uuid(),
        };
        is_it && vm.running && vm.guest.boots && state.nodes.get(&vm.node).is_some_and(|node| node.online)
    })
}

pub(super) fn has_joined(machine: &Value) -> bool {
    !machine["status"]["nodeRef"].is_null()
}
