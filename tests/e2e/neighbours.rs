//! Rules that look at other objects, and the audit of what is stored.

use lab::{ControlPlane, Crds, Kube, Site, condition, merged, named, wait_until};
use serde_json::{Value, json};

use crate::support;

fn called(object: &Value, name: &str) -> Value {
    merged(object, json!({"metadata": {"name": name, "labels": {"cluster.x-k8s.io/cluster-name": name}}}))
}

/// A user who may create our objects in one namespace, and read nothing.
fn tenant(kube: &Kube, namespace: &str) -> Kube {
    let user = format!("tenant-{namespace}");
    let rule = json!({"apiGroups": ["infrastructure.cluster.x-k8s.io"], "resources": ["*"], "verbs": ["create"]});
    let rbac = |kind: &str| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": "tenant", "namespace": namespace}});
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "tenant"},
        "subjects": [{"kind": "User", "name": user}],
    });
    kube.create(&merged(&rbac("Role"), json!({"rules": [rule]}))).ok();
    kube.create(&merged(&rbac("RoleBinding"), binding)).ok();
    let tenant = kube.as_user(&user).dry_run();
    wait_until("the tenant's role", || tenant.create(&named("ProxmoxCluster", namespace, "probe")).code != 403);
    tenant
}

#[test]
fn a_neighbour_is_denied_at_once_and_named_only_to_who_may_read_it() {
    let (first, second) = (support::workload(), support::workload());
    let tenant = tenant(&second.kube, &second.namespace);
    second.kube.create(&first.pve.secret(&second.namespace, "same")).ok();
    let neighbour = first.kube.create(&called(&first.cluster(json!({})), "confidential")).ok();
    let pool = json!({"addresses": [first.range(219, 230)], "gateway": first.ip(1)});
    let overlapping = second.cluster(json!({"ipv4Config": pool, "credentialsRef": {"name": "same"}}));

    let as_administrator = second.kube.dry_run();
    wait_until("the watch", || !as_administrator.create(&overlapping).is_ok());
    let told = as_administrator.create(&overlapping).denied("pool-overlap", "spec.ipv4Config.addresses");
    assert!(told.contains(&first.ip(219)) && told.contains("confidential"), "{told}");
    let reply = tenant.create(&overlapping);
    reply.denied("pool-overlap", "spec.ipv4Config.addresses");
    assert!(!reply.to_string().contains("confidential") && !reply.to_string().contains(&first.namespace), "{reply}");

    let elsewhere = merged(&overlapping, json!({"spec": {"credentialsRef": {"name": "proxmox"}}}));
    as_administrator.create(&elsewhere).warned("pool-overlap");
    // No wait: a denial is confirmed with the API server before it is given.
    first.kube.purge(&neighbour);
    as_administrator.create(&overlapping).clean();
}

#[test]
fn a_foreign_secret_is_refused_before_anything_is_fetched() {
    let (owner, borrower) = (support::workload(), support::workload());
    let borrowing =
        borrower.cluster(json!({"credentialsRef": {"namespace": owner.namespace}, "allowedNodes": ["pve9"]}));
    let reply = tenant(&borrower.kube, &borrower.namespace).create(&borrowing);
    reply.denied("credentials-forbidden", "spec.credentialsRef.namespace");
    assert!(!reply.mentions("node-unknown") && owner.pve.calls().is_empty(), "{reply}");
    borrower.kube.dry_run().create(&borrowing).denied("node-unknown", "spec.allowedNodes[0]");
}

#[test]
fn other_projects_kinds_get_warnings_only() {
    let w = support::workload();
    w.roles(|roles| roles.cluster_api = false);
    w.create_cluster(json!({"ipv4Config": {"addresses": [w.range(20, 22)]}}));
    w.kube.create(&w.template("md", json!({}))).ok();
    let dry = w.kube.dry_run();
    wait_until("the watch", || dry.create(&w.deployment("md", json!({"replicas": 3}))).mentions("pool-too-small"));
    let warning = dry.create(&w.deployment("md", json!({"replicas": 3}))).warned("pool-too-small");
    assert!(warning.contains("spec.replicas") && warning.contains("3 addresses"), "{warning}");
    assert!(!dry.create(&w.deployment("md", json!({"replicas": 2}))).mentions("pool-too-small"));

    let pool = w.object("InClusterIPPool", "mine", json!({"addresses": [w.range(5, 20)], "prefix": 24}));
    let reply = dry.create(&pool);
    assert!(reply.warned("pool-overlap").contains(&w.ip(20)) && reply.warned("endpoint-taken").contains(&w.ip(10)));
}

#[test]
fn the_audit_follows_a_storage_that_goes_and_returns() {
    let (w, gate) = support::site().workload_with_reconciler(support::launch());
    w.provision_cluster(json!({}));
    let template = w.kube.create(&w.template("t", json!({"storage": "nas"}))).clean();
    w.kube.wait_condition(&template, "Validated", "Valid");
    let counted = || gate.metric("proxgate_audit_findings", &[r#"rule="storage-not-found""#]);

    let nas = w.pve.state().storages.remove("nas").unwrap();
    let audited = w.kube.wait_condition(&template, "Validated", "False");
    let message = condition(&audited, "Validated")["message"].to_string();
    assert!(message.contains("spec.template.spec.storage: [storage-not-found]"), "{message}");
    assert_eq!(counted(), 1.0);

    w.pve.state().storages.insert("nas".into(), nas);
    w.kube.wait_condition(&template, "Validated", "Valid");
    let mut reasons: Vec<_> = w.kube.events(&template).iter().map(|event| event["reason"].to_string()).collect();
    reasons.sort();
    assert_eq!((reasons, counted()), (vec![r#""Invalid""#.to_owned(), r#""Valid""#.to_owned()], 0.0));
}

#[test]
fn of_two_clusters_that_raced_past_the_webhook_the_younger_is_held_back() {
    let w = support::workload();
    let elder = w.provision_cluster(json!({}));
    let waived = support::annotated(
        &w.cluster(json!({"controlPlaneEndpoint": {"host": w.ip(11)}})),
        "proxgate.cluster.x-k8s.io/waive",
        "pool-overlap",
    );
    let younger = w.kube.create(&called(&waived, "younger")).ok();
    w.kube.patch(&younger, json!({"metadata": {"annotations": null}})).warned("pool-overlap");
    w.kube.create(&called(&w.capi_cluster(json!({"infrastructureRef": {"name": "younger"}})), "younger")).ok();

    let held = w.kube.wait_condition(&younger, "Ready", "ValidationFailed");
    assert!(condition(&held, "Ready")["message"].to_string().contains("[pool-overlap]"));
    assert_eq!(w.list("InClusterIPPool").len(), 1);
    let elder = w.kube.wait_condition(&elder, "Validated", "ValidWithWarnings");
    assert_eq!(condition(&elder, "Ready")["status"], "True");

    w.kube.patch(&younger, json!({"spec": {"ipv4Config": {"addresses": [w.range(220, 230)]}}})).clean();
    w.kube.wait_provisioned(&younger);
    w.kube.wait_condition(&elder, "Validated", "Valid");
}

#[test]
fn crds_may_be_old_or_absent_or_come_later() {
    let plane = ControlPlane::start_with(Crds::Absent);
    let config = plane.write_file("config.yaml", "credentials: [secret]");
    let gate = support::launch().args(&["--config", config.to_str().unwrap()]).start(&plane);
    let site = Site { stand_ins: lab::StandIns::start(&plane.kube), gate, plane };
    let (w, dry) = (site.workload(), site.plane.kube.dry_run());
    w.roles(|roles| (roles.cluster_api, roles.ipam) = (false, false));
    let cluster = w.cluster(json!({}));
    wait_until("discovery", || dry.create(&cluster).mentions("ipam-missing"));
    dry.create(&w.cluster(json!({"credentialsRef": null}))).denied("credentials-forbidden", "spec.credentialsRef");

    w.kube.install_crds(&Crds::V1beta1Only.definitions());
    let old = |object: Value| merged(&object, json!({"apiVersion": "cluster.x-k8s.io/v1beta1"}));
    let network = json!({"clusterNetwork": {"pods": {"cidrBlocks": ["10.0.0.0/8"]}}});
    let owner = w.kube.create(&old(w.capi_cluster(network))).ok();
    wait_until("the new kinds to be watched", || {
        let reply = dry.create(&cluster);
        reply.mentions("pool-in-cluster-network") && !reply.mentions("ipam-missing")
    });
    let reference =
        json!({"apiVersion": owner["apiVersion"], "kind": "Cluster", "name": "demo", "uid": owner["metadata"]["uid"]});
    w.kube.create(&merged(&cluster, json!({"metadata": {"ownerReferences": [reference]}}))).ok();
    w.kube.wait_provisioned(&cluster);

    // Admission lets nobody past the allowed sources, so the reconciler's own check is reached with the webhook away.
    w.kube.purge(&named("ValidatingWebhookConfiguration", "", "proxgate"));
    wait_until("the webhook to go", || w.kube.patch(&cluster, json!({"spec": {"credentialsRef": null}})).is_ok());
    let held = w.kube.wait_condition(&cluster, "Ready", "ValidationFailed");
    assert!(condition(&held, "Ready")["message"].to_string().contains("[credentials-forbidden]"));
}

#[test]
fn a_spec_that_comes_in_the_annotation_of_conversion_is_reviewed_too() {
    let w = support::workload();
    w.kube.create(&w.cluster(json!({}))).ok();
    w.kube.create(&w.machine("a", json!({}))).ok();
    let cases = [
        ("ProxmoxCluster", "demo", json!({"providerIDFormat": [null, "Region"]}), "provider-id-needs-region"),
        (
            "ProxmoxMachine",
            "a",
            json!({"snippetStorage": [null, {"name": "seeds", "path": "/etc"}]}),
            "snippet-path-unsafe",
        ),
    ];
    for (kind, name, swap, rule) in cases {
        let kept = json!({"v1": [{"at": ["spec"], "swap": swap}]}).to_string();
        let patch = support::annotated(&json!({}), "proxgate.cluster.x-k8s.io/v1alpha2", &kept);
        let (version, plural) = (support::V1ALPHA1, kind.to_lowercase() + "s");
        let path = format!("/apis/{version}/namespaces/{}/{plural}/{name}?fieldManager=proxgate", w.namespace);
        let field = if kind == "ProxmoxCluster" { "spec.providerIDFormat" } else { "spec.snippetStorage.path" };
        w.kube.request("PATCH", &path, Some(&patch)).denied(rule, field);
    }
}
