//! The plan for `Migrate`: another node of the same region and zone for each VM.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::scope::{self, Resident};
use super::{ITS_TURN, Move, Obstacle, PAUSED, Plan, Scene, Step};
use crate::api::{BOOTSTRAP_DATA_REMOVED, MachineSpec, Placement, ProxmoxMachine, given};
use crate::facts::inventory::{Guest, Inventory, Lookup};
use crate::facts::{MachineRecord, Source, Target, infrastructure_of};
use crate::placement::{Cordon, Size};

pub(super) fn plan(scene: &Scene, mut residents: Vec<Resident>) -> Plan {
    let Some(inventory) = scene.inventory.as_deref() else {
        let wait = |resident| Move { resident, step: Step::Stay, wait: Some("for Proxmox to answer".into()) };
        return Plan { moves: residents.into_iter().map(wait).collect(), ..Plan::default() };
    };
    residents.retain(|Resident { record, .. }| {
        let is_gone = |it: &Placement| scene.progress.vanished.contains(&(record.key.clone(), it.token.clone()));
        !record.placement.as_deref().is_some_and(is_gone)
    });
    let cordon = scene.cordon(&Source::Region(scene.maintenance.spec.region.clone()));
    let mut planner = Planner { scene, inventory, cordon, arriving: Vec::new(), promised_mib: BTreeMap::new() };
    // The largest first: they are the hardest to fit.
    residents.sort_by_key(|resident| Reverse(planner.guest(&resident.record).map(|guest| guest.memory_mib)));

    let (moving, resting): (Vec<_>, Vec<_>) = residents.into_iter().partition(|it| planner.is_migrating(&it.record));
    let mut free_turns = scene.max_unavailable().saturating_sub(moving.len());
    let mut moves = Vec::new();
    for resident in moving {
        if let Some(target) = scene.progress.migrating.get(&resident.record.key) {
            planner.expect(&resident, target, planner.size(&resident.record, &resident.record.object().spec));
        }
        moves.push(Move { resident, step: Step::Underway, wait: None });
    }
    for resident in resting {
        let machine = resident.record.object();
        let step = planner.step(&resident, &machine);
        let wait = matches!(step, Step::Migrate(_)).then(|| planner.wait(&resident, &machine, &mut free_turns));
        moves.push(Move { resident, step, wait: wait.flatten() });
    }
    Plan { moves, ..Plan::default() }
}

struct Planner<'a> {
    scene: &'a Scene<'a>,
    inventory: &'a Inventory,
    cordon: Cordon,
    /// What the plan so far sends where.
    arriving: Vec<Arrival>,
    promised_mib: BTreeMap<String, u64>,
}

struct Arrival {
    record: Arc<MachineRecord>,
    node: String,
}

impl Planner<'_> {
    fn guest(&self, record: &MachineRecord) -> Option<&Guest> {
        self.inventory.guests.get(&record.known_vmid()?)
    }

    /// The lock also shows a migration that was begun before a restart.
    fn is_migrating(&self, record: &MachineRecord) -> bool {
        self.scene.progress.migrating.contains_key(&record.key)
            || self.guest(record).is_some_and(|guest| guest.lock.as_deref() == Some("migrate"))
    }

    fn size(&self, record: &MachineRecord, spec: &MachineSpec) -> Size {
        match self.guest(record).filter(|guest| guest.memory_mib > 0) {
            Some(guest) => Size { memory_mib: guest.memory_mib.into(), cpus: guest.cpus.into() },
            None => Size::of(spec, None),
        }
    }

    fn expect(&mut self, resident: &Resident, node: &str, size: Size) {
        self.arriving.push(Arrival { record: resident.record.clone(), node: node.to_owned() });
        *self.promised_mib.entry(node.to_owned()).or_default() += size.memory_mib;
    }

    fn step(&mut self, resident: &Resident, machine: &ProxmoxMachine) -> Step {
        if resident.record.deleting {
            return Step::Underway;
        }
        if scope::is_silent(Some(self.inventory), &resident.node) {
            let (problem, remedy) = ("is on a node that is offline".into(), "bring the node back, or use Abandon");
            return Step::Stuck(Obstacle { reason: "NodeOffline", problem, remedy });
        }
        let cluster = resident.record.cluster_key().and_then(|key| infrastructure_of(self.scene.facts.estate, &key));
        let zone = cluster.and_then(|cluster| cluster.spec.zone(resident.record.zone.as_ref()?));
        let target = Target::new(&machine.metadata.namespace, &machine.spec, cluster.map(AsRef::as_ref), zone);
        let size = self.size(&resident.record, &target.spec);

        let all = || self.inventory.nodes.keys().map(String::as_str).collect();
        let (mut fitting, mut unfit) = (Vec::new(), Vec::new());
        for node in target.nodes.clone().unwrap_or_else(all) {
            match self.room_on(node, &target, size) {
                _ if self.scene.maintenance.spec.covers(node) => {}
                Ok(free_mib) => fitting.push((node, free_mib)),
                Err(why) => unfit.push(format!("{} {why}", node.escape_debug())),
            }
        }
        let siblings = self.siblings(resident);
        fitting.sort_by_key(|&(node, free_mib)| (siblings.get(node).copied().unwrap_or(0), Reverse(free_mib)));
        let nodes: Vec<String> = fitting.into_iter().map(|(node, _)| node.to_owned()).collect();
        let Some(best) = nodes.first() else {
            let why = if unfit.is_empty() { "it is allowed on no other node".to_owned() } else { unfit.join(", ") };
            let remedy = "make room or allow more nodes in its zone, or use Replace";
            return Step::Stuck(Obstacle {
                reason: "NowhereToGo",
                problem: format!("has nowhere to go: {why}"),
                remedy,
            });
        };
        self.expect(resident, best, size);
        Step::Migrate(nodes)
    }

    /// The memory that the node has left to give, if it can take the VM.
    fn room_on(&self, name: &str, target: &Target, size: Size) -> Result<u64, String> {
        let node = self.inventory.nodes.get(name).filter(|node| node.is_online()).ok_or("is not online")?;
        if node.maintenance || self.cordon.closing(name).is_some() {
            return Err("is in maintenance too".into());
        }
        let is_missing = |id: &&str| matches!(self.inventory.storage(id), Lookup::Present(it) if !it.serves(name));
        if let Some(storage) = given(&target.spec.storage).filter(is_missing) {
            return Err(format!("lacks the storage {}", storage.escape_debug()));
        }
        let mut bridges = target.spec.network.devices.iter().filter_map(|nic| given(&nic.bridge));
        if let Some(bridge) = bridges.find(|bridge| self.inventory.bridge(name, bridge).is_absent()) {
            return Err(format!("has no bridge {}", bridge.escape_debug()));
        }
        if node.cpus.is_some_and(|cpus| size.cpus > cpus.into()) {
            return Err("has too few CPUs".into());
        }
        let adjustment = target.memory_adjustment();
        let promised = self.promised_mib.get(name).copied().filter(|_| adjustment != 0).unwrap_or(0);
        match node.free_mib(adjustment).map(|free| free.saturating_sub(promised)) {
            Some(free) if free < size.memory_mib => Err(format!("has {free} MiB for its {}", size.memory_mib)),
            free => Ok(free.unwrap_or(0)),
        }
    }

    /// How many machines of the same control plane or MachineDeployment each node has or will have.
    fn siblings(&self, resident: &Resident) -> BTreeMap<String, usize> {
        let (own, mut counts) = (&resident.record, BTreeMap::new());
        let is_sibling = |other: &MachineRecord| {
            (&other.key.namespace, &other.cluster) == (&own.key.namespace, &own.cluster)
                && (&other.deployment, other.control_plane) == (&own.deployment, own.control_plane)
        };
        let family =
            resident.record.cluster_key().into_iter().flat_map(|key| self.scene.facts.estate.machines_of(&key));
        // VMIDs repeat between regions, so the name must agree too.
        let settled = family.filter(|other| is_sibling(other)).filter_map(|other| {
            self.guest(other).filter(|guest| *guest.name == other.key.name).map(|guest| &*guest.node)
        });
        let coming = self.arriving.iter().filter(|it| is_sibling(&it.record)).map(|it| it.node.as_str());
        settled.chain(coming).for_each(|node| *counts.entry(node.to_owned()).or_default() += 1);
        counts
    }

    fn wait(&self, resident: &Resident, machine: &ProxmoxMachine, free_turns: &mut usize) -> Option<String> {
        let lock = self.guest(&resident.record).and_then(|guest| guest.lock.as_deref());
        if resident.is_paused(self.scene.facts.estate, machine) {
            Some(PAUSED.into())
        } else if !machine.status.initialization.is_done() {
            Some("to be built".into())
        } else if !machine.status.conditions.holds(BOOTSTRAP_DATA_REMOVED) {
            Some("for its bootstrap ISO to be removed, which happens once its Node has joined".into())
        } else if let Some(lock) = lock {
            Some(format!("for Proxmox to release its {} lock", lock.escape_debug()))
        } else if let Some(retry) = self.scene.retry_of(resident) {
            Some(retry)
        } else if *free_turns == 0 {
            Some(ITS_TURN.into())
        } else {
            *free_turns -= 1;
            None
        }
    }
}
