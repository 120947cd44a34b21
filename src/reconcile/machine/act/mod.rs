//! Taking the step that was decided on.

mod abandon;
mod claims;
mod clone;
mod configure;
pub mod delete;
pub mod follow;
mod guest;
mod identity;
mod iso;
pub mod leases;
pub mod quota;
mod schedule;
mod upload;

use std::ops::ControlFlow::{self, Break, Continue};

use tracing::info;

use super::connection::Connection;
use super::decide::{ObservedVm, Power, Step, volumes};
use super::outcome::{NotReady, Outcome, StepError};
use super::scope::MachineScope;
use super::state::{PassState, RunningTask, SharedState, Uploads};
use super::vm::finish;
use crate::api::{Kind, names};
use crate::bootstrap::Address;
use crate::proxmox::{Mark, Migration};
use crate::reconcile::Context;

/// Begins every turn. It needs no Proxmox, and ends the pass if the machine's hardware has been abandoned.
pub async fn prepare(context: &Context, scope: &MachineScope) -> Result<ControlFlow<Outcome>, NotReady> {
    if scope.is_deleting() {
        return delete::hand_over(context, scope).await;
    }
    // A restore brings the Cluster last, and it may be paused.
    if scope.cluster.is_none() {
        return Err(MachineScope::no_cluster());
    }
    if Mark::of(&scope.machine).is_some() {
        context.set_finalizer(Kind::ProxmoxMachine, &scope.machine.metadata, names::MACHINE_FINALIZER, true).await?;
        claims::own(context, scope).await?;
    }
    Ok(Continue(()))
}

/// `Continue` asks for another turn.
pub async fn take(
    shared: &SharedState,
    state: &mut PassState<'_>,
    connection: Option<&Connection>,
    step: Step<'_>,
    addresses: &[Address],
) -> Result<ControlFlow<Outcome>, NotReady> {
    let (reason, doing) = step.failure();
    // Boxed, so that a pass which takes no step stays small.
    let taken = match (step, connection) {
        (Step::Stay(outcome), _) => Ok(Break(outcome)),
        (Step::Launch { vmid_is_free }, _) => {
            let launched = Box::pin(clone::launch(shared, state, vmid_is_free)).await;
            launched.map(|()| {
                state.retry.task.as_ref().map_or(Continue(()), |task| Break(follow::still_running(task).into()))
            })
        }
        (Step::Release { spared }, _) => Box::pin(delete::release(&shared.context, state, connection, spared))
            .await
            .map(|()| Break(Outcome::Released)),
        (step, Some(connection)) => Box::pin(take_on_vm(shared, state, connection, step, addresses)).await,
        (_, None) => unreachable!("a VM is seen only through a Proxmox"),
    };
    taken.map_err(|error| match error {
        StepError::Proxmox(error) => NotReady::refused(reason, doing, &error),
        StepError::NotReady(why) => why,
    })
}

async fn take_on_vm(
    shared: &SharedState,
    state: &mut PassState<'_>,
    connection: &Connection,
    step: Step<'_>,
    addresses: &[Address],
) -> Result<ControlFlow<Outcome>, StepError> {
    let (context, client, scope) = (&*shared.context, connection.client(), &*state.scope.clone());
    match step {
        Step::Adopt { vm, token } => identity::adopt(context, scope, connection, vm, token).await?,
        Step::Rebind(vm) => {
            identity::rebind(context, scope, client, vm).await?;
            state.retry.node = Some(vm.node.clone());
        }
        Step::Migrate { vm, to } => {
            let upid = vm.migrate(client, &Migration { target: to, ..Migration::default() }).await?;
            state.retry.task = Some(RunningTask::new(upid, None));
        }
        Step::Record(vm) => {
            identity::record(context, scope, vm).await?;
            state.retry.uploads = Uploads::none();
            state.retry.progressed();
            state.known.observed = state.known.power.map(|power| ObservedVm::Ours(vm.clone(), power));
        }
        Step::ClaimAddresses => claims::claim(context, scope, &mut state.retry.claimed_at).await?,
        Step::Resize { vm, disk, gib } => {
            finish(client, vm.resize(client, disk, gib).await?).await?;
            state.known.just_grown = true;
        }
        Step::Allocate { vm, volumes } => {
            let disks = volumes::allocations(&volumes, &*connection.inventory()?);
            finish(client, vm.allocate(client, disks).await?).await?;
        }
        Step::Configure { vm, changes } => _ = configure::apply(context, state, client, vm, changes).await?,
        Step::Load { vm, changes } => {
            claims::ensure_unique(context, scope, addresses).await?;
            upload::upload(context, state, connection, vm, addresses).await?;
            let applied = configure::apply(context, state, client, vm, changes).await;
            // Only a refused tag says nothing about the file, which may be what is wrong.
            if !matches!(applied, Ok(false) | Err(StepError::NotReady(_))) {
                state.retry.uploads = Uploads::none();
            }
            state.known.just_loaded = applied?;
        }
        Step::Start(vm) | Step::Resume(vm) => {
            let is_off = state.known.power.take() == Some(Power::Off);
            if is_off {
                claims::ensure_unique(context, scope, addresses).await?;
            }
            let task = if is_off { vm.start(client).await } else { vm.resume(client).await };
            finish(client, Some(task?)).await?;
            (state.known.power, state.known.observed) =
                (Some(Power::On), Some(ObservedVm::Ours(vm.clone(), Power::On)));
        }
        Step::Stop(vm) => {
            state.known.power = None;
            finish(client, Some(vm.stop(client).await?)).await?;
        }
        Step::AwaitGuest(vm) => {
            guest::wait(shared, state, client, vm).await?;
            info!(vmid = vm.id, node = vm.node, "provisioned");
            return Ok(Break(Outcome::Ready));
        }
        Step::RemoveIso { vm, removal } => {
            iso::remove(state, connection, vm, removal).await;
            state.known.observed = state.known.power.map(|power| ObservedVm::Ours(vm.clone(), power));
        }
        Step::Destroy { vm, removal } => delete::destroy(context, state, connection, vm, removal).await?,
        Step::Launch { .. } | Step::Release { .. } | Step::Stay(_) => unreachable!("these need no VM"),
    }
    Ok(Continue(()))
}
