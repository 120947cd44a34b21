//! Replacing CAPMOX in place.

use std::process::Command;

use lab::{ControlPlane, Crds, StandIns, name};

use super::capmox::{Stage, Version, controller, leave_machine};
use super::*;

/// The VM is the one that it was, marked, and rid of the ISO with its join secrets.
#[track_caller]
fn assert_adopted(w: &Workload, name: &str, id: u32, before: &Vm, address: &str) {
    let machine = settle(w, &w.named("ProxmoxMachine", name));
    let vm = vm_of(&w.pve, &machine);
    assert_eq!((vmid(&machine), vm.uuid(), vm.get("net0")), (id, before.uuid(), before.get("net0")));
    assert_eq!((vm.running, vm.boots, vm.get("cores")), (true, u32::from(!before.running), "2"));
    assert!(vm.get("description").starts_with("proxgate-owner: v1") && vm.get("description").contains("by CAPMOX"));
    assert!(
        !vm.get("tags").contains("go-proxmox") && !vm.config.values().any(|value| value.contains(":iso/")),
        "{vm:?}"
    );
    assert_eq!(internal_ips(&machine), [address]);

    // What CAPMOX goes by, should it come back.
    assert_eq!(condition(&machine, "VirtualMachineProvisioned")["reason"], "Provisioned");
    assert!(condition(&machine, "VMProvisioned").is_null() && machine["status"]["taskRef"].is_null());
    assert_eq!((&machine["status"]["proxmoxNode"], &machine["status"]["vmStatus"]), (&json!("pve1"), &json!("ready")));
    assert_eq!(machine["status"]["ipAddresses"][0], json!({"net": "default", "ipv4": [address]}));
}

#[test]
fn machines_of_0_8_and_0_9_carry_on_from_wherever_they_were() {
    let (w, gate) = cluster_with_reconciler(&[], json!({}));
    gate.kill();
    let estate = [
        ("running", Version::Nine, Stage::Running),
        ("upgraded", Version::Upgraded, Stage::Running),
        ("loaded", Version::Nine, Stage::Loaded),
        ("cloned", Version::Nine, Stage::Cloned),
    ];
    for (id, (name, version, stage)) in (200..).zip(estate) {
        leave_machine(&w, version, stage, name, id);
    }
    let (before, calls) = (clones(&w.pve), w.pve.calls_to("POST /clone").len());
    gate.restart();

    for (number, (name, ..)) in (0..).zip(estate) {
        assert_adopted(&w, name, 200 + u32::from(number), &before[&(200 + u32::from(number))], &w.ip(20 + number));
    }
    assert_eq!((w.pve.calls_to("POST /clone").len(), w.pve.calls_to("/status/stop").len()), (calls, 0));
    assert_eq!((w.list("IPAddressClaim").len(), w.pve.state().files.len()), (4, 0));
    let cluster = w.named("ProxmoxCluster", "demo");
    w.kube.wait(&cluster, "nodeLocations", |it| it["status"]["nodeLocations"]["workers"][3]["node"] == "pve1");
    estate.iter().for_each(|(name, ..)| w.delete_machine(name));
    assert_nothing_left(&w);
}

#[test]
fn a_vm_that_two_machines_claim_waits_for_the_copy_to_go_and_a_deletion_under_way_is_finished() {
    let (w, gate) = cluster_with_reconciler(&[], json!({}));
    gate.kill();
    let original = leave_machine(&w, Version::Nine, Stage::Running, "web", 200);
    create_with(&w, "copy", original["spec"].clone(), json!({"finalizers": [FINALIZER]}), json!({}));
    let leaving = leave_machine(&w, Version::Nine, Stage::Running, "leaving", 201);
    w.kube.delete(&w.named("Machine", "leaving")).ok();
    w.kube.wait(&leaving, "its deletion to begin", |it| it["metadata"]["deletionTimestamp"].is_string());
    let before = w.pve.state().vm(200).clone();
    gate.restart();

    w.kube.wait_gone(&leaving);
    assert!(wait_reason(&w, &original, "VMNotOwned").contains("another ProxmoxMachine"));
    assert_eq!(clones(&w.pve), [(200, before.clone())].into());
    assert_eq!(name(&w.wait_all("IPAddressClaim", 1, &|_| true)[0]), "web-net0-00-inet");
    w.delete_machine("copy");
    assert_adopted(&w, "web", 200, &before, &w.ip(20));
    assert_eq!(w.pve.state().files, []);
}

#[test]
fn a_paused_vm_is_resumed_and_a_renamed_one_keeps_its_address_until_it_has_its_name_again() {
    let (w, gate) = cluster_with_reconciler(&[], json!({}));
    gate.kill();
    let paused = leave_machine(&w, Version::Nine, Stage::Loaded, "paused", 200);
    let renamed = leave_machine(&w, Version::Nine, Stage::Running, "renamed", 201);
    let rename = |name: &str| w.pve.state().vm(201).config.insert("name".into(), name.into());
    rename("other");
    w.pve.state().vm(200).running = true;
    w.pve.state().vm(200).paused = true;
    w.kube.delete(&w.named("Machine", "renamed")).ok();
    gate.restart();

    let vm = vm_of(&w.pve, &w.kube.wait_provisioned(&paused));
    assert_eq!((vm.running, vm.paused, vm.boots), (true, false, 0));
    w.kube.wait(&renamed, "its deletion to wait", |it| {
        condition(it, "Ready")["message"]
            .as_str()
            .is_some_and(|it| it.contains("another name") && it.contains("deletion waits"))
    });
    assert_eq!((clones(&w.pve).len(), w.list("IPAddressClaim").len()), (2, 2));
    rename("renamed");
    w.kube.patch(&renamed, json!({"metadata": {"annotations": {"example.com/wake": ""}}})).ok();
    w.kube.wait_gone(&renamed);
    assert_eq!(clones(&w.pve).into_keys().collect::<Vec<_>>(), [200]);
}

#[test]
fn preflight_foretells_what_becomes_of_stopped_locked_and_vanished_vms() {
    let (w, gate) = cluster_with_reconciler(&[], json!({}));
    gate.kill();
    let [stopped, locked, vanished, leaving] = [("stopped", 200), ("locked", 201), ("vanished", 202), ("leaving", 203)]
        .map(|(name, id)| leave_machine(&w, Version::Nine, Stage::Running, name, id));
    let unstarted = leave_machine(&w, Version::Nine, Stage::Loaded, "unstarted", 204);
    w.pve.state().vm(200).running = false;
    w.pve.state().vm(201).config.insert("lock".into(), "backup".into());
    w.pve.state().vms.retain(|id, _| ![202, 203].contains(id));
    w.kube.delete(&w.named("Machine", "leaving")).ok();
    w.kube.wait(&leaving, "its deletion to begin", |it| it["metadata"]["deletionTimestamp"].is_string());

    let (code, said) = preflight(&support::site().plane, &["--namespace", &w.namespace]);
    let foretold = [
        "PROBLEM ProxmoxMachine stopped: VM 200 on pve1 would be adopted, but it is not running",
        "PROBLEM ProxmoxMachine locked: VM 201 would not be adopted while it is locked (backup)",
        "PROBLEM ProxmoxMachine vanished: VM 202 does not exist: the machine would report VMNotFound",
        "ok      ProxmoxMachine leaving: VM 203 does not exist: the machine's deletion would finish",
        "ok      ProxmoxMachine unstarted: VM 204 on pve1 would be adopted",
        "Problems: 3.",
    ];
    assert!(code == Some(1) && foretold.iter().all(|text| said.contains(text)), "{said}");

    gate.restart();
    wait_reason(&w, &stopped, "VMStopped");
    wait_reason(&w, &vanished, "VMNotFound");
    w.kube.wait_provisioned(&unstarted);
    w.kube.wait_gone(&leaving);
    assert!(w.kube.get(&locked)["spec"]["placement"].is_null());
}

fn preflight(plane: &ControlPlane, arguments: &[&str]) -> (Option<i32>, String) {
    let output = Command::new(support::BINARY)
        .arg("preflight")
        .args(arguments)
        .env_clear()
        .env("KUBECONFIG", plane.kubeconfig())
        .output()
        .unwrap();
    (output.status.code(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
}

/// A cluster and its pool as 0.7 leaves them.
fn leave_cluster(w: &Workload) {
    let owner = w.kube.create(&w.capi_cluster(json!({}))).ok();
    let metadata = json!({"finalizers": ["proxmoxcluster.infrastructure.cluster.x-k8s.io"], "ownerReferences": [controller(&owner)]});
    let cluster = merged(&w.cluster(json!({})), json!({"apiVersion": support::V1ALPHA1, "metadata": metadata}));
    let cluster = w.kube.create(&cluster).ok();
    w.kube.patch_status(&cluster, json!({"ready": true, "inClusterIpPoolRef": [{"name": "demo-v4-icip"}]})).ok();
    let pool = w.object("InClusterIPPool", "demo-v4-icip", cluster["spec"]["ipv4Config"].clone());
    w.kube.create(&merged(&pool, json!({"metadata": {"ownerReferences": [controller(&cluster)]}}))).ok();
}

#[test]
fn from_0_7_with_stored_v1alpha1_preflight_foretells_the_cutover_and_capmoxs_lease_delays_it() {
    let plane = ControlPlane::start_with(Crds::Schemaless);
    let kinds = ["ProxmoxCluster", "ProxmoxClusterTemplate", "ProxmoxMachine", "ProxmoxMachineTemplate"];
    plane
        .kube
        .install_crds(&kinds.map(|kind| Crds::schemaless("infrastructure.cluster.x-k8s.io", kind, &["v1alpha1"])));
    let w = Workload::new(&plane.kube, &StandIns::start(&plane.kube), "tenant", "any");
    w.roles(|roles| (roles.cluster_api, roles.garbage_collector) = (false, false));
    leave_cluster(&w);
    leave_machine(&w, Version::Seven, Stage::Running, "running", 200);
    leave_machine(&w, Version::Seven, Stage::Loaded, "loaded", 201);
    let (before, writes_before) = (clones(&w.pve), writes(&w.pve));
    plane.kube.namespace("capmox-system");
    let lease = lab::named("Lease", "capmox-system", "controller-leader-elect-capmox");
    let held =
        json!({"holderIdentity": "capmox", "leaseDurationSeconds": 3600, "renewTime": "2999-01-01T00:00:00.000000Z"});
    plane.kube.create(&merged(&lease, json!({"spec": held}))).ok();

    // CAPMOX does not verify TLS, so its Secrets need no CA.
    let secret = w.named("Secret", "proxmox");
    w.kube.patch(&secret, json!({"data": {"root_ca": null}})).ok();
    let (code, said) = preflight(&plane, &[]);
    assert!(code == Some(1) && said.contains("PROBLEM TLS"), "{said}");
    w.kube.patch(&secret, json!({"stringData": {"root_ca": w.pve.ca}})).ok();
    let (code, said) = preflight(&plane, &[]);
    let foretold = [
        "Secret tenant/proxmox",
        "TLS: verified",
        "running: VM 200 on pve1 would be adopted",
        "CAPMOX holds the Lease",
    ];
    assert!(code == Some(0) && foretold.iter().all(|text| said.contains(text)), "{said}");

    support::launch().install_crds(&plane);
    let gate = support::launch().start(&plane);
    wait_until("the Lease to be noticed", || gate.logs().contains("CAPMOX holds the Lease"));
    let converted = w.kube.wait(&w.named("ProxmoxMachine", "running"), "conversion", |it| it["spec"].is_object());
    assert_eq!(converted["spec"]["network"]["networkDevices"][0]["name"], "net0");
    assert_eq!((writes(&w.pve), converted["spec"]["placement"].is_null()), (writes_before, true));

    plane.kube.delete(&lease).ok();
    w.roles(|roles| (roles.cluster_api, roles.garbage_collector) = (true, true));
    assert_adopted(&w, "running", 200, &before[&200], &w.ip(20));
    assert_adopted(&w, "loaded", 201, &before[&201], &w.ip(21));
    assert_eq!(
        w.list("IPAddressClaim").iter().map(name).collect::<Vec<_>>(),
        ["loaded-net0-inet", "running-net0-inet"]
    );
    assert_eq!(internal_ips(&build(&w, "new", json!({}))), [w.ip(22)]);
}
