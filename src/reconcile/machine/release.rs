//! A deletion: what comes before any call to Proxmox, destroying the VM, and letting go once it is gone.

use std::time::Duration;

use tracing::info;

use super::act::Halt;
use super::addresses;
use super::cdrom::Unloading;
use super::connection::Connection;
use super::decide::ObservedVm;
use super::destroy::{self, Destruction, LeftVolume};
use super::mark::Mark;
use super::memory::Attempt;
use super::owned::OwnedVm;
use super::pass::Pass;
use super::report::Report;
use super::scope::MachineScope;
use crate::api::{BOOTSTRAP_DATA_REMOVED, Kind, Reason, given, names, seconds};
use crate::proxmox::Vm;
use crate::reconcile::abandoned;

impl Pass<'_> {
    /// Begins every turn of a deletion, and ends it without Proxmox if the machine's hardware has been abandoned.
    pub async fn before_deleting(&mut self) -> Result<(), Report> {
        let claims = addresses::claims(&self.context.kube.store.read(), &self.scope);
        let is_abandoned = abandoned::take_over(self.context, &self.scope.machine, &claims).await?;
        if is_abandoned { self.let_go().await } else { Ok(()) }
    }

    pub async fn destroy(
        &mut self,
        scope: &MachineScope,
        connection: &Connection,
        vm: &OwnedVm,
        unloading: Unloading,
    ) -> Result<(), Halt> {
        self.await_uploads(scope, connection).await?;
        let (mark, placement) = scope.marked();
        // Only the VM tells of these. The one that its placement tells of goes when the machine is released.
        let known = (given(&placement.node), given(&placement.iso_storage), mark.iso_name());
        for (storage, name) in unloading.files {
            let is_loaded = !unloading.eject.is_empty() || !unloading.untag.is_empty();
            if is_loaded && (Some(vm.node.as_str()), Some(storage.as_str()), name.clone()) != known {
                self.discard_iso(connection, &vm.node, &storage, &name).await?;
            }
        }
        let since = seconds(given(&scope.machine.metadata.deletion_timestamp).unwrap_or_default());
        let Destruction::Done(left) = destroy::destroy(&connection.cache, &mark, &vm.node, since).await? else {
            let message = "The VM is stopped, and waits for its turn to be destroyed.";
            return Err(Report::working(Reason::Deleting, message).pausing(Duration::ZERO).into());
        };
        self.report_volumes(left).await;
        info!(vmid = vm.id, node = vm.node, "destroyed");
        (self.observed, self.power) = (Some(ObservedVm::Nothing), None);
        (self.memory.attempt, self.memory.node) = (Attempt::Refused(vm.id), None);
        Ok(())
    }

    /// For a machine whose VM is certainly gone, or never was.
    pub async fn release(
        &mut self,
        scope: &MachineScope,
        connection: Option<&Connection>,
        spared: Option<u32>,
    ) -> Result<(), Halt> {
        let (machine, kube) = (&scope.machine, &self.context.kube);
        // No ISO is made before the machine has its `providerID`.
        let may_have_iso = machine.spec.has_provider_id() && !self.status.conditions.holds(BOOTSTRAP_DATA_REMOVED);
        if let (Some(connection), Some(mark), Some(placement)) =
            (connection.filter(|_| may_have_iso), Mark::of(machine), &machine.spec.placement)
            && let Some((node, storage)) = given(&placement.node).zip(given(&placement.iso_storage))
        {
            self.await_uploads(scope, connection).await?;
            self.discard_iso(connection, node, storage, &mark.iso_name()).await?;
        }
        // The end of the destroy task may have gone unseen, by this process or an earlier one.
        if let (Some(connection), Some(id)) = (connection, scope.vmid().filter(|&vmid| !self.memory.is_clean(vmid)))
            && let Some(node) = given(&self.status.proxmox_node).or(scope.placed_node())
        {
            let since = seconds(given(&machine.metadata.deletion_timestamp).unwrap_or_default());
            self.report_volumes(destroy::left_volumes(&connection.cache, Vm { node, id }, since).await?).await;
        }
        if let Some(vmid) = spared {
            let message = format!("VM {vmid} does not carry this machine's ownership mark, and is left alone.");
            self.context.event(Kind::ProxmoxMachine, &machine.metadata, true, Reason::VMSpared, &message).await;
        }
        let claims = addresses::claims(&kube.store.read(), scope);
        for meta in claims.iter().map(|claim| &claim.metadata).filter(|meta| !meta.is_deleting()) {
            kube.delete(Kind::IPAddressClaim, &meta.key(), &meta.uid).await?;
        }
        Ok(self.let_go().await?)
    }

    async fn report_volumes(&self, left: Vec<LeftVolume>) {
        let meta = &self.scope.machine.metadata;
        for volume in left {
            self.context.event(Kind::ProxmoxMachine, meta, true, Reason::VolumeLeft, &volume.to_string()).await;
        }
    }

    /// Removes the finalizer, and ends the pass.
    pub async fn let_go(&mut self) -> Result<(), Report> {
        let meta = &self.scope.machine.metadata;
        match self.context.set_finalizer(Kind::ProxmoxMachine, meta, names::MACHINE_FINALIZER, false).await {
            Err(error) if !error.is_not_found() => Err(error.into()),
            _ => Err(Report::working(Reason::Released, "")),
        }
    }
}
