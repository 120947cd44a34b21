//! Making a machine's IPAddressClaims what `decide::addresses` says that they should be.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::api::{Kind, ProxmoxMachine, Reason, names};
use crate::bootstrap::Address;
use crate::facts::Facts;
use crate::reconcile::Context;
use crate::reconcile::cached_facts::find_conflict;
use crate::reconcile::machine::decide::addresses;
use crate::reconcile::machine::outcome::NotReady;
use crate::reconcile::machine::scope::MachineScope;
use crate::rules;

/// How long the watch gets to show a claim that we created, before it is created again.
const CLAIM_ECHO: Duration = Duration::from_secs(2);
/// No watch tells a machine that another cluster has let go of its address.
const DUPLICATE_PAUSE: Duration = Duration::from_secs(2);

/// Succeeds once every address is there. Only for a VM that has never run, since it gives back what is not wanted.
pub async fn claim(context: &Context, scope: &MachineScope, claimed_at: &mut Option<Instant>) -> Result<(), NotReady> {
    let kube = &context.kube;
    scope.infrastructure()?;
    let (allocation, claims) = {
        let store = kube.store.read();
        let allocation = addresses::allocation(&store, scope);
        let claims: Vec<_> = allocation.missing.iter().map(|want| want.claim(&store, scope)).collect();
        (allocation, claims)
    };
    for claim in &allocation.surplus {
        kube.delete(Kind::IPAddressClaim, &claim.metadata.key(), &claim.metadata.uid).await?;
    }
    let own = addresses::claims(&kube.store.read(), scope);
    for meta in own.iter().map(|claim| &claim.metadata).filter(|meta| meta.is_deleting()) {
        match context.set_finalizer(Kind::IPAddressClaim, meta, names::ADDRESS_FINALIZER, false).await {
            Err(error) if !error.is_not_found() => return Err(error.into()),
            _ => {}
        }
    }
    if !claims.is_empty() && claimed_at.is_none_or(|at| at.elapsed() >= CLAIM_ECHO) {
        *claimed_at = Some(Instant::now());
        for claim in claims {
            match kube.create(Kind::IPAddressClaim, claim).await {
                Err(error) if !error.is_conflict() => return Err(error.into()),
                _ => {}
            }
        }
    }
    claimed_at.take_if(|_| allocation.missing.is_empty());
    match allocation.waiting {
        Some(waiting) => Err(waiting),
        // Their finalizer can go only once the watch shows them deleted, and no call comes after the last success.
        None if !allocation.surplus.is_empty() => {
            Err(NotReady::working(Reason::Updating, "Giving back unwanted addresses.")
                .pausing(Duration::from_millis(50)))
        }
        None => Ok(()),
    }
}

/// Holds back a VM that has never run while one of its addresses is somebody else's too.
pub async fn ensure_unique(context: &Context, scope: &MachineScope, addresses: &[Address]) -> Result<(), NotReady> {
    let Some(cluster) = &scope.infrastructure else { return Ok(()) };
    let search = |facts: Facts| {
        let has_booted = |other: ProxmoxMachine| MachineScope::of(facts.store, other).has_booted();
        addresses.iter().find_map(|it| {
            rules::duplicate_address(&scope.machine, cluster, &it.nic, it.address, &has_booted, facts, context.policy())
        })
    };
    let doubt = "The credentials that tell whether another cluster has the machine's address could not be read.";
    match find_conflict(context, search, || doubt.to_owned()).await {
        Some(message) => Err(NotReady::blocked(Reason::WaitingForStaticIPAllocation, message).pausing(DUPLICATE_PAUSE)),
        None => Ok(()),
    }
}

/// A restore strips the owners of claims, and nothing would collect them.
pub async fn own(context: &Context, scope: &MachineScope) -> Result<(), NotReady> {
    let claims = addresses::claims(&context.kube.store.read(), scope);
    for meta in claims.iter().map(|claim| &claim.metadata).filter(|meta| meta.owner_references.is_empty()) {
        let owner = scope.machine.metadata.as_controller(Kind::ProxmoxMachine);
        let patch = json!({"metadata": {"resourceVersion": meta.resource_version, "ownerReferences": [owner]}});
        context.kube.patch(Kind::IPAddressClaim, &meta.key(), &patch).await?;
    }
    Ok(())
}
