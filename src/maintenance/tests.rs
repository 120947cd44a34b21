use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

mod returning;

use super::*;
use crate::api::foreign::Machine;
use crate::api::{FailureDomain, Key, Kind, MachineGroup, MaintenanceSpec, ProxmoxCluster, names};
use crate::facts::inventory::{
    Device, Disk, Guest, GuestStatus, Hardware, Inventory, Nic, NodeStatus, VmDetails, fixture,
};
use crate::facts::{Coverage, CredentialSource, Credentials, Entry, Facts, InventoryState, Remote, Store};
use crate::rules::{Occasion, Policy, validate};
use crate::scheduler::{Cordon, Waivers};

const REGIONS: [&str; 3] = ["east", "west", "north"];

/// One cluster with a zone in each region. Every region is the fixture's Proxmox under another name.
struct World {
    store: Store,
    inventories: BTreeMap<String, Inventory>,
    progress: Progress,
    objects: BTreeMap<(Kind, String), Value>,
}

impl Remote for World {
    fn may_read(&self, _: Kind, _: &Key) -> bool {
        true
    }

    fn credentials(&self, source: &CredentialSource) -> Credentials {
        Credentials::Found { url: format!("https://{}:8006", source.region().unwrap_or("alias")).into() }
    }

    /// Other credentials lead to east by another URL.
    fn inventory_state(&self, source: &CredentialSource) -> InventoryState {
        let inventory = self.inventories.get(source.region().unwrap_or("alias"));
        inventory.map_or(InventoryState::Unreachable("down".into()), |inventory| {
            InventoryState::Seen(Arc::new(inventory.clone()))
        })
    }
}

impl World {
    fn new() -> World {
        let named = |name: &str| Inventory { cluster_name: Some(name.into()), ..fixture::inventory() };
        let mut inventories: BTreeMap<_, _> = REGIONS.iter().map(|name| (name.to_string(), named(name))).collect();
        inventories.insert("alias".into(), named("east"));
        let mut world =
            World { store: Store::default(), inventories, progress: Progress::default(), objects: [].into() };
        Kind::ALL.iter().for_each(|kind| world.store.set_coverage(*kind, Coverage::Complete));
        let zones = REGIONS.map(|name| json!({"zone": name, "region": name}));
        let spec = json!({"zoneConfig": zones, "allowedNodes": ["pve1", "pve2", "pve3"]});
        world.patch(Kind::ProxmoxCluster, "demo", json!({"spec": spec}));
        world.patch(Kind::Cluster, "demo", json!({}));
        world
    }

    fn patch(&mut self, kind: Kind, name: &str, patch: Value) {
        let meta = json!({"namespace": "n", "name": name, "uid": name, "labels": {names::CLUSTER_NAME: "demo"}});
        let fresh = json!({"apiVersion": kind.api_version(kind.versions()[0]), "metadata": meta});
        let object = self.objects.entry((kind, name.into())).or_insert(fresh);
        json_patch::merge(object, &patch);
        self.store.put(Entry::read(kind, object.clone()).unwrap());
    }

    /// Healthy machines of 8 GiB, named `GROUP-0` and so on, each at `REGION/NODE`. A MachineDeployment may use any zone.
    fn group(&mut self, kind: &str, group: &str, places: &[&str]) {
        let label = if kind == "MachineDeployment" { names::DEPLOYMENT_NAME } else { names::CONTROL_PLANE };
        if let Some(kind) = Kind::ALL.iter().find(|known| known.name() == kind) {
            self.patch(*kind, group, json!({"spec": {"clusterName": "demo", "replicas": places.len()}}));
        }
        for (index, place) in places.iter().enumerate() {
            self.machine(kind, group, label, &format!("{group}-{index}"), place);
        }
    }

    fn machine(&mut self, kind: &str, group: &str, label: &str, name: &str, place: &str) {
        let (region, node) = place.split_once('/').unwrap();
        let vmid = 200 + self.objects.len() as u32;
        let guest = Guest {
            node: node.into(),
            name: name.into(),
            status: GuestStatus::Running,
            memory_mib: 8192,
            ..Guest::default()
        };
        let inventory = self.inventories.get_mut(region).unwrap();
        inventory.guests.insert(vmid, guest);
        inventory.tally();
        let placement =
            json!({"proxmox": format!("https://{region}:8006"), "region": region, "zone": region, "vmID": vmid});
        let spec = json!({
            "sourceNode": "pve1", "templateID": 9000, "memoryMiB": 8192, "allowedZones": REGIONS, "providerID": "x", "placement": placement,
        });
        let conditions = json!([{"type": "BootstrapDataRemoved", "status": "True"}]);
        let status = json!({"proxmoxNode": node, "initialization": {"provisioned": true}, "conditions": conditions});
        self.patch(
            Kind::ProxmoxMachine,
            name,
            json!({"metadata": {"labels": {label: group}}, "spec": spec, "status": status}),
        );
        let machine = json!({
            "metadata": {"labels": {label: group}, "ownerReferences": [{"kind": kind, "name": group, "controller": true}]},
            "spec": {
                "clusterName": "demo", "infrastructureRef": {"kind": "ProxmoxMachine", "name": name},
                "failureDomain": (label == names::CONTROL_PLANE).then_some(region),
            },
            "status": {"nodeRef": {"name": name}},
        });
        self.patch(Kind::Machine, name, machine);
    }

    fn set_healthy(&mut self, name: &str, is_healthy: bool) {
        let condition = json!({"type": "NodeHealthy", "status": if is_healthy { "True" } else { "Unknown" }});
        self.patch(Kind::Machine, name, json!({"status": {"conditions": [condition]}}));
    }

    fn remove(&mut self, name: &str) {
        for kind in [Kind::Machine, Kind::ProxmoxMachine] {
            self.store.remove(kind, &Key::new("n", name));
        }
    }

    fn plan(&self, spec: Value, replacing: &[MachineGroup]) -> DrainPlan {
        let mut maintenance =
            json!({"metadata": {"name": "m"}, "spec": {"region": "east"}, "status": {"replacing": replacing}});
        json_patch::merge(&mut maintenance["spec"], &spec);
        plan(
            &serde_json::from_value(maintenance).unwrap(),
            Facts { store: &self.store, remote: self },
            &self.progress,
            &|_| Waivers::default(),
        )
    }

    fn steps(&self, spec: Value) -> Vec<String> {
        summary(&self.plan(spec, &[]))
    }
}

/// A step that has to wait is in brackets.
fn summary(plan: &DrainPlan) -> Vec<String> {
    let describe = |MachineMove { resident, step, wait }: &MachineMove| {
        let step = match step {
            DrainAction::Stay => "stays",
            DrainAction::Underway => "underway",
            DrainAction::Migrate(nodes) => &nodes[0],
            DrainAction::Replace(..) => "replace",
            DrainAction::Stuck(blocker) => blocker.reason.as_str(),
        };
        let name = &resident.record.key.name;
        if wait.is_some() { format!("{name} ({step})") } else { format!("{name} {step}") }
    };
    plan.moves.iter().map(describe).collect()
}

fn chosen(plan: &DrainPlan) -> Vec<MachineGroup> {
    let now = plan.moves.iter().filter(|it| it.wait.is_none());
    now.filter_map(|it| if let DrainAction::Replace(_, group) = &it.step { Some(group.clone()) } else { None })
        .collect()
}

fn migrate(limit: u32) -> Value {
    json!({"strategy": "Migrate", "nodes": ["pve1"], "maxUnavailable": limit})
}

fn replace(limit: u32) -> Value {
    json!({"strategy": "Replace", "maxUnavailable": limit})
}

#[test]
fn migrations_spread_siblings_and_keep_to_the_limit() {
    let mut world = World::new();
    world.group("MachineDeployment", "md", &["east/pve1", "east/pve1", "east/pve1", "east/pve2", "west/pve1"]);
    assert_eq!(world.steps(migrate(2)), ["md-0 pve3", "md-1 pve2", "md-2 (pve3)"]);
    world.progress.failed.insert(Key::new("n", "md-0"), "no".into());
    assert_eq!(world.steps(migrate(1)), ["md-0 (pve3)", "md-1 pve2", "md-2 (pve3)"]);

    // As after a restart: only Proxmox knows of this one.
    let guests = world.inventories.get_mut("east").unwrap().guests.values_mut();
    guests.filter(|guest| &*guest.name == "md-2").for_each(|guest| guest.lock = Some("migrate".into()));
    assert_eq!(world.steps(migrate(1)), ["md-2 underway", "md-0 (pve3)", "md-1 (pve2)"]);
}

#[test]
fn a_migration_needs_room_within_the_zone() {
    let mut world = World::new();
    world.group("MachineDeployment", "md", &["east/pve1"; 2]);
    let zones = json!([{"zone": "east", "region": "east", "nodes": ["pve1", "pve2"]}]);
    world.patch(Kind::ProxmoxCluster, "demo", json!({"spec": {"zoneConfig": zones}}));
    world.inventories.get_mut("east").unwrap().nodes.get_mut("pve2").unwrap().memory_mib = Some(12_000);
    assert_eq!(world.steps(migrate(1)), ["md-0 pve2", "md-1 NowhereToGo"]);
    assert_eq!(world.steps(json!({"strategy": "Migrate"})), ["md-0 NowhereToGo", "md-1 NowhereToGo"]);
}

#[test]
fn a_migration_goes_by_the_vms_own_hardware_or_else_by_its_templates() {
    let mut world = World::new();
    world.group("MachineDeployment", "md", &["east/pve1"]);
    let template = world.inventories.get_mut("east").unwrap().templates.get_mut(&9000).unwrap();
    let plain = Hardware::clone(template.hardware.as_ref().unwrap());
    let mut on_vmbr9 = plain.clone();
    on_vmbr9.nics.insert("net0".into(), Nic { bridge: Some("vmbr9".into()), vlan: None });
    let with_gpu =
        Hardware { devices: [("hostpci0".into(), Device { mapping: Some("gpu".into()) })].into(), ..plain.clone() };
    let mut linked = plain.clone();
    linked
        .disks
        .insert("scsi0".into(), Disk { volume: "fast:base-9000-disk-0/vm-201-disk-0".into(), ..Disk::default() });

    let vmid = world.store.machine(&Key::new("n", "md-0")).unwrap().known_vmid().unwrap();
    let mut step = |template: &Hardware, vm: Option<VmDetails>| {
        world.inventories.get_mut("east").unwrap().templates.get_mut(&9000).unwrap().hardware =
            Some(Arc::new(template.clone()));
        world.progress.vms = vm.map(|vm| (vmid, Arc::new(vm))).into_iter().collect();
        world.steps(migrate(1)).concat()
    };
    let read = |hardware: &Hardware| VmDetails { hardware: hardware.clone(), ..VmDetails::default() };
    assert_eq!(step(&on_vmbr9, None), "md-0 NowhereToGo");
    assert_eq!(step(&on_vmbr9, Some(read(&plain))), "md-0 pve2");
    assert_eq!(step(&plain, Some(read(&on_vmbr9))), "md-0 NowhereToGo");
    assert_eq!(step(&plain, Some(read(&linked))), "md-0 NotMigratable");
    assert_eq!(step(&with_gpu, None), "md-0 pve3");
    assert_eq!(
        step(&plain, Some(VmDetails { local_devices: vec!["hostpci0".into()], ..read(&with_gpu) })),
        "md-0 NotMigratable"
    );
    assert_eq!(
        step(&with_gpu, Some(VmDetails { barred_nodes: ["pve2".into()].into(), ..read(&with_gpu) })),
        "md-0 pve3"
    );
}

#[test]
fn the_gate_only_warns_of_a_templates_device_if_the_vm_was_not_read() {
    let mut world = World::new();
    world.group("MachineDeployment", "md", &["east/pve1"]);
    let template = world.inventories.get_mut("east").unwrap().templates.get_mut(&9000).unwrap();
    let gpu = Device { mapping: Some("gpu".into()) };
    Arc::make_mut(template.hardware.as_mut().unwrap()).devices.insert("hostpci0".into(), gpu);
    world.patch(Kind::ProxmoxRegion, "east", json!({"metadata": {"namespace": null}}));
    let spec = json!({"region": "east", "nodes": ["pve1"], "strategy": "Migrate"});
    world.patch(Kind::ProxmoxMaintenance, "m", json!({"metadata": {"namespace": null}, "spec": spec}));

    let object = world.store.entry(Kind::ProxmoxMaintenance, &Key::global("m")).unwrap().object();
    let facts = Facts { store: &world.store, remote: &world };
    let mut findings = validate(&object, Occasion::Create { dry_run: false }, facts, &Policy::default());
    findings.retain(|it| it.rule.name == "maintenance-unsafe");
    let [finding] = &findings[..] else { panic!("{findings:?}") };
    assert!(!finding.denies() && finding.message.contains("hostpci0"), "{finding:?}");
    assert_eq!(finding.field.to_string(), "spec.strategy");
}

#[test]
fn machines_count_whichever_credentials_built_them() {
    let mut world = World::new();
    world.group("MachineDeployment", "md", &["east/pve1", "west/pve1"]);
    let placement = json!({"proxmox": "https://alias:8006", "region": null});
    world.patch(Kind::ProxmoxMachine, "md-0", json!({"spec": {"placement": placement}}));
    assert_eq!(world.steps(json!({"strategy": "Cordon"})), ["md-0 stays"]);
    world.inventories.remove("alias");
    assert_eq!(world.steps(json!({"strategy": "Cordon"})), ["md-0 stays"], "failing credentials hid a machine");
}

#[test]
fn a_replacement_must_join_before_the_next_machine_goes() {
    let mut world = World::new();
    world.group("MachineDeployment", "a", &["east/pve1"]);
    world.group("MachineDeployment", "b", &["east/pve1", "east/pve2"]);
    assert_eq!(world.steps(replace(2)), ["a-0 replace", "b-0 replace", "b-1 (replace)"]);
    let begun = chosen(&world.plan(replace(1), &[]));

    world.progress.deleted.insert("a-0".into());
    assert_eq!(world.steps(replace(1)), ["a-0 underway", "b-0 (replace)", "b-1 (replace)"]);
    world.remove("a-0");
    assert_eq!(summary(&world.plan(replace(1), &begun)), ["b-0 (replace)", "b-1 (replace)"]);
    assert_eq!(world.plan(replace(1), &begun).lacks, ["MachineDeployment n/a: 1 of 1 Machines missing."]);
    world.machine("MachineSet", "a", names::DEPLOYMENT_NAME, "a-1", "west/pve1");
    world.set_healthy("a-1", false);
    assert_eq!(world.plan(replace(1), &begun).lacks, ["MachineDeployment n/a: a-1 not healthy."]);
    assert_eq!(world.plan(replace(1), &begun).replacing, begun);
    world.set_healthy("a-1", true);
    let plan = world.plan(replace(1), &begun);
    assert_eq!((summary(&plan), plan.replacing), (vec!["b-0 replace".into(), "b-1 (replace)".into()], vec![]));
}

#[test]
fn a_replacement_is_not_deleted_for_being_cloned_on_the_node() {
    let mut world = World::new();
    world.group("MachineDeployment", "md", &["east/pve1", "east/pve1"]);
    world.patch(Kind::Machine, "md-1", json!({"status": null}));
    let guests = world.inventories.get_mut("east").unwrap().guests.values_mut();
    guests.filter(|guest| &*guest.name == "md-1").for_each(|guest| guest.status = GuestStatus::Stopped);
    let mut bound_for = |node: &str| {
        world.patch(Kind::ProxmoxMachine, "md-1", json!({"spec": {"placement": {"node": node}}}));
        world.steps(json!({"strategy": "Replace", "nodes": ["pve1"]}))
    };
    assert_eq!(bound_for("pve2"), ["md-1 (underway)", "md-0 (replace)"]);
    assert_eq!(bound_for("pve1"), ["md-1 replace", "md-0 (replace)"]);
}

#[test]
fn a_sick_group_holds_up_only_itself() {
    let mut world = World::new();
    world.group("MachineDeployment", "a", &["east/pve1", "west/pve1"]);
    world.group("MachineDeployment", "b", &["east/pve1", "east/pve2"]);
    world.set_healthy("a-1", false);
    world.set_healthy("b-1", false);
    assert_eq!(world.steps(replace(1)), ["b-1 replace", "a-0 (replace)", "b-0 (replace)"]);
    assert_eq!(world.steps(replace(3)), ["b-1 replace", "a-0 replace", "b-0 replace"]);
}

#[test]
fn a_control_plane_gives_up_one_machine_at_a_time_and_never_its_quorum() {
    let mut world = World::new();
    world.group("KubeadmControlPlane", "cp", &["east/pve1", "east/pve2", "west/pve1"]);
    assert_eq!(world.steps(replace(5)), ["cp-0 replace", "cp-1 (replace)"]);
    world.set_healthy("cp-2", false);
    assert_eq!(world.steps(replace(5)), ["cp-0 QuorumAtRisk", "cp-1 QuorumAtRisk"]);
    world.set_healthy("cp-2", true);
    world.set_healthy("cp-1", false);
    assert_eq!(world.steps(replace(5)), ["cp-1 replace", "cp-0 QuorumAtRisk"]);
    world.remove("cp-1");
    assert_eq!(world.steps(replace(5)), ["cp-0 (replace)"]);

    let mut world = World::new();
    world.group("KubeadmControlPlane", "cp", &["east/pve1"]);
    assert_eq!(world.steps(replace(1)), ["cp-0 QuorumAtRisk"]);
}

#[test]
fn a_newer_list_of_machines_can_overrule_the_plan() {
    let mut world = World::new();
    world.group("KubeadmControlPlane", "cp", &["east/pve1", "west/pve1", "north/pve1"]);
    let plan = world.plan(replace(1), &[]);
    let DrainAction::Replace(machine, group) = &plan.moves[0].step else { panic!("{plan:?}") };
    let spares =
        |world: &World| can_spare(group, machine, world.store.all::<Machine>().map(|it| Machine::clone(it)).collect());
    assert!(spares(&world));
    world.set_healthy("cp-1", false);
    assert!(!spares(&world));
    world.set_healthy("cp-1", true);
    world.patch(Kind::Machine, "cp-2", json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}));
    assert!(!spares(&world));
    world.remove("cp-2");
    assert!(!spares(&world));
}

#[test]
fn a_paused_control_plane_loses_no_machine() {
    let mut world = World::new();
    world.group("KubeadmControlPlane", "cp", &["east/pve1", "west/pve1", "north/pve1"]);
    world.patch(Kind::KubeadmControlPlane, "cp", json!({"metadata": {"annotations": {names::PAUSED: ""}}}));
    assert_eq!(world.steps(replace(1)), ["cp-0 (replace)"]);
}

#[test]
fn a_control_plane_that_we_do_not_watch_is_held_to_its_former_size() {
    let mut world = World::new();
    world.group("TalosControlPlane", "cp", &["east/pve1", "east/pve2", "west/pve1", "west/pve2", "north/pve1"]);
    let begun = chosen(&world.plan(replace(5), &[]));
    world.remove("cp-0");
    assert_eq!(summary(&world.plan(replace(5), &begun)), ["cp-1 (replace)"]);
}

#[test]
fn a_control_plane_waits_until_its_zone_is_withdrawn() {
    let mut world = World::new();
    world.group("KubeadmControlPlane", "cp", &["east/pve1", "west/pve1", "north/pve1"]);
    let offer = |is_offered| json!({"status": {"failureDomains": [{"name": "east", "controlPlane": is_offered}]}});
    world.patch(Kind::Cluster, "demo", offer(true));
    assert_eq!(world.steps(replace(1)), ["cp-0 (replace)"]);
    world.patch(Kind::Cluster, "demo", offer(false));
    assert_eq!(world.steps(replace(1)), ["cp-0 replace"]);
}

#[test]
fn nothing_is_deleted_unless_it_can_be_replaced() {
    let mut world = World::new();
    world.group("MachineDeployment", "md", &["east/pve1", "east/pve2"]);
    world.patch(Kind::Machine, "md-1", json!({"metadata": {"ownerReferences": null}}));
    world.patch(Kind::MachineDeployment, "md", json!({"spec": {"replicas": 1}}));
    assert_eq!(world.steps(replace(1)), ["md-0 replace", "md-1 NotReplaceable"]);

    world.patch(Kind::Cluster, "demo", json!({"spec": {"paused": true}}));
    assert_eq!(world.steps(replace(1))[0], "md-0 (replace)");
    world.patch(Kind::Cluster, "demo", json!({"spec": {"paused": false}}));
    world.inventories.retain(|name, _| name == "east");
    assert_eq!(world.steps(replace(1))[0], "md-0 (replace)");
    world.patch(Kind::MachineDeployment, "md", json!({"spec": {"template": {"spec": {"failureDomain": "east"}}}}));
    assert_eq!(world.steps(replace(1))[0], "md-0 NowhereToGo");
}

#[test]
fn a_zone_is_withdrawn_while_lost_or_closed_unless_all_are() {
    let world = World::new();
    let cluster = &world.store.get::<ProxmoxCluster>(&Key::new("n", "demo")).unwrap().spec;
    let open = |states: [&str; 3], published: &[FailureDomain]| {
        let observe = |zone: &crate::api::Zone| {
            let state = states[REGIONS.iter().position(|name| *name == zone.zone).unwrap()];
            let mut inventory = fixture::inventory();
            inventory.nodes.values_mut().filter(|_| state == "dark").for_each(|node| node.status = NodeStatus::Offline);
            let nodes = state.strip_prefix("cordon").map(|nodes| nodes.split_whitespace().map(Into::into).collect());
            let cordon = nodes.map(|nodes| ("m".to_owned(), MaintenanceSpec { nodes, ..MaintenanceSpec::default() }));
            let health = match state {
                "lost" => ProxmoxHealth::Lost,
                "doubt" => ProxmoxHealth::InDoubt,
                _ => ProxmoxHealth::Answers(Arc::new(inventory)),
            };
            (health, Cordon(cordon.into_iter().collect()))
        };
        failure_domains(cluster, published, &observe).iter().map(|domain| domain.control_plane).collect::<Vec<_>>()
    };
    assert_eq!(open(["lost", "dark", "cordon pve1 pve2"], &[]), [false, false, true]);
    assert_eq!(open(["cordon", "cordon pve1 pve2 pve3", "doubt"], &[]), [false, false, true]);
    let withdrawn = [FailureDomain { name: "east".into(), control_plane: false }];
    assert_eq!(open(["doubt", "up", "up"], &withdrawn), [false, true, true]);
    assert_eq!(open(["up", "up", "up"], &withdrawn), [true; 3]);
    assert_eq!(open(["lost", "lost", "cordon"], &withdrawn), [true; 3]);
}
