//! Whether the Proxmox clusters that a cluster depends on answer.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;

use super::readiness::{Availability, Blocker};
use crate::api::Key;
use crate::facts::{CredentialSource, Credentials, InventoryState, Store, infrastructure_of};
use crate::reconcile::Context;

/// A Proxmox that is slower than this is reported in the pass that its answer or failure triggers.
const FIRST_CONTACT: Duration = Duration::from_secs(5);

pub async fn all(context: &Context, sources: &[CredentialSource], namespace: &str) -> Vec<Availability> {
    join_all(sources.iter().map(|source| one(context, source, namespace))).await
}

async fn one(context: &Context, source: &CredentialSource, namespace: &str) -> Availability {
    if let Err(refusal) = context.permit(source, namespace) {
        return Availability::Blocked(Blocker::Invalid(format!("{source}: {refusal}")));
    }
    let proxmoxes = &context.proxmoxes;
    if proxmoxes.inventory_state(source).is_none() {
        let _ = tokio::time::timeout(FIRST_CONTACT, proxmoxes.fetch(source)).await;
    }
    match (proxmoxes.inventory_state(source), proxmoxes.last_failure(source), proxmoxes.credentials(source)) {
        (Some(InventoryState::Seen(_)), ..) => Availability::Answers,
        // Not the message of `Unreachable`, which also stands for a first read that is only slow.
        (_, Some(why), _) => Availability::Blocked(Blocker::Unreachable(format!("{source}: {why}"))),
        // Where a region's Secret lives is not the tenant's business.
        (.., Some(Credentials::Missing(_))) if source.region().is_some() => Availability::Blocked(
            Blocker::NoCredentials(format!("{source} does not exist, or has no usable credentials")),
        ),
        (.., Some(Credentials::Missing(why))) => Availability::Blocked(Blocker::NoCredentials(why.to_string())),
        _ => Availability::Pending,
    }
}

/// The regions that a Cluster's machines run in. A machine can name one that its cluster does not.
pub fn regions_of_machines(store: &Store, owner: &Key) -> Vec<CredentialSource> {
    let names: BTreeSet<_> = store.machines_of(owner).filter_map(|machine| machine.placed_region()).collect();
    names.into_iter().map(|name| CredentialSource::Region(name.to_owned())).collect()
}

/// The ProxmoxClusters that have a machine in one of these regions.
pub fn clusters_with_machines_in(store: &Store, regions: &[&str]) -> Vec<Key> {
    let there = store.machines().filter(|machine| machine.placed_region().is_some_and(|name| regions.contains(&name)));
    let owners: BTreeSet<_> = there.filter_map(|it| it.cluster_key()).collect();
    owners.iter().filter_map(|owner| infrastructure_of(store, owner)).map(|it| it.metadata.key()).collect()
}
