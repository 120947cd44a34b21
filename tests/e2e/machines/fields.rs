//! Each field of the API, and where it shows in Proxmox or in the guest.

use lab::proxmox::Vm;
use lab::{USER_DATA, name};

use super::*;

#[test]
fn a_machine_is_built_as_asked_in_few_calls_and_then_left_alone() {
    let w = cluster(json!({}));
    w.roles(|roles| roles.kubelet = false);
    w.pve.state().vm(9000).snapshots.insert("golden".into());
    let spec = json!({
        "numSockets": 2, "numCores": 3, "memoryMiB": 4096, "disks": {"bootVolume": {"disk": "scsi0", "sizeGb": 50}},
        "storage": "nas", "format": "qcow2", "snapName": "golden", "pool": "k8s", "tags": ["web"],
        "description": "the web tier", "vmIDRange": {"start": 500, "end": 509},
        "metadataSettings": {"providerIDInjection": true},
    });
    let machine = build(&w, "web", spec);

    let vm = vm_of(&w.pve, &machine);
    assert_eq!((vmid(&machine), vm.name(), vm.running, vm.pool.as_deref()), (500, "web", true, Some("k8s")));
    assert_eq!(["sockets", "cores", "memory"].map(|key| vm.get(key)), ["2", "3", "4096"]);
    assert_eq!(vm.get("scsi0"), "nas:500/vm-500-disk-0.qcow2,size=50G");
    assert_eq!(vm.get("tags"), format!("ip_net0_{};k8s;v1.34;web", w.ip(20)));
    assert_eq!(w.pve.calls_to("POST /clone")[0].parameter("snapname"), Some("golden"));
    let token = machine["spec"]["placement"]["token"].as_str().unwrap();
    let mark = format!("proxgate-owner: v1 machine={}/web vmid=500 token={token}", w.namespace);
    assert_eq!(vm.get("description").trim(), format!("{mark}\n\nthe web tier"));

    let id = format!("proxmox://{}", vm.uuid());
    assert_eq!(machine["spec"]["providerID"], id);
    assert_eq!((internal_ips(&machine), &machine["status"]["proxmoxNode"]), (vec![&*w.ip(20)], &json!("pve1")));
    let (instance, provider) = (format!("instance-id: \"{}\"", vm.uuid()), format!("provider-id: \"{id}\""));
    assert_booted_with(&vm, &[USER_DATA, &instance, &provider, &format!("{}/24", w.ip(20)), &vm.get("net0")[7..24]]);
    assert!(vm.executed[0].command.join(" ").ends_with("cloud-init status"));
    let calls = w.pve.calls().into_iter().skip_while(|call| !call.matches("POST /clone")).count();
    assert!(calls <= 25, "{calls} calls: {:#?}", w.pve.calls());

    assert_eq!(w.pve.state().files.len(), 1, "the ISO went before the node had joined");
    w.roles(|roles| roles.kubelet = true);
    let settled = settle(&w, &machine);
    assert_eq!((vm_of(&w.pve, &machine).get("scsi1"), w.pve.state().files.len()), ("none,media=cdrom", 0));

    hasten_inventory(&w);
    build(&w, "before", json!({}));
    let about_it = || w.pve.calls_to("/qemu/500").len();
    let before = about_it();
    w.kube.patch(&w.named("ProxmoxCluster", "demo"), json!({"spec": {"dnsServers": [w.ip(3)]}})).ok();
    hasten_inventory(&w);
    // Its passes queue behind those that the edit and the inventory caused.
    build(&w, "after", json!({}));
    assert_eq!(about_it(), before);
    assert_eq!(w.kube.get(&machine)["metadata"]["resourceVersion"], settled["metadata"]["resourceVersion"]);

    ["web", "before", "after"].iter().for_each(|name| w.delete_machine(name));
    assert_nothing_left(&w);
}

#[test]
fn a_linked_clone_of_a_tagged_template_keeps_what_the_spec_leaves_unset() {
    let w = cluster(json!({}));
    let selector = json!({"matchTags": ["K8S"], "matchPolicy": "uniqueSubset"});
    let network = json!({"networkDevices": []});
    let spec = json!({"sourceNode": null, "templateID": null, "templateSelector": selector, "full": false, "network": network});
    let vm = vm_of(&w.pve, &build(&w, "web", spec));
    assert!(vm.get("scsi0").starts_with("ceph:base-9000-disk-0/"), "{}", vm.get("scsi0"));
    assert_eq!((vm.get("cores"), vm.get("memory")), ("1", "2048"));
    assert!(vm.get("net0").ends_with(",bridge=vmbr0"));
    assert_booted_with(&vm, &[&w.ip(20), &vm.get("net0")[7..24]]);
}

#[test]
fn several_nics_get_their_pools_routes_and_the_zones_dns() {
    let w = support::workload();
    let (subnet, extra) = (lab::subnet(), lab::subnet());
    let six = format!("fd00:1{}", w.namespace.trim_start_matches("test-"));
    let zone = json!({
        "zone": "dmz", "dnsServers": ["192.0.2.53"],
        "ipv4Config": {"addresses": [format!("{subnet}.20-{subnet}.29")], "prefix": 24, "gateway": format!("{subnet}.1")},
        "ipv6Config": {"addresses": [format!("{six}::20-{six}::29")], "prefix": 64, "gateway": format!("{six}::1")},
    });
    w.provision_cluster(json!({"zoneConfig": [zone]}));
    let pool = json!({"addresses": [format!("{extra}.5-{extra}.9")], "prefix": 24, "gateway": format!("{extra}.1")});
    let pool = support::annotated(&w.object("InClusterIPPool", "storage", pool), "metric", "250");
    w.kube.create(&pool).ok();
    let second = json!({
        "name": "net1", "bridge": "vmbr1", "model": "e1000", "linkMtu": 1400,
        "ipPoolRef": [{"apiGroup": "ipam.cluster.x-k8s.io", "kind": "InClusterIPPool", "name": "storage"}],
        "routes": [{"to": "198.51.100.0/24", "via": format!("{extra}.254")}],
    });
    let network = json!({
        "zone": "dmz",
        "networkDevices": [{"name": "net0", "bridge": "tenants", "vlan": 42, "mtu": 9000, "queues": 4}, second],
        "vrfs": [{"name": "vrf-storage", "table": 500, "interfaces": ["net1"], "routingPolicy": [{"from": "203.0.113.0/24"}]}],
    });
    let machine = build(&w, "web", json!({"network": network}));

    let vm = vm_of(&w.pve, &machine);
    let options =
        |vm: &Vm, nic| vm.get(nic).split(',').skip(1).map(String::from).collect::<std::collections::BTreeSet<_>>();
    assert_eq!(options(&vm, "net0"), ["bridge=tenants", "tag=42", "mtu=9000", "queues=4"].map(String::from).into());
    assert!(vm.get("net1").starts_with("e1000=") && vm.get("net1").ends_with("bridge=vmbr1"), "{}", vm.get("net1"));
    assert_eq!(internal_ips(&machine), [format!("{subnet}.20"), format!("{six}::20")]);
    assert_eq!(machine["status"]["ipAddresses"][2], json!({"net": "net1", "ipv4": [format!("{extra}.5")]}));
    let told =
        ["192.0.2.53", "198.51.100.0/24", "203.0.113.0/24", "vrf-storage", "metric: 250", "mtu: 1400", "zone: \"dmz\""];
    assert_booted_with(&vm, &[&told[..], &[&vm.get("net1")[6..23], "::20/64"]].concat());

    let claims = w.list("IPAddressClaim");
    assert_eq!(
        claims.iter().map(name).collect::<Vec<_>>(),
        ["web-net0-00-inet", "web-net0-01-inet", "web-net1-00-inet"]
    );
    assert_eq!(claims[1]["metadata"]["annotations"]["ipam.capmox.cluster.x-k8s.io/default-gateway"], "true");
    assert_eq!(machine["metadata"]["labels"]["topology.kubernetes.io/proxmox-zone"], "dmz");
}

#[test]
fn a_snippet_storage_is_created_and_kept_and_a_disk_storage_is_waited_for() {
    let w = cluster(json!({}));
    let spec = json!({"storage": "late", "snippetStorage": {"name": "seeds"}});
    let machine = create_waived(&w, "web", spec, "storage-not-found");
    assert!(wait_reason(&w, &machine, "StorageNotFound").contains("late"));
    assert_eq!(writes(&w.pve), [""; 0]);

    w.pve.state().storages.insert("late".into(), lab::proxmox::Storage::new("rbd", "images"));
    hasten_inventory(&w);
    assert!(vm_of(&w.pve, &w.kube.wait_provisioned(&machine)).get("scsi0").starts_with("late:"));
    assert!(w.pve.state().uploads[0].volume.starts_with("seeds:iso/"));
    w.delete_machine("web");
    assert_nothing_left(&w);
    let seeds = w.pve.state().storage("seeds").clone();
    assert_eq!((&*seeds.kind, &*seeds.options["path"]), ("dir", "/var/lib/vz/seeds"));
}

#[test]
fn nothing_is_cloned_until_there_is_an_address_to_give() {
    let w = support::workload();
    w.provision_cluster(json!({"ipv4Config": {"addresses": [w.ip(20)]}}));
    build(&w, "first", json!({}));
    let second = w.create_machine("second", json!({}));
    assert!(wait_reason(&w, &second, "WaitingForStaticIPAllocation").contains("no free address"));
    assert_eq!(w.pve.state().clones().len(), 1);
    w.delete_machine("first");
    assert_eq!(internal_ips(&w.kube.wait_provisioned(&second)), [w.ip(20)]);
}

#[test]
fn a_template_publishes_its_capacity_with_what_it_leaves_to_proxmoxs_template() {
    let w = support::workload();
    w.pve.state().vm(9000).config.insert("sockets".into(), "2".into());
    w.provision_cluster(json!({}));
    let template = w.kube.create(&w.template("pool", json!({"numCores": 4}))).ok();
    let template = w.kube.wait(&template, "its capacity", |it| it["status"]["capacity"]["memory"].is_string());
    assert_eq!(template["status"]["capacity"], json!({"cpu": "8", "memory": "2048Mi", "ephemeral-storage": "20480Mi"}));
    assert_eq!(condition(&template, "Validated")["status"], "True");
}
