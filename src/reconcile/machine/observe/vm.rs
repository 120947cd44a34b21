//! What Proxmox itself has at a machine's VMID.

use std::time::Instant;

use super::adoption;
use crate::api::Reason;
use crate::proxmox::{Error, Mark};
use crate::reconcile::machine::connection::Connection;
use crate::reconcile::machine::decide::{ObservedVm, Power};
use crate::reconcile::machine::outcome::NotReady;
use crate::reconcile::machine::scope::MachineScope;
use crate::reconcile::machine::state::{CloneAttempt, PassState, RetryState, SharedState};
use crate::reconcile::machine::status;
use crate::reconcile::machine::vm::{self, VmidHolder};

pub fn not_visible(error: Error) -> NotReady {
    NotReady::refused(Reason::VMNotVisible, "Finding the VM", &error)
}

/// The Proxmox and the VMID to look at. `None` if the machine certainly has nothing in any Proxmox.
pub async fn connect(
    shared: &SharedState,
    scope: &MachineScope,
    retry: &RetryState,
) -> Result<Option<(Connection, u32)>, NotReady> {
    let Some(vmid) = scope.vmid().filter(|&vmid| retry.attempt != CloneAttempt::Unsent(vmid)) else { return Ok(None) };
    let connected = shared.connector().connect(scope).await.and_then(|connection| match connection.inventory() {
        Ok(_) => Ok(Some((connection, vmid))),
        Err(error) => Err(NotReady::outage(&error)),
    });
    match connected {
        // Nothing of ours is there, so the machine is free to go elsewhere. A built one may have left its ISO.
        Err(_) if retry.has_no_clone_at(vmid) && !scope.machine.spec.has_provider_id() => Ok(None),
        connected => connected,
    }
}

pub async fn observe_vm(
    shared: &SharedState,
    state: &mut PassState<'_>,
    connection: &Connection,
    vmid: u32,
) -> Result<ObservedVm, NotReady> {
    match state.known.observed.take() {
        Some(observed) => Ok(observed),
        None => read(shared, state, connection, vmid).await.map_err(not_visible),
    }
}

async fn read(
    shared: &SharedState,
    state: &mut PassState<'_>,
    connection: &Connection,
    vmid: u32,
) -> Result<ObservedVm, Error> {
    let PassState { scope, retry, status, known, .. } = state;
    let may_be_ours = !retry.has_no_clone_at(vmid);
    let vm = match vm::lookup(&connection.cache, vmid, retry.node.take().as_deref()).await {
        Ok(VmidHolder::Nobody) => return Ok(ObservedVm::Nothing),
        Ok(VmidHolder::Vm(vm)) if vm.is_nameless_clone() && may_be_ours => return Ok(ObservedVm::Nameless(vmid)),
        Ok(VmidHolder::Vm(vm)) if vm.is_stub() && may_be_ours => return Ok(ObservedVm::Stub(vm)),
        Ok(VmidHolder::Vm(vm)) => vm,
        Ok(VmidHolder::Container) => return Ok(ObservedVm::Taken),
        Err(Error::Forbidden(_)) if !may_be_ours => return Ok(ObservedVm::Taken),
        Err(error) => return Err(error),
    };
    let owned = match Mark::of(&scope.machine) {
        Some(mark) => vm.owned_by(&mark),
        None => Err(vm),
    };
    let vm = match owned {
        Ok(vm) => vm,
        Err(vm) => {
            let adoption = adoption::check(&scope.machine, &vm, connection, &shared.context.kube.store).await?;
            return Ok(ObservedVm::Unmarked(vm, adoption));
        }
    };
    if !may_be_ours {
        retry.attempt = CloneAttempt::Sent(Instant::now());
    }
    (retry.node, retry.seen_at) = (Some(vm.node.clone()), Some(connection.url().clone()));
    status::show_vm(status, scope, &vm);
    // A status that was lost shows no lease until the guest is asked again.
    retry.leases.take_if(|_| status.network.is_empty());
    status::show_dhcp_nics(status, scope, &vm, &shared.context.kube.store.read());
    let power = match known.power {
        Some(power) => power,
        // `vm::destroy` reads the power state itself.
        None if scope.is_deleting() => Power::On,
        None => match connection.client().status(vm.address()).await? {
            status if status.paused => Power::Suspended,
            status if status.running => Power::On,
            _ => Power::Off,
        },
    };
    known.power = Some(power);
    Ok(ObservedVm::Ours(vm, power))
}
