//! Keeps the reconcilers stopped while CAPMOX runs: both would build a VM for the same ProxmoxMachine.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::jiff::Timestamp;
use kube::api::{Api, ListParams};
use kube::{Client, ResourceExt};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};

use super::leader::{CALL_LIMIT, RENEW_DEADLINE, RETRY, duration, holder};
use super::metrics;

const LEASE_NAME: &str = "controller-leader-elect-capmox";
/// A Lease can look expired only because its writer's clock is behind ours. CAPMOX renews every 2 s, so a Lease that
/// stays unchanged for this long is really not being renewed.
const SECOND_LOOK: Duration = Duration::from_secs(3);

/// The namespace and name of a Lease that a CAPMOX holds now, going by its timestamps.
pub async fn capmox_lease(client: &Client) -> Result<Option<String>> {
    let now = Timestamp::now();
    Ok(claims(client).await?.into_iter().find(|(_, spec)| !remaining(spec, now).is_zero()).map(|(lease, _)| lease))
}

/// Runs `work` whenever it is known that no CAPMOX holds its Lease, and drops it otherwise. Ends when `work` does.
pub async fn while_no_capmox<F>(client: Client, mut work: impl FnMut() -> F)
where
    F: Future<Output = ()>,
{
    let mut lease_watch = LeaseWatch { client, observations: LeaseObservations::default() };
    loop {
        lease_watch.until_clear().await;
        tokio::select! {
            biased;
            why = lease_watch.while_clear() => warn!("stopping the reconcilers, because {why}"),
            () = work() => return,
        }
    }
}

struct LeaseWatch {
    client: Client,
    observations: LeaseObservations,
}

impl LeaseWatch {
    async fn look(&mut self) -> Result<Option<String>> {
        let claims = claims(&self.client).await?;
        Ok(self.observations.update(claims, Instant::now(), Timestamp::now()))
    }

    async fn until_clear(&mut self) {
        let mut reported = None;
        loop {
            let why = match self.look().await {
                Ok(None) => break,
                Ok(Some(lease)) => format!("CAPMOX holds the Lease {lease}; scale its Deployment to zero to hand over"),
                Err(error) => format!("{error:#}"),
            };
            metrics::held_back(true);
            if reported.as_ref() != Some(&why) {
                warn!("not reconciling: {why}");
                reported = Some(why);
            }
            sleep(RETRY).await;
        }
        metrics::held_back(false);
        if reported.is_some() {
            info!("no CAPMOX is running; reconciling");
        }
    }

    /// Ends, with the reason, when CAPMOX runs or might. Failed reads are tolerated for as long as failed renewals are.
    async fn while_clear(&mut self) -> String {
        let (mut confirmed, mut failure) = (Instant::now(), None);
        loop {
            let look = async {
                sleep(RETRY).await;
                self.look().await
            };
            match timeout_at(confirmed + RENEW_DEADLINE, look).await {
                Ok(Ok(None)) => (confirmed, failure) = (Instant::now(), None),
                Ok(Ok(Some(lease))) => return format!("CAPMOX holds the Lease {lease}"),
                Ok(Err(error)) => failure = Some(format!("{error:#}")),
                Err(_) => {
                    let cause = failure.as_deref().unwrap_or("no answer came in time");
                    return format!("CAPMOX's Lease could not be read for {} s: {cause}", RENEW_DEADLINE.as_secs());
                }
            }
        }
    }
}

/// Each Lease as last seen, and until when it counts as held. CAPMOX does not release its Lease when it exits.
#[derive(Default)]
struct LeaseObservations(HashMap<String, (LeaseSpec, Instant)>);

impl LeaseObservations {
    /// Records the Leases as they are now, and returns the name of one that is held.
    fn update(&mut self, claims: Vec<(String, LeaseSpec)>, now: Instant, clock: Timestamp) -> Option<String> {
        let earlier = std::mem::take(&mut self.0);
        for (lease, spec) in claims {
            let until = match earlier.get(&lease) {
                Some((seen, until)) if *seen == spec => *until,
                Some(_) => now + duration(&spec),
                None => now + remaining(&spec, clock).max(SECOND_LOOK),
            };
            self.0.insert(lease, (spec, until));
        }
        self.0.iter().filter(|(_, (_, until))| now < *until).map(|(lease, _)| lease).min().cloned()
    }
}

/// CAPMOX's Leases that name a holder, in every namespace.
async fn claims(client: &Client) -> Result<Vec<(String, LeaseSpec)>> {
    let api = Api::<Lease>::all(client.clone());
    let by_name = ListParams::default().fields(&format!("metadata.name={LEASE_NAME}"));
    let list = async { anyhow::Ok(timeout(CALL_LIMIT, api.list(&by_name)).await??) };
    let leases =
        list.await.with_context(|| format!("cannot tell whether CAPMOX runs: cannot list Leases {LEASE_NAME}"))?;
    let claim = |lease: Lease| {
        let name = format!("{}/{LEASE_NAME}", lease.namespace()?);
        Some((name, lease.spec.filter(|spec| holder(spec).is_some())?))
    };
    Ok(leases.into_iter().filter_map(claim).collect())
}

fn remaining(spec: &LeaseSpec, clock: Timestamp) -> Duration {
    let age = spec.renew_time.as_ref().and_then(|renewed| clock.duration_since(renewed.0).try_into().ok());
    duration(spec).saturating_sub(age.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

    use super::*;

    /// Whether the Lease counts as held at each look. A look is our time and the Lease's `renewTime`, in seconds.
    fn held<const N: usize>(looks: [(u32, i64); N]) -> [bool; N] {
        let (start, mut observations) = (Instant::now(), LeaseObservations::default());
        let clock = |seconds| Timestamp::from_second(seconds).unwrap();
        looks.map(|(at, renewed)| {
            let spec = LeaseSpec {
                lease_duration_seconds: Some(15),
                renew_time: Some(MicroTime(clock(renewed))),
                ..LeaseSpec::default()
            };
            let now = start + Duration::from_secs(at.into());
            observations.update(vec![("capmox".into(), spec)], now, clock(at.into())).is_some()
        })
    }

    #[test]
    fn a_lease_that_is_no_longer_renewed_lapses() {
        assert_eq!(held([(0, -5), (9, -5), (10, -5)]), [true, true, false]);
    }

    #[test]
    fn a_long_lapsed_lease_costs_one_more_look() {
        assert_eq!(held([(0, -9000), (4, -9000)]), [true, false]);
    }

    #[test]
    fn renewals_count_even_from_a_clock_that_is_behind() {
        assert_eq!(held([(0, -600), (2, -598), (16, -598), (17, -598)]), [true, true, true, false]);
    }

    #[test]
    fn a_clock_that_is_ahead_does_not_prolong_a_lease() {
        assert_eq!(held([(0, 600), (15, 600)]), [true, false]);
    }
}
