//! One source of credentials, read again for as long as somebody uses it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::rate_limit::RateLimit;
use super::single_flight::{Reads, change, wait};
use super::state::RETRY_AFTER;
use super::{InventoryCache, NoAccess};
use crate::api::ProxmoxRegion;
use crate::facts::Credentials;
use crate::facts::inventory::Inventory;
use crate::proxmox::Access;
use crate::runtime::health::essential;

pub struct CredentialCache {
    state: watch::Sender<CredentialState>,
    created: Instant,
    /// In seconds since `created`.
    used: AtomicU64,
    /// Dropping it stops the reading.
    _task: JoinSet<()>,
}

#[derive(Default)]
pub struct CredentialState {
    pub resolved: Option<Arc<Resolved>>,
    pub reads: Reads,
    rate_limit: RateLimit,
}

/// What one read of a source found.
pub struct Resolved {
    pub access: Result<Access, NoAccess>,
    /// Set when the inventory is first asked for. Until then Proxmox is not dialled.
    pub cache: OnceLock<Arc<InventoryCache>>,
    pub digest: Option<[u8; 32]>,
    pub region: Option<Arc<ProxmoxRegion>>,
    at: Instant,
}

impl Resolved {
    pub fn new(access: Result<Access, NoAccess>, region: Option<Arc<ProxmoxRegion>>) -> Self {
        let digest = access.as_ref().ok().map(Access::digest);
        Self { access, cache: OnceLock::new(), digest, region, at: Instant::now() }
    }

    pub fn credentials(&self) -> Credentials {
        match &self.access {
            Ok(access) => Credentials::Found { url: access.url().clone() },
            Err(NoAccess::Missing(why)) => Credentials::Missing(why.clone()),
            Err(NoAccess::Unknown(_)) => Credentials::Unknown,
        }
    }

    /// Whether the region still names the Secret and the endpoints that it did.
    pub fn is_for(&self, region: Option<&ProxmoxRegion>) -> bool {
        let [then, now] =
            [self.region.as_deref(), region].map(|it| it.map(|it| (&it.spec.credentials_ref, &it.spec.endpoints)));
        then == now
    }

    /// Whether to read the Secret again now: the credentials do not work, and may have been corrected since.
    pub fn is_retry_due(&self) -> bool {
        let failing = || self.cache.get().is_some_and(|cache| cache.outage().is_some());
        self.at.elapsed() >= RETRY_AFTER && (self.access.is_err() || failing())
    }

    pub fn inventory(&self) -> Option<Arc<Inventory>> {
        Some(self.cache.get()?.latest().ok()?.inventory)
    }
}

impl CredentialCache {
    /// Spawns `poll`, which does the reads and puts their results into the state.
    pub fn start<F>(runtime: &Handle, poll: impl FnOnce(watch::Sender<CredentialState>) -> F) -> Arc<Self>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let mut state = CredentialState::default();
        state.reads.want();
        let state = watch::Sender::new(state);
        let mut task = JoinSet::new();
        task.spawn_on(essential("a poll of credentials", poll(state.clone())), runtime);
        Arc::new(Self { state, created: Instant::now(), used: AtomicU64::new(0), _task: task })
    }

    /// The result of the last read. Calling this counts as a use, which keeps the cache from being forgotten.
    pub fn use_resolved(&self) -> Option<Arc<Resolved>> {
        self.used.store(self.created.elapsed().as_secs(), Relaxed);
        self.state.borrow().resolved.clone()
    }

    pub fn idle(&self) -> Duration {
        self.created.elapsed().saturating_sub(Duration::from_secs(self.used.load(Relaxed)))
    }

    pub fn leads_to(&self, digest: &[u8; 32]) -> bool {
        self.state.borrow().resolved.as_ref().is_some_and(|resolved| resolved.digest.as_ref() == Some(digest))
    }

    /// Joins the read that is under way, or starts one.
    pub async fn read(&self) -> Arc<Resolved> {
        self.result_of(change(&self.state, |state| state.reads.pending().unwrap_or_else(|| state.reads.want()))).await
    }

    /// The same, but rate limited: when denials come in a burst, it gives the result of the last read.
    pub async fn read_for_denial(&self) -> Arc<Resolved> {
        let number = change(&self.state, |state| match state.reads.pending() {
            Some(number) => number,
            None if state.rate_limit.take(Instant::now()) => state.reads.want(),
            None => state.reads.begun,
        });
        self.result_of(number).await
    }

    async fn result_of(&self, number: u64) -> Arc<Resolved> {
        wait(&self.state, |state| state.reads.result_of(number)).await;
        self.use_resolved().expect("a read has ended")
    }
}
