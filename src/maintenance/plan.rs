//! What is to happen to each machine on the nodes, and what the reconciler has done so far.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Resident;
use crate::api::foreign::Machine;
use crate::api::{Key, MachineGroup, Reason};
use crate::facts::inventory::VmDetails;
use crate::scheduler::Reservations;

pub const ITS_TURN: &str = "for its turn under maxUnavailable";
pub(super) const PAUSED: &str = "for it, its control plane or its cluster to be resumed";

#[derive(Debug, Default)]
pub struct DrainPlan {
    /// One for each machine of ours on the nodes, in the order in which they are to go.
    pub moves: Vec<MachineMove>,
    /// The groups whose replacement machines have yet to join.
    pub replacing: Vec<MachineGroup>,
    /// What each of those lacks, as a sentence.
    pub lacks: Vec<String>,
    /// Those that it began with, and one for each of its moves.
    pub reservations: Reservations,
    /// What may yet keep a machine from its move. Proxmox is asked before each migration, so the move is still tried.
    pub doubts: BTreeMap<Key, DrainBlocker>,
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
    /// Those of [`super::vms_to_read`] that could be read.
    pub vms: BTreeMap<u32, Arc<VmDetails>>,
    /// The machines whose last migration or deletion failed, and why. They are not tried again while they are listed.
    pub failed: BTreeMap<Key, String>,
    /// The machines whose VM turned out to be gone, each with the token of its mark.
    pub vanished: BTreeSet<(Key, String)>,
}
