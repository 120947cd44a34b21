//! Deleting a machine at any stage, and only its own VM.

use lab::proxmox::{Effect, Fault, Guest, Moment, TOKEN};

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
    // On a busy machine the other Proxmox can miss a review's 2 s, and what is unknown is not denied.
    wait_for("a denial", || Some(point_at("other")).filter(|reply| !reply.is_ok()))
        .denied("proxmox-changed", "spec.credentialsRef");
    point_at("same").ok();
}

#[test]
fn protection_inherited_from_the_template_does_not_hold_up_a_half_built_machine() {
    let w = cluster(json!({}));
    w.pve.state().vm(9000).config.insert("protection".into(), "1".into());
    w.pve.inject(Fault::on("PUT /resize", Effect::TaskFails("no space left".into())).always());
    let machine = w.create_machine("web", json!({"disks": {"bootVolume": {"disk": "scsi0", "sizeGb": 30}}}));
    wait_reason(&w, &machine, "ConfigurationFailed");
    w.delete_machine("web");
    assert_nothing_left(&w);
    assert_eq!(w.pve.state().vm(9000).get("protection"), "1");
}

#[test]
fn a_passing_error_or_an_outage_after_the_vm_is_gone_leaves_no_iso() {
    let w = cluster(json!({}));
    w.roles(|roles| roles.kubelet = false);
    build(&w, "blip", json!({}));
    w.pve.inject(Fault::on("DELETE /content", Effect::fails(595, "Connection refused")));
    w.delete_machine("blip");
    assert_nothing_left(&w);

    let machine = build(&w, "outage", json!({}));
    let removal = w.pve.freeze("DELETE /content", 0, Moment::Before);
    w.kube.delete(&w.named("Machine", "outage")).ok();
    removal.wait();
    w.pve.set_down(true);
    hasten_inventory(&w);
    w.kube.wait_condition(&w.named("ProxmoxCluster", "demo"), "ProxmoxAvailable", "False");
    drop(removal);
    wait_reason(&w, &machine, "ProxmoxUnreachable");
    w.pve.set_down(false);
    hastening(&w, || w.kube.wait_gone(&machine));
    assert_nothing_left(&w);
}

#[test]
fn a_storage_that_never_took_the_iso_does_not_hold_up_the_deletion() {
    let w = support::workload();
    let token = w.pve.state().token(TOKEN).clone().grant("/storage/local", &["Datastore.Audit"]);
    w.pve.state().tokens.insert(TOKEN.into(), token);
    w.provision_cluster(json!({}));
    let machine = w.create_machine("web", json!({}));
    assert!(wait_reason(&w, &machine, "BootstrapDataFailed").contains("Datastore.AllocateTemplate"));
    w.delete_machine("web");
    assert_nothing_left(&w);
    assert!(wait_event(&w, &machine, "BootstrapDataLeft").contains("local:iso/proxgate-web-"));
}

#[test]
fn a_vm_whose_mark_was_damaged_keeps_its_address_until_the_mark_is_mended() {
    let w = cluster(json!({}));
    let machine = settle(&w, &w.create_machine("web", json!({})));
    let mark = vm_of(&w.pve, &machine).get("description").trim().to_owned();
    let describe = |notes: String| w.pve.state().vm(vmid(&machine)).config.insert("description".into(), notes);
    describe(format!("{mark} (ask Operations)"));
    w.kube.delete(&w.named("Machine", "web")).ok();
    assert!(wait_reason(&w, &machine, "VMNotOwned").contains(&mark));
    assert_eq!((vm_of(&w.pve, &machine).running, w.list("IPAddressClaim").len()), (true, 1));

    describe(mark);
    w.kube.patch(&machine, json!({"metadata": {"annotations": {"example.com/wake": ""}}})).ok();
    w.kube.wait_gone(&machine);
    assert_nothing_left(&w);
}
