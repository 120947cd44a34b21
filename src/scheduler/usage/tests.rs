use serde_json::{Value, json};

use super::*;
use crate::api::{MachineSpec, names};
use crate::facts::inventory::{Disk, fixture};
use crate::facts::{CredentialSource, Credentials, Entry, InventoryState, Remote, Store};
use crate::scheduler::{Reservation, disk_gb};

/// The cluster `n/demo` in the region `east`. Template 9000 has 2 vCPUs, 2048 MiB and 20 GiB.
struct World {
    store: Store,
    inventory: Inventory,
    reservations: Reservations,
    disks: BTreeMap<Key, u64>,
}

impl Remote for World {
    fn may_read(&self, _: Kind, _: &Key) -> bool {
        false
    }

    fn credentials(&self, _: &CredentialSource) -> Credentials {
        Credentials::Unknown
    }

    fn inventory_state(&self, _: &CredentialSource) -> InventoryState {
        InventoryState::Unknown
    }
}

impl World {
    fn new(quotas: Value) -> World {
        let (store, reservations) = (Store::default(), Reservations::default());
        let mut world = World { store, inventory: fixture::inventory(), reservations, disks: BTreeMap::new() };
        world.put(Kind::ProxmoxRegion, "east", json!({"spec": {"quotas": quotas}}));
        world.put(Kind::ProxmoxCluster, "demo", json!({"spec": {"region": "east"}}));
        world
    }

    fn limited() -> World {
        World::new(json!([{"namespaceSelector": {}, "cpus": 8, "diskGb": 500}]))
    }

    fn put(&mut self, kind: Kind, name: &str, patch: Value) {
        let namespace = if kind.namespaced() { "n" } else { "" };
        let meta = json!({"namespace": namespace, "name": name, "labels": {names::CLUSTER_NAME: "demo"}});
        let mut object = json!({"apiVersion": kind.api_version(kind.versions()[0]), "metadata": meta});
        if kind == Kind::ProxmoxMachine {
            object["spec"] = json!({"templateID": 9000});
        }
        json_patch::merge(&mut object, &patch);
        self.store.put(Entry::read(kind, object).unwrap());
    }

    fn list(&mut self, name: &str, status: GuestStatus) {
        let guest =
            Guest { node: "pve1".into(), name: name.into(), status, cpus: 6, memory_mib: 512, ..Guest::default() };
        self.inventory.guests.insert(200, guest);
    }

    fn usage(&self) -> QuotaUsage<'_> {
        QuotaUsage {
            region: "east",
            namespace: "n",
            limits: Limits::of("east", "n", &self.store).unwrap(),
            facts: Facts { store: &self.store, remote: self },
            inventory: &self.inventory,
            reservations: &self.reservations,
            disks: &self.disks,
        }
    }

    fn used(&self) -> [u64; 4] {
        figures(self.usage().used(|_| true))
    }
}

fn figures(amounts: Amounts) -> [u64; 4] {
    QuotaResource::ALL.map(|resource| amounts[resource])
}

fn built(region: Option<&str>, is_provisioned: bool) -> Value {
    json!({
        "spec": {"numCores": 1, "providerID": "x", "placement": {"region": region, "vmID": 200}},
        "status": {"initialization": {"provisioned": is_provisioned}},
    })
}

#[test]
fn the_lowest_limit_of_the_quotas_that_select_a_namespace_holds() {
    let team = |name| json!({"matchLabels": {"team": name}});
    let mut world = World::new(json!([
        {"namespaceSelector": {}, "cpus": 8, "machines": 3},
        {"namespaceSelector": team("a"), "cpus": 4, "diskGb": 0},
        {"namespaceSelector": team("b"), "machines": 1},
    ]));
    let limits = |world: &World| {
        let limits = world.usage().limits;
        (QuotaResource::ALL.map(|resource| limits.get(resource)), limits.is_complete)
    };
    assert_eq!(limits(&world), ([Some(3), Some(8), None, None], false));
    world.put(Kind::Namespace, "n", json!({"metadata": {"labels": {"team": "a"}}}));
    assert_eq!(limits(&world), ([Some(3), Some(4), None, Some(0)], true));
    world.put(Kind::ProxmoxRegion, "east", json!({"spec": {"quotas": [{"namespaceSelector": team("b"), "cpus": 1}]}}));
    assert_eq!(Limits::of("east", "n", &world.store), None);
}

#[test]
fn a_machine_counts_from_when_it_is_given_a_place_in_the_region() {
    let mut world = World::limited();
    let placed = |region| json!({"spec": {"memoryMiB": 4096, "placement": {"region": region}}});
    world.put(Kind::ProxmoxMachine, "unplaced", json!({}));
    world.put(Kind::ProxmoxMachine, "elsewhere", placed("west"));
    world.put(Kind::ProxmoxMachine, "foreign", json!({"metadata": {"namespace": "m"}, "spec": placed("east")["spec"]}));
    assert_eq!(world.used(), [0; 4]);

    world.put(Kind::ProxmoxMachine, "placed", placed("east"));
    assert_eq!(world.used(), [1, 2, 4096, 20]);
    let source = CredentialSource::Region("east".into());
    let reservation =
        Reservation { source, zone: None, node: "pve1".into(), size: Size::default(), devices: Vec::new(), vmid: None };
    world.reservations.builds.insert(Key::new("n", "unplaced"), reservation);
    assert_eq!(world.used(), [2, 4, 6144, 40]);
}

#[test]
fn a_built_machine_counts_at_its_vms_size_once_the_row_shows_that() {
    let mut world = World::limited();
    world.put(Kind::ProxmoxMachine, "a", built(Some("east"), false));
    world.list("a", GuestStatus::Stopped);
    assert_eq!(world.used(), [1, 1, 2048, 20], "the clone has yet to be configured");
    world.reservations.quotas.insert(Key::new("n", "a"), Amounts::of_vm(Size { memory_mib: 8, cpus: 3 }, 30));
    assert_eq!(world.used(), [1, 3, 2048, 30], "an edit gave back what the VM may have already");

    world.reservations.quotas.clear();
    world.put(Kind::ProxmoxMachine, "a", built(Some("east"), true));
    assert_eq!(world.used(), [1, 6, 2048, 20]);
    world.list("a", GuestStatus::Running);
    assert_eq!(world.used(), [1, 6, 512, 20]);
    world.disks.insert(Key::new("n", "a"), 70);
    assert_eq!(world.used(), [1, 6, 512, 70]);
}

#[test]
fn a_vm_from_before_the_region_counts_and_a_strangers_does_not() {
    let mut world = World::limited();
    world.put(Kind::ProxmoxMachine, "a", built(None, true));
    world.list("a", GuestStatus::Running);
    assert_eq!(world.used(), [1, 6, 512, 20]);
    world.list("payroll", GuestStatus::Running);
    assert_eq!(world.used(), [0; 4]);
    world.put(Kind::ProxmoxMachine, "a", built(Some("east"), true));
    assert_eq!(world.used(), [1, 1, 2048, 20]);
}

#[test]
fn room_is_kept_only_for_control_plane_machines_that_could_take_it() {
    let mut world = World::limited();
    let member = |spec: Value| json!({"metadata": {"labels": {names::CONTROL_PLANE: ""}}, "spec": spec});
    world.put(Kind::ProxmoxMachine, "worker", json!({}));
    world.put(Kind::ProxmoxMachine, "huge", member(json!({"numCores": 9})));
    world.put(Kind::ProxmoxMachine, "elsewhere", member(json!({"region": "west"})));
    world.put(Kind::ProxmoxMachine, "placed", member(json!({"placement": {"region": "east"}})));
    world.put(Kind::ProxmoxMachine, "waiting", member(json!({"numCores": 3})));
    assert_eq!(figures(world.usage().waiting_control_planes()), [1, 3, 2048, 20]);
}

#[test]
fn disks_are_summed_in_whole_gib_and_never_shrink() {
    let mut hardware = fixture::inventory().templates[&9000].hardware.as_deref().unwrap().clone();
    for (slot, mib, cdrom) in
        [("scsi1", 1536, false), ("efidisk0", 4, false), ("tpmstate0", 4, false), ("ide2", 900, true)]
    {
        hardware.disks.insert(slot.into(), Disk { volume: "ceph:x".into(), bytes: Some(mib << 20), cdrom });
    }
    let grown = |size_gb: i32| -> MachineSpec {
        serde_json::from_value(json!({"disks": {"bootVolume": {"disk": "scsi0", "sizeGb": size_gb}}})).unwrap()
    };
    assert_eq!([10, 50].map(|size| disk_gb(&grown(size), Some(&hardware))), [22, 52]);
    assert_eq!(disk_gb(&grown(50), None), 50);
}

#[test]
fn a_machine_that_names_another_region_in_its_placement_counts_where_its_url_leads() {
    let mut world = World::limited();
    world.put(Kind::ProxmoxRegion, "east", json!({"spec": {"endpoints": ["https://east"]}}));
    for (name, url) in [("forged", "https://east"), ("elsewhere", "https://west")] {
        world.put(Kind::ProxmoxMachine, name, json!({"spec": {"placement": {"region": "nosuch", "proxmox": url}}}));
    }
    let limits = Limits::of("east", "n", &World::limited().store).unwrap();
    let (facts, World { inventory, reservations, disks, .. }) = (Facts { store: &world.store, remote: &world }, &world);
    let usage = QuotaUsage { region: "east", namespace: "n", limits, facts, inventory, reservations, disks };
    assert_eq!(Vec::from_iter(usage.counted().map(|it| it.key.name.as_str())), ["forged"]);
}
