//! Making a machine's IPAddressClaims what `addresses` says that they should be.

use std::time::{Duration, Instant};

use serde_json::json;

use super::addresses;
use super::pass::Pass;
use super::report::Report;
use super::scope::MachineScope;
use crate::api::{Kind, Reason, names};

/// For the watch to bring back a claim that we created.
const CLAIM_ECHO: Duration = Duration::from_secs(2);

impl Pass<'_> {
    /// Succeeds once every address is there. Only for a VM that has never run, since it gives back what is not wanted.
    pub async fn claim_addresses(&mut self, scope: &MachineScope) -> Result<(), Report> {
        let kube = &self.context.kube;
        scope.infrastructure()?;
        let (survey, claims) = {
            let store = kube.store.read();
            let survey = addresses::survey(&store, scope);
            let claims: Vec<_> = survey.missing.iter().map(|want| want.claim(&store, scope)).collect();
            (survey, claims)
        };
        for claim in &survey.surplus {
            kube.delete(Kind::IPAddressClaim, &claim.metadata.key(), &claim.metadata.uid).await?;
        }
        let own = addresses::claims(&kube.store.read(), scope);
        for meta in own.iter().map(|claim| &claim.metadata).filter(|meta| meta.is_deleting()) {
            match self.context.set_finalizer(Kind::IPAddressClaim, meta, names::ADDRESS_FINALIZER, false).await {
                Err(error) if !error.is_not_found() => return Err(error.into()),
                _ => {}
            }
        }
        if !claims.is_empty() && self.memory.claimed_at.is_none_or(|at| at.elapsed() >= CLAIM_ECHO) {
            self.memory.claimed_at = Some(Instant::now());
            for claim in claims {
                match kube.create(Kind::IPAddressClaim, claim).await {
                    Err(error) if !error.is_conflict() => return Err(error.into()),
                    _ => {}
                }
            }
        }
        self.memory.claimed_at.take_if(|_| survey.missing.is_empty());
        match survey.waiting {
            Some(waiting) => Err(waiting),
            // Their finalizer can go only once the watch shows them deleted, and no call comes after the last success.
            None if !survey.surplus.is_empty() => {
                Err(Report::working(Reason::Updating, "Giving back unwanted addresses.")
                    .pausing(Duration::from_millis(50)))
            }
            None => Ok(()),
        }
    }

    /// A restore strips the owners of claims, and nothing would collect them.
    pub async fn own_claims(&self, scope: &MachineScope) -> Result<(), Report> {
        let claims = addresses::claims(&self.context.kube.store.read(), scope);
        for meta in claims.iter().map(|claim| &claim.metadata).filter(|meta| meta.owner_references.is_empty()) {
            let owner = scope.machine.metadata.as_controller(Kind::ProxmoxMachine);
            let patch = json!({"metadata": {"resourceVersion": meta.resource_version, "ownerReferences": [owner]}});
            self.context.kube.patch(Kind::IPAddressClaim, &meta.key(), &patch).await?;
        }
        Ok(())
    }
}
