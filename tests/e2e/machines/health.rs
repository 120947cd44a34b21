//! What becomes of `Ready` when a VM is disturbed.

use lab::name;

use super::*;

#[test]
fn each_fate_of_a_vm_has_its_reason_and_none_is_repaired_or_permanent() {
    let w = cluster(json!({}));
    let machines = ["stopped", "vanished", "stranded", "moved"].map(|name| w.create_machine(name, json!({})));
    let [stopped, vanished, stranded, moved] = machines.map(|machine| settle(&w, &machine));
    hasten_inventory(&w);
    let writes_before = writes(&w.pve);
    {
        let mut state = w.pve.state();
        state.vm(vmid(&stopped)).running = false;
        state.vms.remove(&vmid(&vanished));
        state.vm(vmid(&stranded)).node = "pve2".into();
        state.node("pve2").online = false;
        state.vm(vmid(&moved)).node = "pve3".into();
    }
    for (machine, reason) in [(&stopped, "VMStopped"), (&vanished, "VMNotFound"), (&stranded, "NodeOffline")] {
        let machine = w.kube.wait_condition(machine, "Ready", reason);
        assert_eq!(condition(&machine, "Ready")["status"], "False", "{}", name(&machine));
        assert_eq!(machine["status"]["initialization"]["provisioned"], true);
    }
    let moved = w.kube.wait(&moved, "its new node", |it| it["status"]["proxmoxNode"] == "pve3");
    assert_eq!(condition(&moved, "Ready")["status"], "True");

    w.pve.state().vm(vmid(&stopped)).running = true;
    w.pve.state().node("pve2").online = true;
    hasten_inventory(&w);
    [stopped, stranded].iter().for_each(|machine| drop(w.kube.wait_condition(machine, "Ready", "True")));
    assert_eq!(writes(&w.pve), writes_before);
}

#[test]
fn rows_that_lag_neither_fail_a_new_vm_nor_hide_that_it_stopped() {
    let w = cluster(json!({}));
    w.pve.state().freeze_statistics();
    let machine = settle(&w, &w.create_machine("web", json!({})));
    let looks = || w.pve.calls_to("GET /status/current").len();
    let before = looks();
    hasten_inventory(&w);
    wait_until("the VM itself to be asked", || looks() > before);
    assert_eq!(condition(&w.kube.get(&machine), "Ready")["status"], "True");
    w.pve.state().vm(vmid(&machine)).running = false;
    wait_reason(&w, &machine, "VMStopped");
}

#[test]
fn a_proxmox_that_is_down_changes_nothing_and_lets_no_machine_go() {
    let w = cluster(json!({}));
    let [kept, doomed] = ["kept", "doomed"].map(|name| settle(&w, &w.create_machine(name, json!({}))));
    w.pve.set_down(true);
    hasten_inventory(&w);
    w.kube.delete(&w.named("Machine", "doomed")).ok();
    wait_reason(&w, &doomed, "ProxmoxUnreachable");
    w.kube.wait_condition(&w.named("ProxmoxCluster", "demo"), "ProxmoxAvailable", "False");
    assert_eq!(w.list("IPAddressClaim").len(), 2);

    w.pve.set_down(false);
    hastening(&w, || w.kube.wait_gone(&doomed));
    assert_eq!(w.pve.state().clones().into_keys().collect::<Vec<_>>(), [vmid(&kept)]);
    assert_eq!(w.kube.get(&kept)["metadata"]["resourceVersion"], kept["metadata"]["resourceVersion"]);
}
