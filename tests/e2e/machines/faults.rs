//! The awkward ways in which Proxmox answers. Each delays a machine, and no more.

use lab::proxmox::{Effect, Fault, GIB, Moment, PRIVILEGES, TOKEN, Token};

use super::*;

/// Builds, joins and deletes one machine, which must have had one VM that booted once.
#[track_caller]
fn live_once(w: &Workload, name: &str, spec: Value) {
    let machine = settle(w, &w.create_machine(name, spec));
    let clones: Vec<_> = w.pve.state().clones().into_iter().map(|(id, vm)| (id, vm.running, vm.boots)).collect();
    assert_eq!(clones, [(vmid(&machine), true, 1)], "{name}");
    assert_booted_with(&vm_of(&w.pve, &machine), &[lab::USER_DATA]);
    w.delete_machine(name);
    assert_nothing_left(w);
}

#[test]
fn every_kind_of_write_may_lose_its_reply_fail_warn_or_end_unknown() {
    let effects = [
        ("lost", Effect::LosesReply),
        ("cut", Effect::Disconnects),
        ("refused", Effect::fails(500, "cluster not ready - no quorum?")),
        ("failed", Effect::TaskFails("no space left".into())),
        ("warned", Effect::TaskWarns),
        ("unknown", Effect::TaskEndsUnknown),
    ];
    let calls = [
        "/clone",
        "/resize",
        "/upload",
        "PUT /config",
        "/start",
        "/agent/exec",
        "DELETE /content",
        "/stop",
        "DELETE /qemu/",
    ];
    std::thread::scope(|scope| {
        for (name, effect) in effects {
            scope.spawn(move || {
                let w = cluster(json!({}));
                calls.iter().for_each(|call| w.pve.inject(Fault::on(&format!("WRITE {call}"), effect.clone())));
                live_once(&w, name, json!({"disks": {"bootVolume": {"disk": "scsi0", "sizeGb": 30}}}));
            });
        }
    });
}

#[test]
fn a_stranger_who_takes_the_vmid_first_keeps_it() {
    let w = cluster(json!({}));
    w.pve.inject(Fault::on("POST /clone", Effect::IdCollides).times(2));
    live_once(&w, "web", json!({}));
    let strangers: Vec<_> =
        w.pve.state().vms.iter().filter(|(_, vm)| vm.name() == "stranger").map(|(id, _)| *id).collect();
    assert_eq!(strangers, [101, 102]);
    assert!(!writes(&w.pve).iter().any(|write| write.contains("/qemu/101") || write.contains("/qemu/102")));
}

#[test]
fn a_clone_that_lands_after_its_retry_makes_no_second_vm() {
    let w = cluster(json!({}));
    w.pve.inject(Fault::on("POST /clone", Effect::fails(596, "Connection timed out")));
    let machine = settle(&w, &w.create_machine("web", json!({})));
    let clones = w.pve.calls_to("POST /clone");
    assert_eq!(
        (clones.len(), &clones[0].parameters),
        (2, &clones[1].parameters),
        "the retry must collide with the first call"
    );
    assert_eq!(clones[0].parameter("newid"), Some(&*vmid(&machine).to_string()));
}

#[test]
fn lock_timeouts_lower_the_number_of_clones_in_flight() {
    let w = cluster(json!({}));
    w.pve.state().clones_per_storage = 2;
    w.pve.state().clone_time = Duration::from_millis(500);
    w.create_deployment("pool", 12, json!({}));
    w.wait_machines(12);
    assert_eq!(w.pve.state().clones().len(), 12);
    // Without a limit, every round would try all that are left: 12 + 10 + 8 + 6 + 4 + 2.
    let calls = w.pve.calls_to("POST /clone").len();
    assert!(calls < 42, "{calls} clone calls");
}

#[test]
fn a_token_with_rights_only_on_its_pool_builds_and_deletes() {
    let w = support::workload();
    let mut token = Token::new(lab::proxmox::SECRET);
    for path in ["/pool/k8s", "/vms/9000", "/storage", "/sdn", "/nodes"] {
        token = token.grant(path, PRIVILEGES);
    }
    w.pve.state().tokens.insert(TOKEN.into(), token);
    w.provision_cluster(json!({}));
    live_once(&w, "web", json!({"pool": "k8s", "vmIDRange": {"start": 100, "end": 110}}));
    assert_eq!(w.pve.calls_to("POST /clone").len(), 1, "it tried the VMID of a guest that it cannot see");
}

#[test]
fn a_token_rotated_in_the_middle_of_a_clone_finishes_it() {
    let w = cluster(json!({}));
    let revoke = |state: &mut lab::proxmox::State| {
        state.refusal_delay = Duration::ZERO;
        let mut token = state.tokens.remove(TOKEN).unwrap();
        token.revoke("Sys.Audit");
        state.tokens.insert("capi@pve!next".into(), token);
    };
    w.pve.inject(Fault::on("POST /clone", Effect::changes(Moment::After, revoke)));
    let machine = w.create_machine("web", json!({}));
    assert!(wait_reason(&w, &machine, "ProxmoxUnreachable").contains("401"));
    w.kube.patch(&w.named("Secret", "proxmox"), json!({"stringData": {"token": "capi@pve!next"}})).ok();
    hastening(&w, || w.kube.wait_provisioned(&machine));
    assert_eq!((w.pve.calls_to("POST /clone").len(), w.pve.state().clones().len()), (1, 1));
}

#[test]
fn a_vm_that_the_token_can_no_longer_see_is_not_gone() {
    let w = cluster(json!({}));
    let machine = settle(&w, &w.create_machine("web", json!({})));
    hasten_inventory(&w);
    let rights = std::mem::take(&mut w.pve.state().token(TOKEN).acl);
    hasten_inventory(&w);
    let unseen = w.kube.wait_condition(&machine, "Ready", "VMNotVisible");
    assert_eq!(condition(&unseen, "Ready")["status"], "Unknown");
    w.kube.delete(&w.named("Machine", "web")).ok();
    w.kube.wait_condition(&machine, "Ready", "False");
    assert_eq!(w.list("IPAddressClaim").len(), 1);
    w.pve.state().token(TOKEN).acl = rights;
    w.kube.wait_gone(&machine);
    assert_nothing_left(&w);
}

#[test]
fn a_node_that_refuses_clones_is_passed_over() {
    let w = cluster(json!({"allowedNodes": ["pve2", "pve3"]}));
    w.pve.inject(Fault::on("POST /clone", Effect::TaskFails("no space left".into())));
    assert_eq!(vm_of(&w.pve, &build(&w, "web", json!({}))).node, "pve3");
    assert_eq!(w.pve.calls_to("POST /clone")[0].parameter("target"), Some("pve2"));
}

#[test]
fn a_stray_disk_is_a_failure_to_report_and_no_collision_to_retry_at_once() {
    let w = cluster(json!({}));
    let stray = "rbd create 'vm-101-disk-0' error: rbd: create error: (17) File exists";
    w.pve.inject(Fault::on("POST /clone", Effect::TaskFails(stray.into())).always());
    let machine = w.create_machine("web", json!({}));
    assert!(wait_reason(&w, &machine, "CloningFailed").contains(stray));
    w.pve.heal();
    assert_eq!(vmid(&w.kube.wait_provisioned(&machine)), 101);
}

#[test]
fn a_disk_that_grew_though_its_resize_timed_out_is_not_grown_for_ever() {
    let w = cluster(json!({}));
    let grow = |state: &mut lab::proxmox::State| _ = state.vm(101).outgrown.insert("scsi0".into(), 30 * GIB);
    w.pve.inject(Fault::on("PUT /resize", Effect::changes(Moment::Before, grow)));
    live_once(&w, "web", json!({"disks": {"bootVolume": {"disk": "scsi0", "sizeGb": 30}}}));
    assert_eq!(w.pve.calls_to("PUT /resize").len(), 1);
}

#[test]
fn an_older_proxmox_with_errors_in_the_phrase_and_numbers_as_text_builds_and_deletes() {
    let w = support::workload();
    {
        let mut state = w.pve.state();
        (state.version, state.errors_in_body, state.numbers_as_strings) = ("8.2.4".into(), false, true);
    }
    w.provision_cluster(json!({}));
    w.pve.inject(Fault::on("POST /clone", Effect::IdCollides));
    live_once(&w, "web", json!({"numCores": 2, "disks": {"bootVolume": {"disk": "scsi0", "sizeGb": 30}}}));
}

#[test]
fn without_quorum_nothing_is_built_and_nothing_counts_as_gone() {
    let w = cluster(json!({}));
    let old = settle(&w, &w.create_machine("old", json!({})));
    hasten_inventory(&w);
    // The node that we ask is cut off, and knows nothing of the VM.
    w.pve.state().quorate = false;
    let vm = w.pve.state().vms.remove(&vmid(&old)).unwrap();
    // The poll that misses the VM does not read the quorum.
    assert!(wait_reason(&w, &old, "VMNotVisible").contains("no quorum"));
    w.kube.delete(&w.named("Machine", "old")).ok();
    let new = w.create_machine("new", json!({}));
    assert!(wait_reason(&w, &new, "CloningFailed").contains("no quorum"));
    w.kube.wait_condition(&old, "Ready", "False");
    assert_eq!(w.list("IPAddressClaim").len(), 2);

    w.pve.state().vms.insert(vmid(&old), vm);
    w.pve.state().quorate = true;
    hasten_inventory(&w);
    w.kube.wait_gone(&old);
    let new = w.kube.wait_provisioned(&new);
    assert_eq!(clones(&w.pve).into_keys().collect::<Vec<_>>(), [vmid(&new)]);
}
