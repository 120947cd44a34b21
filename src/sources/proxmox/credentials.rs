//! One source of credentials, read again for as long as somebody uses it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use super::rate_limit::RateLimit;
use super::single_flight::{Reads, change, wait};
use super::state::RETRY_AFTER;
use super::{InventoryCache, NoAccess, Proxmoxes};
use crate::api::ProxmoxRegion;
use crate::backoff::jittered;
use crate::facts::inventory::Inventory;
use crate::facts::{CredentialSource, Credentials};
use crate::proxmox::Access;
use crate::runtime::health::essential;

/// A changed Secret is documented to take effect within 30 s. This leaves 10 s to read Proxmox with it.
const READ_EVERY: Duration = Duration::from_secs(20);
const JITTER: f64 = 0.1;

pub struct CredentialCache {
    state: watch::Sender<CredentialState>,
    created: Instant,
    /// In seconds since `created`.
    used: AtomicU64,
    /// Dropping it stops the reading.
    _task: JoinSet<()>,
}

#[derive(Default)]
struct CredentialState {
    resolved: Option<Arc<Resolved>>,
    reads: Reads,
    rate_limit: RateLimit,
}

/// What one read of a source found.
pub struct Resolved {
    pub access: Result<Access, NoAccess>,
    /// Set when the inventory is first asked for. Until then Proxmox is not dialled.
    pub cache: OnceLock<Arc<InventoryCache>>,
    digest: Option<[u8; 32]>,
    region: Option<Arc<ProxmoxRegion>>,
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

    fn inventory(&self) -> Option<Arc<Inventory>> {
        Some(self.cache.get()?.latest().ok()?.inventory)
    }
}

impl CredentialCache {
    pub fn start(source: CredentialSource, proxmoxes: Weak<Proxmoxes>, runtime: &Handle) -> Arc<Self> {
        let mut state = CredentialState::default();
        state.reads.want();
        let state = watch::Sender::new(state);
        let mut task = JoinSet::new();
        task.spawn_on(essential("a poll of credentials", poll_credentials(source, state.clone(), proxmoxes)), runtime);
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

async fn poll_credentials(source: CredentialSource, state: watch::Sender<CredentialState>, proxmoxes: Weak<Proxmoxes>) {
    while let Some(proxmoxes) = proxmoxes.upgrade() {
        change(&state, |state| state.reads.begin());
        let (new, old) = (proxmoxes.read(&source).await, state.borrow().resolved.clone());
        let new = Arc::new(match &old {
            // The Secret could not be read just now, so the last credentials stay in use.
            Some(old) if matches!(new.access, Err(NoAccess::Unknown(_))) && old.is_for(new.region.as_deref()) => {
                Resolved::new(old.access.clone(), new.region)
            }
            _ => new,
        });
        state.send_modify(|state| {
            // Under the lock, so that no review sees the new credentials without an inventory cache where the old had one.
            if old.as_ref().is_some_and(|old| old.cache.get().is_some()) {
                let _ = proxmoxes.cache_of(&new);
            }
            state.resolved = Some(new.clone());
            state.reads.end(true);
        });
        if old
            .as_ref()
            .is_none_or(|old| (old.digest, old.access.as_ref().err()) != (new.digest, new.access.as_ref().err()))
        {
            proxmoxes.announce(vec![source.clone()], old.as_ref().and_then(|old| old.inventory()), new.inventory());
        }
        drop(old);
        proxmoxes.forget_if_idle(&source);
        drop(proxmoxes);
        let pause = jittered(READ_EVERY, JITTER);
        let _ = timeout(pause, wait(&state, |state| state.reads.wanted.then_some(true))).await;
    }
}
