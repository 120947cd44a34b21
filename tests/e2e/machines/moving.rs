//! `clusterctl move` and a Velero restore, request by request. Each ends where it began, so the source is emptied first.

use std::collections::HashMap;

use lab::name;

use super::*;

/// Owners first, as `clusterctl move` creates them.
const KINDS: [&str; 7] =
    ["Cluster", "ProxmoxCluster", "InClusterIPPool", "Machine", "ProxmoxMachine", "IPAddressClaim", "IPAddress"];

fn set_paused(w: &Workload, paused: bool) {
    w.kube.patch(&w.named("Cluster", "demo"), json!({"spec": {"paused": paused}})).ok();
}

/// Pauses the cluster, and takes its objects away as `clusterctl move` does on the source.
fn take_away(w: &Workload) -> Vec<Value> {
    w.roles(|roles| (roles.garbage_collector, roles.kubelet) = (false, false));
    set_paused(w, true);
    for object in w.list("ProxmoxCluster").iter().chain(&w.list("ProxmoxMachine")) {
        w.kube.wait_condition(object, "Paused", "True");
    }
    let objects: Vec<_> = KINDS.iter().flat_map(|kind| w.list(kind)).collect();
    for object in objects.iter().rev() {
        let mut annotations = json!({"clusterctl.cluster.x-k8s.io/delete-for-move": ""});
        for key in object["metadata"]["annotations"].as_object().into_iter().flat_map(|all| all.keys()) {
            annotations[key] = Value::Null;
        }
        w.kube.patch(object, json!({"metadata": {"annotations": annotations}})).ok();
        // IPAM takes a moment to see that a pool is empty, and clusterctl tries again.
        wait_until("the deletion to be accepted", || w.kube.delete(object).is_ok());
        let emptied = w.kube.patch(object, json!({"metadata": {"finalizers": []}}));
        assert!(emptied.is_ok() || emptied.code == 404, "{emptied}");
        w.kube.wait_gone(object);
    }
    objects
}

fn anew(object: &Value) -> Value {
    let lost = json!({"uid": null, "resourceVersion": null, "managedFields": null, "creationTimestamp": null});
    merged(object, json!({"metadata": lost, "status": null}))
}

/// Builds a running and a stopped machine, lets `carry` take them away and bring them back, and finds them as they were.
fn survives(carry: impl Fn(&Workload, Vec<Value>)) {
    // On the shared reconciler, other tests' storages could leave with this cluster.
    let (w, _gate) = support::site().workload_with_reconciler(support::launch());
    w.provision_cluster(json!({}));
    let [running, stopped] = ["running", "stopped"].map(|name| settle(&w, &w.create_machine(name, json!({}))));
    w.pve.state().vm(vmid(&stopped)).running = false;
    let (vms, writes_before) = (clones(&w.pve), writes(&w.pve));

    carry(&w, take_away(&w));
    set_paused(&w, false);
    for (before, reason) in [(&running, "Provisioned"), (&stopped, "VMStopped")] {
        w.kube.wait_condition(before, "Ready", reason);
        let after =
            w.kube.wait(before, "its addresses", |it| it["status"]["addresses"] == before["status"]["addresses"]);
        assert_eq!(
            (&after["spec"], &after["status"]["initialization"]),
            (&before["spec"], &before["status"]["initialization"])
        );
        let claim = w.named("IPAddressClaim", &format!("{}-net0-00-inet", name(before)));
        w.kube.wait(&claim, "its owner", |it| it["metadata"]["ownerReferences"][0]["uid"] == after["metadata"]["uid"]);
    }
    assert_eq!((clones(&w.pve), writes(&w.pve)), (vms, writes_before));

    ["running", "stopped"].iter().for_each(|name| w.delete_machine(name));
    assert_nothing_left(&w);
}

#[test]
fn a_move_touches_no_vm() {
    survives(|w, objects| {
        let mut uids = HashMap::new();
        for object in objects {
            let mut moved = anew(&object);
            for owner in
                moved["metadata"].get_mut("ownerReferences").and_then(Value::as_array_mut).into_iter().flatten()
            {
                owner["uid"] = Value::clone(&uids[owner["uid"].as_str().unwrap()]);
            }
            let created = w.kube.create(&moved).ok();
            uids.insert(object["metadata"]["uid"].as_str().unwrap().to_owned(), created["metadata"]["uid"].clone());
        }
    });
}

#[test]
fn a_restore_without_owners_touches_no_vm() {
    survives(|w, objects| {
        w.roles(|roles| roles.ipam = false);
        let restored = json!({"metadata": {"ownerReferences": null, "labels": {"velero.io/restore-name": "nightly"}}});
        for kind in
            ["InClusterIPPool", "IPAddressClaim", "IPAddress", "Machine", "ProxmoxCluster", "ProxmoxMachine", "Cluster"]
        {
            for object in objects.iter().filter(|object| object["kind"] == kind) {
                w.kube.create(&merged(&anew(object), restored.clone())).ok();
            }
        }
        w.roles(|roles| roles.ipam = true);
    });
}
