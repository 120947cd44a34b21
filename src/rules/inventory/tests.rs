//! The rules together, since one fault's level depends on the others.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::api::{Key, Kind, names};
use crate::facts::inventory::{BridgeSettings, Device, Disk, GuestStatus, Hardware, Inventory, Privilege, fixture};
use crate::facts::{CredentialSource, Credentials, Entry, Facts, InventoryState, Remote, Store};
use crate::rules::network::MAX_NICS;
use crate::rules::{
    DEFAULT_STORAGE_ROOT, Finding, MAX_FAULTS, Mode, Occasion, Policy, Review, Scope, examples, validate,
};

/// A ProxmoxCluster, and one Proxmox behind every source but the region `down`.
struct Fixture {
    inventory: Inventory,
    cluster: Value,
    policy: Policy,
    others: Vec<(Kind, Value)>,
}

impl Remote for Fixture {
    fn may_read(&self, _: Kind, _: &Key) -> bool {
        true
    }

    fn credentials(&self, _: &CredentialSource) -> Credentials {
        Credentials::Unknown
    }

    fn inventory_state(&self, source: &CredentialSource) -> InventoryState {
        match source.region() {
            Some("down") => InventoryState::Unreachable("the connection was refused".into()),
            _ => InventoryState::Seen(Arc::new(self.inventory.clone())),
        }
    }
}

fn fixture(cluster: Value) -> Fixture {
    Fixture { inventory: fixture::inventory(), cluster, policy: Policy::default(), others: Vec::new() }
}

fn entry(kind: Kind, spec: &Value) -> Entry {
    let namespace = if kind.namespaced() { "default" } else { "" };
    let metadata = json!({"namespace": namespace, "name": "demo", "labels": {names::CLUSTER_NAME: "demo"}});
    Entry::read(kind, json!({"apiVersion": kind.api_version("v1alpha2"), "metadata": metadata, "spec": spec})).unwrap()
}

impl Fixture {
    fn findings(&self, kind: Kind, spec: &Value) -> Vec<Finding> {
        let mut store = Store::default();
        store.put(entry(Kind::ProxmoxCluster, &self.cluster));
        self.others.iter().for_each(|(kind, spec)| drop(store.put(entry(*kind, spec))));
        let facts = Facts { store: &store, remote: self };
        let mut findings =
            validate(&entry(kind, spec).object(), Occasion::Create { dry_run: false }, facts, &self.policy);
        findings.retain(|finding| finding.rule.scope >= Scope::Inventory);
        for finding in &findings {
            let line = format!("spec.template.{}: {finding}", finding.field);
            assert!(line.len() < 256 && !finding.hint.is_empty(), "{} bytes: {line}", line.len());
        }
        findings
    }

    fn machine_findings(&self, changes: Value) -> Vec<Finding> {
        let nics = json!({"networkDevices": [{"name": "net0", "bridge": "vmbr0"}]});
        let mut spec = json!({"sourceNode": "pve1", "templateID": 9000, "network": nics});
        json_patch::merge(&mut spec, &changes);
        self.findings(Kind::ProxmoxMachine, &spec)
    }

    /// Each finding as `level rule field`.
    fn machine(&self, changes: Value) -> Vec<String> {
        brief(self.machine_findings(changes))
    }

    fn hardware(&mut self, template: u32) -> &mut Hardware {
        Arc::make_mut(self.inventory.templates.get_mut(&template).unwrap().hardware.as_mut().unwrap())
    }

    fn cluster(&self) -> Vec<String> {
        brief(self.findings(Kind::ProxmoxCluster, &self.cluster))
    }
}

fn brief(findings: Vec<Finding>) -> Vec<String> {
    findings
        .iter()
        .map(|it| format!("{} {} {}", it.level.as_str(), it.rule.name, &it.field.to_string()["spec".len()..]))
        .collect()
}

fn on_bridge(bridge: &str, mut spec: Value) -> Value {
    spec["network"] = json!({"networkDevices": [{"name": "net0", "bridge": bridge}]});
    spec
}

fn tagged(tags: &[&str], mut spec: Value) -> Value {
    json_patch::merge(&mut spec, &json!({"templateSelector": {"matchTags": tags}}));
    (spec["sourceNode"], spec["templateID"]) = (Value::Null, Value::Null);
    spec
}

const NOTHING: [&str; 0] = [];

#[test]
fn faults_on_different_nodes_deny_once_they_leave_none() {
    let mut fixture = fixture(json!({}));
    fixture.inventory.storages.get_mut("fast").unwrap().nodes = ["pve2".into(), "pve3".into()].into();
    let machine = |nodes: &[&str]| {
        on_bridge("vmbr9", json!({"sourceNode": "pve2", "templateID": 9002, "storage": "fast", "allowedNodes": nodes}))
    };
    let both = |level: &str| {
        [
            format!("{level} storage-unavailable .storage"),
            format!("{level} bridge-not-found .network.networkDevices[0].bridge"),
        ]
    };
    assert_eq!(fixture.machine(machine(&["pve1", "pve2"])), both("deny"));

    fixture.policy = Policy::new(Mode::Provider, DEFAULT_STORAGE_ROOT, "rules: {bridge-not-found: warn}").unwrap();
    assert_eq!(fixture.machine(machine(&["pve1", "pve2"])), both("warn"));
}

#[test]
fn a_fault_on_some_nodes_stays_a_warning_beside_a_denial() {
    let found =
        fixture(json!({})).machine(json!({"storage": "fast", "allowedNodes": ["pve1", "pve2"], "pool": "nope"}));
    assert_eq!(found, ["deny resource-pool-not-found .pool", "warn storage-unavailable .storage"]);
}

#[test]
fn an_offline_node_may_have_anything() {
    let found = fixture(json!({})).machine(on_bridge("vmbr7", json!({"allowedNodes": ["pve1", "pve4"]})));
    assert_eq!(
        found,
        ["warn node-unknown .allowedNodes[1]", "warn bridge-not-found .network.networkDevices[0].bridge"]
    );
}

#[test]
fn zones_are_judged_with_their_overrides_and_deny_only_together() {
    let zones =
        |b: Value| json!({"zoneConfig": [{"zone": "a", "region": "a", "machineOverrides": {"storage": "nope"}}, b]});
    let fixture_with = |b| fixture(zones(b));
    let working = fixture_with(json!({"zone": "b", "region": "b"}));
    let [finding] = &working.machine_findings(json!({}))[..] else { panic!() };
    assert!(
        !finding.denies() && finding.message.starts_with("in zone a, Proxmox has no storage \"nope\""),
        "{finding:?}"
    );
    assert_eq!(finding.related.as_ref().unwrap().field, "spec.zoneConfig[0].machineOverrides.storage");
    assert_eq!(working.cluster(), ["warn storage-not-found .zoneConfig[0].machineOverrides.storage"]);

    let broken = fixture_with(json!({"zone": "b", "region": "b", "machineOverrides": {"templateID": 7}}));
    assert_eq!(broken.machine(json!({})), ["deny template-not-found .templateID", "deny storage-not-found .storage"]);
    let unknown = fixture_with(json!({"zone": "b", "region": "down"}));
    assert_eq!(unknown.machine(json!({})), ["warn proxmox-unreachable ", "warn storage-not-found .storage"]);
}

#[test]
fn a_fault_in_every_zone_is_said_once() {
    let fixture = fixture(json!({"zoneConfig": [{"zone": "a", "nodes": ["pve1"]}, {"zone": "b", "nodes": ["pve2"]}]}));
    let [finding] = &fixture.machine_findings(json!({"storage": "local"}))[..] else { panic!() };
    assert!(finding.denies() && finding.message.starts_with("storage"), "{finding:?}");
    assert_eq!(fixture.machine(json!({"allowedNodes": ["pve1"]})), NOTHING, "zone b is simply not for this machine");
    let outside = json!({"allowedNodes": ["pve1"], "allowedZones": ["b"]});
    assert_eq!(fixture.machine(outside), ["deny node-unknown .allowedNodes"]);
}

#[test]
fn a_clusters_lists_of_nodes_deny_only_if_no_node_is_left() {
    let found = |cluster| fixture(cluster).cluster();
    assert_eq!(found(json!({"allowedNodes": ["pve1", "x"]})), ["warn node-unknown .allowedNodes[1]"]);
    assert_eq!(
        found(json!({"zoneConfig": [{"zone": "a", "nodes": ["x"]}]})),
        ["deny node-unknown .zoneConfig[0].nodes[0]"]
    );
    let half_seen =
        json!({"allowedNodes": ["x"], "zoneConfig": [{"zone": "a", "region": "a"}, {"zone": "b", "region": "down"}]});
    assert_eq!(found(half_seen), ["warn proxmox-unreachable .zoneConfig[1].region"]);
}

#[test]
fn a_template_id_that_is_elsewhere_or_no_template() {
    let mut fixture = fixture(json!({}));
    assert_eq!(fixture.machine(json!({"templateID": 9002})), ["deny template-not-found .sourceNode"]);
    assert_eq!(fixture.machine(json!({"templateID": 100})), ["deny template-not-found .templateID"]);
    fixture.inventory.guests.get_mut(&100).unwrap().status = GuestStatus::Stopped;
    assert_eq!(fixture.machine(json!({"templateID": 100})), ["warn template-not-found .templateID"]);
}

#[test]
fn only_the_copies_that_would_be_used_are_judged() {
    let mut fixture = fixture(json!({}));
    let copy = fixture.inventory.templates.get_mut(&9002).unwrap().hardware.as_mut().unwrap();
    Arc::make_mut(copy).disks.get_mut("scsi0").unwrap().bytes = Some((30 << 30) + 1);
    let disks = json!({"bootVolume": {"disk": "scsi0", "sizeGb": 30}});
    let on =
        |nodes: &[&str]| fixture.machine(tagged(&["local", "v1.34"], json!({"allowedNodes": nodes, "disks": disks})));
    assert_eq!(on(&["pve1"]), NOTHING);
    assert_eq!(on(&["pve1", "pve2"]), ["warn boot-disk-too-small .disks.bootVolume.sizeGb"]);
    assert_eq!(on(&["pve2"]), ["deny boot-disk-too-small .disks.bootVolume.sizeGb"]);
}

#[test]
fn a_declared_storage_is_as_good_as_made_in_its_own_region() {
    let mut fixture = fixture(json!({"region": "a"}));
    fixture.others.push((Kind::ProxmoxStorage, json!({"region": "a", "storageID": "planned", "content": ["images"]})));
    assert_eq!(fixture.machine(json!({"storage": "planned"})), NOTHING);
    assert_eq!(fixture.machine(json!({"storage": "planned", "region": "b"})), ["deny storage-not-found .storage"]);
}

#[test]
fn a_node_without_an_iso_storage_needs_a_snippet_storage() {
    let mut fixture = fixture(json!({}));
    fixture.inventory.storages.get_mut("local").unwrap().content.remove("iso");
    assert_eq!(fixture.machine(json!({})), ["deny snippet-storage-no-iso .snippetStorage"]);
    assert_eq!(fixture.machine(json!({"snippetStorage": {"name": "seeds"}})), NOTHING);
}

#[test]
fn memory_is_too_large_or_only_short_by_the_clusters_adjustment() {
    let found = |percent: u32, gib: u32| {
        fixture(json!({"schedulerHints": {"memoryAdjustment": percent}})).machine(json!({"memoryMiB": gib * 1024}))
    };
    assert_eq!(found(100, 63), NOTHING);
    assert_eq!(found(100, 64), ["warn capacity-low .memoryMiB"]);
    assert_eq!(found(100, 65), ["deny machine-too-large .memoryMiB"]);
    assert_eq!(found(200, 65), NOTHING);
    assert_eq!(found(0, 64), NOTHING);
}

#[test]
fn capmox_counts_memory_only_with_nodes_to_choose_from() {
    let mut fixture = fixture(json!({}));
    fixture.policy.mode = Mode::Guard;
    assert_eq!(fixture.machine(json!({"memoryMiB": 65536})), NOTHING);
    assert_eq!(
        fixture.machine(json!({"memoryMiB": 65536, "allowedNodes": ["pve1"]})),
        ["warn capacity-low .memoryMiB"]
    );
}

#[test]
fn the_templates_node_needs_the_storage_too() {
    let fixture = fixture(json!({}));
    let from_pve2 = json!({"sourceNode": "pve2", "templateID": 9002, "storage": "fast", "allowedNodes": ["pve1"]});
    assert_eq!(fixture.machine(from_pve2), ["deny storage-unavailable .storage"]);
    let with_a_copy = tagged(&["local", "v1.34"], json!({"storage": "fast", "allowedNodes": ["pve1"]}));
    assert_eq!(fixture.machine(with_a_copy), NOTHING);
}

#[test]
fn a_local_iso_keeps_clones_on_the_templates_node() {
    let found = |volume: &str, nodes: &[&str]| {
        let mut fixture = fixture(json!({}));
        let hardware = fixture.inventory.templates.get_mut(&9000).unwrap().hardware.as_mut().unwrap();
        Arc::make_mut(hardware).disks.insert("ide2".into(), Disk { volume: volume.into(), bytes: None, cdrom: true });
        fixture.machine(json!({"allowedNodes": nodes}))
    };
    assert_eq!(found("local:iso/a.iso", &["pve2"]), ["deny clone-impossible .templateID"]);
    assert_eq!(found("local:iso/a.iso", &["pve1", "pve2"]), ["warn clone-impossible .templateID"]);
    for harmless in ["none", "nas:iso/a.iso", "local-lvm:vm-9000-cloudinit"] {
        assert_eq!(found(harmless, &["pve2"]), NOTHING, "{harmless}");
    }
}

#[test]
fn a_selected_template_on_an_offline_node_is_a_warning() {
    let mut fixture = fixture(json!({}));
    fixture.inventory.templates.get_mut(&9001).unwrap().node = "pve4".into();
    assert_eq!(fixture.machine(tagged(&["local", "v1.34"], json!({}))), NOTHING);
    fixture.inventory.templates.remove(&9002);
    assert_eq!(fixture.machine(tagged(&["local", "v1.34"], json!({}))), ["warn node-unknown .templateSelector"]);
}

#[test]
fn a_template_that_has_moved_does_not_stop_cluster_api() {
    let fixture =
        |meta| format!("kind: ProxmoxMachine\nmetadata: {meta}\nspec: {{sourceNode: pve2, templateID: 9000}}");
    let cloned = fixture(json!({"annotations": {names::CLONED_FROM: "workers"}}));
    assert_eq!(examples::found("template-not-found", &fixture(json!({}))), ["deny spec.sourceNode"]);
    assert_eq!(examples::found("template-not-found", &cloned), ["warn spec.sourceNode"]);
    let guard = Policy::new(Mode::Guard, DEFAULT_STORAGE_ROOT, "").unwrap();
    assert!(examples::validate_under(&guard, &cloned).iter().any(|it| it.denies() && it.field == "spec.sourceNode"));
}

#[test]
fn a_flood_of_unknown_names_is_looked_into_only_so_far() {
    let fixture = fixture(json!({}));
    let nodes: Vec<_> = (0..1000).map(|number| format!("n{number}")).collect();
    let nics: Vec<_> = nodes.iter().map(|name| json!({"name": name, "bridge": name})).collect();
    let spec = json!({"allowedNodes": nodes, "network": {"networkDevices": nics}});
    let (object, store) = (entry(Kind::ProxmoxMachine, &spec).object(), &mut Store::default());
    store.put(entry(Kind::ProxmoxCluster, &fixture.cluster));
    let review = Review::new(&object, Occasion::Audit, Facts { store, remote: &fixture }, &fixture.policy);
    assert_eq!(super::verdict::of_machine(&review).len(), MAX_FAULTS + MAX_NICS);
}

#[test]
fn a_blind_token_warns_of_everything_and_denies_nothing() {
    let mut fixture = fixture(json!({}));
    fixture.inventory.permissions = fixture::granted(&[]);
    let found = fixture.machine(on_bridge("x", json!({"templateID": 1, "storage": "x", "pool": "x"})));
    assert!(found.iter().all(|line| line.starts_with("warn privilege-missing")), "{found:?}");
    for field in [".templateID", ".storage", ".pool", ".bridge"] {
        assert!(found.iter().any(|line| line.ends_with(field)), "{field}: {found:?}");
    }
}

#[test]
fn rights_through_a_pool_do_for_its_machines_and_guard_mode_needs_none() {
    use Privilege::*;
    let (mut fixture, all) = (fixture(json!({})), Privilege::ALL);
    let audit = [SysAudit, VmAudit, DatastoreAudit, SdnAudit, PoolAudit];
    let paths = ["/pool/k8s", "/vms/9000", "/storage/ceph", "/storage/local", "/sdn/zones/localnetwork/vmbr0"];
    fixture.inventory.permissions =
        fixture::granted(&[&[("/", &audit[..])], &paths.map(|path| (path, all))[..]].concat());
    assert_eq!(fixture.machine(json!({"pool": "k8s"})), NOTHING);
    assert_eq!(fixture.machine(json!({})), ["warn privilege-missing "]);
    let other_bridge = fixture.machine(on_bridge("vmbr1", json!({"pool": "k8s"})));
    assert_eq!(other_bridge, ["warn privilege-missing .network.networkDevices[0].bridge"]);
    fixture.policy.mode = Mode::Guard;
    assert_eq!(fixture.machine(json!({})), NOTHING);
}

#[test]
fn capmox_cannot_use_copies_or_local_targets() {
    let mut fixture = fixture(json!({}));
    let (copies, local) =
        (tagged(&["local", "v1.34"], json!({})), json!({"storage": "local-lvm", "allowedNodes": ["pve1", "pve2"]}));
    assert_eq!([fixture.machine(copies.clone()), fixture.machine(local.clone())], [NOTHING; 2]);
    fixture.policy.mode = Mode::Guard;
    assert_eq!(fixture.machine(copies), ["deny capmox-local-clone .templateSelector.matchTags"]);
    assert_eq!(fixture.machine(local), ["deny capmox-local-clone .storage"]);
}

#[test]
fn a_machine_that_has_its_vm_is_not_judged_by_its_source() {
    assert_eq!(fixture(json!({})).machine(json!({"templateID": 1, "virtualMachineID": 100})), NOTHING);
}

#[test]
fn a_hypervisors_address_denies_in_a_pool_and_warns_as_the_endpoint() {
    let pool = json!({"addresses": ["10.10.0.20", "10.10.0.240/31"], "prefix": 24, "gateway": "10.10.0.242"});
    let found = fixture(json!({"ipv4Config": pool, "controlPlaneEndpoint": {"host": "10.10.0.243"}})).cluster();
    assert_eq!(
        found,
        [
            "deny address-is-hypervisor .ipv4Config.addresses[1]",
            "warn address-is-hypervisor .controlPlaneEndpoint.host"
        ]
    );
}

#[test]
fn every_finding_fits_a_warning() {
    let fixture = fixture(json!({}));
    for changes in [
        json!({"sourceNode": "pve"}),
        json!({"templateID": 9100}),
        json!({"storage": "local-lmv"}),
        json!({"storage": "retired"}),
        json!({"storage": "local-lvm", "format": "qcow2"}),
        json!({"snippetStorage": {"name": "local-lvm"}}),
        json!({"snippetStorage": {"name": "snips"}}),
        json!({"templateID": 9005, "full": false}),
        json!({"templateID": 9001, "full": false, "allowedNodes": ["pve2", "pve3"]}),
        json!({"numCores": 99}),
        tagged(&["k8s"], json!({})),
        tagged(&["k8s", "v1.35"], json!({})),
        tagged(&["twin"], json!({})),
    ] {
        assert_eq!(fixture.machine(changes.clone()).len(), 1, "{changes}");
    }
}

#[test]
fn a_region_denies_a_stopped_vm_as_the_source() {
    let mut fixture = fixture(json!({"region": "east"}));
    fixture.inventory.guests.get_mut(&100).unwrap().status = GuestStatus::Stopped;
    assert_eq!(fixture.machine(json!({"templateID": 100})), ["deny template-not-found .templateID"]);
    fixture.inventory.guests.get_mut(&100).unwrap().status = GuestStatus::Unknown;
    assert_eq!(fixture.machine(json!({"templateID": 100})), ["warn template-not-found .templateID"]);
}

#[test]
fn a_storage_that_is_not_active_only_warns() {
    let mut fixture = fixture(json!({"allowedNodes": ["pve2"]}));
    fixture.inventory.nodes.get_mut("pve2").unwrap().inactive_storages = ["ceph".into(), "local".into()].into();
    assert_eq!(
        fixture.machine(json!({})),
        ["warn storage-unavailable .storage", "warn storage-unavailable .snippetStorage"]
    );
    assert_eq!(fixture.machine(json!({"storage": "nas", "snippetStorage": {"name": "seeds"}})), NOTHING);
}

#[test]
fn a_snapshot_is_absent_only_if_the_templates_were_read() {
    let (mut fixture, spec) = (fixture(json!({})), json!({"snapName": "golden"}));
    assert_eq!(fixture.machine(spec.clone()), ["deny snapshot-not-found .snapName"]);
    for snapshots in [Some(["golden".into()].into()), None] {
        fixture.hardware(9000).snapshots = snapshots;
        assert_eq!(fixture.machine(spec.clone()), NOTHING);
    }
}

#[test]
fn a_raw_device_cannot_be_cloned_and_a_mapped_one_needs_its_privilege() {
    let mut fixture = fixture(json!({}));
    fixture.hardware(9000).devices.insert("usb0".into(), Device { mapping: None });
    assert_eq!(fixture.machine(json!({})), ["deny clone-impossible .templateID"]);
    fixture.hardware(9000).devices.insert("usb0".into(), Device { mapping: Some("key".into()) });
    assert_eq!(fixture.machine(json!({})), NOTHING);
    fixture.inventory.permissions = fixture::granted(&[("/", Privilege::ALL), ("/mapping/usb/key", &[])]);
    let [finding] = &fixture.machine_findings(json!({}))[..] else { panic!() };
    assert!(finding.message.contains("Mapping.Use on \"/mapping/usb/key\""), "{finding:?}");
}

#[test]
fn a_cloud_init_drive_needs_its_privilege_unless_the_inventory_is_too_old_to_tell() {
    let (mut fixture, drive) =
        (fixture(json!({})), Disk { volume: "ceph:vm-9000-cloudinit".into(), bytes: None, cdrom: true });
    let others: Vec<_> = Privilege::ALL.iter().copied().filter(|&it| it != Privilege::VmConfigCloudinit).collect();
    fixture.inventory.permissions = fixture::granted(&[("/", &others)]);
    assert_eq!(fixture.machine(json!({})), NOTHING);
    fixture.hardware(9000).disks.insert("ide2".into(), drive.clone());
    let [finding] = &fixture.machine_findings(json!({}))[..] else { panic!() };
    assert!(finding.rule.name == "privilege-missing" && finding.message.contains("VM.Config.Cloudinit"), "{finding:?}");

    fixture.inventory = Inventory::from_json(include_bytes!("../../facts/inventory/format-1.json")).unwrap();
    fixture.hardware(9000).disks.insert("ide2".into(), drive);
    assert_eq!(fixture.machine(json!({"snapName": "golden"})), NOTHING);
}

#[test]
fn a_vmdk_disk_is_refused_only_if_it_has_to_grow() {
    let mut fixture = fixture(json!({}));
    let sized = |gib: u32, mut spec: Value| {
        spec["disks"] = json!({"bootVolume": {"disk": "scsi0", "sizeGb": gib}});
        spec
    };
    assert_eq!(
        fixture.machine(sized(21, json!({"storage": "nas", "format": "vmdk"}))),
        ["deny clone-impossible .format"]
    );
    assert_eq!(fixture.machine(sized(20, json!({"storage": "nas", "format": "vmdk"}))), NOTHING);
    assert_eq!(fixture.machine(sized(21, json!({"format": "vmdk"}))), ["warn storage-format-ignored .format"]);

    fixture.hardware(9000).disks.get_mut("scsi0").unwrap().volume = "nas:9000/base-9000-disk-0.vmdk".into();
    assert_eq!(fixture.machine(sized(21, json!({}))), ["deny clone-impossible .disks.bootVolume.sizeGb"]);
    for other_format in [json!({"format": "qcow2"}), json!({"storage": "ceph"}), json!({"full": false})] {
        assert_eq!(fixture.machine(sized(21, other_format)), NOTHING);
    }
}

#[test]
fn a_nic_is_held_to_what_proxmox_and_its_bridge_can_do() {
    let mut fixture = fixture(json!({}));
    fixture.inventory.nodes.get_mut("pve1").unwrap().bridge_settings = [
        ("vmbr1".into(), BridgeSettings { mtu: Some(1500), vlan_aware: None }),
        ("tenant1".into(), BridgeSettings { mtu: None, vlan_aware: Some(false) }),
    ]
    .into();
    let found = |nic: Value| fixture.machine(json!({"network": {"networkDevices": [nic]}})).concat();
    assert_eq!(
        found(json!({"bridge": "vmbr0", "queues": 65})),
        "deny nic-unsupported .network.networkDevices[0].queues"
    );
    assert_eq!(found(json!({"bridge": "vmbr1", "mtu": 1501})), "warn nic-unsupported .network.networkDevices[0].mtu");
    assert_eq!(found(json!({"bridge": "tenant1", "vlan": 7})), "warn nic-unsupported .network.networkDevices[0].vlan");
    assert_eq!(found(json!({"bridge": "vmbr0", "queues": 64, "mtu": 9000, "vlan": 7})), "");
    assert_eq!(found(json!({"bridge": "vmbr1", "mtu": 1500})), "");
}

#[test]
fn a_machine_that_no_node_takes_now_is_told_so() {
    let mut fixture = fixture(json!({"allowedNodes": ["pve2", "pve4"]}));
    assert_eq!(fixture.machine(json!({})), NOTHING);
    fixture.inventory.nodes.get_mut("pve2").unwrap().maintenance = true;
    assert_eq!(fixture.machine(json!({})), ["warn capacity-low .allowedNodes"]);
}

#[test]
fn a_waived_rule_does_not_make_another_one_deny() {
    let fixture = |waiver: &str| {
        let nics = "{networkDevices: [{bridge: vmbr9}]}";
        format!(
            "kind: ProxmoxMachine\nmetadata: {{annotations: {{{}: '{waiver}'}}}}\n\
             spec: {{sourceNode: pve2, templateID: 9002, full: false, allowedNodes: [pve1, pve2], network: {nics}}}",
            names::WAIVE
        )
    };
    assert_eq!(examples::found("clone-impossible", &fixture("")), ["deny spec.full"]);
    assert_eq!(examples::found("clone-impossible", &fixture("bridge-not-found")), ["warn spec.full"]);
}

#[test]
fn a_node_name_is_a_short_host_name() {
    let found = |name: &str| {
        let fixture = format!("kind: ProxmoxMachine\nspec: {{allowedNodes: [pve1, '{name}']}}");
        examples::findings_of("node-name-invalid", &fixture).iter().map(|it| format!("{it:?}")).collect::<String>()
    };
    assert!(
        found("pve2, pve3").starts_with("warn spec.allowedNodes[1]") && found("pve2,pve3").ends_with("[pve2, pve3]")
    );
    assert!(found("pve2.example.com").ends_with("write just \"pve2\""));
    assert!(found("10.0.0.2").ends_with("such as pve1"));
    assert_eq!(found("PVE-02") + &found("7"), "");
}

#[test]
fn a_list_of_nodes_is_denied_only_if_no_valid_name_is_left() {
    let found = |list: &str| {
        examples::found("node-name-invalid", &format!("kind: ProxmoxMachine\nspec: {{allowedNodes: [{list}]}}"))
    };
    assert_eq!(found("pve1, pve2.lan"), ["warn spec.allowedNodes[1]"]);
    assert_eq!(found("pve1.lan, pve2.lan"), ["deny spec.allowedNodes[0]", "deny spec.allowedNodes[1]"]);
    assert_eq!(found("'${NODE}', pve2.lan"), ["warn spec.allowedNodes[0]", "warn spec.allowedNodes[1]"]);
}

#[test]
fn a_region_conflicts_only_with_failure_domains_that_its_machines_can_be_given() {
    let found = |user: &str| {
        let fixture = format!(
            "kind: ProxmoxCluster\nspec: {{zoneConfig: [{{zone: a, region: east}}, {{zone: b, region: west}}]}}\n---\n{user}\
             kind: ProxmoxMachineTemplate\nspec: {{template: {{spec: {{region: east}}}}}}"
        );
        examples::found("zone-region-conflict", &fixture).concat()
    };
    let reference = "infrastructureRef: {kind: ProxmoxMachineTemplate, name: demo}";
    let workers = |domain: &str| {
        format!(
            "kind: MachineDeployment\nspec: {{clusterName: demo, template: {{spec: {{failureDomain: '{domain}', {reference}}}}}}}\n---\n"
        )
    };
    let control_plane =
        format!("kind: KubeadmControlPlane\nspec: {{machineTemplate: {{spec: {{{reference}}}}}}}\n---\n");
    assert_eq!([found(&control_plane), found(&workers("b"))], ["warn spec.template.spec.region"; 2]);
    assert_eq!([found(""), found(&workers("")), found(&workers("a"))], [""; 3]);
}
