//! A machine's spec and status are its tenant's to write, and none of it may reach somebody else's VM.

use super::*;

/// Creates a machine as if it had a VM already.
fn create_claiming(w: &Workload, name: &str, spec: Value) -> Value {
    create_with(w, name, spec, json!({"finalizers": [FINALIZER]}), json!({}))
}

#[test]
fn a_strangers_vmid_and_name_are_not_enough_to_get_it() {
    let w = cluster(json!({}));
    let placement =
        json!({"proxmox": w.pve.url, "token": "a".repeat(32), "vmID": 100, "node": "pve1", "isoStorage": "local"});
    let wrong_id = "proxmox://11111111-2222-3333-4444-555555555555";
    for (spec, reason) in [
        (json!({"virtualMachineID": 100}), "VMNotOwned"),
        (json!({"virtualMachineID": 100, "placement": placement}), "VMNotOwned"),
        (json!({"virtualMachineID": 100, "providerID": wrong_id}), "VMNotFound"),
    ] {
        let machine = create_claiming(&w, "payroll", spec);
        w.kube.patch_status(&machine, json!({"proxmoxNode": "pve1", "vmStatus": "ready"})).ok();
        let message = wait_reason(&w, &machine, reason);
        assert!(!message.contains(w.pve.state().vm(100).uuid()), "{message}");
        w.delete_machine("payroll");
    }
    assert_eq!(writes(&w.pve), [""; 0]);
}

#[test]
fn a_copy_of_another_machines_spec_gets_nothing_of_its_vm_or_iso() {
    let w = cluster(json!({}));
    w.roles(|roles| roles.kubelet = false);
    let victim = build(&w, "victim", json!({}));
    let (vm, files) = (vm_of(&w.pve, &victim), w.pve.state().files.clone());
    wait_reason(&w, &create_claiming(&w, "copy", victim["spec"].clone()), "VMNotFound");
    w.delete_machine("copy");

    let forger = build(&w, "forger", json!({"description": vm.get("description")}));
    assert!(!vm_of(&w.pve, &forger).get("description").contains("victim"));
    w.delete_machine("forger");
    assert_eq!((vm_of(&w.pve, &victim), w.pve.state().files.clone()), (vm, files));
}

#[test]
fn a_regions_token_adopts_nothing_and_serves_only_the_namespaces_that_it_allows() {
    let w = support::workload();
    let (region, pve) = w.create_region("east");
    w.provision_cluster(json!({"region": region, "credentialsRef": null}));
    let id = format!("proxmox://{}", pve.state().vm(100).uuid());
    let claimant = create_claiming(&w, "payroll", json!({"virtualMachineID": 100, "providerID": id}));
    assert!(wait_reason(&w, &claimant, "VMNotOwned").contains("region"));
    w.delete_machine("payroll");
    assert_eq!(writes(&pve), [""; 0]);

    let machine = settle(&w, &w.create_machine("web", json!({})));
    let (region, before) = (lab::named("ProxmoxRegion", "", &region), writes(&pve));
    w.kube.patch(&region, json!({"spec": {"allowedNamespaces": null}})).ok();
    wait_reason(&w, &machine, "CredentialsForbidden");
    w.kube.delete(&w.named("Machine", "web")).ok();
    w.kube.wait_condition(&machine, "Ready", "False");
    assert_eq!(writes(&pve), before);
    w.kube.patch(&region, json!({"spec": {"allowedNamespaces": {}}})).ok();
    w.kube.wait_gone(&machine);
}

#[test]
fn the_reconciler_enforces_what_admission_let_through() {
    let config = "rules: {snippet-path-unsafe: off, credentials-forbidden: off}\ncredentials: [secret]";
    let config = support::site().plane.write_file("machines-tenants.yaml", config);
    let (w, _gate) =
        cluster_with_reconciler(&["--config", config.to_str().unwrap(), "--storage-root", "/srv"], json!({}));
    let outside =
        w.create_machine("outside", json!({"snippetStorage": {"name": "seeds", "path": "/var/lib/vz/seeds"}}));
    wait_reason(&w, &outside, "SnippetPathUnsafe");

    let (region, pve) = w.create_region("east");
    wait_reason(&w, &w.create_machine("regional", json!({"region": region})), "CredentialsForbidden");
    let placement = json!({"proxmox": pve.url, "region": region, "token": "a".repeat(32), "vmID": 100});
    wait_reason(&w, &w.create_machine("placed", json!({"placement": placement})), "CredentialsForbidden");
    assert_eq!((writes(&w.pve), pve.calls_to("/qemu/100").len()), (vec![], 0));
}

#[test]
fn the_audit_holds_back_a_clone_but_not_a_machine_that_has_its_vm() {
    let w = cluster(json!({}));
    let network = json!({"networkDevices": [{"name": "net0", "bridge": "vmbr0", "dnsServers": ["not-an-address"]}]});
    let restored = json!({"labels": {"velero.io/restore-name": "x"}});
    let held = create_with(&w, "held", json!({"network": network}), restored, json!({}));
    assert!(wait_reason(&w, &held, "ValidationFailed").contains("[dns-server-invalid]"));
    assert_eq!(writes(&w.pve), [""; 0]);

    let built = build(&w, "built", json!({}));
    let waiver = |rules: Value| json!({"metadata": {"annotations": {"proxgate.cluster.x-k8s.io/waive": rules}}});
    w.kube.patch(&built, merged(&waiver(json!("dns-server-invalid")), json!({"spec": {"network": network}}))).ok();
    w.kube.patch(&built, waiver(Value::Null)).ok();
    let built = w.kube.wait_condition(&built, "Validated", "False");
    assert_eq!(condition(&built, "Ready")["status"], "True");
    w.delete_machine("built");
    assert_nothing_left(&w);
}

#[test]
fn a_regions_token_clones_templates_only() {
    let w = support::workload();
    let (region, pve) = w.create_region("east");
    w.provision_cluster(json!({"region": region, "credentialsRef": null}));
    let machine = create_waived(&w, "copy", json!({"templateID": 100}), "template-not-found");
    assert!(wait_reason(&w, &machine, "TemplateNotFound").contains("a region clones no other VM"));
    assert_eq!(writes(&pve), [""; 0]);
}
