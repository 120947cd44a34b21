use lab::proxmox::TOKEN;
use lab::{condition, merged, name, named};
use serde_json::{Value, json};

use super::{cluster_in_a_region, message, vms_on};
use crate::support::{launch, site, workload};

#[test]
fn a_region_reports_what_its_token_sees_and_fails_over() {
    let w = workload();
    let spare = w.pve.endpoint_on("pve2");
    w.pve.state().token(TOKEN).revoke("VM.Migrate");
    w.pve.state().node("pve3").hastate = Some("maintenance".into());
    w.pve.set_down(true);
    let spec = json!({"credentialsRef": {"name": "proxmox", "namespace": w.namespace}, "allowedNamespaces": {}});
    let region = w.kube.create(&w.object("ProxmoxRegion", &w.namespace, spec)).ok();
    w.kube.wait_condition(&region, "Ready", "ProxmoxUnreachable");

    w.kube.patch(&region, json!({"spec": {"endpoints": [spare.url]}})).ok();
    let status = &w.kube.wait_condition(&region, "Ready", "True")["status"];
    assert_eq!((&status["version"], &status["missingPrivileges"]), (&json!("9.1.1"), &json!(["VM.Migrate on /vms"])));
    let states: Vec<_> = status["nodes"].as_array().unwrap().iter().map(|node| &node["state"]).collect();
    assert_eq!(states, ["online", "online", "maintenance"]);

    w.provision_cluster(json!({"credentialsRef": null, "region": w.namespace}));
    w.create_machine("worker", json!({}));
    w.wait_machines(1);
    assert_eq!(vms_on(&w.pve, ""), ["worker"]);
}

#[test]
fn a_region_holds_its_secret_and_outlasts_its_machines() {
    let w = workload();
    let (region, pve) = cluster_in_a_region(&w);
    let (region, secret) = (w.named("ProxmoxRegion", &region), w.named("Secret", "east"));
    // `clusterctl move` takes what a region owns.
    let held =
        w.kube.wait(&secret, "an owner", |secret| secret["metadata"]["ownerReferences"][0]["name"] == name(&region));
    assert!(held["metadata"]["finalizers"].is_array());
    w.create_machine("worker", json!({}));
    w.wait_machines(1);

    w.kube.delete(&region).ok();
    assert!(message(&w.kube.wait_condition(&region, "Ready", "InUse"), "Ready").contains("worker"));
    w.delete_machine("worker");
    w.kube.wait_gone(&region);
    assert!(vms_on(&pve, "").is_empty());
    let left = &w.kube.get(&secret)["metadata"];
    assert_eq!([&left["ownerReferences"], &left["finalizers"], &left["deletionTimestamp"]], [&Value::Null; 3]);
}

#[test]
fn a_region_and_its_secret_travel_with_a_move() {
    let (w, gate) = site().workload_with_reconciler(launch());
    let (region, _pve) = w.create_region("east");
    let region = w.kube.wait_condition(&w.named("ProxmoxRegion", &region), "Ready", "True");

    // `clusterctl move` takes the objects of a CRD with these labels, and whatever they own.
    let crd = w.kube.get(&named("CustomResourceDefinition", "", "proxmoxregions.infrastructure.cluster.x-k8s.io"));
    for label in ["clusterctl.cluster.x-k8s.io", "clusterctl.cluster.x-k8s.io/move-hierarchy"] {
        assert!(crd["metadata"]["labels"][label].is_string(), "{label}");
    }
    let mut owned = w.list("Secret");
    owned.retain(|secret| secret["metadata"]["ownerReferences"][0]["uid"] == region["metadata"]["uid"]);
    let [secret] = &owned[..] else { panic!("the region owns {} Secrets", owned.len()) };

    // The target has neither object, and has never seen the credentials.
    gate.kill();
    [secret, &region].into_iter().for_each(|object| w.kube.purge(object));
    gate.restart();
    let anew = |object| merged(object, json!({"metadata": {"uid": null, "resourceVersion": null}, "status": null}));
    let moved = w.kube.wait_condition(&w.kube.create(&anew(&region)).ok(), "Ready", "CredentialsNotFound");
    let mut secret = anew(secret);
    secret["metadata"]["ownerReferences"][0]["uid"] = moved["metadata"]["uid"].clone();
    let secret = w.kube.create(&secret).ok();

    w.provision_cluster(json!({"credentialsRef": null, "region": name(&region)}));
    w.kube.wait_condition(&moved, "Ready", "True");
    assert_eq!(w.kube.get(&secret), secret, "the hold had to be renewed");
}

#[test]
fn a_region_serves_only_the_namespaces_that_it_selects() {
    let w = workload();
    let (region, pve) = cluster_in_a_region(&w);
    let machine = w.kube.create(&w.machine("worker", json!({}))).ok();
    let template = w.kube.create(&w.cluster_template(json!({"credentialsRef": null, "region": region}))).ok();
    w.kube.wait_condition(&template, "Validated", "True");
    let selector = json!({"matchLabels": {"team": w.namespace}});
    w.kube.patch(&w.named("ProxmoxRegion", &region), json!({"spec": {"allowedNamespaces": selector}})).ok();
    w.kube.wait_condition(&w.named("ProxmoxCluster", "demo"), "Validated", "False");
    w.kube.wait_condition(&template, "Validated", "False");
    w.kube
        .create(&w.template("pinned", json!({"region": region})))
        .denied("region-forbidden", "spec.template.spec.region");

    // This one was admitted before, so only the reconciler can stop it.
    w.kube.create(&w.capi_machine("worker", json!({}))).ok();
    w.kube.wait(&machine, "a refusal", |machine| {
        condition(machine, "Ready")["status"] == "False" && message(machine, "Ready").contains("allowedNamespaces")
    });
    assert!(pve.calls_to("WRITE").is_empty());

    w.kube.patch(&w.named("Namespace", &w.namespace), json!({"metadata": {"labels": {"team": w.namespace}}})).ok();
    w.wait_machines(1);
    w.kube.wait_condition(&template, "Validated", "True");
}
