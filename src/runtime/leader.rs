//! Leader election on a Lease.
//!
//! Every write is a compare-and-swap, and no two machines' clocks are ever compared. The leader stops [`RENEW_DEADLINE`]
//! after it *sent* its last good renewal; the others wait [`LEASE`] after they *saw* it. The gap is the safety margin.
//!
//! kube has no leader election. kube-lease-manager 0.13 goes on reporting leadership after its Lease has run out while
//! the API server is unreachable, and two leaders would each build a VM for one machine.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use kube::api::{Api, ObjectMeta, PostParams};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::metrics;

const LEASE: Duration = Duration::from_secs(15);
pub(super) const RENEW_DEADLINE: Duration = Duration::from_secs(10);
pub(super) const RETRY: Duration = Duration::from_secs(2);
/// Short enough that one lost call leaves time for another before the deadline.
pub(super) const CALL_LIMIT: Duration = Duration::from_secs(4);

/// Runs `work` whenever this process holds the Lease of that name in its own namespace, and drops it on losing the
/// Lease. With no name there is no election. Ends, releasing the Lease, when `stop` is cancelled or `work` ends.
pub async fn while_leader<F>(client: Client, lease: Option<&str>, stop: CancellationToken, mut work: impl FnMut() -> F)
where
    F: Future<Output = ()>,
{
    let Some(name) = lease else {
        metrics::leader(true);
        stop.run_until_cancelled(work()).await;
        return;
    };
    let mut elector = LeaderElector::new(client, name);
    let terms = async {
        loop {
            let renewed = elector.acquire().await;
            info!(lease = name, identity = elector.identity, "leading");
            metrics::leader(true);
            tokio::select! {
                // After a long stall, the deadline has to be seen before the work is polled again.
                biased;
                why = elector.hold(renewed) => warn!(lease = name, "standing by, because {why}"),
                () = work() => return,
            }
            metrics::leader(false);
        }
    };
    stop.run_until_cancelled(terms).await;
    metrics::leader(false);
    if let Err(error) = timeout(CALL_LIMIT, elector.release()).await.unwrap_or_else(|late| Err(late.into())) {
        warn!(lease = name, %error, "cannot release the Lease; it will lapse");
    }
}

struct LeaderElector {
    api: Api<Lease>,
    name: String,
    identity: String,
    /// Another's claim, and since when we have seen it unchanged.
    rival: Option<(LeaseSpec, Instant)>,
}

impl LeaderElector {
    fn new(client: Client, name: &str) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "proxgate".into());
        let identity = format!("{host}_{:016x}", fastrand::u64(..));
        Self { api: Api::default_namespaced(client), name: name.into(), identity, rival: None }
    }

    /// Waits until the Lease is ours. Returns when the successful attempt began, from which the renew deadline counts.
    async fn acquire(&mut self) -> Instant {
        loop {
            let started = Instant::now();
            if self.try_claim().await == Some(true) {
                return started;
            }
            sleep(RETRY).await;
        }
    }

    /// Renews for as long as it can, then says why it could not.
    async fn hold(&mut self, mut renewed: Instant) -> &'static str {
        loop {
            let attempt = async {
                sleep(RETRY).await;
                (Instant::now(), self.try_claim().await)
            };
            match timeout_at(renewed + RENEW_DEADLINE, attempt).await {
                Ok((started, Some(true))) => renewed = started,
                Ok((_, Some(false))) => return "another process holds the Lease",
                Ok((_, None)) => {}
                Err(_) => return "the Lease could not be renewed in time",
            }
        }
    }

    /// Whether the Lease is ours now, if that could be found out.
    async fn try_claim(&mut self) -> Option<bool> {
        let error = match timeout(CALL_LIMIT, self.claim()).await {
            Ok(Ok(ours)) => return Some(ours),
            // Another process wrote the Lease first. The next attempt reads who holds it.
            Ok(Err(kube::Error::Api(status))) if status.code == 409 => return None,
            Ok(Err(error)) => error.to_string(),
            Err(late) => late.to_string(),
        };
        warn!(lease = self.name, error, "cannot read or write the Lease");
        None
    }

    async fn claim(&mut self) -> kube::Result<bool> {
        let stored = self.api.get_opt(&self.name).await?;
        let spec = stored.as_ref().and_then(|lease| lease.spec.clone());
        if self.rival_holds(spec.as_ref(), Instant::now()) {
            return Ok(false);
        }
        let spec = Some(self.claimed(spec.unwrap_or_default()));
        match stored {
            // The metadata carries the resourceVersion that we read.
            Some(Lease { metadata, .. }) => {
                self.api.replace(&self.name, &PostParams::default(), &Lease { metadata, spec }).await?
            }
            None => {
                let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
                self.api.create(&PostParams::default(), &Lease { metadata, spec }).await?
            }
        };
        Ok(true)
    }

    fn rival_holds(&mut self, stored: Option<&LeaseSpec>, now: Instant) -> bool {
        match stored {
            Some(spec) if holder(spec).is_none_or(|holder| holder == self.identity) => self.rival = None,
            Some(spec) if self.rival.as_ref().is_none_or(|(seen, _)| seen != spec) => {
                self.rival = Some((spec.clone(), now))
            }
            // Unchanged or deleted. A deleted Lease still counts as held, since its holder may not have noticed yet.
            _ => {}
        }
        self.rival.as_ref().is_some_and(|(spec, since)| now - *since < duration(spec))
    }

    fn claimed(&self, mut spec: LeaseSpec) -> LeaseSpec {
        let now = Some(MicroTime(Timestamp::now()));
        if holder(&spec) != Some(&self.identity) {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = now.clone();
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        LeaseSpec { renew_time: now, lease_duration_seconds: Some(LEASE.as_secs() as i32), ..spec }
    }

    async fn release(&self) -> Result<()> {
        let Some(mut lease) = self.api.get_opt(&self.name).await? else { return Ok(()) };
        if let Some(spec) = lease.spec.as_mut().filter(|spec| holder(spec) == Some(&self.identity)) {
            spec.holder_identity = None;
            self.api.replace(&self.name, &PostParams::default(), &lease).await?;
            info!(lease = self.name, "released the Lease");
        }
        Ok(())
    }
}

pub(super) fn holder(spec: &LeaseSpec) -> Option<&str> {
    spec.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

pub(super) fn duration(spec: &LeaseSpec) -> Duration {
    spec.lease_duration_seconds.and_then(|seconds| seconds.try_into().ok()).map_or(LEASE, Duration::from_secs)
}
