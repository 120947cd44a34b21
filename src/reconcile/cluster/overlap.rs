//! The last check before addresses are written into a pool.
//!
//! Reviews and audits run side by side, so two clusters can each be found free of the other. Pools are therefore written
//! one at a time, each checked against all that were written before it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{sleep, timeout};

use super::readiness::Blocker;
use crate::api::{AnyObject, DeclaredPool, Key, Kind, ProxmoxCluster};
use crate::facts::{CredentialSource, Credentials, Facts, InventoryState, Remote};
use crate::net::AddressSet;
use crate::reconcile::Context;
use crate::reconcile::audit::Verdict;
use crate::rules::{self, Occasion, Scope};
use crate::sources::{KubeError, Proxmoxes};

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

/// Whether a cluster's pool is unused, and in another's way.
pub fn is_surplus(context: &Context, cluster: &Arc<ProxmoxCluster>, declared: &DeclaredPool) -> bool {
    let remote = CachedCredentials { proxmoxes: &context.proxmoxes, unread: RefCell::default() };
    rules::is_surplus(cluster, declared, Facts { store: &context.kube.store.read(), remote: &remote }, context.policy())
}

/// What keeps these addresses out of a cluster's pool. Ask under the [`PoolLock`].
pub async fn blocker(
    context: &Context,
    cluster: &Arc<ProxmoxCluster>,
    declared: &DeclaredPool<'_>,
    added: &AddressSet,
) -> Option<Blocker> {
    let (blocker, unread) = find_blocker(context, cluster, declared, added);
    if blocker.is_some() || unread.is_empty() {
        return blocker;
    }
    join_all(unread.iter().map(|source| context.proxmoxes.fetch_credentials(source))).await;
    let (blocker, unread) = find_blocker(context, cluster, declared, added);
    let doubt =
        "the credentials that tell whether another cluster has these addresses could not be read; it is tried again";
    blocker.or_else(|| (!unread.is_empty()).then(|| Blocker::PoolRefused(doubt.into())))
}

/// Also returns the sources whose credentials were needed but not cached.
fn find_blocker(
    context: &Context,
    cluster: &Arc<ProxmoxCluster>,
    declared: &DeclaredPool,
    added: &AddressSet,
) -> (Option<Blocker>, BTreeSet<CredentialSource>) {
    let remote = CachedCredentials { proxmoxes: &context.proxmoxes, unread: RefCell::default() };
    let (store, policy) = (context.kube.store.read(), context.policy());
    let facts = Facts { store: &store, remote: &remote };

    // The first pool decides between two new clusters, also where they share only an endpoint.
    let mut findings = Vec::new();
    if !store.is_provisioned(cluster) && !rules::has_pool(&store, cluster) {
        findings = rules::validate(&AnyObject::ProxmoxCluster(cluster.clone()), Occasion::Audit, facts, policy);
        findings.retain(|finding| finding.rule.scope == Scope::Neighbours);
    }
    let blocker = Verdict::new(findings).denial().map(Blocker::Invalid).or_else(|| {
        let finding = rules::validate_new_addresses(cluster, declared, added, facts, policy)?;
        Verdict::new(vec![finding]).denial().map(Blocker::PoolRefused)
    });
    (blocker, remote.unread.take())
}

/// Shows the rules no inventory, and notes the credentials that are not known.
struct CachedCredentials<'a> {
    proxmoxes: &'a Proxmoxes,
    unread: RefCell<BTreeSet<CredentialSource>>,
}

impl Remote for CachedCredentials<'_> {
    fn may_read(&self, _: Kind, _: &Key) -> bool {
        false
    }

    fn credentials(&self, source: &CredentialSource) -> Credentials {
        let credentials = Remote::credentials(self.proxmoxes, source);
        if credentials == Credentials::Unknown {
            self.unread.borrow_mut().insert(source.clone());
        }
        credentials
    }

    fn inventory_state(&self, _: &CredentialSource) -> InventoryState {
        InventoryState::Unknown
    }
}
