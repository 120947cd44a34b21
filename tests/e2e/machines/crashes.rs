//! The reconciler is killed at every call of a machine's life in turn.

use lab::proxmox::{Effect, Fault, Moment};

use super::*;

const SEED: u64 = 6;
const LANES: usize = 4;

/// One life, cut at the call after `spared`. Tells whether there was such a call.
fn live(w: &Workload, gate: &Proxgate, (pattern, moment): (&str, Moment), spared: usize, loses_status: bool) -> bool {
    let name = format!("{}-{spared}", format!("{moment:?}").to_lowercase());
    let case = format!("{name}, losing its status: {loses_status}");
    let (address, stranger) = (w.named("ProxmoxMachine", &name), w.pve.state().vm(100).clone());
    let mut trap = Some(w.pve.freeze(pattern, spared, moment));
    let mut wait = |what: &str, holds: &dyn Fn(Option<Value>) -> bool| {
        wait_until(&format!("{what} ({case})"), || {
            if let Some(trap) = trap.take_if(|trap| trap.caught().is_some()) {
                gate.kill();
                drop(trap);
                if loses_status {
                    w.kube.patch_status(&address, Value::Null).ok();
                }
                gate.restart();
            }
            holds(w.kube.find(&address))
        });
    };

    // Every other life also meets a restriction of tags, a slow upload, and a destroy task that leaves its disks.
    let is_troubled = (spared / LANES + spared).is_multiple_of(2);
    w.pve.state().only_existing_tags = is_troubled;
    if is_troubled {
        w.pve.inject(Fault::on("POST /upload", Effect::TaskTakes(Duration::from_millis(500))));
        w.pve.inject(Fault::on("DELETE /qemu/", Effect::DisksStay).always());
    }

    // A local template on another node, a disk to grow, and a disk, a NIC and a device to add take every step that there is.
    let nics = json!([{"name": "net0", "bridge": "vmbr0"}, {"name": "net1", "bridge": "vmbr1", "dhcp4": true}]);
    let disks = json!({"bootVolume": {"disk": "scsi0", "sizeGb": 30, "ssd": true}, "additionalVolumes": [{"disk": "scsi1", "sizeGb": 8}]});
    let hardware = json!({"templateID": 9001, "cpuType": "host", "onBoot": true, "pciDevices": [{"mapping": "gpu"}]});
    w.create_machine(&name, merged(&hardware, json!({"disks": disks, "network": {"networkDevices": nics}})));
    wait("the machine to settle", &|it| {
        it.is_some_and(|it| {
            ["Ready", "BootstrapDataRemoved"].iter().all(|kind| condition(&it, kind)["status"] == "True")
        })
    });
    let (machine, clones) = (w.kube.get(&address), clones(&w.pve));
    assert_eq!(clones.keys().collect::<Vec<_>>(), [&vmid(&machine)], "{case}");
    let vm = &clones[&vmid(&machine)];
    assert_eq!(
        (&*vm.node, vm.running, vm.boots, vm.get("scsi0").contains("size=30G")),
        ("pve3", true, 1, true),
        "{case}"
    );
    let added: Vec<_> =
        vm.config.keys().filter(|key| key.starts_with("unused") || key.starts_with("hostpci")).collect();
    assert_eq!((added, vm.get("scsi1").contains("size=8G")), (vec![&"hostpci0".to_owned()], true), "{case}");
    assert_eq!(machine["spec"]["providerID"], format!("proxmox://{}", vm.uuid()), "{case}");
    assert_booted_with(vm, &[internal_ips(&machine)[0], &vm.get("net1")[7..24]]);
    assert_eq!((w.list("IPAddressClaim").len(), w.pve.state().files.len()), (1, 0), "{case}");

    w.kube.delete(&w.named("Machine", &name)).ok();
    wait("the machine to go", &|it| it.is_none());
    let left = std::mem::take(&mut w.pve.state().files);
    for file in left {
        let reports_it =
            |event: &Value| event["reason"] == "VolumeLeft" && event["message"].to_string().contains(&file.volume);
        wait_until(&format!("an Event about {} ({case})", file.volume), || {
            w.kube.events(&machine).iter().any(reports_it)
        });
    }
    assert_nothing_left(w);
    assert_eq!(*w.pve.state().vm(100), stranger, "{case}");
    let was_cut = trap.is_none();
    drop(trap);
    w.pve.heal();
    if gate.exit_status().is_some() {
        gate.restart();
    }
    was_cut
}

/// Gives the number of calls that a life has.
fn cut_at_each(point: (&'static str, Moment)) -> usize {
    let lane = |first: usize| {
        let (w, gate) = support::site().workload_with_reconciler(support::launch());
        w.pve.state().map_pci("gpu", &[("pve3", 1)]);
        w.provision_cluster(json!({"allowedNodes": ["pve3"]}));
        let loses_status = |spared: usize| fastrand::Rng::with_seed(SEED + spared as u64).bool();
        (first..).step_by(LANES).take_while(|&spared| live(&w, &gate, point, spared, loses_status(spared))).count()
    };
    std::thread::scope(|scope| {
        let lanes: Vec<_> = (0..LANES).map(|first| scope.spawn(move || lane(first))).collect();
        lanes.into_iter().map(|lane| lane.join().unwrap()).sum()
    })
}

#[test]
fn killed_after_any_call_whose_reply_is_lost() {
    assert!(cut_at_each(("/nodes/", Moment::After)) >= 25);
}

#[test]
fn killed_just_before_any_write() {
    assert!(cut_at_each(("WRITE", Moment::Before)) >= 12);
}

#[test]
fn a_clone_that_is_still_nameless_after_a_restart_is_awaited_and_then_deleted() {
    let (w, gate) = cluster_with_reconciler(&[], json!({}));
    w.pve.state().hold_tasks = true;
    let trap = w.pve.freeze("POST /clone", 0, Moment::After);
    let machine = w.create_machine("web", json!({}));
    trap.wait();
    gate.kill();
    drop(trap);
    w.kube.delete(&w.named("Machine", "web")).ok();
    gate.restart();
    assert!(wait_reason(&w, &machine, "Cloning").contains("VM 101 is being cloned"));
    w.pve.state().hold_tasks = false;
    w.kube.wait_gone(&machine);
    assert_nothing_left(&w);
    assert_eq!((w.pve.calls_to("POST /clone").len(), w.pve.calls_to("POST /start").len()), (1, 0));
}
