//! What taking over a machine of CAPMOX's must not do to it, or leave undone.

use lab::proxmox::{Effect, Fault};

use super::capmox::{Stage, Version, leave_machine};
use super::*;

#[test]
fn a_machine_that_is_adopted_half_built_gets_its_zone_label() {
    let (w, gate) = cluster_with_reconciler(&[], json!({}));
    gate.kill();
    let machine = leave_machine(&w, Version::Nine, Stage::Loaded, "loaded", 200);
    gate.restart();
    assert_eq!(settle(&w, &machine)["metadata"]["labels"]["topology.kubernetes.io/proxmox-zone"], "default");
}

#[test]
fn a_write_of_ours_that_fails_says_nothing_about_the_vms_health() {
    let (w, gate) = cluster_with_reconciler(&[], json!({}));
    gate.kill();
    let machine = leave_machine(&w, Version::Nine, Stage::Running, "web", 200);
    // As CAPMOX's own does, once its pod is gone.
    let webhook = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": w.namespace},
        "webhooks": [{
            "name": "gone.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "failurePolicy": "Fail",
            "clientConfig": {"url": format!("https://127.0.0.1:{}/", lab::free_port())},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": w.namespace}},
            "rules": [{
                "apiGroups": ["infrastructure.cluster.x-k8s.io"], "apiVersions": ["*"], "operations": ["UPDATE"],
                "resources": ["proxmoxmachines"],
            }],
        }],
    });
    w.kube.create(&webhook).ok();
    let touch = json!({"metadata": {"labels": {"a": "b"}}});
    wait_until("the webhook to be called", || !w.kube.dry_run().patch(&machine, touch.clone()).is_ok());
    w.pve.inject(Fault::on("PUT /config", Effect::fails(500, "no space left")).always());
    gate.restart();

    assert!(wait_event(&w, &machine, "KubernetesError").contains("gone.example.com"));
    assert_eq!(condition(&w.kube.get(&machine), "Ready")["status"], "True");
    w.kube.delete(&webhook).ok();
    assert!(wait_event(&w, &machine, "AdoptionFailed").contains("no space left"));
    assert_eq!(condition(&w.kube.get(&machine), "Ready")["status"], "True");
    w.pve.heal();
    settle(&w, &machine);
}
