//! `clusterctl move` to a second management cluster, and back.

use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use lab::{Process, Workload, condition, name, named, text, wait_until};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

use crate::cluster::{Cluster, is_control_plane, remove};
use crate::management::Management;
use crate::programs::run;

const CLUSTER_SCOPED: [&str; 4] = ["ProxmoxMaintenance", "ProxmoxStorage", "ProxmoxAbandonedVM", "ProxmoxRegion"];

/// For one test at a time, since every move copies all that is cluster-scoped.
fn pair() -> MutexGuard<'static, [Management; 2]> {
    static PAIR: LazyLock<Mutex<[Management; 2]>> =
        LazyLock::new(|| Mutex::new([Management::start(), Management::start()]));
    PAIR.lock()
}

fn clusterctl_move(cluster: &Cluster, target: &Management) -> Command {
    let mut command = cluster.management.clusterctl("move");
    command.args(["--namespace", &cluster.w.namespace, "--to-kubeconfig"]).arg(target.plane.kubeconfig());
    command
}

/// The calls that changed something. A move loses the status, so the target deletes each ISO once more.
fn writes(cluster: &Cluster) -> Vec<String> {
    let calls = cluster.proxmoxes.iter().flat_map(|pve| pve.calls_to("WRITE"));
    calls
        .map(|call| format!("{} {}", call.method, call.path))
        .filter(|call| !(call.starts_with("DELETE") && call.ends_with(".iso")))
        .collect()
}

/// Moves the cluster, asserts that it arrives whole with Proxmox untouched, and deletes the namespace that it has left.
#[track_caller]
fn complete_move<'a>(cluster: &mut Cluster<'a>, target: &'a Management) {
    let (source, namespace) = (cluster.management, cluster.w.namespace.clone());
    let count = cluster.w.list("Machine").len();
    cluster.w.wait_all("ProxmoxMachine", count, &|it| condition(it, "BootstrapDataRemoved")["status"] == "True");
    cluster.w.wait_all("IPAddress", count, &|_| true);
    let before = (specs(&cluster.w), writes(cluster));

    target.serve_addresses(&namespace);
    run(&mut clusterctl_move(cluster, target)).ok();
    for kind in
        ["Cluster", "Machine", "ProxmoxCluster", "ProxmoxMachine", "IPAddressClaim", "IPAddress", "InClusterIPPool"]
    {
        cluster.w.wait_all(kind, 0, &|_| true);
    }
    assert!(cluster.w.list("Event").iter().all(|event| event["reason"] != "AddressKept"), "a false alarm");
    remove(&source.plane.kube, &named("Namespace", "", &namespace));
    source.assert_clean_logs();

    (cluster.management, cluster.w.kube) = (target, target.plane.kube.clone());
    cluster.wait_available(count);
    assert_eq!((specs(&cluster.w), writes(cluster)), before);
}

fn specs(w: &Workload) -> Vec<Value> {
    let all = ["ProxmoxCluster", "ProxmoxMachine", "IPAddress"].into_iter().flat_map(|kind| w.list(kind));
    all.map(|object| json!({name(&object): object["spec"]})).collect()
}

/// Starts a move, asserts that it is held for `reason` with nothing copied, and unpauses as the condition says.
#[track_caller]
fn held_move(cluster: &Cluster, target: &Management, reason: &str) {
    let (w, source) = (&cluster.w, &cluster.management.plane);
    let (infrastructure, before) = (&w.list("ProxmoxCluster")[0], specs(w));
    let log = source.folder().join(format!("clusterctl-move-{}.log", w.namespace));
    let mut clusterctl = Process::spawn(clusterctl_move(cluster, target).arg("--v=5"), log);
    let held = lab::wait_for(&format!("the move to be held with {reason}"), || {
        clusterctl.assert_running("clusterctl");
        Some(condition(&w.kube.get(infrastructure), "ReadyToMove").clone()).filter(|it| it["reason"] == reason)
    });
    // Only a look that comes after proxgate's verdict shows that the hold lasts.
    let looks = |clusterctl: &Process| clusterctl.log().matches("Retrying with backoff").count();
    let so_far = looks(&clusterctl);
    wait_until("clusterctl to look again", || {
        clusterctl.assert_running("clusterctl");
        looks(&clusterctl) > so_far
    });
    clusterctl.kill();
    assert!(clusterctl.log().contains("Move blocked"), "{}", clusterctl.log());
    assert_eq!(target.plane.kube.find(&named("Namespace", "", &w.namespace)), None);
    assert!(CLUSTER_SCOPED.iter().all(|kind| target.plane.kube.list(kind, "").is_empty()));
    assert_eq!(specs(w), before);

    let (_, advice) = text(&held["message"]).split_once("To unpause").expect("how to unpause");
    for command in advice.split('`').skip(1).step_by(2).map(|command| command.replace('\'', "")) {
        source.kubectl(&Vec::from_iter(command.split(' ').skip(1)), "").ok();
    }
    w.kube.wait_condition(infrastructure, "Paused", "False");
}

fn remove_cluster_scoped(management: &Management) {
    let kube = &management.plane.kube;
    CLUSTER_SCOPED.iter().flat_map(|kind| kube.list(kind, "")).for_each(|object| remove(kube, &object));
}

#[test]
#[ignore = "run it with tests/real/run"]
fn right_after_a_rollout_one_is_held_until_the_old_address_is_free() {
    let pair = pair();
    let [first, second] = &*pair;
    let mut cluster = Cluster::generate(first, "rollout", "cluster-class", &[]);
    let before = cluster.wait_available(2);
    let old = name(before.iter().find(|machine| !is_control_plane(machine)).unwrap());
    let set_workers = |cluster: &Cluster, replicas: u32| {
        let machine = json!({"name": "machine", "value": {"sourceNode": "pve1", "templateID": 9000, "numCores": 8}});
        let workers =
            json!({"class": "worker", "name": "workers", "replicas": replicas, "variables": {"overrides": [machine]}});
        cluster.patch("Cluster", "demo", json!({"topology": {"workers": {"machineDeployments": [workers]}}}));
    };

    cluster.w.roles(|roles| roles.grace_second = Duration::from_secs(60));
    set_workers(&cluster, 1);
    cluster.wait_available_where(2, |machine| name(machine) != old);
    held_move(&cluster, second, "AddressNotReleased");
    cluster.w.roles(|roles| roles.grace_second = Duration::ZERO);

    complete_move(&mut cluster, second);
    set_workers(&cluster, 2);
    cluster.wait_available(3);
    complete_move(&mut cluster, first);
    assert_eq!(cluster.w.pve.calls_to("POST /clone").len(), 4);
    cluster.delete();
}

#[test]
#[ignore = "run it with tests/real/run"]
fn an_abandoned_vm_holds_one_and_regions_storages_and_maintenances_go_along() {
    let pair = pair();
    let [first, second] = &*pair;
    let mut cluster = Cluster::generate_in_regions(first, "handover", &[("WORKER_MACHINE_COUNT", "2")]);
    let machines = cluster.wait_available(3);
    let region_of = |machine: &Value| text(&machine["status"]["failureDomain"]).to_owned();
    let home = region_of(machines.iter().find(|machine| is_control_plane(machine)).unwrap());
    let stranded = machines.iter().find(|machine| region_of(machine) != home).expect("workers in two regions");
    let [home_pve, lost_pve] = [&home, &region_of(stranded)].map(|region| cluster.proxmox(region));
    let create = |kind, name, spec| first.plane.kube.create(&cluster.w.object(kind, name, spec)).ok();

    lost_pve.set_down(true);
    cluster.w.kube.wait_condition(&named("ProxmoxRegion", "", &region_of(stranded)), "Ready", "ProxmoxUnreachable");
    let abandon =
        create("ProxmoxMaintenance", "abandon", json!({"region": region_of(stranded), "strategy": "Abandon"}));
    remove(&cluster.w.kube, stranded);
    cluster.wait_available(3);
    assert_eq!((cluster.vms().len(), cluster.w.list("IPAddress").len()), (4, 4));
    held_move(&cluster, second, "Abandoned");

    lost_pve.set_down(false);
    cluster.w.wait_all("ProxmoxAbandonedVM", 0, &|_| true);
    assert_eq!(cluster.vms().len(), 3);
    let cordon = create("ProxmoxMaintenance", "cordon", json!({"region": home, "strategy": "Cordon"}));
    let spec = json!({
        "region": home, "storageID": "extra", "content": ["images"], "dir": {"path": "/mnt/extra"}, "deletionPolicy": "Delete",
    });
    let storage = create("ProxmoxStorage", "extra", spec);
    cluster.w.kube.wait_condition(&storage, "Ready", "Created");
    let remaining = cluster.w.kube.wait_condition(&cordon, "Drained", "Cordoned")["status"]["remaining"].take();

    for (source, target, content) in [(first, second, "iso"), (second, first, "snippets")] {
        complete_move(&mut cluster, target);
        let (source, target) = (&source.plane.kube, &target.plane.kube);
        for object in [&abandon, &cordon, &storage] {
            source.wait_condition(object, "Paused", "Moved");
            target.wait(object, "conditions, and no pause", |it| {
                it["status"]["conditions"].is_array() && condition(it, "Paused")["status"] != "True"
            });
        }
        assert_eq!(target.wait_condition(&cordon, "Drained", "Cordoned")["status"]["remaining"], remaining);

        // Both sides are edited, and only the target's edit reaches Proxmox.
        let edits = home_pve.calls_to("PUT /storage").len();
        let edited = source.patch(&storage, json!({"spec": {"content": ["images", "backup"]}})).ok();
        source.wait(&storage, "a pass", |it| {
            condition(it, "Paused")["observedGeneration"] == edited["metadata"]["generation"]
        });
        target.patch(&storage, json!({"spec": {"content": ["images", content]}})).ok();
        wait_until("the target's edit", || home_pve.state().storage("extra").content.contains(content));
        assert_eq!(home_pve.calls_to("PUT /storage").len(), edits + 1);
        source.patch(&storage, json!({"spec": {"content": ["images", content]}})).ok();
    }

    remove_cluster_scoped(second);
    assert!(home_pve.state().storages.contains_key("extra"), "the side that had handed it over removed the storage");
    [abandon, cordon, storage].iter().for_each(|object| remove(&cluster.w.kube, object));
    assert!(!home_pve.state().storages.contains_key("extra"));
    cluster.delete();
}
