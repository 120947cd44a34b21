//! What Proxmox's own API server does, and a datacenter may be set to.

use lab::proxmox::{Effect, Fault, Storage};

use super::*;

#[test]
fn a_datacenter_that_restricts_tags_costs_only_the_address_tag() {
    let w = cluster(json!({}));
    w.pve.state().only_existing_tags = true;
    let machine = build(&w, "web", json!({"tags": ["local"]}));
    assert_eq!(vm_of(&w.pve, &machine).get("tags"), "k8s;local;v1.34");
    assert_eq!(w.pve.calls_to("POST /upload").len(), 1);
    assert!(wait_event(&w, &machine, "AddressTagRefused").contains("user-tag-access"));

    let tagged = w.create_machine("tagged", json!({"tags": ["unheard-of"]}));
    let message = wait_reason(&w, &tagged, "ConfigurationFailed");
    assert!(message.contains("'unheard-of'") && message.contains("user-tag-access"), "{message}");
}

fn slow_pve2() -> Workload {
    let w = support::workload();
    w.pve.state().node("pve2").slow_over_ssh = true;
    w
}

#[test]
fn an_iso_is_uploaded_through_the_vms_node_where_that_is_an_endpoint() {
    let w = support::workload();
    let (region, pve) = w.create_region("east");
    pve.state().node("pve2").slow_over_ssh = true;
    let second = pve.endpoint_on("pve2");
    w.kube.patch(&lab::named("ProxmoxRegion", "", &region), json!({"spec": {"endpoints": [second.url]}})).ok();
    w.provision_cluster(json!({"region": region, "credentialsRef": null, "allowedNodes": ["pve2"]}));
    settle(&w, &w.create_machine("web", json!({})));
    assert_eq!(pve.state().files, []);
}

#[test]
fn an_iso_for_a_shared_storage_is_not_sent_on_to_the_vms_node() {
    let w = slow_pve2();
    w.pve.state().storages.insert("seeds".into(), Storage { shared: true, ..Storage::new("dir", "iso") });
    w.provision_cluster(json!({"allowedNodes": ["pve2"]}));
    let machine = settle(&w, &w.create_machine("web", json!({"snippetStorage": {"name": "seeds"}})));
    assert_booted_with(&vm_of(&w.pve, &machine), &[lab::USER_DATA]);
    assert_eq!(w.pve.state().files, []);
}

#[test]
fn an_upload_that_another_node_drops_is_explained() {
    let w = slow_pve2();
    w.provision_cluster(json!({"allowedNodes": ["pve2"]}));
    let message = wait_reason(&w, &w.create_machine("web", json!({})), "BootstrapDataFailed");
    assert!(
        message.contains("`time pvesm status --storage local` on pve2") && message.contains("endpoints"),
        "{message}"
    );
}

#[test]
fn a_failed_migration_is_explained_by_its_cause() {
    let w = cluster(json!({"allowedNodes": ["pve3"]}));
    let attach = |state: &mut lab::proxmox::State| {
        state.vm(101).config.insert("ide3".into(), "local:iso/tools.iso,media=cdrom".into());
    };
    w.pve.inject(Fault::on("POST /migrate", Effect::changes(lab::proxmox::Moment::Before, attach)));
    let message = wait_reason(&w, &w.create_machine("web", json!({"templateID": 9001})), "MigrationFailed");
    assert!(message.ends_with("can't migrate local disk 'local:iso/tools.iso': local cdrom image"), "{message}");
}

#[test]
fn a_family_that_comes_from_a_pool_reference_is_among_the_nodes_addresses() {
    let v6 = json!({"addresses": ["2001:db8:26::10-2001:db8:26::20"], "prefix": 64, "gateway": "2001:db8:26::1"});
    let w = cluster(json!({"ipv4Config": null, "ipv6Config": v6}));
    let pool = json!({"addresses": [w.range(30, 40)], "prefix": 24, "gateway": w.ip(1)});
    w.kube.create(&w.object("InClusterIPPool", "four", pool)).ok();
    let reference = json!({"apiGroup": "ipam.cluster.x-k8s.io", "kind": "InClusterIPPool", "name": "four"});
    let nic = json!({"name": "net0", "bridge": "vmbr0", "ipPoolRef": [reference]});
    let machine = build(&w, "web", json!({"network": {"networkDevices": [nic]}}));
    assert_eq!(internal_ips(&machine), [&*w.ip(30), "2001:db8:26::10"]);
    assert_booted_with(&vm_of(&w.pve, &machine), &[&format!("{},2001:db8:26::10", w.ip(30))]);
}
