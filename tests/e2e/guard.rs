//! `serve --mode guard`, on CAPMOX's own CRDs where they are beside the project, and else on schemaless ones.

use lab::{ControlPlane, Crds, StandIns, Workload, merged, named, wait_until, yaml_documents};
use serde_json::{Value, json};

use crate::support;

const CAPMOX: &str = "system:serviceaccount:capmox-system:capmox-controller-manager";

fn capmox_crds() -> Vec<Value> {
    if let Some(upstream) = lab::upstream() {
        let files = std::fs::read_dir(upstream.join("capmox/crds")).unwrap();
        return files
            .flat_map(|file| yaml_documents(&std::fs::read_to_string(file.unwrap().path()).unwrap()))
            .collect();
    }
    let crd = |kind: &str| {
        let (group, plural) = ("infrastructure.cluster.x-k8s.io", format!("{}s", kind.to_lowercase()));
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let version =
            |name: &str| json!({"name": name, "served": true, "storage": name == "v1alpha2", "schema": schema});
        let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version("v1alpha1"), version("v1alpha2")]});
        merged(&named("CustomResourceDefinition", "", &format!("{plural}.{group}")), json!({"spec": spec}))
    };
    ["ProxmoxCluster", "ProxmoxClusterTemplate", "ProxmoxMachine", "ProxmoxMachineTemplate"].map(crd).into()
}

/// The CRDs as CAPMOX 0.7 has them.
fn only_v1alpha1(mut crd: Value) -> Value {
    crd["spec"]["versions"] = json!([merged(&crd["spec"]["versions"][0], json!({"storage": true}))]);
    crd
}

fn start(crds: &[Value]) -> (Workload, lab::Proxgate, ControlPlane) {
    let plane = ControlPlane::start_with(Crds::Schemaless);
    plane.kube.install_crds(crds);
    let gate = support::launch().args(&["--mode", "guard"]).start(&plane);
    let w = Workload::new(&plane.kube, &StandIns::start(&plane.kube), "guarded", "none");
    w.roles(|roles| roles.cluster_api = false);
    w.kube.create(&w.capi_cluster(json!({}))).ok();
    (w, gate, plane)
}

#[test]
fn it_refuses_and_audits_beside_capmox_and_leaves_no_trace() {
    let (w, gate, plane) = start(&capmox_crds());
    let crd = named("CustomResourceDefinition", "", "proxmoxmachines.infrastructure.cluster.x-k8s.io");
    assert_eq!(w.kube.get(&crd)["spec"]["conversion"]["strategy"], "None");
    w.kube.create(&w.cluster(json!({"dnsServers": ["nowhere"]}))).denied("dns-server-invalid", "spec.dnsServers[0]");
    let cluster = w.kube.create(&w.cluster(json!({"allowedNodes": ["pve1", "pve2"]}))).clean();
    w.kube
        .create(&w.template("t", json!({"storage": "cehp"})))
        .denied("storage-not-found", "spec.template.spec.storage");
    w.kube
        .create(&w.template("t", json!({"storage": "local-lvm"})))
        .denied("capmox-local-clone", "spec.template.spec.storage");
    let gap = json!({"network": {"networkDevices": [{"name": "net1", "bridge": "vmbr1"}]}});
    w.kube.create(&w.template("t", gap)).denied("capmox-refuses", "spec.template.spec.network.networkDevices[0].name");
    let template = w.kube.create(&w.template("t", json!({"storage": "nas"}))).clean();

    // CAPMOX writes a machine's identity again on every pass, and it can change.
    let id =
        |digit: &str| json!({"spec": {"providerID": format!("proxmox://00000000-0000-0000-0000-00000000000{digit}")}});
    let machine = w.kube.create(&merged(&w.machine("m", json!({"virtualMachineID": 123})), id("1"))).ok();
    w.kube.patch(&machine, id("2")).denied("machine-identity-changed", "spec.providerID");
    plane
        .kubectl(&["create", "clusterrolebinding", "capmox", "--clusterrole=cluster-admin", "--user", CAPMOX], "")
        .ok();
    wait_until("CAPMOX's write", || w.kube.as_user(CAPMOX).patch(&machine, id("2")).is_ok());

    w.pve.state().storages.remove("nas");
    wait_until("the audit's Event", || {
        w.kube.events(&template).iter().any(|event| event["message"].to_string().contains("[storage-not-found]"))
    });
    assert_eq!(gate.metric("proxgate_audit_findings", &[r#"rule="storage-not-found""#]), 1.0);

    for stored in [&cluster, &template] {
        assert_eq!(&w.kube.get(stored), stored);
    }
    assert!(w.kube.get(&w.named("Secret", "proxmox"))["metadata"]["finalizers"].is_null());
    assert!(w.list("InClusterIPPool").is_empty() && w.pve.calls_to("WRITE").is_empty());
    gate.kill();
    w.kube.create(&w.template("unguarded", json!({"storage": "cehp"}))).ok();
}

#[test]
fn it_guards_capmox_0_7() {
    let (w, _gate, _plane) = start(&capmox_crds().into_iter().map(only_v1alpha1).collect::<Vec<_>>());
    let old = |object: Value| merged(&object, json!({"apiVersion": support::V1ALPHA1}));
    let template = |bridge: &str| {
        old(w.template("t", json!({"network": {"networkDevices": null, "default": {"bridge": bridge}}})))
    };
    w.kube.create(&old(w.cluster(json!({})))).clean();
    w.kube.create(&template("vmbr7")).denied("bridge-not-found", "spec.template.spec.network.default.bridge");
    let pool = json!({"apiGroup": "ipam.cluster.x-k8s.io", "kind": "InClusterIPPool", "name": "other"});
    let gap = json!({"network": {"additionalDevices": [{"name": "net2", "bridge": "vmbr1", "ipv4PoolRef": pool}]}});
    let with_gap = merged(&template("vmbr0"), json!({"spec": {"template": {"spec": gap}}}));
    w.kube.dry_run().create(&with_gap).warned("capmox-refuses");
    w.kube.create(&template("vmbr0")).clean();
}
