//! The gate and the reconciler agree on where a machine can run.

use super::*;

fn copies() -> Value {
    json!({"sourceNode": null, "templateID": null, "templateSelector": {"matchTags": ["local", "v1.34"]}})
}

/// A denial that cannot be confirmed with Proxmox within 2 s is only a warning, as can happen on a busy machine.
#[track_caller]
fn refusal_of(w: &Workload, spec: Value, rule: &str, field: &str) -> String {
    let machine = w.machine("refused", spec);
    let reply = wait_for("a denial", || Some(w.kube.dry_run().create(&machine)).filter(|reply| !reply.is_ok()));
    reply.denied(rule, field)
}

#[test]
fn a_machine_is_never_built_outside_its_failure_domain() {
    let w = support::workload();
    let [(east, pve_east), (west, pve_west)] = ["east", "west"].map(|label| w.create_region(label));
    let zone = |name, region| json!({"zone": name, "region": region, "dnsServers": [w.ip(2)]});
    w.provision_cluster(json!({"zoneConfig": [zone("a", &east), zone("b", &west)]}));
    let create =
        |name, domain| create_with(&w, name, json!({"region": east}), json!({}), json!({"failureDomain": domain}));

    let (astray, at_home) = (create("astray", "b"), create("at-home", "a"));
    assert!(wait_reason(&w, &astray, "ZoneRegionConflict").contains(&west));
    let astray = w.kube.wait_condition(&astray, "Validated", "ValidWithWarnings");
    assert!(
        condition(&astray, "Validated")["message"].as_str().unwrap().contains("spec.region: [zone-region-conflict]")
    );
    assert_eq!(w.kube.wait_provisioned(&at_home)["status"]["failureDomain"], "a");
    assert_eq!([&pve_east, &pve_west].map(|pve| clones(pve).len()), [1, 0]);
}

#[test]
fn a_copy_of_the_template_that_lacks_the_boot_disk_is_passed_over() {
    let w = support::workload();
    let disk = w.pve.state().vm(9002).config.remove("scsi0").unwrap();
    w.pve.state().vm(9002).config.insert("virtio0".into(), disk);
    w.provision_cluster(json!({"allowedNodes": ["pve1", "pve2"]}));
    let spec = merged(&copies(), json!({"disks": {"bootVolume": {"disk": "scsi0", "sizeGb": 30}}}));
    let vm = vm_of(&w.pve, &build(&w, "web", spec));
    assert_eq!((&*vm.node, vm.cloned_from), ("pve1", Some(9001)));
}

#[test]
fn a_node_on_which_the_storage_is_not_active_is_passed_over() {
    let w = support::workload();
    w.pve.state().storage("nas").inactive_on.insert("pve2".into());
    w.provision_cluster(json!({"allowedNodes": ["pve2", "pve3"]}));
    let spec = json!({"storage": "nas"});
    let warning = wait_for("a warning", || {
        Some(w.kube.dry_run().create(&w.machine("web", spec.clone()))).filter(|it| !it.mentions("proxmox-unreachable"))
    });
    assert!(warning.warned("storage-unavailable").contains("not active on pve2"));
    assert_eq!(vm_of(&w.pve, &build(&w, "web", spec)).node, "pve3");
    assert_eq!(w.pve.calls_to("POST /clone").len(), 1);
}

#[test]
fn a_stopped_vm_is_denied_as_the_source_through_a_region() {
    let w = support::workload();
    let (region, pve) = w.create_region("east");
    pve.state().vm(100).running = false;
    w.provision_cluster(json!({"region": region, "credentialsRef": null}));
    let refusal = refusal_of(&w, json!({"templateID": 100}), "template-not-found", "spec.templateID");
    assert!(refusal.contains("a region clones only templates"), "{refusal}");
}

#[test]
fn a_waiver_lets_a_machine_use_a_bridge_that_proxmox_does_not_list() {
    let w = support::workload();
    w.pve.state().node("pve1").unlisted_bridges.insert("vmbr5".into());
    w.provision_cluster(json!({}));
    let spec = json!({"network": {"networkDevices": [{"name": "net0", "bridge": "vmbr5"}]}});
    refusal_of(&w, spec.clone(), "bridge-not-found", "spec.network.networkDevices[0].bridge");
    let machine = w.kube.wait_provisioned(&create_waived(&w, "web", spec, "bridge-not-found"));
    assert!(vm_of(&w.pve, &machine).get("net0").contains("bridge=vmbr5"));
}

#[test]
fn snapshots_devices_and_the_settings_of_bridges_are_read_from_proxmox() {
    let w = support::workload();
    {
        let mut state = w.pve.state();
        state.vm(9000).snapshots.insert("golden".into());
        state.vm(9001).config.extend([("usb0".into(), "spice".into()), ("usb1".into(), "host=1-2".into())]);
        state.node("pve1").mtus.insert("vmbr1".into(), 1400);
        state.vlan_aware.clear();
    }
    w.provision_cluster(json!({}));
    assert!(refusal_of(&w, json!({"snapName": "goldne"}), "snapshot-not-found", "spec.snapName").contains("golden"));
    assert!(refusal_of(&w, json!({"templateID": 9001}), "clone-impossible", "spec.templateID").contains("usb1"));
    let nics =
        json!([{"name": "net0", "bridge": "vmbr1", "mtu": 1500}, {"name": "net1", "bridge": "tenants", "vlan": 7}]);
    let reply = w.kube.dry_run().create(&w.machine("web", json!({"network": {"networkDevices": nics}})));
    for field in ["[0].mtu", "[1].vlan"] {
        assert!(reply.warnings.iter().any(|it| it.contains(&format!("{field}: [nic-unsupported]"))), "{reply}");
    }
}
