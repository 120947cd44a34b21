//! Which node a VM lands on, and how many are cloned at once.

use lab::proxmox::GIB;

use super::*;

/// How many VMs whose names begin so are on each node.
fn spread(pve: &Proxmox, prefix: &str) -> Vec<usize> {
    let mut counts = BTreeMap::from(NODES.map(|node| (node.to_owned(), 0)));
    for vm in pve.state().clones().values().filter(|vm| vm.name().starts_with(prefix)) {
        *counts.get_mut(&vm.node).unwrap() += 1;
    }
    counts.into_values().collect()
}

#[test]
fn each_group_spreads_over_the_nodes_within_the_limit_on_clones() {
    let (w, _gate) = cluster_with_reconciler(&["--max-clones", "2"], json!({"allowedNodes": NODES}));
    w.pve.state().clone_time = Duration::from_millis(400);
    w.create_deployment("small", 3, json!({"memoryMiB": 1024}));
    w.create_deployment("large", 6, json!({"memoryMiB": 32768}));
    w.wait_machines(9);
    assert_eq!((spread(&w.pve, "small"), spread(&w.pve, "large")), (vec![1; 3], vec![2; 3]));
    assert_eq!((w.pve.calls_to("POST /clone").len(), w.pve.state().peak_clones <= 2), (9, true));
}

#[test]
fn clones_in_flight_count_against_memory_and_each_node_says_why_it_is_out() {
    let w = support::workload();
    {
        let mut state = w.pve.state();
        state.node("pve1").hastate = Some("maintenance".into());
        state.node("pve2").memory = 10 * GIB;
        state.node("pve3").online = false;
        state.hold_tasks = true;
    }
    w.provision_cluster(json!({"allowedNodes": NODES}));
    let first = w.create_machine("first", json!({"memoryMiB": 8192}));
    wait_until("the clone", || !w.pve.calls_to("POST /clone").is_empty());
    let second = w.create_machine("second", json!({"memoryMiB": 8192}));
    let message = wait_reason(&w, &second, "NoNodeFits");
    for why in ["pve1: is in HA maintenance", "pve2: has 2048 MiB", "pve3: is not online"] {
        assert!(message.contains(why), "{message}");
    }

    w.pve.state().hold_tasks = false;
    w.pve.state().node("pve3").online = true;
    hasten_inventory(&w);
    let nodes = [first, second].map(|machine| vm_of(&w.pve, &w.kube.wait_provisioned(&machine)).node);
    assert_eq!(nodes, ["pve2", "pve3"]);
}

#[test]
fn a_local_template_serves_its_own_node_and_is_migrated_to_one_without_a_copy() {
    let w = cluster(json!({"allowedNodes": NODES}));
    let selector = json!({"matchTags": ["local", "v1.34"]});
    w.create_deployment("pool", 3, json!({"sourceNode": null, "templateID": null, "templateSelector": selector}));
    w.wait_joined(3);
    let origins: BTreeMap<_, _> =
        w.pve.state().clones().into_values().map(|vm| (vm.node, vm.cloned_from.unwrap())).collect();
    assert_eq!(origins, [("pve1".into(), 9001), ("pve2".into(), 9002), ("pve3".into(), 9001)].into());
    assert_eq!(w.pve.calls_to("POST /migrate").len(), 1);
}

#[test]
fn a_full_vmid_range_is_reported_and_a_freed_id_is_used_again() {
    let w = cluster(json!({}));
    let spec = json!({"vmIDRange": {"start": 100, "end": 101}});
    assert_eq!(vmid(&build(&w, "first", spec.clone())), 101);
    let second = w.create_machine("second", spec);
    wait_reason(&w, &second, "VMIDRangeFull");
    w.delete_machine("first");
    assert_eq!(vmid(&w.kube.wait_provisioned(&second)), 101);
}

#[test]
fn a_maintenance_closes_its_nodes_to_machines_that_come_by_other_credentials() {
    let w = cluster(json!({"allowedNodes": ["pve2"]}));
    let region = format!("{}-site", w.namespace);
    let other_door = w.pve.endpoint_on("pve3");
    w.kube.create(&other_door.secret(&w.namespace, "operators")).ok();
    let secret = json!({"name": "operators", "namespace": w.namespace});
    w.kube.create(&w.object("ProxmoxRegion", &region, json!({"credentialsRef": secret}))).ok();
    let spec = json!({"region": region, "nodes": ["pve2"], "strategy": "Cordon"});
    let maintenance = w.kube.create(&w.object("ProxmoxMaintenance", &region, spec)).ok();

    let machine = w.create_machine("web", json!({}));
    assert!(wait_reason(&w, &machine, "NoNodeFits").contains(&format!("ProxmoxMaintenance {region}")));
    w.kube.delete(&maintenance).ok();
    assert_eq!(vm_of(&w.pve, &w.kube.wait_provisioned(&machine)).node, "pve2");
}

#[test]
fn an_overcommitted_node_takes_a_machine_only_while_no_nodes_are_listed() {
    let w = support::workload();
    w.pve.state().node("pve1").memory = 3 * lab::proxmox::GIB;
    w.provision_cluster(json!({}));
    assert_eq!(vm_of(&w.pve, &build(&w, "unlisted", json!({"memoryMiB": 2048}))).node, "pve1");
    let listed = w.create_machine("listed", json!({"memoryMiB": 2048, "allowedNodes": ["pve1"]}));
    assert!(wait_reason(&w, &listed, "NoNodeFits").contains("of memory left to give"));
}
