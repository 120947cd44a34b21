//! Deletions that Kubernetes carries out in its own order: in the foreground, orphaning, or with the namespace.

use lab::name;

use super::*;

const HOLD: &str = "proxgate.cluster.x-k8s.io/address-in-use";
const RELEASE: &str = "ipam.cluster.x-k8s.io/ReleaseAddress";
const CLAIM: &str = "web-net0-00-inet";

fn has_finalizer(object: &Value, finalizer: &str) -> bool {
    object["metadata"]["finalizers"].as_array().is_some_and(|all| all.contains(&finalizer.into()))
}

fn is_deleting(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

fn kubectl_delete(w: &Workload, kind: &str, name: &str, cascade: &str) {
    let plane = &support::site().plane;
    plane.require_controller_manager();
    let cascade = format!("--cascade={cascade}");
    plane.kubectl(&["delete", kind, name, "--namespace", &w.namespace, &cascade, "--wait=false"], "").ok();
}

/// The machine `web`, whose VM cannot be destroyed before [`unlock`].
fn locked_machine(w: &Workload, spec: Value) -> Value {
    let machine = settle(w, &w.create_machine("web", spec));
    w.pve.state().vm(vmid(&machine)).config.insert("lock".into(), "backup".into());
    machine
}

fn unlock(w: &Workload, machine: &Value) {
    w.pve.state().vm(vmid(machine)).config.remove("lock");
    let _ = w.kube.patch(machine, json!({"metadata": {"annotations": {"example.com/wake": ""}}}));
    w.kube.wait_gone(machine);
}

/// Waits until IPAM has done all that it does about a deleted claim, and finds the address still taken.
#[track_caller]
fn assert_address_is_kept(w: &Workload) {
    let claim = w.named("IPAddressClaim", CLAIM);
    wait_until("IPAM to let go", || w.kube.find(&claim).is_none_or(|claim| !has_finalizer(&claim, RELEASE)));
    let left = ["IPAddressClaim", "IPAddress"].map(|kind| w.kube.find(&w.named(kind, CLAIM)).is_some());
    assert_eq!(left, [true, true], "the claim or the address went before the VM");
}

fn wait_freed(w: &Workload) {
    ["IPAddressClaim", "IPAddress"].iter().for_each(|kind| w.kube.wait_gone(&w.named(kind, CLAIM)));
}

fn wait_held(w: &Workload) {
    for kind in ["IPAddressClaim", "IPAddress"] {
        w.kube.wait(&w.named(kind, CLAIM), "our finalizer", |it| has_finalizer(it, HOLD));
    }
}

#[test]
fn a_machine_deleted_in_the_foreground_keeps_its_address_from_the_next_machine() {
    let w = cluster(json!({}));
    let machine = locked_machine(&w, json!({}));
    kubectl_delete(&w, "machine", "web", "foreground");
    kubectl_delete(&w, "proxmoxmachine", "web", "foreground");
    assert_address_is_kept(&w);
    assert_eq!(internal_ips(&build(&w, "next", json!({}))), [w.ip(21)]);
    unlock(&w, &machine);
    wait_freed(&w);
}

#[test]
fn a_cluster_deleted_in_the_foreground_keeps_its_pool_for_its_vms_and_leaves_the_secret() {
    let w = cluster(json!({}));
    let machine = locked_machine(&w, json!({}));
    for (kind, name) in [("cluster", "demo"), ("proxmoxcluster", "demo"), ("proxmoxmachine", "web")] {
        kubectl_delete(&w, kind, name, "foreground");
    }
    assert_address_is_kept(&w);
    assert_eq!(w.list("InClusterIPPool").len(), 1);
    unlock(&w, &machine);
    w.kube.wait_gone(&w.named("Cluster", "demo"));
    assert_nothing_left(&w);
    assert_eq!(w.list("InClusterIPPool").len(), 0);
    let secret = w.kube.get(&w.named("Secret", "proxmox"));
    assert!(!is_deleting(&secret) && secret["metadata"]["finalizers"].is_null(), "{}", secret["metadata"]);
}

#[test]
fn a_claim_that_was_orphaned_and_then_deleted_still_waits_for_the_vm() {
    let w = cluster(json!({}));
    let machine = locked_machine(&w, json!({}));
    kubectl_delete(&w, "proxmoxmachine", "web", "orphan");
    let claim = w.named("IPAddressClaim", CLAIM);
    w.kube.wait(&claim, "no owner", |it| it["metadata"]["ownerReferences"].is_null());
    w.kube.delete(&claim).ok();
    assert_address_is_kept(&w);
    unlock(&w, &machine);
    wait_freed(&w);
}

#[test]
fn a_namespace_goes_only_after_its_vms() {
    let w = cluster(json!({}));
    let machine = locked_machine(&w, json!({}));
    kubectl_delete(&w, "namespace", &w.namespace, "background");
    assert_address_is_kept(&w);
    w.kube.wait(&w.named("Secret", "proxmox"), "its deletion to wait", is_deleting);
    assert_eq!(w.list("InClusterIPPool").len(), 1);
    unlock(&w, &machine);
    w.kube.wait_gone(&w.named("Namespace", &w.namespace));
    assert_eq!(clones(&w.pve).len(), 0);
}

#[test]
fn an_abandoned_vm_keeps_an_address_whose_claim_was_deleted_until_its_record_goes() {
    let w = support::workload();
    let (region, pve) = w.create_region("east");
    w.provision_cluster(json!({"credentialsRef": null, "region": region}));
    let machine = settle(&w, &w.create_machine("web", json!({"allowedNodes": ["pve2"]})));
    pve.state().node("pve2").online = false;
    kubectl_delete(&w, "proxmoxmachine", "web", "foreground");
    assert_address_is_kept(&w);

    let spec = json!({"region": region, "strategy": "Abandon", "nodes": ["pve2"]});
    w.kube.create(&w.object("ProxmoxMaintenance", &region, spec)).ok();
    hastening(&w, || w.kube.wait_gone(&machine));
    let record = w.list("ProxmoxAbandonedVM").into_iter().find(|it| it["spec"]["region"] == region).unwrap();
    let advice = wait_event(&w, &record, "AddressKept");
    assert!(advice.contains(&format!("kubectl delete proxmoxabandonedvm {}", name(&record))), "{advice}");
    assert_address_is_kept(&w);
    kubectl_delete(&w, "proxmoxabandonedvm", name(&record), "foreground");
    wait_freed(&w);
    w.kube.wait_gone(&record);
}

#[test]
fn older_claims_gain_the_finalizer_and_it_goes_with_a_machine_that_was_removed_by_hand() {
    let (w, gate) = cluster_with_reconciler(&[], json!({}));
    let machine = settle(&w, &w.create_machine("web", json!({})));
    wait_held(&w);

    // The manual's way to stop proxgate for good leaves the objects as earlier releases stored them.
    gate.kill();
    let manual = std::fs::read_to_string(lab::project_root().join("docs/install.md")).unwrap();
    let script = manual.split("```").find(|block| block.starts_with("sh") && block.contains(HOLD)).unwrap();
    let script = script["sh".len()..].replace("--all-namespaces", &format!("--namespace {}", w.namespace));
    let kubectl = r#"kubectl() { "$KUBECTL" --cache-dir "$KUBECONFIG.cache" "$@"; }"#;
    let mut shell = std::process::Command::new("sh");
    shell.env("KUBECTL", lab::tools::kubectl()).env("KUBECONFIG", support::site().plane.kubeconfig());
    let output = shell.args(["-ec", &format!("{kubectl}\n{script}")]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let finalizers = |kind| w.kube.get(&w.named(kind, CLAIM))["metadata"]["finalizers"].clone();
    assert_eq!(finalizers("IPAddressClaim"), json!([RELEASE]));
    assert_eq!(finalizers("IPAddress"), json!(["ipam.cluster.x-k8s.io/ProtectAddress"]));

    let writes_before = writes(&w.pve);
    gate.restart();
    wait_held(&w);
    assert_eq!(writes(&w.pve), writes_before);

    gate.kill();
    w.kube.purge(&machine);
    gate.restart();
    wait_freed(&w);
}

#[test]
fn a_claim_deleted_by_mistake_is_kept_for_a_running_vm_and_replaced_for_one_that_never_ran() {
    let w = cluster(json!({}));
    w.pve.state().hold_tasks = true;
    let machine = w.create_machine("web", json!({}));
    wait_until("the clone", || !clones(&w.pve).is_empty());
    let first = w.kube.get(&w.named("IPAddressClaim", CLAIM));
    w.kube.delete(&first).ok();
    w.pve.state().hold_tasks = false;
    settle(&w, &machine);
    assert_ne!(w.kube.get(&first)["metadata"]["uid"], first["metadata"]["uid"]);

    w.kube.delete(&first).ok();
    assert_address_is_kept(&w);
    w.kube.patch_status(&machine, json!({"addresses": null})).ok();
    w.kube.wait(&machine, "its address in the status", |it| internal_ips(it).len() == 1);
    w.delete_machine("web");
    wait_freed(&w);
}
