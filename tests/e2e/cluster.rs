//! The ProxmoxCluster reconciler, against Cluster API's contract.

mod overlaps;

use lab::proxmox::TOKEN;
use lab::{Workload, condition, merged, name, wait_until};
use serde_json::{Value, json};

use crate::support::{annotated, workload};

const FINALIZER: &str = "proxmoxcluster.infrastructure.cluster.x-k8s.io";
const SECRET_FINALIZER: &str = "proxmoxcluster.infrastructure.cluster.x-k8s.io/secret";
const HELD_BY: &str = "proxgate.cluster.x-k8s.io/held-by";
const MOVE: &str = "clusterctl.cluster.x-k8s.io/move";

fn external() -> Value {
    json!({"externalManagedControlPlane": true, "controlPlaneEndpoint": null})
}

fn is_provisioned(cluster: &Value) -> bool {
    cluster["status"]["initialization"]["provisioned"] == true
}

fn pool_names(w: &Workload) -> Vec<String> {
    w.list("InClusterIPPool").iter().map(|pool| name(pool).into()).collect()
}

/// Provisions another cluster. By then the reconciler has also seen every change that came before.
fn let_the_reconciler_catch_up() {
    workload().provision_cluster(json!({}));
}

#[test]
fn a_cluster_gets_a_pool_per_family_and_zone_and_then_rests() {
    let w = workload();
    let third = w.subnet.replace('.', ":");
    let v6 = json!({"addresses": [format!("fd00:{third}::/64")], "prefix": 64, "gateway": format!("fd00:{third}::1")});
    let v4 = json!({"addresses": [w.range(230, 240)], "prefix": 24, "gateway": w.ip(1)});
    let cluster = w.provision_cluster(
        json!({"ipv6Config": v6, "zoneConfig": [{"zone": "edge", "ipv4Config": v4, "dnsServers": [w.ip(2)]}]}),
    );

    assert_eq!(condition(&cluster, "Ready")["status"], "True");
    assert_eq!(cluster["metadata"]["finalizers"], json!([FINALIZER]));
    assert_eq!(pool_names(&w), ["demo-edge-v4-icip", "demo-v4-icip", "demo-v6-icip"]);
    let pool = w.kube.get(&w.named("InClusterIPPool", "demo-v4-icip"));
    assert_eq!([&pool["spec"]["addresses"], &pool["spec"]["gateway"]], [&json!([w.range(20, 219)]), &json!(w.ip(1))]);
    assert_eq!(pool["metadata"]["ownerReferences"][0]["uid"], cluster["metadata"]["uid"]);
    wait_until("an Event", || !w.kube.events(&cluster).is_empty());

    w.kube.patch(&cluster, json!({"spec": {"ipv4Config": {"addresses": [w.range(20, 225)]}}})).ok();
    w.kube.wait(&pool, "the new range", |pool| pool["spec"]["addresses"] == json!([w.range(20, 225)]));
    let settled = w.kube.wait(&cluster, "conditions about the new spec", |cluster| {
        let conditions = cluster["status"]["conditions"].as_array().unwrap();
        conditions.iter().all(|condition| condition["observedGeneration"] == cluster["metadata"]["generation"])
    });
    let_the_reconciler_catch_up();
    assert_eq!(w.kube.get(&cluster), settled);
}

#[test]
fn an_external_control_plane_is_awaited_after_the_pools_are_made() {
    let w = workload();
    let cluster = w.create_cluster(external());
    let waiting = w.kube.wait_condition(&cluster, "Ready", "MissingControlPlaneEndpoint");
    assert!(!is_provisioned(&waiting));
    assert_eq!(pool_names(&w), ["demo-v4-icip"]);

    // An address from the cluster's own pool must not also go to a machine.
    w.kube
        .patch(&cluster, json!({"spec": {"controlPlaneEndpoint": {"host": w.ip(20), "port": 6443}}}))
        .warned("endpoint-in-pool");
    w.kube.wait_provisioned(&cluster);
    assert_eq!(w.kube.get(&w.named("InClusterIPPool", "demo-v4-icip"))["spec"]["excludedAddresses"], json!([w.ip(20)]));
}

#[test]
fn an_endpoint_on_the_cluster_alone_is_enough() {
    let w = workload();
    let cluster = w.create_cluster(external());
    w.kube.wait_condition(&cluster, "Ready", "MissingControlPlaneEndpoint");
    let endpoint = json!({"controlPlaneEndpoint": {"host": "api.example.com", "port": 443}});
    w.kube.patch(&w.named("Cluster", Workload::CLUSTER), json!({"spec": endpoint})).ok();
    assert_eq!(condition(&w.kube.wait_provisioned(&cluster), "Ready")["status"], "True");
}

#[test]
fn nothing_happens_before_a_cluster_owns_it() {
    let w = workload();
    let cluster = w.kube.create(&w.cluster(json!({}))).ok();
    let_the_reconciler_catch_up();
    assert!(pool_names(&w).is_empty() && !is_provisioned(&w.kube.get(&cluster)));
    w.kube.create(&w.capi_cluster(json!({}))).ok();
    w.kube.wait_provisioned(&cluster);
}

#[test]
fn a_pause_on_either_object_holds_back_changes_and_deletion() {
    let w = workload();
    let (cluster, owner) = (w.provision_cluster(json!({})), w.named("Cluster", Workload::CLUSTER));
    let pool = w.named("InClusterIPPool", "demo-v4-icip");

    w.kube.patch(&owner, json!({"spec": {"paused": true}})).ok();
    w.kube.wait_condition(&cluster, "Paused", "True");
    w.kube.patch(&cluster, json!({"spec": {"ipv4Config": {"addresses": [w.range(20, 225)]}}})).ok();
    let_the_reconciler_catch_up();
    assert_eq!(w.kube.get(&pool)["spec"]["addresses"], json!([w.range(20, 219)]));
    w.kube.patch(&owner, json!({"spec": {"paused": false}})).ok();
    w.kube.wait(&pool, "the new range", |pool| pool["spec"]["addresses"] == json!([w.range(20, 225)]));
    w.kube.wait_condition(&cluster, "Paused", "False");

    w.kube.patch(&cluster, annotated(&json!({}), "cluster.x-k8s.io/paused", "")).ok();
    w.kube.wait_condition(&cluster, "Paused", "True");
    w.kube.delete(&owner).ok();
    w.kube.wait(&cluster, "its deletion to begin", |cluster| cluster["metadata"]["deletionTimestamp"].is_string());
    let_the_reconciler_catch_up();
    assert_eq!(w.kube.get(&cluster)["metadata"]["finalizers"], json!([FINALIZER]));
    w.kube.patch(&cluster, json!({"metadata": {"annotations": null}})).ok();
    w.kube.wait_gone(&cluster);
}

#[test]
fn a_cluster_that_something_else_manages_is_left_alone() {
    let w = workload();
    w.kube.create(&w.capi_cluster(json!({}))).ok();
    let cluster = w.kube.create(&annotated(&w.cluster(json!({})), "cluster.x-k8s.io/managed-by", "k0smotron")).ok();
    w.kube.wait(&cluster, "an owner", |cluster| cluster["metadata"]["ownerReferences"].is_array());
    let_the_reconciler_catch_up();

    let cluster = w.kube.get(&cluster);
    assert_eq!([&cluster["status"], &cluster["metadata"]["finalizers"]], [&Value::Null; 2]);
    assert!(pool_names(&w).is_empty());
}

#[test]
fn the_secret_is_held_while_it_is_used_and_let_go_afterwards() {
    let w = workload();
    let cluster = w.provision_cluster(json!({}));
    let (first, second) = (w.named("Secret", "proxmox"), w.kube.create(&w.pve.secret(&w.namespace, "second")).ok());
    let is_held = |secret: &Value| {
        secret["metadata"]["finalizers"] == json!([SECRET_FINALIZER])
            && secret["metadata"]["annotations"][HELD_BY] == "demo"
            && secret["metadata"]["labels"][MOVE].is_string()
    };
    let is_free = |secret: &Value| {
        ["finalizers", "ownerReferences", "annotations", "labels"].iter().all(|part| secret["metadata"][part].is_null())
    };
    w.kube.wait(&first, "held", is_held);

    w.kube.patch(&cluster, json!({"spec": {"credentialsRef": {"name": "second"}}})).ok();
    w.kube.wait(&second, "held", is_held);
    w.kube.wait(&first, "let go", is_free);

    w.kube.delete(&w.named("Cluster", Workload::CLUSTER)).ok();
    w.kube.wait_gone(&cluster);
    w.kube.wait_gone(&w.named("InClusterIPPool", "demo-v4-icip"));
    assert!(is_free(&w.kube.get(&second)));
}

#[test]
fn a_secret_that_its_cluster_owned_is_disowned_and_held_until_the_last_cluster_goes() {
    let w = workload();
    let first = w.kube.create(&w.cluster(json!({}))).ok();
    let uid = &first["metadata"]["uid"];
    // As CAPMOX and earlier releases leave it, with a label of the user's own.
    let owner = json!({"apiVersion": first["apiVersion"], "kind": "ProxmoxCluster", "name": "demo", "uid": uid});
    let stored = json!({"ownerReferences": [owner], "finalizers": [SECRET_FINALIZER], "labels": {MOVE: ""}});
    let secret = w.kube.patch(&w.named("Secret", "proxmox"), json!({"metadata": stored})).ok();
    w.kube.create(&w.capi_cluster(json!({}))).ok();

    let other = json!({"metadata": {"name": "other", "labels": {"cluster.x-k8s.io/cluster-name": "other"}}});
    let spec = json!({"controlPlaneEndpoint": {"host": w.ip(11)}, "ipv4Config": {"addresses": [w.ip(230)]}});
    let second = w.kube.create(&merged(&w.cluster(spec), other.clone())).ok();
    w.kube.create(&merged(&w.capi_cluster(json!({"infrastructureRef": {"name": "other"}})), other)).ok();
    let held_by = |names: Value| {
        w.kube.wait(&secret, "its holders", |it| it["metadata"]["annotations"][HELD_BY] == names)["metadata"].clone()
    };
    assert_eq!(held_by(json!("demo,other"))["ownerReferences"], Value::Null);

    w.kube.delete(&w.named("Cluster", "demo")).ok();
    assert_eq!(held_by(json!("other"))["finalizers"], json!([SECRET_FINALIZER]));
    // Its finalizer is removed by hand, while it is paused.
    w.kube.patch(&second, annotated(&json!({}), "cluster.x-k8s.io/paused", "")).ok();
    w.kube.purge(&second);
    let free = held_by(Value::Null);
    assert_eq!([&free["finalizers"], &free["labels"][MOVE]], [&Value::Null, &json!("")]);
}

#[test]
fn the_secret_of_a_purged_cluster_is_let_go_though_the_first_try_fails() {
    let site = crate::support::exclusive_site(&[]);
    let w = site.workload();
    let (cluster, secret) = (w.provision_cluster(json!({})), w.named("Secret", "proxmox"));
    assert_eq!(w.kube.get(&secret)["metadata"]["finalizers"], json!([SECRET_FINALIZER]));
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["secrets"]});
    let frozen = json!({"expression": "false", "message": "the Secret is frozen"});
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [frozen]});
    let namespace = json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": w.namespace}}});
    let binding = json!({"policyName": w.namespace, "validationActions": ["Deny"], "matchResources": namespace});
    let path = |plural: &str| format!("/apis/admissionregistration.k8s.io/v1/validatingadmission{plural}");
    for (plural, spec) in [("policies", policy), ("policybindings", binding)] {
        w.kube.request("POST", &path(plural), Some(&json!({"metadata": {"name": w.namespace}, "spec": spec}))).ok();
    }
    lab::wait_until("the policy", || !w.kube.dry_run().patch(&secret, annotated(&json!({}), "any", "")).is_ok());

    w.kube.patch(&cluster, annotated(&json!({}), "cluster.x-k8s.io/paused", "")).ok();
    w.kube.purge(&cluster);
    lab::wait_until("a failed release", || site.gate.logs().contains("the Secret is frozen"));
    for plural in ["policybindings", "policies"] {
        w.kube.request("DELETE", &format!("{}/{}", path(plural), w.namespace), None).ok();
    }
    w.kube.wait(&secret, "its release", |it| it["metadata"]["finalizers"].is_null());
}

#[test]
fn a_cluster_outlasts_its_machines() {
    let w = workload();
    let cluster = w.provision_cluster(json!({}));
    let machine = w
        .kube
        .create(&merged(&w.machine("m", json!({})), json!({"metadata": {"finalizers": ["example.com/hold"]}})))
        .ok();
    w.kube.delete(&w.named("Cluster", Workload::CLUSTER)).ok();
    w.kube.wait_condition(&cluster, "Ready", "False");
    assert_eq!(w.kube.get(&w.named("Secret", "proxmox"))["metadata"]["finalizers"], json!([SECRET_FINALIZER]));
    w.kube.purge(&machine);
    w.kube.wait_gone(&cluster);
}

#[test]
fn missing_credentials_and_a_dead_proxmox_clear_by_themselves() {
    let w = workload();
    w.pve.set_down(true);
    let cluster = w.create_cluster(json!({"credentialsRef": {"name": "late"}}));
    w.kube.wait_condition(&cluster, "Ready", "CredentialsNotFound");

    w.kube.create(&w.pve.secret(&w.namespace, "late")).ok();
    assert!(!is_provisioned(&w.kube.wait_condition(&cluster, "Ready", "ProxmoxUnreachable")));

    w.pve.set_down(false);
    w.kube.wait_provisioned(&cluster);
    w.kube.wait_condition(&cluster, "Ready", "True");
}

#[test]
fn a_corrected_token_takes_effect_without_a_restart() {
    let w = workload();
    w.pve.state().token(TOKEN).secret = "rotated".into();
    w.pve.state().refusal_delay = std::time::Duration::ZERO;
    let cluster = w.create_cluster(json!({}));
    let names_the_token = |it: &Value| condition(it, "Ready")["message"].to_string().contains("refused the API token");
    assert_eq!(
        condition(&w.kube.wait(&cluster, "the refusal", names_the_token), "Ready")["reason"],
        "ProxmoxUnreachable"
    );

    w.kube.patch(&w.named("Secret", "proxmox"), json!({"stringData": {"secret": "rotated"}})).ok();
    w.kube.wait_provisioned(&cluster);
}
