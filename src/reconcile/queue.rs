//! Decides when each object gets its next pass.
//!
//! kube's `Controller` would not do. It reads objects from a reflector `Store`, which would be a second copy of the
//! store, and gives a deleted object no last pass. Its limit on concurrency also counts passes that only wait, so one
//! slow Proxmox would hold up the machines of all others. Here such a pass gives up its slot.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::{Instrument, debug, info_span, warn};

use super::{Context, Reconciler, pause, unreadable};
use crate::api::Key;
use crate::backoff::Backoff;
use crate::runtime::metrics;
use crate::sources::KubeError;

/// Passes that may be starting at once. It keeps thousands from piling up behind the API server.
const SLOTS: usize = 16;
/// A pass that takes longer is waiting for Proxmox, and must not hold up those for another one.
const SLOT_TIME: Duration = Duration::from_millis(100);
const MAX_PASSES: usize = 2048;
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(30));
/// Makes up for a missed wake-up. It also keeps the inventories that stored objects need from being dropped as unused.
const RESYNC: Duration = Duration::from_secs(600);

/// When the next pass is due, unless something wakes the object before.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    OnChange,
    After(Duration),
}

/// Holds each key at most once, so it is never larger than the store.
#[derive(Default)]
pub struct Queue {
    state: Mutex<QueueState>,
    changed: Notify,
}

#[derive(Default)]
struct QueueState {
    /// Woken keys that are not running, in order.
    ready: VecDeque<Key>,
    woken: HashSet<Key>,
    running: HashSet<Key>,
    timers: BTreeSet<(Instant, Key)>,
    due: HashMap<Key, Instant>,
    /// Only for keys whose last pass failed.
    backoffs: HashMap<Key, Backoff>,
}

impl QueueState {
    fn wake(&mut self, key: &Key) {
        if self.woken.insert(key.clone()) && !self.running.contains(key) {
            self.ready.push_back(key.clone());
        }
    }

    fn start_next(&mut self, now: Instant) -> Option<Key> {
        while let Some((_, key)) = self.timers.first().filter(|(due, _)| *due <= now).cloned() {
            self.cancel_timer(&key);
            self.wake(&key);
        }
        let Some(key) = self.ready.pop_front() else {
            // Gives back the memory of a burst.
            self.ready.shrink_to(SLOTS);
            self.woken.shrink_to(SLOTS);
            return None;
        };
        self.cancel_timer(&key);
        self.woken.remove(&key);
        self.running.insert(key.clone());
        Some(key)
    }

    /// `next` is none after a failure.
    fn finish(&mut self, key: Key, next: Option<Next>, now: Instant) {
        self.running.remove(&key);
        let mut backoff = self.backoffs.remove(&key).unwrap_or(BACKOFF);
        let next = next.unwrap_or_else(|| {
            // What woke it may have been the failed pass's own write, so only the first failure is retried at once.
            if backoff.has_failed() {
                self.woken.remove(&key);
            }
            let delay = backoff.next_delay();
            self.backoffs.insert(key.clone(), backoff);
            Next::After(delay)
        });
        if self.woken.contains(&key) {
            self.ready.push_back(key);
        } else if let Next::After(delay) = next {
            self.timers.insert((now + delay, key.clone()));
            self.due.insert(key, now + delay);
        }
    }

    fn cancel_timer(&mut self, key: &Key) {
        if let Some((key, due)) = self.due.remove_entry(key) {
            self.timers.remove(&(due, key));
        }
    }
}

impl Queue {
    pub fn wake(&self, key: &Key) {
        self.state.lock().wake(key);
        self.changed.notify_one();
    }
}

/// Runs a reconciler's passes for ever.
pub async fn work(context: Arc<Context>, reconciler: Arc<dyn Reconciler>) {
    let kind = reconciler.kind();
    let queue = context.queue(kind);
    let slots = Arc::new(Semaphore::new(SLOTS));
    let mut passes = JoinSet::new();
    let mut resync = Instant::now();
    while let Ok(slot) = slots.clone().acquire_owned().await {
        while passes.try_join_next().is_some() {}
        if passes.len() >= MAX_PASSES {
            passes.join_next().await;
        }
        let now = Instant::now();
        if now >= resync {
            context.kube.store.read().all_keys(kind).for_each(|key| queue.wake(key));
            resync = now + RESYNC;
        }
        let (next, timer) = {
            let mut state = queue.state.lock();
            (state.start_next(now), state.timers.first().map(|(due, _)| *due))
        };
        match next {
            Some(key) => drop(passes.spawn(pass(context.clone(), reconciler.clone(), key, slot))),
            None => tokio::select! {
                () = queue.changed.notified() => {}
                () = sleep_until(timer.map_or(resync, |due| due.min(resync))) => {}
            },
        }
    }
}

async fn pass(context: Arc<Context>, reconciler: Arc<dyn Reconciler>, key: Key, slot: OwnedSemaphorePermit) {
    let (kind, start) = (reconciler.kind(), Instant::now());
    let outcome = {
        let span = info_span!("reconcile", %kind, %key);
        let work = AssertUnwindSafe(reconcile(&context, &*reconciler, &key));
        let mut work = pin!(work.catch_unwind().instrument(span));
        let quick = timeout(SLOT_TIME, &mut work).await;
        drop(slot);
        match quick {
            Ok(outcome) => outcome,
            Err(_) => work.await,
        }
    };
    let outcome = outcome.unwrap_or_else(|_| Err(anyhow::anyhow!("the pass panicked")));
    metrics::reconcile(kind.name(), if outcome.is_ok() { "ok" } else { "error" }, start.elapsed());
    if let Err(error) = &outcome {
        let is_race =
            error.downcast_ref::<KubeError>().is_some_and(|error| error.is_conflict() || error.is_not_found());
        let error = format!("{error:#}");
        if is_race {
            debug!(%kind, %key, error, "the object changed meanwhile")
        } else {
            warn!(%kind, %key, error, "will try again")
        }
    }
    let queue = context.queue(kind);
    queue.state.lock().finish(key, outcome.ok(), Instant::now());
    queue.changed.notify_one();
}

async fn reconcile(context: &Context, reconciler: &dyn Reconciler, key: &Key) -> anyhow::Result<Next> {
    let (entry, undecoded) = {
        let store = context.kube.store.read();
        (store.entry(reconciler.kind(), key).cloned(), store.unreadable(reconciler.kind(), key).cloned())
    };
    if let Some(object) = undecoded.filter(|object| context.is_mine(&object.meta)) {
        unreadable::report(context, &object).await;
        return Ok(Next::OnChange);
    }
    let object = entry.map(|entry| entry.object()).filter(|object| context.is_mine(object.meta()));
    if let Some(object) = &object
        && !pause::may_reconcile(context, object).await?
    {
        return Ok(Next::OnChange);
    }
    reconciler.reconcile(key, object).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_woken_during_its_pass_gets_one_more_after_it() {
        let (mut state, key, now) = (QueueState::default(), Key::global("a"), Instant::now());
        state.wake(&key);
        assert_eq!(state.start_next(now), Some(key.clone()));
        state.wake(&key);
        state.wake(&key);
        assert_eq!(state.start_next(now), None);
        state.finish(key.clone(), Some(Next::OnChange), now);
        assert_eq!(state.start_next(now), Some(key.clone()));
        state.finish(key, Some(Next::OnChange), now);
        assert_eq!(state.start_next(now + RESYNC), None);
    }

    #[test]
    fn failures_back_off_until_a_pass_succeeds() {
        let (mut state, key, mut now) = (QueueState::default(), Key::global("a"), Instant::now());
        state.wake(&key);
        let mut delays = Vec::new();
        for outcome in [None, None, None, Some(Next::After(Duration::from_secs(30))), None] {
            state.start_next(now).unwrap();
            state.finish(key.clone(), outcome, now);
            delays.push((state.due[&key] - now).as_millis());
            now = state.due[&key];
        }
        assert_eq!(delays, [100, 200, 400, 30_000, 100]);
    }
}
