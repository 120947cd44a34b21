use lab::{Workload, condition, name, wait_for, wait_until};
use serde_json::{Value, json};

use super::{cluster_in_a_region, message, vms_on};
use crate::support::{launch, site};

fn set_quota(w: &Workload, region: &str, limits: Value) {
    let own = json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": w.namespace}}});
    let others = json!({"namespaceSelector": {"matchLabels": {"team": "other"}}, "machines": 0});
    w.kube
        .patch(&w.named("ProxmoxRegion", region), json!({"spec": {"quotas": [lab::merged(&own, limits), others]}}))
        .ok();
}

/// Waits until so many machines are provisioned and all others are past the quota, and gives both.
#[track_caller]
fn wait_split(w: &Workload, built: usize, waiting: usize) -> (Vec<Value>, Vec<Value>) {
    let is_built = |it: &Value| it["status"]["initialization"]["provisioned"] == true;
    wait_for(&format!("{built} machines built and {waiting} waiting"), || {
        let (done, rest): (Vec<_>, Vec<_>) = w.list("ProxmoxMachine").into_iter().partition(is_built);
        let all_wait = rest.iter().all(|it| condition(it, "Ready")["reason"] == "QuotaExceeded");
        (all_wait && (done.len(), rest.len()) == (built, waiting)).then_some((done, rest))
    })
}

#[test]
fn a_quota_holds_across_a_restart_and_serves_the_control_plane_first() {
    let (w, gate) = site().workload_with_reconciler(launch());
    let (region, pve) = cluster_in_a_region(&w);
    pve.state().vm(9000).config.extend([("sockets".into(), "1".into()), ("cores".into(), "2".into())]);
    set_quota(&w, &region, json!({"cpus": 5}));
    // The new process knows the template's size.
    gate.restart();

    pve.state().hold_tasks = true;
    let workers = w.create_deployment("md", 5, json!({}));
    wait_until("two clones", || pve.calls_to("POST /clone").iter().filter(|call| call.status == 200).count() == 2);
    gate.restart();
    pve.state().hold_tasks = false;
    let (built, waiting) = wait_split(&w, 2, 3);
    let text = message(&waiting[0], "Ready");
    assert!(text.contains("Of cpus it allows 5: other machines use 4, and this one needs 2."), "{text}");
    assert_eq!(vms_on(&pve, "").len(), 2);
    w.kube.patch(&workers, json!({"spec": {"replicas": 6}})).warned("quota-exceeded");
    let expected = json!([{"namespace": w.namespace, "limits": {"cpus": 5}}]);
    w.kube.wait(&w.named("ProxmoxRegion", &region), "the namespace's use", |it| {
        let mut quotas = it["status"]["quotas"].clone();
        let used = quotas[0].as_object_mut().and_then(|it| it.remove("used")).unwrap_or_default();
        quotas == expected && (&used["machines"], &used["cpus"]) == (&json!(2), &json!(4))
    });
    let labels = [&*format!("namespace=\"{}\"", w.namespace), "resource=\"cpus\""];
    assert_eq!(["used", "limit"].map(|it| gate.metric(&format!("proxgate_quota_{it}"), &labels)), [4.0, 5.0]);

    w.create_control_plane(1, json!({}));
    wait_split(&w, 2, 5);
    w.delete_machine(name(&built[0]));
    let (built, _) = wait_split(&w, 2, 5);
    assert!(built.iter().any(|it| name(it).starts_with("control")), "a worker took the room");

    set_quota(&w, &region, json!({"machines": 1}));
    w.wait_all("ProxmoxMachine", 7, &|it| {
        condition(it, "Ready")["status"] == "True" || message(it, "Ready").contains("Of machines it allows 1")
    });
    assert_eq!((vms_on(&pve, "").len(), pve.calls_to("POST /clone").len()), (2, 3));
}

#[test]
fn editing_a_spec_neither_frees_quota_nor_takes_more() {
    let (w, gate) = site().workload_with_reconciler(launch());
    let (region, pve) = cluster_in_a_region(&w);
    set_quota(&w, &region, json!({"cpus": 6, "diskGb": 250}));
    let size =
        |cores: u32, gib: u32| json!({"numCores": cores, "disks": {"bootVolume": {"disk": "scsi0", "sizeGb": gib}}});
    let first = w.create_machine("first", size(4, 150));
    w.wait_machines(1);
    w.kube.patch(&first, json!({"spec": size(1, 5)})).ok();
    gate.restart();

    pve.state().hold_tasks = true;
    let second = w.create_machine("second", size(2, 100));
    wait_until("the second clone", || pve.calls_to("POST /clone").len() == 2);
    w.kube.patch(&second, json!({"spec": size(3, 101)})).ok();
    pve.state().hold_tasks = false;
    let held = w.kube.wait_condition(&second, "Ready", "QuotaExceeded");
    for part in ["Of cpus it allows 6: other machines use 4,", "Of diskGb it allows 250: other machines use 150,"] {
        assert!(message(&held, "Ready").contains(part), "{}", held["status"]);
    }
    assert_eq!(pve.state().clones().values().filter(|vm| vm.running).count(), 1);
    w.kube.patch(&second, json!({"spec": size(2, 100)})).ok();
    w.wait_machines(2);
}

#[test]
fn a_lowered_quota_takes_back_the_places_that_have_no_clone_yet() {
    let (w, _gate) = site().workload_with_reconciler(launch().args(&["--max-clones", "1"]));
    let (region, pve) = cluster_in_a_region(&w);
    set_quota(&w, &region, json!({"machines": 4}));
    pve.state().hold_tasks = true;
    w.create_deployment("md", 4, json!({}));
    w.wait_all("ProxmoxMachine", 4, &|it| it["spec"]["placement"].is_object());

    set_quota(&w, &region, json!({"machines": 2}));
    w.kube.wait(&w.named("ProxmoxRegion", &region), "the new limit", |it| {
        it["status"]["quotas"][0]["limits"]["machines"] == 2
    });
    pve.state().hold_tasks = false;
    let (_, waiting) = wait_split(&w, 2, 2);
    assert!(waiting.iter().all(|it| it["spec"]["placement"].is_null()), "{waiting:?}");
    assert_eq!(pve.calls_to("POST /clone").len(), 2);
}
