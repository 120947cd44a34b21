//! What a ProxmoxMaintenance means for the machines on its nodes. The rule and the reconciler go by the same [`plan`].

mod domains;
mod group;
mod migrate;
mod replace;
mod scope;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use domains::{ProxmoxHealth, failure_domains};
pub use group::can_spare;
pub use scope::{Resident, is_silent, is_url_of, likely_sources, lives_in};

use crate::api::foreign::Machine;
use crate::api::{Key, MachineGroup, MaintenanceSpec, ProxmoxMachine, ProxmoxMaintenance, Reason, Strategy};
use crate::facts::inventory::{Inventory, VmDetails};
use crate::facts::{CredentialSource, Facts, InventoryState};
use crate::scheduler::{Cordon, Reservations, Waivers};

#[derive(Debug, Default)]
pub struct DrainPlan {
    /// One for each machine of ours on the nodes, in the order in which they are to go.
    pub moves: Vec<MachineMove>,
    /// The groups whose replacement machines have yet to join.
    pub replacing: Vec<MachineGroup>,
    /// Those that it began with, and one for each of its moves.
    pub reservations: Reservations,
}

#[derive(Debug)]
pub struct MachineMove {
    pub resident: Resident,
    pub step: DrainAction,
    /// Why the step cannot start now. It completes "waits".
    pub wait: Option<String>,
}

#[derive(Debug)]
pub enum DrainAction {
    /// The strategy moves nothing.
    Stay,
    /// It is being migrated or deleted.
    Underway,
    /// To the first of these nodes that Proxmox agrees to.
    Migrate(Vec<String>),
    /// By deleting this Machine.
    Replace(Arc<Machine>, MachineGroup),
    /// It will not move until somebody acts.
    Stuck(DrainBlocker),
}

#[derive(Debug)]
pub struct DrainBlocker {
    pub reason: Reason,
    /// Completes a sentence whose subject is the machine.
    pub problem: String,
    pub remedy: &'static str,
}

/// What the reconciler has done or learnt that the facts may not show yet.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    /// The UIDs of the Machines that it has deleted.
    pub deleted: BTreeSet<String>,
    /// Of the VMs that are being built or migrated.
    pub reservations: Reservations,
    /// Those of [`vms_to_read`] that could be read.
    pub vms: BTreeMap<u32, Arc<VmDetails>>,
    /// The machines whose last migration or deletion failed, and why. They are not tried again while they are listed.
    pub failed: BTreeMap<Key, String>,
    /// The machines whose VM turned out to be gone, each with the token of its mark.
    pub vanished: BTreeSet<(Key, String)>,
}

/// What the strategies plan with.
struct MaintenanceScope<'a> {
    facts: Facts<'a>,
    maintenance: &'a ProxmoxMaintenance,
    progress: &'a Progress,
    waivers_of: &'a dyn Fn(&ProxmoxMachine) -> Waivers,
    /// The region's.
    inventory: Option<Arc<Inventory>>,
}

/// The maintenance need not be stored yet.
pub fn plan(
    maintenance: &ProxmoxMaintenance,
    facts: Facts,
    progress: &Progress,
    waivers_of: &dyn Fn(&ProxmoxMachine) -> Waivers,
) -> DrainPlan {
    let inventory = seen(facts, &CredentialSource::Region(maintenance.spec.region.clone()));
    let residents = scope::residents(facts, &maintenance.spec, inventory.as_deref());
    let scope = MaintenanceScope { facts, maintenance, progress, waivers_of, inventory };
    match maintenance.spec.strategy {
        Strategy::Migrate => migrate::plan(&scope, residents),
        Strategy::Replace => replace::plan(&scope, residents),
        Strategy::Cordon | Strategy::Abandon => {
            let stay = |resident: Resident| {
                let step = if resident.record.deleting { DrainAction::Underway } else { DrainAction::Stay };
                MachineMove { resident, step, wait: None }
            };
            DrainPlan { moves: residents.into_iter().map(stay).collect(), ..DrainPlan::default() }
        }
    }
}

/// The VMIDs whose own hardware the plan should go by. Somebody may have given a VM a device or a NIC by hand.
pub fn vms_to_read(spec: &MaintenanceSpec, facts: Facts) -> Vec<u32> {
    let inventory =
        seen(facts, &CredentialSource::Region(spec.region.clone())).filter(|_| spec.strategy == Strategy::Migrate);
    let Some(inventory) = inventory else { return Vec::new() };
    let residents = scope::residents(facts, spec, Some(&inventory)).into_iter();
    let reachable = residents
        .filter(|it| it.record.has_provider_id && !it.record.deleting && !is_silent(Some(&inventory), &it.node));
    // Another VM may have taken the ID.
    let is_listed =
        |it: &Resident, vmid: &u32| inventory.guests.get(vmid).is_some_and(|guest| *guest.name == it.record.key.name);
    reachable.filter_map(|it| it.record.known_vmid().filter(|vmid| is_listed(&it, vmid))).collect()
}

/// The nodes that a maintenance names and Proxmox does not have, each with its place in the list. A node that died may
/// well have been removed from its cluster, so for `Abandon` there are none.
pub fn unknown_nodes<'a>(spec: &'a MaintenanceSpec, inventory: &Inventory) -> Vec<(usize, &'a str)> {
    let named = spec.nodes.iter().map(String::as_str).enumerate();
    named.filter(|(_, node)| spec.strategy != Strategy::Abandon && !inventory.nodes.contains_key(*node)).collect()
}

fn seen(facts: Facts, source: &CredentialSource) -> Option<Arc<Inventory>> {
    if let InventoryState::Seen(inventory) = facts.remote.inventory_state(source) { Some(inventory) } else { None }
}

impl MaintenanceScope<'_> {
    /// As it will be once this maintenance is stored.
    fn cordon(&self, source: &CredentialSource) -> Cordon {
        let (name, spec) = (&self.maintenance.metadata.name, &self.maintenance.spec);
        let mut cordon = Cordon::on(source, self.facts);
        cordon.0.retain(|(other, _)| other != name);
        if self.facts.same_proxmox(source, &CredentialSource::Region(spec.region.clone())) == Some(true) {
            cordon.0.push((name.clone(), spec.clone()));
        }
        cordon
    }

    /// What a machine waits for after its step has failed.
    fn retry_of(&self, resident: &Resident) -> Option<String> {
        self.progress.failed.get(&resident.record.key).map(|why| format!("for another try, after this failure: {why}"))
    }

    fn max_unavailable(&self) -> usize {
        self.maintenance.spec.max_unavailable.and_then(|limit| usize::try_from(limit).ok()).unwrap_or(1).max(1)
    }
}

const ITS_TURN: &str = "for its turn under maxUnavailable";
const PAUSED: &str = "for it, its control plane or its cluster to be resumed";
