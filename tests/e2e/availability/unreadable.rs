//! An object that cannot be decoded is unknown. It is neither absent, nor what it was before.

use lab::{Workload, condition, merged, named, wait_for, wait_until};
use serde_json::{Value, json};

use crate::support;

/// Lets the spec or the status of a kind hold anything.
fn loosen(w: &Workload, resource: &str, part: &str) {
    let crd = named("CustomResourceDefinition", "", &format!("{resource}.cluster.x-k8s.io"));
    let mut versions = w.kube.get(&crd)["spec"]["versions"].take();
    for version in versions.as_array_mut().unwrap() {
        version["schema"]["openAPIV3Schema"]["properties"][part] =
            json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    }
    w.kube.patch(&crd, json!({"spec": {"versions": versions}})).ok();
}

#[test]
fn a_cluster_that_cannot_be_decoded_is_still_reviewed_and_keeps_its_addresses() {
    let site = support::exclusive_site(&[]);
    let w = site.workload();
    let cluster = w.provision_cluster(json!({}));
    loosen(&w, "proxmoxclusters.infrastructure", "status");
    wait_until("the new schema", || w.kube.patch_status(&cluster, json!({"conditions": 7})).is_ok());
    wait_until("an Event", || w.kube.events(&cluster).iter().any(|it| it["reason"] == "Unreadable"));
    w.kube
        .patch(&cluster, json!({"spec": {"dnsServers": ["none"]}}))
        .denied("dns-server-invalid", "spec.dnsServers[0]");

    let name = json!({"metadata": {"name": "rival", "labels": {"cluster.x-k8s.io/cluster-name": "rival"}}});
    let owner = w.capi_cluster(json!({"infrastructureRef": {"name": "rival"}}));
    w.kube.create(&merged(&owner, name.clone())).ok();
    let rival = merged(&w.cluster(json!({"controlPlaneEndpoint": {"host": w.ip(11)}})), name);
    let rival = w.kube.wait_condition(&w.kube.create(&rival).ok(), "Ready", "PoolRefused");
    assert!(condition(&rival, "Ready")["message"].to_string().contains("cannot be decoded"), "{}", rival["status"]);
}

#[test]
fn an_object_that_cannot_be_decoded_is_not_taken_for_absent() {
    let site = support::exclusive_site(&[]);
    let w = site.workload();
    let (region, pve) = w.create_region("east");
    let cluster = w.provision_cluster(json!({"credentialsRef": null, "region": region}));
    let machine = w.create_machine("worker", json!({}));
    w.wait_joined(1);
    let wait_held = |object: &Value, culprit: &str| {
        let held = w.kube.wait_condition(object, "Paused", "DependencyUnreadable");
        assert!(condition(&held, "Paused")["message"].to_string().contains(culprit), "{}", held["status"]);
    };

    // No rule calls it missing.
    let pool = json!({"addresses": [w.range(230, 240)], "prefix": "wide"});
    loosen(&w, "inclusterippools.ipam", "spec");
    wait_until("the new schema", || w.kube.create(&w.object("InClusterIPPool", "odd", pool.clone())).is_ok());
    wait_until("the pool to be seen", || site.gate.logs().contains(&format!("{}/odd", w.namespace)));
    let is_missed = |name: &str| {
        let pool = json!({"apiGroup": "ipam.cluster.x-k8s.io", "kind": "InClusterIPPool", "name": name});
        let nics = json!([{"name": "net0", "bridge": "vmbr0", "ipPoolRef": [pool]}]);
        let template = w.template("second", json!({"network": {"networkDevices": nics}}));
        w.kube.dry_run().create(&template).mentions("pool-ref-missing")
    };
    assert_eq!((is_missed("odd"), is_missed("absent")), (false, true));

    // A Cluster that cannot be read may be paused.
    let owner = w.named("Cluster", "demo");
    w.kube.patch(&owner, json!({"spec": {"paused": "yes"}})).ok();
    [&cluster, &machine].into_iter().for_each(|object| wait_held(object, "Cluster test-"));
    w.kube.patch(&owner, json!({"spec": {"paused": null}})).ok();
    w.kube.wait_condition(&machine, "Paused", "NotPaused");

    // Another provider's schema lets a machine in that we cannot read. It may still need its region.
    loosen(&w, "proxmoxmachines.infrastructure", "status");
    wait_until("the new schema", || w.kube.patch_status(&machine, json!({"proxmoxNode": 7})).is_ok());
    let event = wait_for("an Event", || w.kube.events(&machine).into_iter().find(|it| it["reason"] == "Unreadable"));
    assert!(event["message"].to_string().contains("status.proxmoxNode"), "{event}");
    let region = named("ProxmoxRegion", "", &region);
    w.kube.delete(&region).ok();
    wait_held(&region, "ProxmoxMachine test-");

    w.kube.patch_status(&machine, json!({"proxmoxNode": "pve1"})).ok();
    w.kube.wait_condition(&region, "Ready", "InUse");
    w.delete_machine("worker");
    w.kube.wait_gone(&region);
    assert!(pve.state().clones().is_empty());
}
