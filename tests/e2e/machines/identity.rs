//! Which VM is a machine's is read from the VM, and never from a cache or a name.

use std::time::Instant;

use lab::proxmox::{Effect, Fault, Moment, State};

use super::*;

const OTHER_UUID: &str = "uuid=99999999-0000-0000-0000-000000000000";
const WAIVE: &str = "proxgate.cluster.x-k8s.io/waive";

/// As a restore from a backup does: the same configuration at another VMID.
fn restore(w: &Workload, machine: &Value, vmid_now: u32) -> Vm {
    let mut state = w.pve.state();
    let vm = state.vms.remove(&vmid(machine)).unwrap();
    state.vms.insert(vmid_now, vm.clone());
    vm
}

fn point_at(w: &Workload, machine: &Value, vmid: u32) {
    let waived = json!({"annotations": {WAIVE: "machine-identity-changed"}});
    w.kube.patch(machine, json!({"metadata": waived, "spec": {"virtualMachineID": vmid}})).ok();
}

#[test]
fn a_vm_that_took_the_templates_id_since_the_last_poll_is_not_cloned() {
    let selector = json!({"sourceNode": null, "templateID": null, "templateSelector": {"matchTags": ["k8s", "v1.34"]}});
    let usurpers =
        [Vm::new(9000, "ledger", "pve1", "ceph"), Vm::template(9000, "pve1", "ceph").with("tags", "windows")];
    for (through_region, spec, usurper) in
        [(true, json!({}), &usurpers[0]), (false, selector.clone(), &usurpers[0]), (false, selector, &usurpers[1])]
    {
        let w = support::workload();
        let (region, pve) = w.create_region("east");
        let (pve, cluster) = match through_region {
            true => (pve, json!({"region": region, "credentialsRef": null})),
            false => (w.pve.clone(), json!({})),
        };
        w.provision_cluster(cluster);
        let usurper = usurper.clone();
        let swap = move |state: &mut State| *state.vm(9000) = usurper.clone();
        pve.inject(Fault::on("GET /cluster/nextid", Effect::changes(Moment::After, swap)));
        wait_reason(&w, &w.create_machine("web", spec), "TemplateNotFound");
        assert_eq!(writes(&pve), [""; 0]);
    }
}

#[test]
fn a_marked_vm_with_another_uuid_is_spared_and_keeps_its_address_until_somebody_says_whose_it_is() {
    let w = cluster(json!({}));
    let [edited, copied] = ["edited", "copied"].map(|name| settle(&w, &w.create_machine(name, json!({}))));
    let original = vm_of(&w.pve, &edited);
    for machine in [&edited, &copied] {
        let changed = vm_of(&w.pve, machine).with("smbios1", OTHER_UUID);
        w.pve.state().vms.insert(vmid(machine), changed.clone());
        w.kube.delete(&w.named("Machine", lab::name(machine))).ok();
        let message = wait_reason(&w, machine, "VMNotOwned");
        let uuid = machine["spec"]["placement"]["uuid"].as_str().unwrap();
        assert!(message.contains(&format!("qm set {} --smbios1 uuid={uuid}", vmid(machine))), "{message}");
        assert_eq!(vm_of(&w.pve, machine), changed);
    }
    assert!(w.list("IPAddressClaim").iter().all(|claim| claim["metadata"]["deletionTimestamp"].is_null()));
    assert_eq!(w.list("IPAddressClaim").len(), 2);

    w.pve.state().vms.insert(vmid(&edited), original);
    let copy = vm_of(&w.pve, &copied).with("description", "a copy");
    w.pve.state().vms.insert(vmid(&copied), copy.clone());
    for machine in [&edited, &copied] {
        // It may have gone already.
        let _ = w.kube.patch(machine, json!({"metadata": {"annotations": {"example.com/wake": ""}}}));
        w.kube.wait_gone(machine);
    }
    assert_eq!(clones(&w.pve), [(vmid(&copied), copy)].into());
    assert!(wait_event(&w, &copied, "VMSpared").contains("left alone"));
}

#[test]
fn a_vm_restored_under_another_vmid_is_given_back_by_a_waived_edit() {
    let w = cluster(json!({}));
    let machine = settle(&w, &w.create_machine("web", json!({})));
    hasten_inventory(&w);
    let before = restore(&w, &machine, 300);
    let message = hastening(&w, || wait_reason(&w, &machine, "VMNotFound"));
    assert!(message.contains(r#""virtualMachineID":300"#) && message.contains(WAIVE), "{message}");
    let denial = w.kube.patch(&machine, json!({"spec": {"virtualMachineID": 300}}));
    assert!(denial.denied("machine-identity-changed", "spec.virtualMachineID").contains("restored"));

    let stranger = w.pve.state().vm(100).clone();
    point_at(&w, &machine, 100);
    w.kube.wait(&machine, "the refusal", |it| condition(it, "Ready")["message"].to_string().contains("VM 100 lacks"));
    assert_eq!(*w.pve.state().vm(100), stranger);

    // The waiver is needed for the edit alone.
    let marking = w.pve.freeze("PUT /qemu/300/config", 0, Moment::After);
    point_at(&w, &machine, 300);
    marking.wait();
    w.kube.patch(&machine, json!({"metadata": {"annotations": {WAIVE: null}}})).ok();
    marking.release();
    let back = w.kube.wait_condition(&machine, "Ready", "True");
    let spec = &back["spec"];
    assert_eq!((&spec["placement"]["vmID"], &spec["providerID"]), (&json!(300), &machine["spec"]["providerID"]));
    let after = vm_of(&w.pve, &back);
    assert!(after.get("description").contains("vmid=300"));
    assert_eq!(after.with("description", before.get("description")), before);
    w.delete_machine("web");
    assert_nothing_left(&w);
}

#[test]
fn a_copy_is_not_taken_while_the_machine_has_its_vm_nor_under_another_name_and_uuid() {
    let w = cluster(json!({}));
    let machine = settle(&w, &w.create_machine("web", json!({})));
    let twin = Vm { running: false, cloned_from: None, ..vm_of(&w.pve, &machine) };
    let derived = twin.clone().with("name", "reports").with("smbios1", OTHER_UUID);
    w.pve.state().vms.extend([(300, twin.clone()), (301, derived.clone())]);
    let says =
        |text: &str| w.kube.wait(&machine, text, |it| condition(it, "Ready")["message"].to_string().contains(text));
    point_at(&w, &machine, 300);
    assert_eq!(condition(&says("is ignored"), "Ready")["status"], "True");

    w.pve.state().vms.remove(&vmid(&machine));
    point_at(&w, &machine, 301);
    hastening(&w, || says("VM 301 lacks"));
    w.delete_machine("web");
    let left = w.pve.state().vms.clone();
    assert_eq!((&left[&300], &left[&301]), (&twin, &derived));
}

#[test]
fn a_restored_vm_that_runs_keeps_its_address_when_its_machine_is_deleted() {
    let w = cluster(json!({}));
    let machine = settle(&w, &w.create_machine("web", json!({})));
    hasten_inventory(&w);
    restore(&w, &machine, 300);
    w.kube.delete(&w.named("Machine", "web")).ok();
    assert!(wait_reason(&w, &machine, "VMNotOwned").contains("qm stop 300"));
    assert!(w.list("IPAddressClaim")[0]["metadata"]["deletionTimestamp"].is_null());
    point_at(&w, &machine, 300);
    w.kube.wait_gone(&machine);
    assert_nothing_left(&w);
}

#[test]
fn a_vm_replaced_between_two_polls_or_while_proxgate_was_down_is_noticed_and_a_reboot_is_no_fault() {
    let (w, gate) = cluster_with_reconciler(&[], json!({}));
    let machines = ["rebooted", "watched", "unwatched"].map(|name| w.create_machine(name, json!({})));
    let [rebooted, watched, unwatched] = machines.map(|machine| settle(&w, &machine));
    // Uptimes and the times of conditions are in whole seconds.
    let ready = Instant::now();
    wait_until("the VMs to have been ready for a while", || ready.elapsed() > Duration::from_secs(4));
    let start = |machine: &Value, is_replaced: bool| {
        let (mut state, id) = (w.pve.state(), vmid(machine));
        if is_replaced {
            *state.vm(id) = Vm { running: true, ..Vm::new(id, lab::name(machine), "pve1", "ceph") };
        }
        state.started.insert(id, Instant::now());
        drop(state);
        let started = Instant::now();
        wait_until("an uptime", || started.elapsed() > Duration::from_secs(1));
    };
    // Two starts within seconds of each other look like one, so this VM is made a day old.
    w.pve.state().started.remove(&vmid(&watched));
    start(&rebooted, false);
    gate.kill();
    start(&unwatched, true);
    gate.restart();
    wait_reason(&w, &unwatched, "VMNotFound");
    start(&watched, true);
    wait_reason(&w, &watched, "VMNotFound");
    assert_eq!(w.kube.get(&rebooted)["metadata"]["resourceVersion"], rebooted["metadata"]["resourceVersion"]);
}

#[test]
fn a_restore_is_awaited_and_the_vmid_in_the_provider_id_is_not_given_to_another_machine() {
    let w = support::workload();
    let (region, pve) = w.create_region("east");
    w.provision_cluster(json!({"region": region, "credentialsRef": null, "providerIDFormat": "Region"}));
    let machine = settle(&w, &w.create_machine("web", json!({})));
    let backup = pve.state().vms.remove(&vmid(&machine)).unwrap();
    point_at(&w, &machine, 300);
    w.kube.wait(&machine, "a miss", |it| condition(it, "Ready")["message"].to_string().contains("VM 300 lacks"));
    pve.state().vms.insert(300, backup);
    w.kube.wait_condition(&machine, "Ready", "True");
    assert_ne!(build(&w, "next", json!({}))["spec"]["providerID"], machine["spec"]["providerID"]);
}

#[test]
fn a_restored_vm_that_cannot_be_read_is_not_absent_and_a_dead_node_is_not_asked() {
    let w = cluster(json!({"allowedNodes": ["pve2"]}));
    let machine = settle(&w, &w.create_machine("web", json!({})));
    hasten_inventory(&w);
    restore(&w, &machine, 300);
    w.pve.inject(Fault::on("GET /qemu/300/config", Effect::fails(595, "Connection refused")).always());
    w.kube.delete(&w.named("Machine", "web")).ok();
    wait_reason(&w, &machine, "VMNotVisible");
    assert!(w.list("IPAddressClaim")[0]["metadata"]["deletionTimestamp"].is_null());

    w.pve.state().node("pve2").online = false;
    w.pve.inject(Fault::on("GET /nodes/pve2/tasks", Effect::Hangs).always());
    hastening(&w, || w.kube.wait_gone(&machine));
}
