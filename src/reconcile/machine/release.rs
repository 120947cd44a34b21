//! The two ends of a deletion: what comes before any call to Proxmox, and letting go once the VM is gone.

use super::act::Halt;
use super::mark::Mark;
use super::pass::Pass;
use super::reach::Reach;
use super::report::Report;
use super::scene::Scene;
use super::{addresses, owned};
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

    /// For a machine whose VM is certainly gone, or never was.
    pub async fn release(&mut self, scene: &Scene, reach: Option<&Reach>, spared: Option<u32>) -> Result<(), Halt> {
        let (machine, kube) = (&scene.machine, &self.context.kube);
        let warn = async |reason, message: String| {
            self.context.event(Kind::ProxmoxMachine, &machine.metadata, true, reason, &message).await;
        };
        // No ISO is made before the machine has its `providerID`.
        let may_have_iso = machine.spec.is_built() && !self.status.conditions.holds(BOOTSTRAP_DATA_REMOVED);
        if let (Some(reach), Some(mark), Some(placement)) =
            (reach.filter(|_| may_have_iso), Mark::of(machine), &machine.spec.placement)
            && let Some((node, storage)) = given(&placement.node).zip(given(&placement.iso_storage))
        {
            let name = mark.iso_name();
            let is_out_of_reach = |error: &Error| {
                *error == Error::NodeUnreachable || error.says("is disabled") || error.says("is not available")
            };
            match owned::remove_iso(&reach.site, node, storage, &name).await {
                Err(error) if is_out_of_reach(&error) => {
                    warn("BootstrapDataLeft", format!("Delete {storage}:iso/{name} on {node} by hand: {error}")).await;
                }
                outcome => outcome?,
            }
        }
        if let Some(vmid) = spared {
            warn("VMSpared", format!("VM {vmid} does not carry this machine's ownership mark, and is left alone."))
                .await;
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
