//! Following a clone or migration that is under way, and counting it against the limits.

use std::time::{Duration, Instant};

use super::clone::after_failure;
use crate::api::Reason;
use crate::proxmox::{Error, TaskState};
use crate::reconcile::machine::connection::Connection;
use crate::reconcile::machine::decide::{ObservedVm, Power};
use crate::reconcile::machine::outcome::NotReady;
use crate::reconcile::machine::scope::MachineScope;
use crate::reconcile::machine::state::{CloneAttempt, CloneResult, PassState, RetryState, RunningTask, SharedState};
use crate::scheduler::{DeviceClaim, Reservation, Size};

/// A task is polled after a third of its age, within these bounds. That finds its end soon, in few calls.
const POLL_AT_LEAST: Duration = Duration::from_millis(550);
const POLL_AT_MOST: Duration = Duration::from_secs(3);

/// After a restart, a machine that is half built takes up its room and its clone slot again.
pub fn resume(shared: &SharedState, scope: &MachineScope, retry: &mut RetryState, connection: &Connection, vmid: u32) {
    if shared.clone_slots.lock().is_presumed_at(connection.url(), &scope.key()) {
        retry.cloning_at.get_or_insert_with(Instant::now);
    }
    if let Some(node) = scope.placed_node().filter(|_| !scope.machine.spec.has_provider_id() && !scope.is_deleting()) {
        shared.context.reservations.lock().builds.entry(scope.key()).or_insert_with(|| Reservation {
            source: connection.source.clone(),
            zone: scope.zone_name().map(Into::into),
            node: node.into(),
            size: Size::of(&scope.machine.spec, None),
            devices: DeviceClaim::of(&scope.machine.spec.pci_devices, None),
            vmid: Some(vmid),
        });
    }
}

/// Succeeds once no clone or migration of ours is known to be running. What came of it is then read from the VM.
pub async fn poll_task(
    shared: &SharedState,
    state: &mut PassState<'_>,
    connection: &Connection,
) -> Result<(), NotReady> {
    let PassState { scope, retry, known, .. } = state;
    let Some(task) = retry.task.take() else { return Ok(()) };
    let polled = match task.began.elapsed() < POLL_AT_LEAST {
        true => Ok(TaskState::Running),
        false => connection.client().task_state(&task.upid).await,
    };
    match (polled, task.after_failure) {
        (Ok(TaskState::Running), is_clone) => {
            retry.cloning_at = is_clone.map(|_| Instant::now());
            Err(still_running(retry.task.insert(task)))
        }
        (Ok(TaskState::Succeeded), is_clone) => {
            shared.leave_slot(&scope.key(), retry, CloneResult::Cloned);
            if is_clone.is_none() {
                retry.node = scope.placed_node().map(Into::into);
            }
            known.power = Some(Power::Off);
            Ok(())
        }
        // The task may still run, as after a token was rotated. The slot is kept until the VM is seen without its lock.
        (Err(_) | Ok(TaskState::Failed(Error::OutcomeUnknown(_))), _) => Ok(()),
        (Ok(TaskState::Failed(error)), Some(attempt)) => {
            after_failure(shared, scope, retry, connection, &error, attempt).await
        }
        (Ok(TaskState::Failed(error)), None) => {
            let _ = connection.cache.refresh_light().await;
            Err(NotReady::refused(Reason::MigrationFailed, "Moving the clone to its node", &error))
        }
    }
}

pub fn still_running(task: &RunningTask) -> NotReady {
    let why = match task.after_failure {
        Some(_) => NotReady::working(Reason::Cloning, "Proxmox is cloning the template."),
        None => {
            NotReady::working(Reason::Migrating, "Proxmox is moving the clone from its template's node to its own.")
        }
    };
    why.pausing((task.began.elapsed() / 3).clamp(POLL_AT_LEAST, POLL_AT_MOST))
}

/// Holds or frees the machine's clone slot, by what has just been seen at its VMID.
pub fn update_slot(
    shared: &SharedState,
    scope: &MachineScope,
    retry: &mut RetryState,
    connection: &Connection,
    observed: &ObservedVm,
) {
    let is_locked = match observed {
        ObservedVm::Nameless(_) => true,
        ObservedVm::Ours(vm, _) => vm.lock() == Some("clone"),
        _ => false,
    };
    let may_land =
        matches!((observed, retry.attempt), (ObservedVm::Nothing, CloneAttempt::Sent(_))) && retry.clone_may_land();
    if is_locked && !scope.machine.spec.has_provider_id() {
        if retry.saw_clone_lock() {
            shared.with_slots(|slots| slots.occupy(connection.url(), &scope.key()));
        }
    } else if retry.cloning_at.is_some() && !may_land {
        shared.leave_slot(&scope.key(), retry, CloneResult::Other);
    }
}
