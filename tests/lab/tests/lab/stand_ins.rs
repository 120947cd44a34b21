//! The test plays the provider, on schemaless CRDs.

use std::sync::LazyLock;
use std::time::Duration;

use lab::proxmox::Vm;
use lab::{ControlPlane, Crds, StandIns, Workload, name};
use serde_json::{Value, json};

fn workload(namespace: &str) -> Workload {
    static SHARED: LazyLock<(ControlPlane, StandIns)> = LazyLock::new(|| {
        let plane = ControlPlane::start();
        let kinds = ["ProxmoxCluster", "ProxmoxMachine", "ProxmoxMachineTemplate"];
        plane
            .kube
            .install_crds(&kinds.map(|kind| Crds::schemaless("infrastructure.cluster.x-k8s.io", kind, &["v1alpha2"])));
        let stand_ins = StandIns::start(&plane.kube);
        (plane, stand_ins)
    });
    Workload::new(&SHARED.0.kube, &SHARED.1, namespace, "none")
}

#[test]
fn claims_get_the_lowest_free_address_and_lose_it_with_their_owner() {
    let w = workload("addresses");
    let owner = w.create_cluster(json!({}));
    let spec = json!({"addresses": ["10.0.0.0/30", "10.0.0.2-10.0.0.5"], "prefix": 24, "gateway": "10.0.0.1", "excludedAddresses": ["10.0.0.3"]});
    let pool = w.kube.create(&w.object("InClusterIPPool", "pool", spec)).ok();
    let claim = |name: &str, owners: Value| {
        let reference = json!({"apiGroup": "ipam.cluster.x-k8s.io", "kind": "InClusterIPPool", "name": "pool"});
        let mut claim = w.object("IPAddressClaim", name, json!({"poolRef": reference}));
        claim["metadata"]["ownerReferences"] = owners;
        w.kube.wait(&w.kube.create(&claim).ok(), "an address", |claim| claim["status"]["addressRef"]["name"] == name);
        w.kube.get(&w.named("IPAddress", name))["spec"]["address"].clone()
    };
    let owners = json!([{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": "demo", "uid": owner["metadata"]["uid"]}]);
    assert_eq!([claim("a", owners), claim("b", json!([]))], ["10.0.0.2", "10.0.0.4"]);
    w.kube.wait(&pool, "counts", |pool| {
        pool["status"]["ipAddresses"] == json!({"total": 3, "used": 2, "free": 1, "outOfRange": 0})
    });

    w.kube.delete(&owner).ok();
    w.kube.wait_gone(&w.named("IPAddressClaim", "a"));
    w.kube.wait(&pool, "a free address", |pool| pool["status"]["ipAddresses"]["used"] == 1);
    assert_eq!(claim("c", json!([])), "10.0.0.2");
}

#[test]
fn an_address_outlasts_its_claim_by_the_grace_and_a_pause_and_keeps_its_pool() {
    let w = workload("grace");
    let cluster = w.kube.create(&w.capi_cluster(json!({}))).ok();
    let spec = json!({"addresses": ["10.0.0.2-10.0.0.9"], "prefix": 24, "addressReuseGracePeriodSeconds": 60});
    let pool = w.kube.create(&w.object("InClusterIPPool", "pool", spec)).ok();
    let reference = json!({"apiGroup": "ipam.cluster.x-k8s.io", "kind": "InClusterIPPool", "name": "pool"});
    // A claim of no Cluster is answered in any case, which shows that a pass has seen all earlier claims.
    let claim = |name: &str, labels: Value| {
        let mut claim = w.object("IPAddressClaim", name, json!({"poolRef": reference}));
        claim["metadata"]["labels"] = labels;
        w.kube.wait(&w.kube.create(&claim).ok(), "an address", |claim| claim["status"]["addressRef"].is_object());
        w.kube.get(&w.named("IPAddress", name))["spec"]["address"].clone()
    };
    claim("a", cluster["metadata"]["labels"].clone());
    lab::wait_until("a refusal", || !w.kube.dry_run().delete(&pool).is_ok());
    let refusal = w.kube.delete(&pool).to_string();
    assert!(refusal.contains("has IPAddresses"), "{refusal}");

    w.roles(|roles| roles.grace_second = Duration::from_secs(60));
    w.kube.delete(&w.named("IPAddressClaim", "a")).ok();
    assert_eq!(claim("b", json!({})), "10.0.0.3");
    w.kube.patch(&cluster, json!({"spec": {"paused": true}})).ok();
    assert_eq!(claim("c", json!({})), "10.0.0.4");
    w.roles(|roles| roles.grace_second = Duration::ZERO);
    assert_eq!(claim("d", json!({})), "10.0.0.5");

    w.kube.patch(&cluster, json!({"spec": {"paused": false}})).ok();
    for name in ["a", "b", "c", "d"] {
        let _ = w.kube.delete(&w.named("IPAddressClaim", name));
        w.kube.wait_gone(&w.named("IPAddress", name));
    }
    lab::wait_until("the pool's deletion", || w.kube.delete(&pool).is_ok());
    w.kube.wait_gone(&pool);
}

#[test]
fn a_global_pool_serves_two_namespaces_until_it_is_exhausted_or_paused() {
    let (a, b) = (workload("global-a"), workload("global-b"));
    let spec = json!({"addresses": ["10.0.0.2-10.0.0.3"], "prefix": 24});
    let pool = a.kube.create(&a.object("GlobalInClusterIPPool", "shared", spec)).ok();
    let spec = json!({"addresses": ["10.0.1.2-10.0.1.9"], "prefix": 24});
    b.kube.create(&b.object("InClusterIPPool", "own", spec)).ok();
    let claim = |w: &Workload, name: &str, kind: &str, pool: &str, owners: Value| {
        let reference = json!({"apiGroup": "ipam.cluster.x-k8s.io", "kind": kind, "name": pool});
        let mut claim = w.object("IPAddressClaim", name, json!({"poolRef": reference}));
        claim["metadata"]["ownerReferences"] = owners;
        w.kube.create(&claim).ok()
    };
    let shared = |w: &Workload, name: &str, owners: Value| claim(w, name, "GlobalInClusterIPPool", "shared", owners);
    let address = |w: &Workload, claim: &Value| {
        w.kube.wait(claim, "an address", |claim| claim["status"]["addressRef"].is_object());
        w.kube.get(&w.named("IPAddress", name(claim)))["spec"]["address"].clone()
    };
    // A later claim's answer shows that a pass has seen the one that waits.
    let still_waits = |waiting: &Value, witness: &str| {
        address(&b, &claim(&b, witness, "InClusterIPPool", "own", json!([])));
        b.kube.get(waiting)["status"]["addressRef"].is_null()
    };

    b.create_cluster(json!({}));
    let owner = a.create_cluster(json!({}));
    let owners = json!([{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": "demo", "uid": owner["metadata"]["uid"]}]);
    assert_eq!(address(&a, &shared(&a, "endpoint", owners)), "10.0.0.2");
    assert_eq!(address(&b, &shared(&b, "first", json!([]))), "10.0.0.3");
    let second = shared(&b, "second", json!([]));
    a.kube.wait(&pool, "exhaustion", |pool| pool["status"]["ipAddresses"]["free"] == 0);
    assert!(still_waits(&second, "x"));
    a.kube.delete(&owner).ok();
    assert_eq!(address(&b, &second), "10.0.0.2");

    let pause = json!({"metadata": {"annotations": {"cluster.x-k8s.io/paused": ""}}, "spec": {"addresses": ["10.0.0.2-10.0.0.4"]}});
    a.kube.patch(&pool, pause).ok();
    let third = shared(&b, "third", json!([]));
    a.kube.wait(&pool, "a free address", |pool| pool["status"]["ipAddresses"]["total"] == 3);
    assert!(still_waits(&third, "y"));
    a.kube.patch(&pool, json!({"metadata": {"annotations": null}})).ok();
    assert_eq!(address(&b, &third), "10.0.0.4");
}

/// Waits for the one ProxmoxMachine that has no VM, and gives it one.
fn build_next(w: &Workload, id: u32) -> Value {
    let machine = lab::wait_for("a machine to build", || {
        let is_next = |machine: &Value| {
            machine["spec"]["providerID"].is_null() && machine["metadata"]["ownerReferences"][0]["kind"] == "Machine"
        };
        w.list("ProxmoxMachine").into_iter().find(is_next)
    });
    let vm = Vm { running: true, ..Vm::new(id, name(&machine), "pve1", "ceph") };
    w.kube.patch(&machine, json!({"spec": {"providerID": format!("proxmox://{}", vm.uuid())}})).ok();
    w.pve.state().vms.insert(id, vm);
    w.kube.patch_status(&machine, json!({"initialization": {"provisioned": true}})).ok();
    w.kube.wait_condition(&w.named("Machine", name(&machine)), "Available", "True")
}

#[test]
fn machines_are_spread_joined_replaced_and_deleted_with_their_cluster() {
    let w = workload("machines");
    let cluster = w.create_cluster(json!({}));
    let domains = json!([{"name": "a", "controlPlane": true}, {"name": "b", "controlPlane": false}, {"name": "c", "controlPlane": true}]);
    w.kube.patch_status(&cluster, json!({"initialization": {"provisioned": true}, "failureDomains": domains})).ok();
    w.create_control_plane(2, json!({}));
    let (first, second) = (build_next(&w, 201), build_next(&w, 202));
    assert_eq!([&first["spec"]["failureDomain"], &second["spec"]["failureDomain"]], ["a", "c"]);
    w.kube.get(&w.named("Secret", first["spec"]["bootstrap"]["dataSecretName"].as_str().unwrap()));

    w.pve.state().vm(201).running = false;
    w.kube.wait_condition(&first, "Available", "False");
    w.kube.patch(&first, json!({"metadata": {"annotations": {"cluster.x-k8s.io/remediate-machine": ""}}})).ok();
    assert_eq!(build_next(&w, 203)["spec"]["failureDomain"], "a");
    assert_eq!(w.kube.find(&w.named("ProxmoxMachine", name(&first))), None);

    w.create_deployment("workers", 1, json!({}));
    w.delete_machine(name(&build_next(&w, 204)));
    build_next(&w, 205);
    w.wait_joined(3);

    w.kube.delete(&w.named("Cluster", "demo")).ok();
    w.kube.wait_gone(&w.named("Cluster", "demo"));
    assert_eq!([w.list("ProxmoxMachine").len(), w.list("ProxmoxCluster").len()], [0, 0]);
}
