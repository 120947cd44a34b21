//! Nothing is let go of before it is certainly gone: not an ISO, a disk, a stub or a clone's slot.

use lab::proxmox::{Effect, Fault, Moment, TOKEN};

use super::*;

const SLOW: Duration = Duration::from_secs(4);

fn wait_idle(pve: &Proxmox) {
    wait_until("every task to end", || pve.state().tasks.iter().all(|task| task.exit_status.is_some()));
}

/// The first upload's task is slow, and the first poll of it fails.
fn slow_upload(w: &Workload) {
    w.pve.inject(Fault::on("POST /upload", Effect::TaskTakes(SLOW)));
    w.pve.inject(Fault::on("GET :imgcopy:", Effect::fails(595, "Connection timed out")));
}

#[test]
fn a_machine_deleted_during_its_upload_leaves_no_iso_even_across_a_restart() {
    let (w, gate) = cluster_with_reconciler(&[], json!({}));
    for (name, restarts) in [("kept", false), ("killed", true)] {
        let polls = w.pve.calls_to(":imgcopy:").len();
        slow_upload(&w);
        w.pve.inject(Fault::on("POST /upload", Effect::fails(500, "no space left")).after(1).always());
        let machine = w.create_machine(name, json!({}));
        wait_until("the upload", || w.pve.calls_to(":imgcopy:").len() > polls);
        w.kube.delete(&w.named("Machine", name)).ok();
        if restarts {
            gate.restart();
        }
        w.kube.wait_gone(&machine);
        wait_idle(&w.pve);
        assert_nothing_left(&w);
        w.pve.heal();
    }
}

#[test]
fn a_slow_upload_is_awaited_and_not_repeated() {
    let w = cluster(json!({}));
    slow_upload(&w);
    settle(&w, &w.create_machine("web", json!({})));
    wait_idle(&w.pve);
    let files = w.pve.state().files.len();
    assert_eq!((files, w.pve.calls_to("POST /upload").len()), (0, 1));
}

#[test]
fn an_iso_on_a_storage_that_is_unreachable_is_not_gone() {
    let w = cluster(json!({}));
    w.roles(|roles| roles.kubelet = false);
    let [joining, leaving] = ["joining", "leaving"].map(|name| build(&w, name, json!({})));
    w.pve.state().storage("local").inactive_on.insert("pve1".into());
    w.kube.delete(&w.named("Machine", "leaving")).ok();
    let message = wait_reason(&w, &leaving, "DeletionFailed");
    assert!(message.contains("unable to activate") && message.contains("pvesm set local --disable 1"), "{message}");
    w.roles(|roles| roles.kubelet = true);
    w.kube.wait_condition(&joining, "BootstrapDataRemoved", "RemovalFailed");
    assert_eq!(w.pve.state().files.len(), 2);

    w.pve.state().storage("local").inactive_on.clear();
    settle(&w, &joining);
    w.kube.wait_gone(&leaving);
    assert_eq!(w.pve.state().files, []);
}

#[test]
fn few_vms_are_destroyed_at_once() {
    let w = cluster(json!({}));
    let deployment = w.create_deployment("pool", 8, json!({}));
    w.wait_all("ProxmoxMachine", 8, &|it| condition(it, "BootstrapDataRemoved")["status"] == "True");
    w.pve.state().destroys_at_once = 4;
    w.pve.inject(Fault::on("GET :qmdestroy:", Effect::fails(500, "internal error")).times(4));
    w.pve.inject(Fault::on("DELETE /qemu/", Effect::TaskTakes(SLOW / 2)).always());
    w.kube.patch(&deployment, json!({"spec": {"replicas": 0}})).ok();
    w.wait_machines(0);
    assert_nothing_left(&w);
    assert!(w.pve.state().tasks.iter().all(|task| !task.log.concat().contains("Could not remove")));
}

#[test]
fn a_disk_that_outlives_its_vm_is_freed_or_else_reported_with_the_command() {
    let (w, gate) = cluster_with_reconciler(&[], json!({}));
    let machines = ["freed", "unwatched", "forbidden"].map(|name| w.create_machine(name, json!({})));
    let [_, unwatched, forbidden] = machines.map(|machine| settle(&w, &machine));
    w.pve.inject(Fault::on("DELETE /qemu/", Effect::DisksStay).always());
    w.delete_machine("freed");
    assert_eq!(w.pve.state().files, []);

    let destruction = w.pve.freeze("DELETE /qemu/", 0, Moment::After);
    w.kube.delete(&w.named("Machine", "unwatched")).ok();
    destruction.wait();
    gate.restart();
    w.kube.wait_gone(&unwatched);
    w.pve.state().token(TOKEN).revoke("Datastore.Allocate");
    w.delete_machine("forbidden");
    for machine in [unwatched, forbidden] {
        let message = wait_event(&w, &machine, "VolumeLeft");
        assert!(message.contains(&format!("`pvesm free ceph:vm-{}-disk-0` on pve1", vmid(&machine))), "{message}");
    }
}

#[test]
fn the_stub_of_a_half_destroyed_vm_holds_the_deletion_and_says_how_to_remove_it() {
    let w = cluster(json!({}));
    let machine = settle(&w, &w.create_machine("web", json!({})));
    w.pve.inject(Fault::on("DELETE /qemu/", Effect::StubStays));
    w.kube.delete(&w.named("Machine", "web")).ok();
    let message = wait_reason(&w, &machine, "VMHalfDestroyed");
    assert!(message.contains("`qm unlock 101 && qm destroy 101 --purge` on pve1"), "{message}");
    w.pve.state().vms.remove(&101);
    hastening(&w, || w.kube.wait_gone(&machine));
    assert!(w.kube.events(&machine).iter().all(|event| event["reason"] != "VMSpared"));
}

#[test]
fn a_clone_keeps_its_slot_through_a_failed_poll_a_lost_reply_and_a_restart() {
    let (w, gate) = cluster_with_reconciler(&["--max-clones", "2"], json!({}));
    w.pve.state().clone_time = SLOW / 2;
    w.pve.inject(Fault::on("GET :qmclone:", Effect::fails(500, "internal error")).always());
    w.pve.inject(Fault::on("POST /clone", Effect::LosesReply));
    w.pve.inject(Fault::on("POST /clone", Effect::TaskTakes(SLOW * 2)).after(2).times(2));
    w.create_deployment("pool", 6, json!({}));
    wait_until("the second pair", || w.pve.calls_to("POST /clone").iter().filter(|it| it.status != 0).count() >= 4);
    gate.restart();
    w.wait_machines(6);
    assert_eq!(w.pve.state().peak_clones, 2);
}
