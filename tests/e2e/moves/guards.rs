//! What must not be handed over, and what must not let a move slip through.

use lab::{Kube, Workload, condition, name, named, wait_until};
use serde_json::{Value, json};

use super::clusterctl::{BLOCK_MOVE, Move, move_namespace};
use super::{World, held, wait_acted_on};

const STAYS: &str = "proxgate.cluster.x-k8s.io/stays";
const TAKES_ALONG: &str = "proxgate.cluster.x-k8s.io/takes-along";

fn annotate(kube: &Kube, object: &Value, name: &str, value: Value) {
    kube.patch(object, json!({"metadata": {"annotations": {name: value}}})).ok();
}

#[track_caller]
fn wait_warned(kube: &Kube, object: &Value, reason: &str, text: &str) {
    let is_it =
        |it: &Value| it["type"] == "Warning" && it["reason"] == reason && it["message"].to_string().contains(text);
    wait_until(&format!("a warning with {text:?}"), || kube.events(object).iter().any(is_it));
}

#[test]
fn a_passive_copy_outlasts_a_restore_and_is_not_taken_over_with_an_old_spec() {
    let world = World::new("outdated");
    let World { a, b, source, target, .. } = &world;
    world.cluster(a, &[]);
    world.cluster(b, &[]);
    let storage = world.storage();
    move_namespace(a, source, target);
    wait_warned(target, &storage, "Moved", "another management cluster acts on it");
    let restored = target.patch(&storage, json!({"metadata": {"labels": {"velero.io/restore-name": "friday"}}})).ok();
    assert_eq!(restored["metadata"]["annotations"][STAYS], "elsewhere");

    source.patch(&storage, json!({"spec": {"content": ["images", "rootdir"]}})).ok();
    move_namespace(b, source, target);
    let copy = target
        .wait(&storage, "the remedy", |it| condition(it, "Paused")["message"].to_string().contains("another spec"));
    assert_eq!((&copy["spec"], &condition(&copy, "Paused")["status"]), (&storage["spec"], &json!("True")));
    wait_warned(target, &storage, "NotTakenOver", "another spec");
}

#[test]
fn a_list_takes_over_nothing_that_its_namespace_may_not_use_or_has_no_tie_to() {
    let world = World::new("listed");
    let World { a, b, source, .. } = &world;
    world.cluster(a, &[]);
    b.provision_cluster(json!({}));
    let storage = world.storage();
    let window = source.create(&world.maintenance("Cordon")).ok();
    let refused = |w: &Workload, object: &Value| {
        annotate(source, object, STAYS, json!("elsewhere"));
        source.wait_condition(object, "Paused", "Moved");
        let objects =
            json!([{"kind": object["kind"], "name": name(object)}, {"kind": "ProxmoxStorage", "name": "lost"}]);
        let cluster = w.named("ProxmoxCluster", Workload::CLUSTER);
        annotate(source, &cluster, TAKES_ALONG, json!({"objects": objects}).to_string().into());
        wait_warned(source, object, "NotTakenOver", "may not use its region, or has no tie");
        wait_warned(source, &cluster, "NotTakenOver", "ProxmoxStorage lost");
        assert_eq!(source.get(object)["metadata"]["annotations"][STAYS], "elsewhere");
    };
    refused(b, &storage);
    source.patch(&named("ProxmoxRegion", "", &world.region), json!({"spec": {"allowedNamespaces": null}})).ok();
    let cluster = a.named("ProxmoxCluster", Workload::CLUSTER);
    source.wait_condition(&cluster, "Validated", "False");
    refused(a, &window);
}

#[test]
fn what_is_created_during_the_pause_stays() {
    let world = World::settling("late", "3000");
    let World { a, source, target, .. } = &world;
    world.cluster(a, &[]);
    let storage = world.storage();
    let run = Move::discover(a, source);
    run.set_paused(source, true);
    source.wait_condition(&a.named("ProxmoxCluster", Workload::CLUSTER), "Paused", "True");
    let window = source.create(&world.maintenance("Cordon")).ok();
    run.pause_and_wait();
    assert!(source.get(&window)["metadata"]["annotations"]["proxgate.cluster.x-k8s.io/moves-with"].is_null());
    run.copy(target);
    run.delete();
    run.set_paused(target, false);
    wait_acted_on(&storage, target, source);
}

#[test]
fn a_hold_outlasts_a_restart() {
    let world = World::new("restart");
    let w = &world.a;
    world.cluster(w, &[]);
    let mut machine = w.machine("going", json!({}));
    machine["metadata"]["finalizers"] = json!(["example.com/hold"]);
    machine["metadata"]["labels"] = json!({"cluster.x-k8s.io/watch-filter": "nobody", "velero.io/restore-name": "r"});
    let machine = w.kube.create(&machine).ok();
    w.kube.delete(&machine).ok();
    let run = Move::discover(w, &world.source);
    held(w, &run, "Deleting");
    w.kube.patch(&machine, json!({"metadata": {"finalizers": null}})).ok();

    world.gates[0].kill();
    let cluster = w.named("ProxmoxCluster", Workload::CLUSTER);
    let hold = condition(&w.kube.get(&cluster), "ReadyToMove").clone();
    w.kube.patch_status(&cluster, json!({"conditions": [hold]})).ok();
    world.gates[0].restart();
    w.kube.wait_condition(&cluster, "Paused", "True");
    // Ten times what a new pause would take to settle.
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert!(run.is_blocked());
}

#[test]
fn the_guard_is_on_a_cluster_that_is_paused_by_annotation_and_not_on_one_managed_by_another() {
    let world = World::new("guard");
    let w = &world.a;
    world.cluster(w, &[]);
    let cluster = w.named("ProxmoxCluster", Workload::CLUSTER);
    let is_guarded = |it: &Value| it["metadata"]["annotations"][BLOCK_MOVE].is_string();
    annotate(&w.kube, &cluster, "cluster.x-k8s.io/paused", json!(""));
    annotate(&w.kube, &cluster, BLOCK_MOVE, Value::Null);
    w.kube.wait(&cluster, "block-move", is_guarded);
    annotate(&w.kube, &cluster, "cluster.x-k8s.io/managed-by", json!("other"));
    w.kube.wait(&cluster, "no block-move", |it| !is_guarded(it));
}

#[test]
fn one_paused_cluster_of_two_is_not_ready_to_move() {
    let world = World::new("pair");
    let w = &world.a;
    world.cluster(w, &[]);
    let mut other = w.capi_cluster(json!({"infrastructureRef": {"name": "other"}}));
    other["metadata"]["name"] = "other".into();
    let other = w.kube.create(&other).ok();
    let cluster = w.named("ProxmoxCluster", Workload::CLUSTER);

    w.kube.patch(&w.named("Cluster", Workload::CLUSTER), json!({"spec": {"paused": true}})).ok();
    let waiting = w.kube.wait_condition(&cluster, "ReadyToMove", "Pausing");
    assert!(condition(&waiting, "ReadyToMove")["message"].to_string().contains("the Cluster other is not paused"));
    assert!(waiting["metadata"]["annotations"][BLOCK_MOVE].is_string());

    w.kube.patch(&other, json!({"spec": {"paused": true}})).ok();
    assert!(w.kube.wait_condition(&cluster, "ReadyToMove", "True")["metadata"]["annotations"][BLOCK_MOVE].is_null());
}
