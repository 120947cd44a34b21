//! The gate, the machine reconciler and a maintenance must agree, whatever the Proxmox and the machine.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::api::{AnyObject, Key, Kind, ProxmoxMachine, ProxmoxMaintenance, names};
use crate::facts::inventory::{Inventory, fixture};
use crate::facts::{CredentialSource, Credentials, Entry, Facts, InventoryState, Remote, Store};
use crate::maintenance::{self, DrainAction, Progress};
use crate::rules::{Finding, Occasion, Policy, scheduler_waivers, validate};
use crate::scheduler::{self, Action, Cordon, Evaluation, NodeLoads, Request, Target};

const CASES: u64 = 600;
const NODES: [&str; 3] = ["pve1", "pve2", "pve3"];
const VMID: u32 = 500;

/// A Proxmox, a cluster and a machine, each sound but for a few random flaws.
#[derive(Clone)]
struct Case {
    inventory: Arc<Inventory>,
    cluster: Value,
    spec: Value,
    waiver: &'static str,
}

impl Remote for Case {
    fn may_read(&self, _: Kind, _: &Key) -> bool {
        true
    }

    fn credentials(&self, _: &CredentialSource) -> Credentials {
        Credentials::Found { url: "https://pve:8006".into() }
    }

    fn inventory_state(&self, _: &CredentialSource) -> InventoryState {
        InventoryState::Seen(self.inventory.clone())
    }
}

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

/// `base` with up to three of the merge patches.
fn flawed(rng: &mut Rng, mut base: Value, flaws: impl Fn(&mut Rng) -> Vec<Value>) -> Value {
    for _ in 0..rng.u8(0..=3) {
        let flaws = flaws(rng);
        json_patch::merge(&mut base, &pick(rng, &flaws));
    }
    base
}

fn inventory_flaws(rng: &mut Rng) -> Vec<Value> {
    let (node, id) = (pick(rng, &NODES), pick(rng, &["9000", "9001", "9002"]));
    let storage = pick(rng, &["ceph", "local-lvm", "local"]);
    let of_node = |patch: Value| json!({"nodes": {node: patch}});
    let of_template = |patch: Value| json!({"templates": {id: {"hardware": patch}}});
    vec![
        of_node(json!({"status": "offline", "bridges": null, "cpus": null, "memoryMiB": null})),
        of_node(json!({"maintenance": true})),
        of_node(json!({"cpus": 2})),
        of_node(json!({"memoryMiB": 2560})),
        of_node(json!({"bridges": {"vmbr0": null}})),
        of_node(json!({"inactiveStorages": [storage]})),
        of_node(json!({"bridgeSettings": {"vmbr0": {"mtu": 1400}}})),
        json!({"storages": {storage: {"nodes": NODES.iter().filter(|it| **it != node).collect::<Vec<_>>()}}}),
        json!({"guests": {"100": {"status": "stopped"}}}),
        of_template(json!({"disks": {"scsi0": null}})),
        of_template(json!({"disks": {"scsi0": {"bytes": 50_u64 << 30}}})),
        of_template(json!({"disks": {"ide2": {"volume": "local:iso/a.iso", "cdrom": true}}})),
        of_template(json!({"nics": {"net0": {"bridge": "vmbr9"}}})),
        of_template(json!({"devices": {"hostpci0": {"mapping": pick(rng, &[None, Some("gpu")])}}})),
        of_template(json!({"snapshots": ["golden"]})),
        of_template(json!({"cores": 8})),
    ]
}

fn spec_flaws(rng: &mut Rng) -> Vec<Value> {
    let nodes: Vec<_> = NODES.into_iter().filter(|_| rng.bool()).collect();
    let nic = json!({"name": "net0", "bridge": pick(rng, &["vmbr0", "vmbr9"]), "mtu": pick(rng, &[None, Some(1500)])});
    vec![
        json!({"allowedNodes": nodes}),
        json!({"network": {"networkDevices": [nic]}}),
        json!({"full": true, "storage": pick(rng, &["ceph", "local-lvm", "fast", "nas", "retired"])}),
        json!({"full": false, "storage": null, "format": null}),
        json!({"full": true, "format": "vmdk"}),
        json!({"disks": {"bootVolume": {"disk": "scsi0", "sizeGb": 30}}}),
        json!({"memoryMiB": pick(rng, &[2048, 4096, 65536])}),
        json!({"numCores": 4}),
        json!({"snapName": "golden"}),
        json!({"cpuType": pick(rng, &["host", "hots"])}),
        json!({"pciDevices": vec![json!({"mapping": pick(rng, &["gpu", "gpu", "tpu"]), "pcie": rng.u8(..4) == 0}); rng.usize(1..=3)]}),
        json!({"disks": {"additionalVolumes": [
            {"disk": pick(rng, &["scsi0", "scsi1", "scsi1"]), "sizeGb": 5, "storage": pick(rng, &["ceph", "fast", "local"])},
        ]}}),
        json!({"snippetStorage": {"name": pick(rng, &["local", "seeds", "nas"])}}),
    ]
}

impl Case {
    fn random(seed: u64) -> Case {
        let rng = &mut Rng::with_seed(seed);
        let mut inventory: Inventory =
            serde_json::from_value(flawed(rng, json!(fixture::inventory()), inventory_flaws)).unwrap();
        inventory.tally();
        let copies = json!({"templateSelector": {"matchTags": ["local", "v1.34"]}});
        let by_id = |id: u32| json!({"sourceNode": "pve1", "templateID": id});
        let source = pick(rng, &[copies.clone(), copies, by_id(9000), by_id(9000), by_id(9001), by_id(100)]);
        let mut spec = flawed(rng, source, spec_flaws);
        let mut cluster =
            json!({"allowedNodes": NODES[..pick(rng, &[0, 1, 3, 3])], "region": rng.bool().then_some("east")});
        if rng.u8(..4) == 0 {
            let overrides = pick(rng, &[json!({}), json!({"pool": "absent"}), json!({"bridge": "vmbr9"})]);
            cluster["zoneConfig"] = json!([
                {"zone": "a", "nodes": ["pve1"]},
                {"zone": "b", "nodes": ["pve2", "pve3"], "machineOverrides": overrides},
            ]);
            spec["allowedZones"] = json!(["a", "b"]);
        }
        let waiver = pick(rng, &["", "", "", "bridge-not-found", "machine-too-large", "boot-disk-not-found"]);
        Case { inventory: Arc::new(inventory), cluster, spec, waiver }
    }

    fn entry(&self, kind: Kind, patch: Value) -> Entry {
        let metadata = json!({
            "namespace": "n", "name": "demo", "uid": "demo",
            "labels": {names::CLUSTER_NAME: "demo", names::DEPLOYMENT_NAME: "md"}, "annotations": {names::WAIVE: self.waiver},
        });
        let mut object = json!({"apiVersion": kind.api_version(kind.versions()[0]), "metadata": metadata});
        json_patch::merge(&mut object, &patch);
        Entry::read(kind, object).unwrap()
    }

    fn store(&self) -> Store {
        let mut store = Store::default();
        store.put(self.entry(Kind::ProxmoxCluster, json!({"spec": self.cluster})));
        store.put(self.entry(Kind::MachineDeployment, json!({"metadata": {"name": "md"}, "spec": {"replicas": 1}})));
        store
    }

    fn machine(&self) -> AnyObject {
        self.entry(Kind::ProxmoxMachine, json!({"spec": self.spec})).object()
    }

    fn findings(&self) -> Vec<Finding> {
        let facts = Facts { store: &self.store(), remote: self };
        validate(&self.machine(), Occasion::Create { dry_run: false }, facts, &Policy::default())
    }

    /// What the gate holds against the machine if it may run on this one node only, less what is waived.
    fn faults_on(&self, zone: Option<&str>, node: &str) -> Vec<Finding> {
        let mut pinned = self.clone();
        json_patch::merge(&mut pinned.spec, &json!({"allowedNodes": [node], "allowedZones": zone.map(|it| [it])}));
        let mut findings = pinned.findings();
        findings.retain(|it| it.rule.name != self.waiver);
        findings
    }

    /// The zone and node that the reconciler would choose, for each zone that has one.
    fn places(&self, cordon: &Cordon) -> Vec<(Option<String>, String)> {
        self.in_each_zone(cordon, |it| Some(it.choose(&[]).ok()?.node))
    }

    fn in_each_zone<T>(&self, cordon: &Cordon, read: impl Fn(&Evaluation) -> Option<T>) -> Vec<(Option<String>, T)> {
        let (store, machine) = (self.store(), self.machine());
        let facts = Facts { store: &store, remote: self };
        let targets = scheduler::targets(machine.kind(), machine.meta(), machine.machine_spec().unwrap(), facts);
        let waivers = &scheduler_waivers(machine.get().unwrap(), facts, &Policy::default());
        let choose = |target: &Target| {
            let (inventory, store) = (&*self.inventory, &store);
            let request =
                Request { target, action: Action::Clone, inventory, on_doubt: &|_| {}, store, cordon, waivers };
            let answer = read(&scheduler::evaluate(request, &NodeLoads::default()))?;
            Some((target.zone_name().map(Into::into), answer))
        };
        targets.iter().filter_map(choose).collect()
    }

    /// The step of a maintenance that empties `node`, once the machine has been built there.
    fn step(&self, zone: Option<&str>, node: &str, strategy: &str) -> (DrainAction, Cordon) {
        let (mut built, mut inventory) = (self.clone(), Inventory::clone(&self.inventory));
        let guest = json!({"node": node, "name": "demo", "status": "running"});
        inventory.guests.insert(VMID, serde_json::from_value(guest).unwrap());
        built.inventory = Arc::new(inventory);
        built.spec["providerID"] = "x".into();
        built.spec["placement"] = json!({"proxmox": "https://pve:8006", "zone": zone, "vmID": VMID, "node": node});
        let owner = json!({
            "metadata": {"ownerReferences": [{"kind": "MachineSet", "name": "md", "controller": true}]},
            "spec": {"clusterName": "demo", "infrastructureRef": {"kind": "ProxmoxMachine", "name": "demo"}},
        });
        let mut store = self.store();
        store.put(self.entry(Kind::ProxmoxMachine, json!({"spec": built.spec})));
        store.put(self.entry(Kind::Machine, owner));
        let spec = json!({"region": "east", "nodes": [node], "strategy": strategy});
        let object: ProxmoxMaintenance = serde_json::from_value(json!({"spec": spec})).unwrap();
        let facts = Facts { store: &store, remote: &built };
        let waivers_of = |machine: &ProxmoxMachine| scheduler_waivers(machine, facts, &Policy::default());
        let mut plan = maintenance::plan(&object, facts, &Progress::default(), &waivers_of);
        (plan.moves.remove(0).step, Cordon(vec![(String::new(), object.spec)]))
    }
}

/// Runs a property over all cases. It gives none where it does not apply, and else what it found wrong.
#[track_caller]
fn holds(property: impl Fn(&Case) -> Option<Vec<String>>) {
    let (mut applied, mut broken) = (0, BTreeMap::<String, Vec<u64>>::new());
    for (seed, found) in (0..CASES).filter_map(|seed| Some((seed, property(&Case::random(seed))?))) {
        applied += 1;
        found.into_iter().for_each(|what| broken.entry(what).or_default().push(seed));
    }
    let lines =
        broken.iter().map(|(what, seeds)| format!("{what}: {} times, first with seed {}", seeds.len(), seeds[0]));
    assert!(broken.is_empty(), "of {applied} cases:\n{}", lines.collect::<Vec<_>>().join("\n"));
    assert!(applied > CASES / 10, "only {applied} cases put it to the test");
}

#[test]
fn the_reconciler_never_picks_a_node_that_the_gate_faults() {
    // These warn of a node and let the machine be built there, as do those on hardware that a snapshot may not have.
    const ADVICE: [&str; 4] = ["capacity-low", "storage-format-ignored", "template-not-found", "privilege-missing"];
    holds(|case| {
        let places = Some(case.places(&Cordon::default())).filter(|places| !places.is_empty())?;
        let is_advice = |it: &Finding| {
            let is_of_hardware = !["storage-unavailable", "nic-unsupported"].contains(&it.rule.name);
            let may_differ = case.spec["snapName"].is_string() && is_of_hardware;
            !it.denies() && (ADVICE.contains(&it.rule.name) || may_differ)
        };
        let faults = places.iter().flat_map(|(zone, node)| case.faults_on(zone.as_deref(), node));
        Some(faults.filter(|it| !is_advice(it)).map(|it| format!("placed despite {}", it.rule.name)).collect())
    });
}

#[test]
fn a_waiver_never_makes_the_reconciler_pick_a_faulted_node_while_an_unfaulted_one_is_feasible() {
    holds(|case| {
        let feasible = |it: &Evaluation| Some(it.feasible().map(|node| node.name.to_owned()).collect::<Vec<_>>());
        let mut sound = Case { waiver: "", ..case.clone() }.in_each_zone(&Cordon::default(), feasible);
        sound.retain(|(_, nodes)| !nodes.is_empty());
        sound.first()?;
        let mut wrong = Vec::new();
        for waiver in ["bridge-not-found", "machine-too-large", "boot-disk-not-found", "storage-unavailable"] {
            let places = Case { waiver, ..case.clone() }.places(&Cordon::default());
            for (zone, nodes) in &sound {
                if !places.iter().any(|(other, node)| other == zone && nodes.contains(node)) {
                    wrong.push(format!("a sound node passed over, with {waiver} waived"));
                }
            }
        }
        Some(wrong)
    });
}

#[test]
fn what_the_gate_admits_without_a_finding_is_placed() {
    holds(|case| {
        let findings = case.findings();
        findings.iter().all(|it| it.rule.name == case.waiver).then_some(())?;
        let is_placed = !case.places(&Cordon::default()).is_empty();
        let excuse = if findings.is_empty() { "no finding" } else { case.waiver };
        Some((!is_placed).then(|| format!("not placed, with {excuse}")).into_iter().collect())
    });
}

#[test]
fn a_maintenance_never_plans_a_move_that_the_scheduler_refuses() {
    holds(|case| {
        let (zone, node) = case.places(&Cordon::default()).pop()?;
        let mut wrong = Vec::new();
        if let (DrainAction::Replace(..), cordon) = case.step(zone.as_deref(), &node, "Replace") {
            wrong.extend(case.places(&cordon).is_empty().then(|| "replaced, with no place for another".to_owned()));
        }
        // With copies, a new machine on the target would have other hardware than the one that moves.
        let template = case.spec["templateID"]
            .as_u64()
            .filter(|_| case.spec["snapName"].is_null())
            .and_then(|id| case.inventory.templates.get(&(id as u32)));
        if let ((DrainAction::Migrate(targets), _), Some(_)) = (case.step(zone.as_deref(), &node, "Migrate"), template)
        {
            let binds_a_built_vm = |it: &Finding| {
                ["bridge-not-found", "nic-unsupported", "machine-too-large"].contains(&it.rule.name)
                    || (it.rule.name, &*it.field.to_string()) == ("storage-unavailable", "spec.storage")
            };
            let faults = targets.iter().flat_map(|target| case.faults_on(zone.as_deref(), target));
            wrong.extend(faults.filter(binds_a_built_vm).map(|it| format!("migrated despite {}", it.rule.name)));
        }
        Some(wrong)
    });
}
