//! The pause annotation on the cluster-scoped kinds.

use lab::condition;
use serde_json::{Value, json};

use crate::support::{annotated, workload};

const PAUSED: &str = "cluster.x-k8s.io/paused";

#[test]
fn a_paused_cluster_scoped_object_is_left_alone_until_the_annotation_goes() {
    let w = workload();
    let (region, pve) = w.create_region("east");
    let placement = json!({"proxmox": pve.url, "vmID": 4000, "node": "pve1", "token": "0123456789abcdef"});
    let secret = json!({"name": "proxmox", "namespace": w.namespace});
    let cases = [
        ("ProxmoxRegion", json!({"credentialsRef": secret, "allowedNamespaces": {}})),
        (
            "ProxmoxStorage",
            json!({"region": region, "storageID": "tank", "content": ["images"], "zfsPool": {"pool": "tank"}}),
        ),
        ("ProxmoxMaintenance", json!({"region": region, "nodes": ["pve3"], "strategy": "Cordon"})),
        (
            "ProxmoxAbandonedVM",
            json!({"region": region, "machineNamespace": w.namespace, "machineName": "gone", "placement": placement}),
        ),
    ];
    let objects = cases.map(|(kind, spec)| {
        let object = w.kube.create(&annotated(&w.object(kind, &w.namespace, spec), PAUSED, "")).ok();
        let paused = w.kube.wait(&object, "a status", |object| object["status"].is_object());
        assert_eq!(condition(&paused, "Paused")["status"], "True", "{kind}: {}", paused["status"]);
        object
    });
    for object in objects.iter().map(|object| w.kube.get(object)) {
        assert_eq!(object["status"]["conditions"].as_array().unwrap().len(), 1, "{object}");
        assert_eq!(object["metadata"]["finalizers"], Value::Null);
    }
    assert!(pve.calls_to("WRITE").is_empty());

    let annotate =
        |object, value: Value| w.kube.patch(object, json!({"metadata": {"annotations": {PAUSED: value}}})).ok();
    objects.iter().for_each(|object| drop(annotate(object, Value::Null)));
    let [region, storage, maintenance, record] = &objects;
    w.kube.wait_condition(storage, "Ready", "Created");
    w.kube.wait_condition(maintenance, "Drained", "True");
    w.kube.wait_gone(record);
    assert_eq!(condition(&w.kube.wait_condition(region, "Ready", "True"), "Paused")["reason"], "NotPaused");

    // Deletion waits too.
    annotate(region, "".into());
    w.kube.delete(region).ok();
    w.kube.wait(region, "a pass since the deletion", |region| {
        condition(region, "Paused")["observedGeneration"] == region["metadata"]["generation"]
    });
    annotate(region, Value::Null);
    w.kube.wait_gone(region);
}
