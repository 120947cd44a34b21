//! The last check before addresses are written into a pool.
//!
//! Reviews and audits run side by side, so two clusters can each be found free of the other. Pools are therefore written
//! one at a time, each checked against all that were written before it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{sleep, timeout};

use super::readiness::Blocker;
use crate::api::{AnyObject, DeclaredPool, Key, Kind, ProxmoxCluster};
use crate::facts::Facts;
use crate::net::AddressSet;
use crate::reconcile::Context;
use crate::reconcile::audit::Verdict;
use crate::reconcile::cached_facts::find_conflict;
use crate::rules::{self, Occasion, Policy, Scope};
use crate::sources::KubeError;

/// For the watch to bring back the last write.
const WATCH_PATIENCE: Duration = Duration::from_secs(5);
const WATCH_POLL: Duration = Duration::from_millis(2);

/// Holds the key of the last pool that was written, until the store is known to show that write.
#[derive(Default)]
pub struct PoolLock(Mutex<Option<Key>>);

impl PoolLock {
    /// Gives the right to write this pool, once the store shows every earlier write, also one whose reply was lost.
    pub async fn acquire(&self, context: &Context, pool: &Key) -> Result<MutexGuard<'_, Option<Key>>, KubeError> {
        let mut last = self.0.lock().await;
        if let Some(key) = &*last {
            catch_up(context, key).await?;
        }
        *last = Some(pool.clone());
        Ok(last)
    }
}

async fn catch_up(context: &Context, key: &Key) -> Result<(), KubeError> {
    let pool = match context.kube.get(Kind::InClusterIPPool, key).await {
        Ok(Some(pool)) => pool,
        Ok(None) | Err(KubeError::NotInstalled(_)) => return Ok(()),
        Err(error) => return Err(error),
    };
    let version = pool["metadata"]["resourceVersion"].as_str().and_then(|it| it.parse().ok()).unwrap_or(0);
    let is_seen = || {
        let (store, kind) = (context.kube.store.read(), Kind::InClusterIPPool);
        store.entry(kind, key).is_some_and(|seen| seen.version() >= version) || store.unreadable(kind, key).is_some()
    };
    let seen = async {
        while !is_seen() {
            sleep(WATCH_POLL).await;
        }
    };
    timeout(WATCH_PATIENCE, seen).await.map_err(|_| KubeError::Unanswered("its watch of pools is behind".into()))
}

/// What keeps these addresses out of a cluster's pool. Ask under the [`PoolLock`].
pub async fn blocker(
    context: &Context,
    cluster: &Arc<ProxmoxCluster>,
    declared: &DeclaredPool<'_>,
    added: &AddressSet,
) -> Option<Blocker> {
    let doubt =
        "the credentials that tell whether another cluster has these addresses could not be read; it is tried again";
    let search = |facts: Facts| find_blocker(cluster, declared, added, facts, context.policy());
    find_conflict(context, search, || Blocker::PoolRefused(doubt.into())).await
}

fn find_blocker(
    cluster: &Arc<ProxmoxCluster>,
    declared: &DeclaredPool,
    added: &AddressSet,
    facts: Facts,
    policy: &Policy,
) -> Option<Blocker> {
    // The first pool decides between two new clusters, also where they share only an endpoint.
    let mut findings = Vec::new();
    if !facts.store.is_provisioned(cluster) && !rules::has_pool(facts.store, cluster) {
        findings = rules::validate(&AnyObject::ProxmoxCluster(cluster.clone()), Occasion::Audit, facts, policy);
        findings.retain(|finding| finding.rule.scope == Scope::Neighbours);
    }
    Verdict::new(findings).denial().map(Blocker::Invalid).or_else(|| {
        let finding = rules::validate_new_addresses(cluster, declared, added, facts, policy)?;
        Verdict::new(vec![finding]).denial().map(Blocker::PoolRefused)
    })
}
