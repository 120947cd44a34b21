//! Overlaps that got past the webhook, or hide among many harmless ones.

use lab::{Workload, condition, merged, name, wait_until};
use serde_json::{Value, json};

use crate::support::{self, annotated};

const WAIVE: &str = "proxgate.cluster.x-k8s.io/waive";

fn called(object: &Value, name: &str) -> Value {
    merged(object, json!({"metadata": {"name": name, "labels": {"cluster.x-k8s.io/cluster-name": name}}}))
}

fn spec(w: &Workload, endpoint: u8, first: u8, last: u8) -> Value {
    json!({"controlPlaneEndpoint": {"host": w.ip(endpoint)}, "ipv4Config": {"addresses": [w.range(first, last)]}})
}

/// Creates a Cluster, and gives a ProxmoxCluster that it owns already. The webhook takes that for a move, and only warns.
fn owned(w: &Workload, name: &str, spec: Value) -> Value {
    let owner = w.kube.create(&called(&w.capi_cluster(json!({"infrastructureRef": {"name": name}})), name)).ok();
    let uid = &owner["metadata"]["uid"];
    let reference = json!({"apiVersion": owner["apiVersion"], "kind": "Cluster", "name": name, "uid": uid});
    merged(&called(&w.cluster(spec), name), json!({"metadata": {"ownerReferences": [reference]}}))
}

/// Stores an edit as if it had raced past the webhook: under a waiver, which is gone before the reconciler may act.
fn slip_past(w: &Workload, cluster: &Value, spec: Value) {
    let annotations = json!({WAIVE: "pool-overlap,endpoint-taken", "cluster.x-k8s.io/paused": ""});
    w.kube.patch(cluster, json!({"metadata": {"annotations": annotations}, "spec": spec})).ok();
    w.kube.patch(cluster, json!({"metadata": {"annotations": {WAIVE: null, "cluster.x-k8s.io/paused": null}}})).ok();
}

/// Waits until the reconciler has dealt with the cluster's spec, and gives the reason of `PoolsReady`.
#[track_caller]
fn pools_reason(w: &Workload, cluster: &Value) -> Value {
    let is_current = |it: &Value| condition(it, "PoolsReady")["observedGeneration"] == it["metadata"]["generation"];
    condition(&w.kube.wait(cluster, "a pass over its spec", is_current), "PoolsReady")["reason"].clone()
}

fn written(w: &Workload, pool: &str) -> Value {
    w.kube.get(&w.named("InClusterIPPool", &format!("{pool}-v4-icip")))["spec"]["addresses"][0].clone()
}

#[test]
fn of_clusters_created_together_with_one_pool_or_one_endpoint_only_one_is_provisioned() {
    for step in [0, 10] {
        let w = support::workload();
        let clusters = [("d", 0), ("c", 1), ("b", 2), ("a", 3)]
            .map(|(name, place)| owned(&w, name, spec(&w, 10, 20 + place * step, 29 + place * step)));
        clusters.iter().for_each(|cluster| drop(w.kube.create(cluster).ok()));
        let reasons = || w.list("ProxmoxCluster").into_iter().map(|it| condition(&it, "Ready")["reason"].clone());
        wait_until("a verdict on each", || reasons().all(|it| it == "Provisioned" || it == "ValidationFailed"));
        wait_until("one to be provisioned", || reasons().any(|it| it == "Provisioned"));
        assert_eq!((reasons().filter(|it| it == "Provisioned").count(), w.list("InClusterIPPool").len()), (1, 1));
    }
}

#[test]
fn a_cluster_that_has_its_pool_comes_before_an_older_one_though_neither_is_provisioned() {
    let w = support::workload();
    w.pve.set_down(true);
    let older = w.kube.create(&annotated(&owned(&w, "a", spec(&w, 11, 60, 69)), "cluster.x-k8s.io/paused", "")).ok();
    let first = w.kube.create(&owned(&w, "b", spec(&w, 10, 20, 29))).ok();
    wait_until("its pool", || !w.list("InClusterIPPool").is_empty());
    slip_past(&w, &older, spec(&w, 10, 20, 29));
    assert_eq!(condition(&w.kube.wait_condition(&older, "Ready", "False"), "Ready")["reason"], "ValidationFailed");
    assert_eq!(w.list("InClusterIPPool").iter().map(name).collect::<Vec<_>>(), ["b-v4-icip"]);
    w.kube.wait_condition(&first, "Validated", "ValidWithWarnings");
}

#[test]
fn of_two_concurrent_edits_into_one_range_only_one_reaches_its_pool() {
    let w = support::workload();
    let create = |name, spec| w.kube.wait_provisioned(&w.kube.create(&owned(&w, name, spec)).ok());
    let clusters = [create("a", spec(&w, 10, 20, 29)), create("b", spec(&w, 11, 60, 69))];
    std::thread::scope(|scope| {
        scope.spawn(|| slip_past(&w, &clusters[0], spec(&w, 10, 20, 50)));
        scope.spawn(|| slip_past(&w, &clusters[1], spec(&w, 11, 40, 69)));
    });
    let reasons = clusters.each_ref().map(|cluster| pools_reason(&w, cluster));
    let pools = [written(&w, "a"), written(&w, "b")];
    if reasons[0] == "Provisioned" {
        assert_eq!(json!([pools, reasons[1]]), json!([[w.range(20, 50), w.range(60, 69)], "PoolRefused"]));
    } else {
        assert_eq!(json!([pools, reasons[1]]), json!([[w.range(20, 29), w.range(40, 69)], "Provisioned"]));
    }
}

#[test]
fn an_elder_that_grows_into_a_neighbour_is_the_one_held_back_until_it_waives() {
    let w = support::workload();
    let create = |name, spec| w.kube.wait_provisioned(&w.kube.create(&owned(&w, name, spec)).ok());
    let (elder, younger) = (create("a", spec(&w, 10, 20, 29)), create("b", spec(&w, 11, 60, 69)));
    slip_past(&w, &elder, spec(&w, 10, 55, 65));
    assert_eq!((pools_reason(&w, &elder), written(&w, "a")), (json!("PoolRefused"), json!(w.range(20, 29))));
    let held = w.kube.wait_condition(&elder, "Validated", "Invalid");
    let message = condition(&held, "PoolsReady")["message"].to_string();
    assert!(message.contains("spec.ipv4Config.addresses: [pool-overlap]"), "{message}");
    assert_eq!(condition(&held, "Ready")["status"], "True");
    w.kube.wait_condition(&younger, "Validated", "ValidWithWarnings");

    // No spec names the elder's old range any more, but its pool still serves it.
    let third = w.kube.create(&owned(&w, "c", spec(&w, 12, 20, 29))).ok();
    w.kube.wait_condition(&third, "Ready", "PoolRefused");

    w.kube.patch(&elder, annotated(&json!({}), WAIVE, "pool-overlap")).ok();
    w.kube.wait_provisioned(&third);
    assert_eq!(written(&w, "a"), w.range(55, 65));
}

#[test]
fn an_edit_puts_neither_a_neighbours_endpoint_nor_another_zones_range_into_a_pool() {
    let w = support::workload();
    let create = |name, spec| w.kube.wait_provisioned(&w.kube.create(&owned(&w, name, spec)).ok());
    let (cluster, _) = (create("a", spec(&w, 10, 20, 29)), create("b", spec(&w, 35, 60, 69)));
    slip_past(&w, &cluster, spec(&w, 10, 20, 39));
    assert_eq!((pools_reason(&w, &cluster), written(&w, "a")), (json!("PoolRefused"), json!(w.range(20, 29))));

    let zoned = |own: (u8, u8), zone: (u8, u8)| {
        let pool = json!({"addresses": [w.range(zone.0, zone.1)], "prefix": 24, "gateway": w.ip(1)});
        let zones = json!([{"zone": "edge", "ipv4Config": pool, "dnsServers": [w.ip(2)]}]);
        merged(&spec(&w, 10, own.0, own.1), json!({"zoneConfig": zones}))
    };
    slip_past(&w, &cluster, zoned((20, 29), (25, 32)));
    assert_eq!((pools_reason(&w, &cluster), w.list("InClusterIPPool").len()), (json!("PoolRefused"), 2));

    // Two pools with no address in use may trade ranges in one edit.
    for (own, zone) in [((20, 29), (40, 49)), ((40, 49), (20, 29))] {
        w.kube.patch(&cluster, json!({"spec": zoned(own, zone)})).ok();
        assert_eq!(pools_reason(&w, &cluster), "Provisioned");
        assert_eq!([written(&w, "a"), written(&w, "a-edge")], [w.range(own.0, own.1), w.range(zone.0, zone.1)]);
    }
}

#[test]
fn an_overlap_is_found_among_many_clusters_that_reuse_the_range_elsewhere() {
    let w = support::workload();
    // Nothing reconciles these, so the webhook has to read their Secrets itself.
    let create = |name: &str, secret: Value| {
        w.kube.create(&secret).ok();
        let cluster = called(&w.cluster(json!({"credentialsRef": {"name": name}})), name);
        w.kube.create(&merged(&cluster, json!({"metadata": {"labels": {"cluster.x-k8s.io/watch-filter": null}}}))).ok();
    };
    for number in 0..18 {
        let name = format!("elsewhere-{number}");
        create(&name, lab::Proxmox::start(&name).secret(&w.namespace, &name));
    }
    create("same", w.pve.secret(&w.namespace, "same"));
    let reviewed = || w.kube.dry_run().create(&w.cluster(json!({})));
    wait_until("a denial", || !reviewed().is_ok());
    assert!(reviewed().denied("pool-overlap", "spec.ipv4Config.addresses").contains("same"));
}

#[test]
fn the_pool_of_a_dropped_zone_keeps_the_addresses_that_are_in_use() {
    let w = support::workload();
    let zones = |name: &str| {
        let pool = json!({"addresses": [w.range(100, 109)], "prefix": 24, "gateway": w.ip(1)});
        json!({"zoneConfig": [{"zone": name, "dnsServers": [w.ip(2)], "ipv4Config": pool}]})
    };
    let first = annotated(&owned(&w, "a", merged(&spec(&w, 10, 20, 29), zones("old"))), WAIVE, "pool-shrunk");
    let first = w.kube.wait_provisioned(&w.kube.create(&first).ok());
    let pool = json!({"apiGroup": "ipam.cluster.x-k8s.io", "kind": "InClusterIPPool", "name": "a-old-v4-icip"});
    let address = json!({"address": w.ip(100), "prefix": 24, "poolRef": pool, "claimRef": {"name": "vm"}});
    let address = w.kube.create(&w.object("IPAddress", "vm", address)).ok();

    let renamed = json!({"spec": zones("new")});
    wait_until("the address to be seen", || !w.kube.dry_run().patch(&first, renamed.clone()).is_ok());
    w.kube.patch(&first, renamed).denied("pool-overlap", "spec.zoneConfig[0].ipv4Config.addresses");
    let waive = |rules| json!({"metadata": {"annotations": {WAIVE: rules, "cluster.x-k8s.io/paused": ""}}});
    w.kube.patch(&first, merged(&waive("pool-shrunk,pool-overlap"), json!({"spec": zones("new")}))).ok();
    w.kube.patch(&first, json!({"metadata": {"annotations": {WAIVE: null, "cluster.x-k8s.io/paused": null}}})).ok();
    assert_eq!(pools_reason(&w, &first), "PoolRefused");

    w.kube.patch(&first, json!({"spec": {"zoneConfig": null}})).ok();
    assert_eq!(pools_reason(&w, &first), "Provisioned");
    let rival = called(&w.cluster(spec(&w, 11, 100, 104)), "b");
    w.kube.dry_run().create(&rival).denied("pool-overlap", "spec.ipv4Config.addresses");
    let rival = w.kube.create(&owned(&w, "b", spec(&w, 11, 100, 104))).ok();
    w.kube.wait_condition(&rival, "Ready", "PoolRefused");
    w.kube.wait_provisioned(&w.kube.create(&owned(&w, "c", spec(&w, 12, 105, 109))).ok());

    w.kube.purge(&address);
    w.kube.wait_provisioned(&rival);
}

#[test]
fn a_range_that_no_machine_draws_from_may_be_shared_and_keeps_its_pool() {
    let w = support::workload();
    let first = w.provision_cluster(spec(&w, 10, 20, 29));
    let rival = called(&w.cluster(spec(&w, 11, 20, 29)), "b");
    w.kube.dry_run().create(&rival).denied("pool-overlap", "spec.ipv4Config.addresses");

    let shared = json!({"apiGroup": "ipam.cluster.x-k8s.io", "kind": "InClusterIPPool", "name": "shared"});
    let nic = json!({"name": "net0", "bridge": "vmbr0", "defaultIPv4": false, "ipPoolRef": [shared]});
    w.create_control_plane(0, json!({"network": {"networkDevices": [nic]}}));
    wait_until("the rival to pass", || w.kube.dry_run().create(&rival).is_ok());
    w.kube.wait_provisioned(&w.kube.create(&owned(&w, "b", spec(&w, 11, 20, 29))).ok());
    assert_eq!([written(&w, "b"), written(&w, "demo")], [w.range(20, 29), w.range(20, 29)]);
    assert_eq!(pools_reason(&w, &first), "Provisioned");
}

#[test]
fn a_machine_that_comes_on_a_neighbours_vlan_gets_no_iso_with_a_duplicate_address() {
    let w = support::workload();
    let on = |vlan: u16| json!({"network": {"networkDevices": [{"name": "net0", "bridge": "vmbr0", "vlan": vlan}]}});
    let in_b = json!({"labels": {"cluster.x-k8s.io/cluster-name": "b"}});
    let of_b = |object: Value| merged(&object, json!({"metadata": in_b}));
    // Each cluster has one group, on a VLAN of its own. The first one's pool skips its endpoint, and the second's does not.
    let hosted = |endpoint| merged(&spec(&w, endpoint, 20, 29), json!({"externalManagedControlPlane": true}));
    let first = annotated(&owned(&w, "demo", hosted(21)), WAIVE, "endpoint-in-pool");
    let first = w.kube.wait_provisioned(&w.kube.create(&first).ok());
    w.create_deployment("workers", 0, on(10));
    let second = owned(&w, "b", hosted(11));
    w.kube.create(&of_b(w.template("theirs", on(20)))).ok();
    let group =
        json!({"clusterName": "b", "replicas": 0, "template": {"metadata": in_b, "spec": {"clusterName": "b"}}});
    w.kube.create(&of_b(w.deployment("theirs", group))).ok();
    w.kube.wait_provisioned(&w.kube.create(&second).ok());
    for name in ["one", "two"] {
        w.kube.wait_provisioned(&w.create_machine(name, on(10)));
    }

    let create = |name: &str, vlan| {
        let machine = w.kube.create(&of_b(w.machine(name, on(vlan)))).ok();
        w.kube.create(&of_b(w.capi_machine(name, json!({"clusterName": "b"})))).ok();
        machine
    };
    let held = |name: &str, host, rule: &str| {
        let machine = create(name, 10);
        let message = |it: &Value| condition(it, "Ready")["message"].to_string();
        let held = w.kube.wait(&machine, rule, |it| message(it).contains(rule));
        assert!(message(&held).contains(&w.ip(host)), "{}", message(&held));
        assert_eq!(condition(&held, "Ready")["reason"], "WaitingForStaticIPAllocation");
        machine
    };
    let apart = w.kube.wait_provisioned(&create("apart", 20));
    assert!(apart["status"]["addresses"].to_string().contains(&w.ip(20)), "{apart}");
    let uploads = || w.pve.calls().iter().filter(|call| call.path.ends_with("/upload")).count();
    let (on_endpoint, on_machine) = (held("vip", 21, "endpoint-taken"), held("stray", 22, "pool-overlap"));
    assert_eq!(uploads(), 3);

    w.delete_machine("two");
    w.kube.wait_provisioned(&on_machine);
    assert_eq!(uploads(), 4);
    w.kube.patch(&first, annotated(&json!({}), WAIVE, "endpoint-in-pool,endpoint-taken")).ok();
    w.kube.wait_provisioned(&on_endpoint);
}
