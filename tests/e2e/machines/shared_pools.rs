//! Addresses and endpoints from pools that a cluster names.

use super::*;

#[test]
fn an_endpoint_waits_for_room_is_never_changed_and_is_freed_after_the_last_vm() {
    let w = support::workload();
    let pool = shared_pool(&w, "all", (20, 20));
    w.kube.create(&w.object("IPAddressClaim", "squatter", json!({"poolRef": pool}))).ok();
    let cluster = w.cluster(drawing_on(&pool));
    w.kube.create(&w.capi_cluster(json!({}))).ok();
    w.wait_all("IPAddress", 1, &|_| true);
    w.kube.create(&cluster).clean();
    let waiting = w.kube.wait_condition(&cluster, "Ready", "PoolExhausted");
    assert!(condition(&waiting, "Ready")["message"].to_string().contains(lab::text(&pool["name"])));

    let stored = lab::named("GlobalInClusterIPPool", "", lab::text(&pool["name"]));
    w.kube.patch(&stored, json!({"spec": {"addresses": [w.range(20, 29)]}})).clean();
    let endpoint = json!({"host": w.ip(21), "port": 6443});
    assert_eq!(w.kube.wait_provisioned(&cluster)["spec"]["controlPlaneEndpoint"], endpoint);
    let machine = build(&w, "web", json!({}));
    assert_eq!((internal_ips(&machine), w.list("InClusterIPPool").len()), (vec![&*w.ip(22)], 0));

    let host = |host: Value| json!({"spec": {"controlPlaneEndpoint": {"host": host}}});
    w.kube.patch(&cluster, host(w.ip(9).into())).denied("endpoint-conflict", "spec.controlPlaneEndpoint");
    w.kube.patch_status(&cluster, Value::Null).ok();
    w.kube.patch(&cluster, host(Value::Null)).clean();
    w.kube.wait(&cluster, "its endpoint again", |it| it["spec"]["controlPlaneEndpoint"] == endpoint);

    // Read and written in the old version, it keeps what that has no field for.
    let (old, before) = (merged(&cluster, json!({"apiVersion": support::V1ALPHA1})), w.kube.get(&cluster));
    w.kube.patch(&old, json!({"spec": {"allowedNodes": ["pve1"]}})).ok();
    assert_eq!(w.kube.get(&cluster)["spec"], merged(&before["spec"], json!({"allowedNodes": ["pve1"]})));

    let claim = w.named("IPAddressClaim", "demo-endpoint");
    w.kube.delete(&cluster).ok();
    w.kube.wait_condition(&cluster, "Ready", "Deleting");
    assert!(w.kube.get(&claim)["metadata"]["deletionTimestamp"].is_null());
    w.delete_machine("web");
    w.kube.wait_gone(&claim);
    w.wait_all("IPAddress", 1, &|it| it["spec"]["address"] == w.ip(20));
}

#[test]
fn a_cluster_goes_from_its_range_to_a_shared_pool_by_a_rollout() {
    let w = cluster(json!({}));
    let old = settle(&w, &build(&w, "old", json!({})));
    let (pool, cluster) = (shared_pool(&w, "all", (20, 29)), w.named("ProxmoxCluster", Workload::CLUSTER));
    let switch = json!({"spec": without_range(json!({"poolRef": pool}))});
    let told = w.kube.patch(&cluster, switch.clone()).denied("pool-overlap", "spec.ipv4Config.poolRef");
    assert!(told.contains(&w.ip(20)) && told.contains("excludedAddresses"), "{told}");

    let stored = lab::named("GlobalInClusterIPPool", "", lab::text(&pool["name"]));
    w.kube.patch(&stored, json!({"spec": {"excludedAddresses": [w.ip(20)]}})).ok();
    let before = writes(&w.pve);
    let switched = w.kube.patch(&cluster, switch).ok();
    w.kube.wait(&cluster, "a pass", |it| {
        condition(it, "Ready")["observedGeneration"] == switched["metadata"]["generation"]
    });
    assert_eq!(internal_ips(&build(&w, "new", json!({}))), [w.ip(21)]);
    assert_eq!(internal_ips(&w.kube.get(&old)), [w.ip(20)]);
    let of_old = |calls: Vec<String>| calls.iter().filter(|it| it.contains(&format!("/qemu/{}/", vmid(&old)))).count();
    assert_eq!((of_old(writes(&w.pve)), w.list("IPAddressClaim").len()), (of_old(before), 2));
    w.delete_machine("old");
    w.wait_all("IPAddress", 1, &|it| it["spec"]["poolRef"] == pool);
}

#[test]
fn an_endpoint_that_another_cluster_has_is_not_taken_and_another_pool_can_be_named() {
    let (older, w) = (support::workload(), support::workload());
    let (region, _pve) = older.create_region("east");
    let in_region = |mut spec: Value| {
        (spec["credentialsRef"], spec["region"]) = (Value::Null, region.as_str().into());
        spec
    };
    older.provision_cluster(in_region(json!({"controlPlaneEndpoint": {"host": w.ip(20)}})));
    let cluster = w.create_cluster(in_region(drawing_on(&shared_pool(&w, "all", (20, 29)))));
    let held = w.kube.wait_condition(&cluster, "Ready", "PoolRefused");
    assert!(condition(&held, "Ready")["message"].to_string().contains(&format!("the pool gave {}", w.ip(20))));
    assert!(held["spec"]["controlPlaneEndpoint"]["host"].is_null());

    w.kube.patch(&cluster, json!({"spec": {"controlPlaneEndpointPoolRef": shared_pool(&w, "vips", (30, 39))}})).ok();
    assert_eq!(w.kube.wait_provisioned(&cluster)["spec"]["controlPlaneEndpoint"]["host"], w.ip(30));
}
