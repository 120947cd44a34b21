//! Whole clusters at the webhook and in the audit: faults between objects, and topologies.

use lab::{Crds, Workload, condition, merged, text, wait_until, yaml_documents};
use serde_json::{Value, json};

use crate::support;

const WAIVE: &str = "proxgate.cluster.x-k8s.io/waive";

/// The objects of an example, in the workload's namespace and subnet.
fn example(w: &Workload, file: &str) -> Vec<Value> {
    let path = lab::project_root().join("examples/manifests").join(file);
    let manifests = std::fs::read_to_string(path).unwrap().replace("10.10.0.", &format!("{}.", w.subnet));
    let place = json!({"metadata": {"namespace": w.namespace}});
    yaml_documents(&manifests).iter().map(|object| merged(object, place.clone())).collect()
}

/// A workload with the example's class, in which nothing makes a topology's objects.
fn with_class() -> Workload {
    let w = support::workload();
    w.roles(|roles| roles.cluster_api = false);
    example(&w, "class.yaml").iter().for_each(|object| drop(w.kube.create(object).ok()));
    w
}

fn tenant(w: &Workload, name: &str, endpoint: u8, (first, last): (u8, u8)) -> Value {
    let variables =
        json!([{"name": "endpoint", "value": w.ip(endpoint)}, {"name": "range", "value": w.range(first, last)}]);
    let topology = json!({"classRef": {"name": "tenant"}, "version": "v1.34.3", "controlPlane": {"replicas": 3}, "variables": variables});
    merged(&w.named("Cluster", name), json!({"spec": {"topology": topology}}))
}

#[test]
fn a_topology_is_denied_at_its_variable_unless_it_is_waived_moved_or_left_alone() {
    let w = with_class();
    let (dry, faulty) = (w.kube.dry_run(), tenant(&w, "amber", 25, (20, 29)));
    let told = dry.create(&faulty).denied("endpoint-in-pool", "spec.topology.variables[0].value");
    assert!(told.contains(r#"from the variable "endpoint""#), "{told}");
    dry.create(&tenant(&w, "amber", 10, (20, 29))).clean();
    dry.create(&support::annotated(&faulty, WAIVE, "endpoint-in-pool")).warned("endpoint-in-pool");

    let reply = w.kube.create(&merged(&faulty, json!({"spec": {"paused": true}})));
    reply.warned("endpoint-in-pool");
    let stored = reply.ok();
    w.kube.patch(&stored, json!({"spec": {"paused": false}})).clean();
    w.kube.patch(&stored, json!({"spec": {"topology": {"controlPlane": {"replicas": 5}}}})).ok();
    let mut variables = faulty["spec"]["topology"]["variables"].clone();
    variables.as_array_mut().unwrap().push(json!({"name": "storage", "value": "cehp"}));
    w.kube
        .patch(&stored, json!({"spec": {"topology": {"variables": variables}}}))
        .denied("storage-not-found", "spec.topology.variables[2].value");
}

#[test]
fn a_topology_holds_its_addresses_until_its_proxmox_cluster_does() {
    let w = with_class();
    let amber =
        w.kube.create(&support::annotated(&tenant(&w, "amber", 10, (20, 29)), WAIVE, "dns-server-invalid")).ok();
    let (dry, blue) = (w.kube.dry_run(), tenant(&w, "blue", 10, (30, 39)));
    wait_until("the expansion", || !dry.create(&blue).is_ok());
    let told = dry.create(&blue).denied("endpoint-taken", "spec.topology.variables[0].value");
    assert!(told.contains(&format!("Cluster {}/amber)", w.namespace)), "{told}");
    dry.create(&w.cluster(json!({}))).denied("pool-overlap", "spec.ipv4Config.addresses");

    // As Cluster API makes it: under another name, with no owner, and without the Cluster's annotations.
    let labels = json!({"cluster.x-k8s.io/cluster-name": "amber", "topology.cluster.x-k8s.io/owned": ""});
    let spec = json!({"ipv4Config": {"addresses": [w.range(20, 29)]}, "dnsServers": ["waived"]});
    let made = merged(&w.cluster(spec), json!({"metadata": {"name": "amber-b7x2k", "labels": labels}}));
    let reply = w.kube.create(&made);
    assert!(reply.mentions("dns-server-invalid") && !reply.mentions("pool-overlap"), "{reply}");
    reply.ok();
    wait_until("the watch", || dry.create(&blue).to_string().contains("amber-b7x2k"));
    let variables = tenant(&w, "amber", 10, (20, 28))["spec"]["topology"]["variables"].clone();
    w.kube.patch(&amber, json!({"spec": {"topology": {"variables": variables}}})).clean();
}

#[test]
fn a_control_plane_that_is_installed_later_is_reviewed_and_audited() {
    let site = support::site();
    let group = "controlplane.cluster.x-k8s.io";
    site.plane.kube.install_crds(&[Crds::schemaless(group, "TalosControlPlane", &["v1alpha3"])]);
    let w = support::workload();
    let reference = json!({"apiGroup": group, "kind": "TalosControlPlane", "name": "talos"});
    w.kube.create(&w.capi_cluster(json!({"controlPlaneRef": reference}))).ok();
    let cluster = w.kube.create(&w.cluster(json!({}))).ok();

    let patch = format!("machine: {{token: hunter2, network: {{interfaces: [{{vip: {{ip: {}}}}}]}}}}", w.ip(9));
    let plane = json!({
        "apiVersion": format!("{group}/v1alpha3"), "kind": "TalosControlPlane",
        "metadata": {"name": "talos", "namespace": w.namespace},
        "spec": {
            "infrastructureTemplate": {"kind": "ProxmoxMachineTemplate", "name": "nowhere"},
            "controlPlaneConfig": {"controlplane": {"strategicPatches": [patch]}},
        },
    });
    wait_until("the watches", || w.kube.dry_run().create(&plane).mentions("vip-mismatch"));
    let reply = w.kube.create(&plane);
    let told = reply.warned("vip-mismatch");
    assert!(told.starts_with("spec.controlPlaneConfig.controlplane.strategicPatches[0]:"), "{told}");
    assert!(!reply.mentions("reference-broken") && !reply.to_string().contains("hunter2"), "{reply}");
    // The webhook is not called for a field that no rule reads.
    w.kube.patch(&plane, json!({"spec": {"unread": true}})).clean();

    let says = |cluster: &Value, words: &str| text(&condition(cluster, "Validated")["message"]).contains(words);
    let broken = "TalosControlPlane talos spec.infrastructureTemplate.name: [reference-broken]";
    let audited = w.kube.wait(&cluster, "the broken reference", |cluster| says(cluster, broken));
    assert!(says(&audited, "[vip-mismatch]") && condition(&audited, "Validated")["status"] == "True", "{audited}");
    w.kube.create(&w.template("nowhere", json!({}))).ok();
    w.kube.wait(&cluster, "the mended reference", |cluster| !says(cluster, broken));
}

#[test]
fn a_dry_run_says_when_it_could_not_tie_a_template_to_a_proxmox() {
    let w = support::workload();
    let told = w.kube.dry_run().create(&w.template("t", json!({}))).warned("proxmox-unreachable");
    assert!(told.contains("check --live"), "{told}");
}
