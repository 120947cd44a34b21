//! A deletion: what comes before any call to Proxmox, destroying the VM, and letting go once it is gone.

use tracing::info;

use super::act::Halt;
use super::addresses;
use super::decide::Sighting;
use super::drive::Unloading;
use super::mark::Mark;
use super::memory::Attempt;
use super::owned::{self, OwnedVm};
use super::pass::Pass;
use super::reach::Reach;
use super::report::Report;
use super::scene::Scene;
use crate::api::{BOOTSTRAP_DATA_REMOVED, Kind, given, names};
use crate::proxmox::Error;
use crate::reconcile::abandoned;

/// The reason of the last report about a machine, which is never written.
pub const RELEASED: &str = "Released";

impl Pass<'_> {
    /// Begins every turn of a deletion, and ends it without Proxmox if the machine's hardware has been abandoned.
    pub async fn before_deleting(&mut self) -> Result<(), Report> {
        let claims = addresses::claims(&self.context.kube.estate.read(), &self.scene);
        let is_abandoned = abandoned::take_over(self.context, &self.scene.machine, &claims).await?;
        if is_abandoned { self.let_go().await } else { Ok(()) }
    }

    pub async fn destroy(
        &mut self,
        scene: &Scene,
        reach: &Reach,
        vm: &OwnedVm,
        unloading: Unloading,
    ) -> Result<(), Error> {
        let (mark, placement) = scene.marked();
        // Only the VM tells of these. The one that its placement tells of goes when the machine is released.
        let known = (given(&placement.node), given(&placement.iso_storage), mark.iso_name());
        for (storage, name) in unloading.files {
            let is_loaded = !unloading.eject.is_empty() || !unloading.untag.is_empty();
            if is_loaded && (Some(vm.node.as_str()), Some(storage.as_str()), name.clone()) != known {
                self.discard_iso(reach, &vm.node, &storage, &name).await?;
            }
        }
        owned::destroy(&reach.site, &mark, Some(&vm.node)).await?;
        info!(vmid = vm.id, node = vm.node, "destroyed");
        (self.sighting, self.power) = (Some(Sighting::Nothing), None);
        (self.memory.attempt, self.memory.node) = (Attempt::Refused(vm.id), None);
        Ok(())
    }

    /// For a machine whose VM is certainly gone, or never was.
    pub async fn release(&mut self, scene: &Scene, reach: Option<&Reach>, spared: Option<u32>) -> Result<(), Halt> {
        let (machine, kube) = (&scene.machine, &self.context.kube);
        // No ISO is made before the machine has its `providerID`.
        let may_have_iso = machine.spec.is_built() && !self.status.conditions.holds(BOOTSTRAP_DATA_REMOVED);
        if let (Some(reach), Some(mark), Some(placement)) =
            (reach.filter(|_| may_have_iso), Mark::of(machine), &machine.spec.placement)
            && let Some((node, storage)) = given(&placement.node).zip(given(&placement.iso_storage))
        {
            self.discard_iso(reach, node, storage, &mark.iso_name()).await?;
        }
        if let Some(vmid) = spared {
            let message = format!("VM {vmid} does not carry this machine's ownership mark, and is left alone.");
            self.context.event(Kind::ProxmoxMachine, &machine.metadata, true, "VMSpared", &message).await;
        }
        let claims = addresses::claims(&kube.estate.read(), scene);
        for meta in claims.iter().map(|claim| &claim.metadata).filter(|meta| !meta.is_deleting()) {
            kube.delete(Kind::IPAddressClaim, &meta.key(), &meta.uid).await?;
        }
        Ok(self.let_go().await?)
    }

    /// Removes the finalizer, and ends the pass.
    pub async fn let_go(&mut self) -> Result<(), Report> {
        let meta = &self.scene.machine.metadata;
        match self.context.set_finalizer(Kind::ProxmoxMachine, meta, names::MACHINE_FINALIZER, false).await {
            Err(error) if !error.is_not_found() => Err(error.into()),
            _ => Err(Report::working(RELEASED, "")),
        }
    }
}
