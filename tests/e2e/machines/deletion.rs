//! Deleting a machine at any stage, and only its own VM.

use lab::proxmox::{Effect, Fault, Guest, Moment};

use super::*;

#[test]
fn the_address_is_freed_only_after_a_moved_ha_vm_is_gone() {
    let w = cluster(json!({}));
    w.roles(|roles| (roles.kubelet, roles.garbage_collector) = (false, false));
    let machine = build(&w, "web", json!({}));
    w.pve.state().vm(vmid(&machine)).ha = true;
    w.pve.state().vm(vmid(&machine)).node = "pve3".into();
    let destruction = w.pve.freeze("DELETE /qemu/", 0, Moment::Before);
    w.kube.delete(&w.named("Machine", "web")).ok();
    assert_eq!(destruction.wait().parameter("purge"), Some("1"));
    assert!(w.list("IPAddressClaim")[0]["metadata"]["deletionTimestamp"].is_null());
    destruction.release();
    w.kube.wait_gone(&machine);
    assert_nothing_left(&w);
}

#[test]
fn a_machine_can_be_deleted_at_any_stage() {
    let w = cluster(json!({}));
    let unfit = w.create_machine("unplaced", json!({"vmIDRange": {"start": 100, "end": 100}}));
    wait_reason(&w, &unfit, "VMIDRangeFull");
    w.delete_machine("unplaced");

    w.pve.state().hold_tasks = true;
    let cloning = w.create_machine("cloning", json!({}));
    wait_until("the clone", || !w.pve.state().clones().is_empty());
    w.kube.delete(&w.named("Machine", "cloning")).ok();
    w.kube.wait(&cloning, "its deletion to begin", |it| it["metadata"]["deletionTimestamp"].is_string());
    w.pve.state().hold_tasks = false;
    w.kube.wait_gone(&cloning);
    assert_nothing_left(&w);

    w.pve.inject(Fault::on("POST /status/start", Effect::TaskFails("kvm: no bridge".into())).always());
    assert!(wait_reason(&w, &w.create_machine("unstarted", json!({})), "PoweringOnFailed").contains("no bridge"));
    w.delete_machine("unstarted");
    assert_nothing_left(&w);

    w.pve.heal();
    w.pve.state().set_guests(&Guest { boots: false, ..Guest::default() });
    wait_reason(&w, &w.create_machine("hung", json!({})), "WaitingForGuestAgent");
    w.delete_machine("hung");
    assert_nothing_left(&w);
}

#[test]
fn a_copy_that_inherited_the_mark_is_spared_even_at_the_same_vmid() {
    let w = cluster(json!({}));
    let machine = settle(&w, &w.create_machine("web", json!({})));
    let copy = vm_of(&w.pve, &machine).with("smbios1", "uuid=99999999-0000-0000-0000-000000000000");
    w.pve.state().vms.insert(vmid(&machine), copy.clone());
    w.delete_machine("web");
    assert_eq!(vm_of(&w.pve, &machine), copy);
    assert!(wait_event(&w, &machine, "VMSpared").contains("left alone"));
}

#[test]
fn a_secret_edited_to_another_proxmox_holds_a_deletion_back_and_a_new_url_for_the_same_does_not() {
    let (w, gate) = cluster_with_reconciler(&[], json!({}));
    let machine = settle(&w, &w.create_machine("web", json!({})));
    // A restart stands in for the half minute that a changed Secret may take.
    let point_at = |pve: &Proxmox| {
        w.kube.patch(&w.named("Secret", "proxmox"), pve.secret(&w.namespace, "proxmox")).ok();
        gate.restart();
    };
    let other = Proxmox::start("other");
    point_at(&other);
    w.kube.delete(&w.named("Machine", "web")).ok();
    wait_reason(&w, &machine, "ProxmoxChanged");
    assert_eq!((writes(&other).len(), w.list("IPAddressClaim").len()), (0, 1));

    let same = w.pve.endpoint_on("pve2");
    point_at(&same);
    w.kube.wait_gone(&machine);
    assert_nothing_left(&w);
}

#[test]
fn pointing_a_cluster_with_machines_at_another_proxmox_is_refused() {
    let w = cluster(json!({}));
    let (other, same) = (Proxmox::start("other"), w.pve.endpoint_on("pve2"));
    w.kube.create(&other.secret(&w.namespace, "other")).ok();
    w.kube.create(&same.secret(&w.namespace, "same")).ok();
    let point_at =
        |name| w.kube.dry_run().patch(&w.cluster(json!({})), json!({"spec": {"credentialsRef": {"name": name}}}));
    point_at("other").ok();
    build(&w, "web", json!({}));
    point_at("other").denied("proxmox-changed", "spec.credentialsRef");
    point_at("same").ok();
}
