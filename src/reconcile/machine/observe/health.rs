//! Sparing a provisioned machine any call of its own, while the inventory shows nothing new about it.

use std::time::Instant;

use crate::api::{BOOTSTRAP_DATA_REMOVED, READY, Reason, seconds};
use crate::facts::inventory::Inventory;
use crate::proxmox::Mark;
use crate::reconcile::machine::decide::health::{self, LastCheck, ListedVm};
use crate::reconcile::machine::decide::restore;
use crate::reconcile::machine::outcome::{Outcome, Severity};
use crate::reconcile::machine::state::{PassState, SharedState};

/// The outcome of the pass, if the inventory settles it.
pub fn recall(shared: &SharedState, state: &mut PassState<'_>, inventory: &Inventory, vmid: u32) -> Option<Outcome> {
    let should_remove_iso = state.should_remove_iso();
    let PassState { scope, retry, status, known, is_settled, .. } = state;
    let (machine, meta) = (&scope.machine, &scope.machine.metadata);
    if !status.initialization.is_done() || scope.is_deleting() || known.observed.is_some() {
        return None;
    }
    // We write this condition only about a VM on which we have seen the mark.
    let is_marked = status.conditions.get(BOOTSTRAP_DATA_REMOVED).is_some() && Mark::of(machine).is_some();
    let listed = ListedVm::of(inventory, vmid, &meta.name);
    let ready = status.conditions.get(READY).filter(|ready| is_marked && ready.holds());
    let has_restarted =
        ready.is_some_and(|ready| listed.booted_after(seconds(&ready.last_transition_time).unwrap_or(0)));
    let check = retry.check.as_ref().filter(|it| it.outcome.tells_health() && it.generation == meta.generation);
    // The inventory's row of the old VMID says nothing about the one that was asked for.
    let check = check.filter(|it| it.outcome == Outcome::Ready || restore::requested_vmid(machine).is_none());
    let outcome = health::from_inventory(&listed, ready.is_some() && !has_restarted, check)?;
    // A quick node joins before any inventory lists its VM.
    if should_remove_iso && !outcome.has_reason(Reason::NodeOffline) && !outcome.has_reason(Reason::VMNotFound) {
        return None;
    }
    if !listed.contradicts(&outcome) {
        shared.drop_reservation(&scope.key());
    }
    if outcome == Outcome::Ready && listed.is_well() {
        status.proxmox_node = listed.node().map(Into::into);
        // Only the check remembers that the VM has been read since its restart.
        retry.check.take_if(|_| !has_restarted);
        retry.node = None;
        *is_settled = retry.remove_iso_at.is_none() && !has_restarted;
    }
    retry.remove_iso_at.take_if(|at| *at <= Instant::now());
    Some(outcome)
}

/// Keeps what Proxmox itself has just said of the VM, for [`recall`].
pub fn remember(state: &mut PassState<'_>, inventory: &Inventory, vmid: u32, outcome: &Outcome) {
    let (scope, meta) = (&state.scope, &state.scope.machine.metadata);
    let is_lasting = *outcome == Outcome::Ready || (outcome.has_severity(Severity::Blocked) && scope.has_booted());
    if is_lasting && !scope.is_deleting() {
        let (listed, generation) = (ListedVm::of(inventory, vmid, &meta.name), meta.generation);
        state.retry.check = Some(LastCheck { listed, generation, at: Instant::now(), outcome: outcome.clone() });
        state.retry.progressed();
    }
}
