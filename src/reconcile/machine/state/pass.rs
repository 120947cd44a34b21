//! What one pass carries from turn to turn.

use std::sync::Arc;
use std::time::Instant;

use super::retry::RetryState;
use crate::api::{BOOTSTRAP_DATA_REMOVED, MachineStatus};
use crate::bootstrap::Data;
use crate::facts::Store;
use crate::proxmox::Mark;
use crate::reconcile::machine::decide::{ObservedVm, Power};
use crate::reconcile::machine::scope::MachineScope;

pub struct PassState<'a> {
    pub scope: Arc<MachineScope>,
    pub retry: &'a mut RetryState,
    /// As it is to be written.
    pub status: MachineStatus,
    /// The audit's, which holds back a clone and nothing else.
    pub denial: Option<String>,
    pub known: PassCache,
    /// The machine needs no [`RetryState`] after this pass.
    pub is_settled: bool,
}

/// What this pass has learned, which saves asking again.
#[derive(Default)]
pub struct PassCache {
    /// Unless a step has changed the VM since.
    pub observed: Option<ObservedVm>,
    pub power: Option<Power>,
    pub just_grown: bool,
    pub just_loaded: bool,
    pub bootstrap_data: Option<Arc<Data>>,
}

impl<'a> PassState<'a> {
    pub fn new(scope: MachineScope, retry: &'a mut RetryState) -> PassState<'a> {
        let status = scope.machine.status.clone();
        PassState {
            scope: Arc::new(scope),
            retry,
            status,
            denial: None,
            known: PassCache::default(),
            is_settled: false,
        }
    }

    /// Takes the scope afresh from the store, and tells whether there is still a machine to work on.
    pub fn reload(&mut self, store: &Store) -> bool {
        let machine = store.machine(&self.scope.key()).map(|record| record.object());
        let Some(machine) = machine.filter(|machine| machine.metadata.uid == self.retry.uid) else { return false };
        let identity = |machine| Mark::of(machine).map(|mark| (mark.vmid, mark.token));
        if identity(&machine) != identity(&self.scope.machine) {
            (self.known.observed, self.known.power) = (None, None);
        }
        self.scope = Arc::new(MachineScope::of(store, machine));
        !self.scope.is_paused_or_moving()
    }

    pub fn should_remove_iso(&self) -> bool {
        self.scope.has_joined()
            && !self.status.conditions.holds(BOOTSTRAP_DATA_REMOVED)
            && self.retry.remove_iso_at.is_none_or(|at| at <= Instant::now())
    }
}
