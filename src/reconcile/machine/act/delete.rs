//! A deletion: what comes before any call to Proxmox, destroying the VM, and letting go once it is gone.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use tracing::info;

use super::abandon;
use super::upload::await_uploads;
use crate::api::{BOOTSTRAP_DATA_REMOVED, Kind, Reason, given, names, seconds};
use crate::proxmox::{Error, Mark, OwnedVm, Vm};
use crate::reconcile::Context;
use crate::reconcile::machine::connection::Connection;
use crate::reconcile::machine::decide::cdrom::IsoRemoval;
use crate::reconcile::machine::decide::{ObservedVm, addresses};
use crate::reconcile::machine::outcome::{NotReady, Outcome, StepError};
use crate::reconcile::machine::scope::MachineScope;
use crate::reconcile::machine::state::{CloneAttempt, PassState};
use crate::reconcile::machine::vm::{self, Destruction, LeftVolume};

/// Ends a deletion without Proxmox, if the machine's hardware has been abandoned.
pub async fn hand_over(context: &Context, scope: &MachineScope) -> Result<ControlFlow<Outcome>, NotReady> {
    let claims = addresses::claims(&context.kube.store.read(), scope);
    if !abandon::take_over(context, &scope.machine, &claims).await? {
        return Ok(Continue(()));
    }
    remove_finalizer(context, scope).await?;
    Ok(Break(Outcome::Released))
}

pub async fn destroy(
    context: &Context,
    state: &mut PassState<'_>,
    connection: &Connection,
    vm: &OwnedVm,
    removal: IsoRemoval,
) -> Result<(), StepError> {
    let PassState { scope, retry, known, .. } = state;
    await_uploads(scope, connection, &mut retry.uploads).await?;
    let (mark, placement) = scope.marked();
    // The ISO that the placement names is deleted after the VM. Any other is recorded only in the VM, so it goes first.
    let placed = (given(&placement.node), given(&placement.iso_storage), mark.iso_name());
    let is_loaded = !removal.eject.is_empty() || !removal.untag.is_empty();
    for (storage, name) in removal.files {
        if is_loaded && (Some(vm.node.as_str()), Some(storage.as_str()), name.clone()) != placed {
            discard_iso(context, scope, connection, &vm.node, &storage, &name).await?;
        }
    }
    let Destruction::Done(left) = vm::destroy(&connection.cache, &mark, &vm.node, deleted_at(scope)).await? else {
        let message = "The VM is stopped, and waits for its turn to be destroyed.";
        return Err(NotReady::working(Reason::Deleting, message).pausing(Duration::ZERO).into());
    };
    report_volumes(context, scope, left).await;
    info!(vmid = vm.id, node = vm.node, "destroyed");
    (known.observed, known.power) = (Some(ObservedVm::Nothing), None);
    (retry.attempt, retry.node) = (CloneAttempt::Refused(vm.id), None);
    Ok(())
}

/// For a machine whose VM is certainly gone, or never was.
pub async fn release(
    context: &Context,
    state: &mut PassState<'_>,
    connection: Option<&Connection>,
    spared: Option<u32>,
) -> Result<(), StepError> {
    if let Some(connection) = connection {
        clean_up(context, state, connection).await?;
    }
    let (scope, kube) = (&state.scope, &context.kube);
    if let Some(vmid) = spared {
        let message = format!("VM {vmid} does not carry this machine's ownership mark, and is left alone.");
        context.event(Kind::ProxmoxMachine, &scope.machine.metadata, true, Reason::VMSpared, &message).await;
    }
    let claims = addresses::claims(&kube.store.read(), scope);
    for meta in claims.iter().map(|claim| &claim.metadata).filter(|meta| !meta.is_deleting()) {
        kube.delete(Kind::IPAddressClaim, &meta.key(), &meta.uid).await?;
    }
    Ok(remove_finalizer(context, scope).await?)
}

/// Deletes the ISO, and reports the disks that outlived the VM.
async fn clean_up(context: &Context, state: &mut PassState<'_>, connection: &Connection) -> Result<(), StepError> {
    let PassState { scope, retry, status, .. } = state;
    let machine = &scope.machine;
    // No ISO is made before the machine has its `providerID`.
    let may_have_iso = machine.spec.has_provider_id() && !status.conditions.holds(BOOTSTRAP_DATA_REMOVED);
    if let Some((mark, placement)) = Mark::of(machine).zip(machine.spec.placement.as_ref()).filter(|_| may_have_iso)
        && let Some((node, storage)) = given(&placement.node).zip(given(&placement.iso_storage))
    {
        await_uploads(scope, connection, &mut retry.uploads).await?;
        discard_iso(context, scope, connection, node, storage, &mark.iso_name()).await?;
    }
    // The end of the destroy task may have gone unseen, by this process or an earlier one.
    if let Some(id) = scope.vmid().filter(|&vmid| !retry.has_no_clone_at(vmid))
        && let Some(node) = given(&status.proxmox_node).or(scope.placed_node())
    {
        let left = vm::left_volumes(&connection.cache, Vm { node, id }, deleted_at(scope)).await?;
        report_volumes(context, scope, left).await;
    }
    Ok(())
}

fn deleted_at(scope: &MachineScope) -> i64 {
    given(&scope.machine.metadata.deletion_timestamp).and_then(seconds).unwrap_or(0)
}

async fn discard_iso(
    context: &Context,
    scope: &MachineScope,
    connection: &Connection,
    node: &str,
    storage: &str,
    name: &str,
) -> Result<(), Error> {
    if let Some(message) = vm::discard_iso(&connection.cache, node, storage, name, scope.has_booted()).await? {
        context.event(Kind::ProxmoxMachine, &scope.machine.metadata, true, Reason::BootstrapDataLeft, &message).await;
    }
    Ok(())
}

async fn report_volumes(context: &Context, scope: &MachineScope, left: Vec<LeftVolume>) {
    for volume in left {
        context
            .event(Kind::ProxmoxMachine, &scope.machine.metadata, true, Reason::VolumeLeft, &volume.to_string())
            .await;
    }
}

async fn remove_finalizer(context: &Context, scope: &MachineScope) -> Result<(), NotReady> {
    match context.set_finalizer(Kind::ProxmoxMachine, &scope.machine.metadata, names::MACHINE_FINALIZER, false).await {
        Err(error) if !error.is_not_found() => Err(error.into()),
        _ => Ok(()),
    }
}
