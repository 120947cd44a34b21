//! Ways for single calls to go wrong. Faults of the whole cluster are plain changes to its [`State`]: `quorate`,
//! a node's `online` and `hastate`, a token's `secret` and `acl`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::Proxmox;
use super::state::{Call, State};
use crate::wait::wait_for;

/// What happens to a call that a [`Fault`] picks.
#[derive(Clone)]
pub enum Effect {
    /// It does not run, and gets this status and text.
    Fails(u16, String),
    /// It runs, and the answer is 596.
    LosesReply,
    /// It runs, and the connection is dropped.
    Disconnects,
    /// It runs after this long, even if the caller has left by then.
    Delays(Duration),
    /// It neither runs nor gets an answer.
    Hangs,
    /// Its task does nothing, and ends with this error.
    TaskFails(String),
    /// Its task does its work, and ends with `WARNINGS: 1`.
    TaskWarns,
    /// Its task does its work, and ends with `unexpected status`.
    TaskEndsUnknown,
    /// Its task takes this long.
    TaskTakes(Duration),
    /// A destroy task meets the storage's lock. The VM goes, its disks stay, and only the log says so.
    DisksStay,
    /// A destroy task frees the disks, and then meets the lock of `user.cfg`. A configuration of `lock: destroyed` stays.
    StubStays,
    /// A task that makes a template writes the flag, and then meets the storage's lock. The disks keep their names.
    FlagStays,
    /// A clone is accepted, and then somebody else's VM, named `stranger`, takes its ID. A create finds it taken.
    IdCollides,
    /// The state changes just before or after it runs.
    Changes(Moment, Arc<dyn Fn(&mut State) + Send + Sync>),
    /// See [`Proxmox::freeze`].
    Freezes(Moment, Arc<Gate>),
}

impl Effect {
    pub fn fails(status: u16, message: &str) -> Self {
        Self::Fails(status, message.into())
    }

    pub fn changes(moment: Moment, change: impl Fn(&mut State) + Send + Sync + 'static) -> Self {
        Self::Changes(moment, Arc::new(change))
    }

    pub(super) fn is_about_the_task(&self) -> bool {
        use Effect::*;
        matches!(
            self,
            TaskFails(_) | TaskWarns | TaskEndsUnknown | TaskTakes(_) | DisksStay | StubStays | FlagStays | IdCollides
        )
    }

    /// The task gives up waiting for its storage's lock.
    pub fn lock_timeout() -> Self {
        Self::TaskFails("cfs-lock 'storage-ceph' error: got lock request timeout".into())
    }
}

/// Before or after a call has run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    Before,
    After,
}

/// An effect, and the calls that it hits.
pub struct Fault {
    pattern: String,
    effect: Effect,
    skip: usize,
    times: usize,
    chance: Option<(f64, fastrand::Rng)>,
    flapping: Option<(Duration, Instant)>,
}

impl Fault {
    /// Hits the next call that [matches](Call::matches) `pattern`, such as `POST /clone`. An empty one matches all.
    pub fn on(pattern: &str, effect: Effect) -> Self {
        Self { pattern: pattern.into(), effect, skip: 0, times: 1, chance: None, flapping: None }
    }

    /// Spares this many matching calls first.
    pub fn after(self, calls: usize) -> Self {
        Self { skip: calls, ..self }
    }

    pub fn times(self, times: usize) -> Self {
        Self { times, ..self }
    }

    /// Until [`Proxmox::heal`].
    pub fn always(self) -> Self {
        self.times(usize::MAX)
    }

    /// Hits this share of the matching calls, until healed.
    pub fn randomly(self, share: f64, seed: u64) -> Self {
        Self { chance: Some((share, fastrand::Rng::with_seed(seed))), ..self.always() }
    }

    /// Is on for one `period` and off for the next, until healed.
    pub fn flapping(self, period: Duration) -> Self {
        Self { flapping: Some((period, Instant::now())), ..self.always() }
    }

    pub(super) fn hit(&mut self, call: &Call) -> Option<Effect> {
        let is_resting =
            self.flapping.is_some_and(|(period, since)| since.elapsed().as_nanos() / period.as_nanos() % 2 == 1);
        if self.times == 0 || is_resting || !call.matches(&self.pattern) {
            return None;
        }
        if self.skip > 0 {
            self.skip -= 1;
            return None;
        }
        if self.chance.as_mut().is_some_and(|(share, random)| random.f64() >= *share) {
            return None;
        }
        self.times -= 1;
        Some(self.effect.clone())
    }
}

/// Where a frozen call waits.
pub struct Gate {
    caught: Mutex<Option<Call>>,
    /// Whether the call goes on, once the test has decided.
    verdict: watch::Sender<Option<bool>>,
}

impl Gate {
    /// Holds the call, and tells whether it is to go on.
    pub(super) async fn hold(&self, call: &Call) -> bool {
        let mut verdict = self.verdict.subscribe();
        if verdict.borrow().is_some() {
            return true; // The test lost interest before the call came.
        }
        *self.caught.lock() = Some(call.clone());
        verdict.wait_for(Option::is_some).await.is_ok_and(|verdict| *verdict == Some(true))
    }
}

/// A trap for one call. Dropping it drops that call's connection, and a call frozen before it ran never runs.
pub struct Freeze(Arc<Gate>);

impl Freeze {
    /// The frozen call, if it has come.
    pub fn caught(&self) -> Option<Call> {
        self.0.caught.lock().clone()
    }

    #[track_caller]
    pub fn wait(&self) -> Call {
        wait_for("the call to freeze", || self.caught())
    }

    /// Lets the call go on, whether or not its caller is still there.
    pub fn release(self) {
        self.0.verdict.send_replace(Some(true));
    }
}

impl Drop for Freeze {
    fn drop(&mut self) {
        self.0.verdict.send_modify(|verdict| *verdict = verdict.or(Some(false)));
    }
}

impl Proxmox {
    pub fn inject(&self, fault: Fault) {
        self.state().faults.push(fault);
    }

    /// Removes every fault.
    pub fn heal(&self) {
        self.state().faults.clear();
    }

    /// Lets `spared` calls that match `pattern` pass, and holds the next, so that the test can act at that very point.
    pub fn freeze(&self, pattern: &str, spared: usize, moment: Moment) -> Freeze {
        let gate = Arc::new(Gate { caught: Mutex::new(None), verdict: watch::Sender::new(None) });
        self.inject(Fault::on(pattern, Effect::Freezes(moment, gate.clone())).after(spared));
        Freeze(gate)
    }
}
