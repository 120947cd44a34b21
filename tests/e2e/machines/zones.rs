//! The three ways in which a machine chooses among Proxmox clusters.

use lab::proxmox::{Effect, Fault};

use super::*;

/// A cluster with the zones `a` and `b`, each in a region of its own.
fn two_regions() -> (Workload, [(String, Proxmox); 2]) {
    let w = support::workload();
    let regions = ["a", "b"].map(|label| w.create_region(label));
    let zone = |name, region: &str| json!({"zone": name, "region": region, "dnsServers": [w.ip(2)]});
    let overrides = json!({"templateID": 9002, "sourceNode": "pve2", "pool": "k8s", "bridge": "vmbr1", "vlan": 7});
    let b = merged(&zone("b", &regions[1].0), json!({"nodes": ["pve2"], "machineOverrides": overrides}));
    w.provision_cluster(json!({"zoneConfig": [zone("a", &regions[0].0), b], "providerIDFormat": "Region"}));
    (w, regions)
}

fn create_in(w: &Workload, name: &str, domain: &str) -> Value {
    create_with(w, name, json!({}), json!({}), json!({"failureDomain": domain}))
}

#[test]
fn a_failure_domain_or_a_region_decides_the_proxmox_and_the_provider_id() {
    let (w, [(a, pve_a), (b, pve_b)]) = two_regions();
    let in_b = w.kube.wait_provisioned(&create_in(&w, "in-b", "b"));
    let vm = vm_of(&pve_b, &in_b);
    assert_eq!((vm.cloned_from, &*vm.node, vm.pool.as_deref()), (Some(9002), "pve2", Some("k8s")));
    assert!(vm.get("net0").contains("bridge=vmbr1") && vm.get("net0").contains("tag=7"), "{}", vm.get("net0"));
    assert_eq!(
        (&in_b["spec"]["providerID"], &in_b["status"]["failureDomain"]),
        (&json!(format!("proxmox://{b}/101")), &json!("b"))
    );
    assert_booted_with(
        &vm,
        &[&format!("provider-id: \"proxmox://{b}/101\""), &format!("region: \"{b}\""), "zone: \"b\""],
    );

    let pinned = build(&w, "pinned", json!({"region": a}));
    assert_eq!(
        (&pinned["spec"]["providerID"], vm_of(&pve_a, &pinned).name()),
        (&json!(format!("proxmox://{a}/101")), "pinned")
    );
    assert!(pinned["status"]["failureDomain"].is_null());

    assert!(wait_reason(&w, &create_in(&w, "lost", "c"), "ZoneNotFound").contains("no zone c"));
    w.delete_machine("in-b");
    assert_eq!([&w.pve, &pve_a, &pve_b].map(|pve| pve.state().clones().len()), [0, 1, 0]);
}

#[test]
fn allowed_zones_are_filled_evenly_and_a_hanging_one_delays_nobody() {
    let (w, [(_, pve_a), (_, pve_b)]) = two_regions();
    let counts = || [&pve_a, &pve_b].map(|pve| pve.state().clones().len());
    let deployment = w.create_deployment("pool", 4, json!({"allowedZones": ["a", "b"]}));
    w.wait_machines(4);
    assert_eq!(counts(), [2, 2]);

    pve_a.inject(Fault::on("", Effect::Hangs).always());
    let stuck = create_in(&w, "stuck", "a");
    wait_until("a call to hang", || pve_a.calls_to("/nextid").iter().any(|call| call.status == 0));
    w.kube.wait_provisioned(&create_in(&w, "free", "b"));
    w.kube.patch(&deployment, json!({"spec": {"replicas": 6}})).ok();
    wait_until("both new machines to go to b", || counts() == [2, 5]);

    pve_a.heal();
    assert_eq!(w.kube.wait_provisioned(&stuck)["status"]["failureDomain"], "a");
}

#[test]
fn a_waived_fault_counts_against_a_zone_more_than_siblings_and_less_than_a_failure() {
    let w = support::workload();
    let [(a, pve_a), (b, pve_b)] = ["a", "b"].map(|label| w.create_region(label));
    let zone = |name, region| json!({"zone": name, "region": region, "dnsServers": [w.ip(2)]});
    let flawed = merged(&zone("a", &a), json!({"machineOverrides": {"bridge": "absent"}}));
    let waived = |object: Value| support::annotated(&object, "proxgate.cluster.x-k8s.io/waive", "bridge-not-found");
    w.kube.create(&w.capi_cluster(json!({}))).ok();
    w.kube.create(&waived(w.cluster(json!({"zoneConfig": [flawed, zone("b", &b)]})))).ok();
    w.kube.create(&waived(w.template("pool", json!({"allowedZones": ["a", "b"]})))).ok();
    let deployment = w.kube.create(&w.deployment("pool", json!({"replicas": 2}))).ok();
    w.wait_machines(2);
    assert_eq!([&pve_a, &pve_b].map(|pve| pve.state().clones().len()), [0, 2]);

    pve_b.inject(Fault::on("POST /clone", Effect::fails(500, "no space left on device")).always());
    w.kube.patch(&deployment, json!({"spec": {"replicas": 3}})).ok();
    wait_until("the third to go to a", || pve_a.state().clones().len() == 1);
    assert!(pve_b.calls_to("POST /clone").len() > 2, "b was not tried first");
}

#[test]
fn when_no_zone_answers_each_says_why() {
    let w = support::workload();
    let [(a, pve_a), (b, pve_b)] = ["a", "b"].map(|label| w.create_region(label));
    let zone = |name, region| json!({"zone": name, "region": region, "dnsServers": [w.ip(2)]});
    w.provision_cluster(json!({"zoneConfig": [zone("a", &a), zone("b", &b)]}));
    pve_a.inject(Fault::on("", Effect::fails(401, "")).always());
    pve_b.inject(Fault::on("", Effect::fails(502, "Bad Gateway")).always());
    let spec = json!({"allowedZones": ["a", "b"]});
    let _ = w.kube.dry_run().create(&w.machine("probe", merged(&spec, json!({"storage": "absent"}))));
    let message = wait_reason(&w, &w.create_machine("web", spec), "NoZoneFits");
    let told = ["Zone a: Proxmox refused the API token", "Zone b: Proxmox is unreachable: a proxy"];
    assert!(told.iter().all(|why| message.contains(why)), "{message}");
}
