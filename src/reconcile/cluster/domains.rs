//! The zones that are published as failure domains, and whether each takes control plane machines now.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::join_all;

use crate::api::{FailureDomain, Key, ProxmoxCluster, Zone};
use crate::facts::{CredentialSource, Facts, Store};
use crate::maintenance::{self, ProxmoxHealth};
use crate::reconcile::Context;
use crate::scheduler::Cordon;
use crate::sources::NoAccess;

/// Cluster API takes no more.
const MAX_DOMAINS: usize = 100;
/// Short, since the pass has waited for each Proxmox already, and a late answer triggers another pass.
const CACHE_TIMEOUT: Duration = Duration::from_millis(200);

/// The domains, and how soon they may change without a trigger.
pub async fn failure_domains(context: &Context, cluster: &ProxmoxCluster) -> (Vec<FailureDomain>, Option<Duration>) {
    let namespace = &cluster.metadata.namespace;
    let source_of = |zone: &Zone| CredentialSource::of_cluster(namespace, &cluster.spec, Some(zone));
    let sources: BTreeSet<_> = cluster.spec.failure_domains().take(MAX_DOMAINS).map(source_of).collect();
    let healths = join_all(sources.iter().map(|source| health(context, source, namespace))).await;
    let due = healths.iter().filter_map(|(_, due)| *due).min();
    let healths: BTreeMap<_, _> = sources.into_iter().zip(healths).collect();

    let store = context.kube.store.read();
    let observe = |zone: &Zone| {
        let source = source_of(zone);
        let cordon = Cordon::on(&source, Facts { store: &store, remote: &*context.proxmoxes });
        (healths.get(&source).map_or(ProxmoxHealth::Lost, |(health, _)| health.clone()), cordon)
    };
    let mut domains = maintenance::failure_domains(&cluster.spec, &cluster.status.failure_domains, &observe);
    domains.truncate(MAX_DOMAINS);
    (domains, due)
}

/// Also returns the time until a Proxmox that does not answer counts as lost.
async fn health(context: &Context, source: &CredentialSource, namespace: &str) -> (ProxmoxHealth, Option<Duration>) {
    if context.permit(source, namespace).is_err() {
        return (ProxmoxHealth::Lost, None);
    }
    let cache = match tokio::time::timeout(CACHE_TIMEOUT, context.proxmoxes.cache(source)).await {
        Ok(Ok(cache)) => cache,
        Ok(Err(NoAccess::Missing(_))) => return (ProxmoxHealth::Lost, None),
        _ => return (ProxmoxHealth::InDoubt, Some(context.settings.zone_grace)),
    };
    match (cache.outage(), cache.snapshot()) {
        (None, Some(snapshot)) => (ProxmoxHealth::Answers(snapshot.inventory), None),
        (outage, _) => {
            let silence = outage.map(|outage| outage.since.elapsed()).unwrap_or_default();
            let left = context.settings.zone_grace.checked_sub(silence);
            (if left.is_some() { ProxmoxHealth::InDoubt } else { ProxmoxHealth::Lost }, left)
        }
    }
}

/// The clusters that a maintenance may concern. Which Proxmox it is about takes more than the store to tell.
pub fn clusters_with_domains(store: &Store) -> impl Iterator<Item = Key> {
    let spread = store.all::<ProxmoxCluster>().filter(|cluster| cluster.spec.failure_domains().next().is_some());
    spread.map(|cluster| cluster.metadata.key())
}
