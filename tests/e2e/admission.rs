//! What the API server answers when it has asked our webhooks.

use lab::{Reply, Workload, merged, wait_for};
use serde_json::{Value, json};

use crate::support::{V1ALPHA1, annotated, exclusive_site, site, workload};

const WAIVE: &str = "proxgate.cluster.x-k8s.io/waive";

fn try_create(w: &Workload, object: &Value) -> Reply {
    w.kube.dry_run().create(object)
}

fn old_template(w: &Workload, network: Value) -> Value {
    let template = w.template("old", json!({}));
    let mut template = merged(&template, json!({"apiVersion": V1ALPHA1}));
    template["spec"]["template"]["spec"]["network"] = network;
    template
}

#[test]
fn a_cluster_is_refused_with_rule_and_field_in_either_version() {
    let w = workload();
    let pool = |change: Value| json!({"ipv4Config": change});
    let cases = [
        (json!({"externalManagedControlPlane": true}), "endpoint-conflict", "spec.controlPlaneEndpoint"),
        (json!({"controlPlaneEndpoint": null}), "endpoint-missing", "spec.controlPlaneEndpoint"),
        (
            json!({"controlPlaneEndpoint": {"host": "https://api"}}),
            "endpoint-invalid",
            "spec.controlPlaneEndpoint.host",
        ),
        (json!({"controlPlaneEndpoint": {"host": w.ip(30)}}), "endpoint-in-pool", "spec.controlPlaneEndpoint.host"),
        (
            pool(json!({"addresses": [w.ip(20), w.range(40, 30)]})),
            "pool-address-invalid",
            "spec.ipv4Config.addresses[1]",
        ),
        (pool(json!({"addresses": ["2001:db8::/64"]})), "pool-family-mismatch", "spec.ipv4Config.addresses[0]"),
        (pool(json!({"prefix": 64})), "pool-prefix-invalid", "spec.ipv4Config.prefix"),
        (pool(json!({"gateway": "router"})), "pool-gateway-invalid", "spec.ipv4Config.gateway"),
        (pool(json!({"addresses": [w.ip(1)]})), "pool-empty", "spec.ipv4Config.addresses"),
        (json!({"dnsServers": [w.ip(2), "resolver"]}), "dns-server-invalid", "spec.dnsServers[1]"),
    ];
    try_create(&w, &w.cluster(json!({}))).clean();
    for (spec, rule, field) in cases {
        let cluster = w.cluster(spec);
        try_create(&w, &cluster).denied(rule, field);
        try_create(&w, &merged(&cluster, json!({"apiVersion": V1ALPHA1}))).denied(rule, field);
    }
}

#[test]
fn a_field_is_spelled_as_in_the_version_that_was_sent() {
    let w = workload();
    let new =
        w.template("new", json!({"network": {"networkDevices": [{"name": "net0", "bridge": "vmbr0", "mtu": 900}]}}));
    try_create(&w, &new).denied("nic-mtu-invalid", "spec.template.spec.network.networkDevices[0].mtu");

    let pool = json!({"apiGroup": "ipam.cluster.x-k8s.io", "kind": "InClusterIPPool", "name": "storage"});
    let second = json!({"name": "net1", "bridge": "vmbr1", "mtu": 800, "ipv4PoolRef": pool});
    let reply = try_create(
        &w,
        &old_template(&w, json!({"default": {"bridge": "vmbr0", "mtu": 900}, "additionalDevices": [second]})),
    );
    reply.denied("nic-mtu-invalid", "spec.template.spec.network.default.mtu");
    reply.denied("nic-mtu-invalid", "spec.template.spec.network.additionalDevices[0].mtu");
}

#[test]
fn kubectl_shows_every_fault_with_its_value() {
    let w = workload();
    let spec =
        json!({"externalManagedControlPlane": true, "ipv4Config": {"gateway": "router"}, "dnsServers": ["resolver"]});
    let output = site().plane.kubectl(&["create", "-f", "-"], &w.cluster(spec).to_string());
    assert!(!output.success);
    for words in [
        ["spec.controlPlaneEndpoint:", "[endpoint-conflict]", &w.ip(10)],
        ["spec.ipv4Config.gateway", "[pool-gateway-invalid]", "router"],
        ["spec.dnsServers[0]", "[dns-server-invalid]", "resolver"],
    ] {
        assert!(output.stderr.lines().any(|line| words.iter().all(|word| line.contains(word))), "{words:?}:\n{output}");
    }
}

#[test]
fn defaults_fill_only_what_is_unset() {
    let w = workload();
    let port = |port: Value| try_create(&w, &w.cluster(json!({"controlPlaneEndpoint": {"port": port}}))).ok();
    assert_eq!(port(Value::Null)["spec"]["controlPlaneEndpoint"]["port"], 6443);
    assert_eq!(port(json!(443))["spec"]["controlPlaneEndpoint"]["port"], 443);

    let machine = try_create(&w, &w.machine("m", json!({"snippetStorage": {"name": "seeds"}}))).ok();
    assert_eq!(machine["spec"]["snippetStorage"]["path"], "/var/lib/vz/seeds");
    assert_eq!(machine["spec"]["network"]["networkDevices"][0]["defaultIPv4"], true);

    let nics = json!([{"name": "net0", "bridge": "vmbr0", "defaultIPv4": false}]);
    let machine = try_create(&w, &w.machine("m", json!({"network": {"networkDevices": nics}}))).ok();
    assert_eq!(machine["spec"]["network"]["networkDevices"][0]["defaultIPv4"], false);
}

#[test]
fn defaulting_leaves_wrong_types_for_the_schema_to_name() {
    let w = workload();
    for (object, field) in [
        (w.machine("m", json!({"network": {"networkDevices": "net0"}})), "spec.network.networkDevices"),
        (w.machine("m", json!({"snippetStorage": {"name": 7}})), "spec.snippetStorage.name"),
        (w.cluster(json!({"controlPlaneEndpoint": "api:6443"})), "spec.controlPlaneEndpoint"),
    ] {
        let reply = try_create(&w, &object);
        assert!(
            reply.causes().iter().any(|cause| cause.field == field && cause.message.contains("must be of type")),
            "{reply}"
        );
    }
}

#[test]
fn a_waiver_turns_its_rule_into_a_warning_and_no_other() {
    let w = workload();
    let waived = |spec| annotated(&w.cluster(spec), WAIVE, "dns-server-invalid");
    try_create(&w, &waived(json!({"dnsServers": ["resolver"]}))).warned("dns-server-invalid");
    try_create(&w, &waived(json!({"ipv4Config": {"gateway": "router"}})))
        .denied("pool-gateway-invalid", "spec.ipv4Config.gateway");
    try_create(&w, &annotated(&w.cluster(json!({})), WAIVE, "pool-overlaps")).warned("waiver-unknown");

    let escaping = w.machine("m", json!({"snippetStorage": {"name": "seeds", "path": "/etc"}}));
    try_create(&w, &annotated(&escaping, WAIVE, "snippet-path-unsafe"))
        .denied("snippet-path-unsafe", "spec.snippetStorage.path");
}

#[test]
fn the_waiver_of_a_template_covers_what_cluster_api_clones_from_it() {
    let w = workload();
    let spec = json!({"network": {"networkDevices": [{"name": "net0", "bridge": "vmbr0", "mtu": 900}]}});
    w.kube.create(&w.capi_cluster(json!({}))).ok();
    w.kube.create(&annotated(&w.template("workers", spec.clone()), WAIVE, "nic-mtu-invalid")).warned("nic-mtu-invalid");
    w.kube.create(&w.deployment("workers", json!({"replicas": 1}))).ok();

    let clone = wait_for("the clone", || w.list("ProxmoxMachine").pop());
    assert_eq!(clone["spec"]["network"]["networkDevices"][0]["mtu"], 900);
    try_create(&w, &w.machine("by-hand", spec)).denied("nic-mtu-invalid", "spec.network.networkDevices[0].mtu");
}

#[test]
fn the_operator_sets_levels_and_sources_of_credentials() {
    let config = tempfile::NamedTempFile::new().unwrap();
    let rules = "{dns-server-invalid: warn, endpoint-in-pool: 'off', pool-gateway-unreachable: deny}";
    std::fs::write(&config, format!("rules: {rules}\ncredentials: [region, secret]\n")).unwrap();
    let site = exclusive_site(&["--config", config.path().to_str().unwrap()]);
    let w = site.workload();

    let create = |spec| try_create(&w, &w.cluster(spec));
    create(json!({"dnsServers": ["resolver"]})).warned("dns-server-invalid");
    create(json!({"controlPlaneEndpoint": {"host": w.ip(30)}})).clean();
    create(json!({"ipv4Config": {"gateway": "198.51.100.1"}}))
        .denied("pool-gateway-unreachable", "spec.ipv4Config.gateway");
    create(json!({"credentialsRef": {"namespace": "default"}})).denied("credentials-forbidden", "spec.credentialsRef");
}

#[test]
fn an_update_is_refused_only_for_a_new_fault() {
    let w = workload();
    let cluster = annotated(&w.cluster(json!({"dnsServers": ["resolver"]})), WAIVE, "dns-server-invalid");
    w.kube.create(&merged(&cluster, json!({"metadata": {"finalizers": ["example.com/hold"]}}))).ok();
    let servers = |servers: Value| {
        w.kube.patch(&cluster, json!({"metadata": {"annotations": null}, "spec": {"dnsServers": servers}}))
    };

    servers(json!([w.ip(2), "resolver"])).ok();
    let reply = servers(json!(["resolver", "another"]));
    reply.denied("dns-server-invalid", "spec.dnsServers[1]");
    assert_eq!(reply.causes().len(), 1, "{reply}");

    w.kube.delete(&cluster).ok();
    w.kube.patch(&cluster, json!({"metadata": {"finalizers": null}})).ok();
    w.kube.wait_gone(&cluster);
}

#[test]
fn a_template_is_frozen_except_in_the_dry_run_of_a_cluster_class() {
    let w = workload();
    let template = w.kube.create(&w.template("workers", json!({"numCores": 2}))).ok();
    let edit = json!({"spec": {"template": {"spec": {"numCores": 8}}}});
    let trial = annotated(&edit, "topology.cluster.x-k8s.io/dry-run", "");
    let field = "spec.template.spec.numCores";

    w.kube.patch(&template, json!({"metadata": {"labels": {"team": "blue"}}})).ok();
    w.kube.dry_run().patch(&template, edit).denied("template-changed", field);
    w.kube.patch(&template, trial.clone()).denied("template-changed", field);
    w.kube.dry_run().patch(&template, trial).ok();
}

#[test]
fn what_is_moved_or_restored_is_refused_only_to_guard_access() {
    let w = workload();
    let owner = json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "name": "demo", "uid": "1"});
    let faulty = w.cluster(json!({"externalManagedControlPlane": true, "dnsServers": ["resolver"]}));
    try_create(&w, &faulty).denied("endpoint-conflict", "spec.controlPlaneEndpoint");
    for sign in [
        json!({"finalizers": ["proxmoxcluster.infrastructure.cluster.x-k8s.io"]}),
        json!({"ownerReferences": [owner]}),
        json!({"labels": {"velero.io/restore-name": "monday"}}),
    ] {
        try_create(&w, &merged(&faulty, json!({"metadata": sign}))).warned("dns-server-invalid");
    }

    let escaping = w.machine("m", json!({"snippetStorage": {"name": "seeds", "path": "/etc"}}));
    let restored = merged(&escaping, json!({"metadata": {"labels": {"velero.io/restore-name": "monday"}}}));
    try_create(&w, &restored).denied("snippet-path-unsafe", "spec.snippetStorage.path");

    // A template has no sign of its own, but its Cluster arrives first, and paused.
    let template = w.template("workers", json!({"disks": {"bootVolume": {"disk": "sda", "sizeGb": 30}}}));
    try_create(&w, &template).denied("disk-name-invalid", "spec.template.spec.disks.bootVolume.disk");
    w.kube.create(&w.capi_cluster(json!({"paused": true}))).ok();
    try_create(&w, &template).warned("disk-name-invalid");
}

#[test]
fn a_malformed_or_oversized_review_is_refused_and_harms_nobody() {
    let w = workload();
    let bodies: [(Vec<u8>, u16); 5] = [
        (Vec::new(), 400),
        (b"{\"request\": ".to_vec(), 400),
        (br#"{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}"#.to_vec(), 400),
        (b"[".repeat(100_000), 400),
        (b" ".repeat(8 << 20), 413),
    ];
    for (body, expected) in bodies {
        let (status, text) = site().gate.review(body);
        assert!(status == expected && !text.is_empty(), "expected {expected} with a reason, got {status} {text}");
    }
    try_create(&w, &w.cluster(json!({"dnsServers": ["resolver"]}))).denied("dns-server-invalid", "spec.dnsServers[0]");
}
