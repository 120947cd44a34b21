//! Everything besides the VM that a decision takes.

use super::vm::not_visible;
use crate::api::MachineSpec;
use crate::proxmox::{Error, Mark};
use crate::reconcile::machine::connection::Connection;
use crate::reconcile::machine::decide::addresses::{self, Allocation};
use crate::reconcile::machine::decide::restore::{self, Restored};
use crate::reconcile::machine::decide::{ObservedVm, Situation};
use crate::reconcile::machine::outcome::NotReady;
use crate::reconcile::machine::scope::MachineScope;
use crate::reconcile::machine::state::{PassState, RetryState, SharedState};
use crate::reconcile::machine::vm;
use crate::scheduler;

/// Owns what a [`Situation`] borrows.
pub struct Observation {
    observed: ObservedVm,
    proxmox_changed: Option<NotReady>,
    destination_is_open: bool,
    restored: Option<Restored>,
    is_connected: bool,
    pub allocation: Allocation,
}

impl Observation {
    pub async fn gather(
        shared: &SharedState,
        state: &PassState<'_>,
        connection: Option<&Connection>,
        observed: ObservedVm,
    ) -> Result<Observation, NotReady> {
        let (scope, retry) = (&*state.scope, &*state.retry);
        let (mut proxmox_changed, mut destination_is_open, mut restored) = (None, true, None);
        if let Some(connection) = connection {
            let is_known_here = retry.seen_at.as_ref() == Some(connection.url());
            if !is_known_here && !scope.vmid().is_some_and(|vmid| retry.has_no_clone_at(vmid)) {
                proxmox_changed = shared.connector().check_url(scope, connection).await.err();
            }
            match (&observed, scope.placed_node()) {
                (ObservedVm::Ours(vm, _), Some(node)) if !scope.machine.spec.has_provider_id() && vm.node != node => {
                    destination_is_open = is_open(shared, connection, node).await;
                }
                (ObservedVm::Ours(..), _) => {}
                _ if proxmox_changed.is_some() => {}
                _ => restored = find_restored(scope, retry, connection).await.map_err(not_visible)?,
            }
        }
        let allocation = addresses::allocation(&shared.context.kube.store.read(), scope);
        Ok(Observation {
            observed,
            proxmox_changed,
            destination_is_open,
            restored,
            is_connected: connection.is_some(),
            allocation,
        })
    }

    /// `spec` is the machine's, with its zone's overrides.
    pub fn situation<'a>(&'a self, scope: &'a MachineScope, spec: &'a MachineSpec, state: &PassState) -> Situation<'a> {
        let Allocation { addresses, surplus, waiting, .. } = &self.allocation;
        Situation {
            machine: &scope.machine,
            spec,
            observed: &self.observed,
            proxmox_changed: self.proxmox_changed.as_ref(),
            restored: self.restored.as_ref(),
            clone_may_land: self.is_connected && state.retry.clone_may_land(),
            has_booted: scope.has_booted(),
            should_remove_iso: state.should_remove_iso(),
            destination_is_open: self.destination_is_open,
            addresses: waiting.is_none().then_some(addresses),
            holds_claims: !addresses.is_empty() || !surplus.is_empty(),
            may_tag_address: state.retry.may_tag_address,
            just_grown: state.known.just_grown,
            just_loaded: state.known.just_loaded,
        }
    }
}

async fn is_open(shared: &SharedState, connection: &Connection, node: &str) -> bool {
    let cordon = shared.connector().cordon(&connection.source).await;
    connection
        .cache
        .snapshot()
        .is_some_and(|it| scheduler::why_closed(node, it.inventory.nodes.get(node), &cordon).is_none())
}

async fn find_restored(
    scope: &MachineScope,
    retry: &RetryState,
    connection: &Connection,
) -> Result<Option<Restored>, Error> {
    let Some(mark) = Mark::of(&scope.machine).filter(|_| scope.machine.spec.has_provider_id()) else { return Ok(None) };
    // Unless we destroyed the VM ourselves, it may have gone in the same minute as its backup came back.
    if !retry.has_no_clone_at(mark.vmid) {
        connection.cache.refresh_light().await?;
    }
    vm::find_restored(&connection.cache, &mark, restore::requested_vmid(&scope.machine)).await
}
