//! What is kept between passes about a machine that is not settled.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::agent_queue::AgentState;
use super::uploads::Uploads;
use crate::api::{Meta, Reason};
use crate::backoff::Backoff;
use crate::proxmox::Upid;
use crate::reconcile::machine::decide::health::LastCheck;
use crate::reconcile::machine::outcome::{NotReady, Outcome, Severity};

/// A clone whose task cannot be followed may be a lock that a crash left, which must not hold a slot for good.
const UNSEEN_CLONE_COUNTS_FOR: Duration = Duration::from_secs(600);
/// How long after its call a clone may still appear: its task waits up to 10 s for a lock before it creates the VM.
const CLONE_LANDS_WITHIN: Duration = Duration::from_secs(15);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const SLOWEST_RETRY: Duration = Duration::from_secs(60);

/// What became of the clone calls to the VMID in the placement.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CloneAttempt {
    /// We chose this VMID, and have not called yet.
    Unsent(u32),
    /// Every call has failed for certain.
    Refused(u32),
    /// One may have worked. If it went unanswered, a stalled Proxmox may get round to it much later.
    Sent(Instant),
    /// An earlier process may have called, until this moment.
    Unknown(Instant),
}

/// A task that may take minutes.
pub struct RunningTask {
    pub upid: Upid,
    pub began: Instant,
    /// For a clone, the attempt to go back to if it fails. A migration has none.
    pub after_failure: Option<CloneAttempt>,
}

impl RunningTask {
    pub fn new(upid: Upid, after_failure: Option<CloneAttempt>) -> RunningTask {
        RunningTask { upid, began: Instant::now(), after_failure }
    }
}

/// A time in which Proxmox is not called for this machine.
pub struct Hold {
    pub until: Instant,
    why: NotReady,
    /// An edit or a deletion ends the hold.
    version: (i64, bool),
}

/// What one pass leaves to the next about asking a guest.
#[derive(Default)]
pub struct GuestCheck {
    pub agent: AgentState,
    /// The rank of a call that was not admitted in time, so that it keeps its place in the queue.
    pub rank: Option<Instant>,
    /// The `cloud-init status` that is running: its process ID, and when it was started.
    pub command: Option<(u64, Instant)>,
}

/// When to ask a guest for its DHCP addresses.
#[derive(Clone, Copy)]
pub struct LeaseCheck {
    pub began: Instant,
    pub due: Instant,
    /// An Event has said that the token may not ask.
    pub is_reported: bool,
}

pub struct RetryState {
    pub uid: String,
    pub attempt: CloneAttempt,
    pub task: Option<RunningTask>,
    /// Where the VM was last seen.
    pub node: Option<String>,
    /// The URL at which the VM was last seen with its mark. If it is missing there, it is gone, whatever the placement says.
    pub seen_at: Option<Arc<str>>,
    /// When our clone's task was last seen to run, or else when its VM was first seen locked.
    pub cloning_at: Option<Instant>,
    pub uploads: Uploads,
    pub may_tag_address: bool,
    /// The reason of the last failed write that an Event told of.
    pub announced: Option<Reason>,
    /// Nodes and zones in which an attempt failed.
    pub avoided_nodes: Vec<String>,
    pub avoided_zones: Vec<String>,
    pub claimed_at: Option<Instant>,
    pub guest: GuestCheck,
    pub leases: Option<LeaseCheck>,
    pub check: Option<LastCheck>,
    /// When removing the bootstrap data may be tried again.
    pub remove_iso_at: Option<Instant>,
    /// When the status was last written, or the machine first seen.
    pub reported_at: Instant,
    pub hold: Option<Hold>,
    /// The reason of the last outcome, and since when it has been that.
    waiting: Option<(Reason, Instant)>,
    backoff: Backoff,
}

/// A second failure in one place means that all the others have failed too, so the list starts again.
fn avoid(list: &mut Vec<String>, name: Option<&str>) {
    let Some(name) = name else { return };
    if list.iter().any(|known| known == name) {
        list.clear();
    }
    list.push(name.into());
}

impl RetryState {
    /// `started` is when this process took over.
    pub fn new(uid: &str, started: Instant) -> RetryState {
        RetryState {
            uid: uid.into(),
            attempt: CloneAttempt::Unknown(started),
            task: None,
            node: None,
            seen_at: None,
            cloning_at: None,
            uploads: Uploads::default(),
            may_tag_address: true,
            announced: None,
            avoided_nodes: Vec::new(),
            avoided_zones: Vec::new(),
            claimed_at: None,
            guest: GuestCheck::default(),
            leases: None,
            check: None,
            remove_iso_at: None,
            reported_at: Instant::now(),
            hold: None,
            waiting: None,
            backoff: Backoff::new(FIRST_RETRY, SLOWEST_RETRY).with_jitter(0.25),
        }
    }

    /// Whether no clone of ours can be at this VMID.
    pub fn has_no_clone_at(&self, vmid: u32) -> bool {
        [CloneAttempt::Unsent(vmid), CloneAttempt::Refused(vmid)].contains(&self.attempt)
    }

    pub fn avoid_node(&mut self, node: Option<&str>) {
        avoid(&mut self.avoided_nodes, node);
    }

    pub fn avoid_zone(&mut self, zone: Option<&str>) {
        avoid(&mut self.avoided_zones, zone);
    }

    /// Whether the machine's clone still takes up a slot.
    pub fn is_cloning(&self) -> bool {
        self.cloning_at.is_some_and(|at| at.elapsed() < UNSEEN_CLONE_COUNTS_FOR)
    }

    /// Notes that the VM has a clone's lock, and tells whether that counts as a running clone.
    pub fn saw_clone_lock(&mut self) -> bool {
        self.cloning_at.get_or_insert_with(Instant::now);
        self.is_cloning()
    }

    pub fn clone_may_land(&self) -> bool {
        matches!(self.attempt, CloneAttempt::Sent(at) | CloneAttempt::Unknown(at) if at.elapsed() < CLONE_LANDS_WITHIN)
    }

    /// The VMID has just been seen to be free.
    pub fn saw_free(&mut self, vmid: u32) {
        if matches!(self.attempt, CloneAttempt::Unknown(_)) && !self.clone_may_land() {
            self.attempt = CloneAttempt::Refused(vmid);
        }
    }

    /// Notes a clone call, and gives the attempt to go back to if it fails.
    pub fn sending(&mut self, vmid: u32) -> CloneAttempt {
        let after_failure = if self.has_no_clone_at(vmid) { CloneAttempt::Refused(vmid) } else { self.attempt };
        (self.attempt, self.cloning_at) = (CloneAttempt::Sent(Instant::now()), Some(Instant::now()));
        after_failure
    }

    /// What to report again, if it is too soon to call Proxmox. Without this, our own writes would wake a machine at once.
    pub fn held(&mut self, meta: &Meta) -> Option<NotReady> {
        self.hold.take_if(|hold| hold.until <= Instant::now() || hold.version != (meta.generation, meta.is_deleting()));
        self.hold.as_ref().map(|hold| hold.why.clone())
    }

    /// Begins the pause that a new outcome calls for. The longer a wait has lasted, the longer the pause.
    pub fn hold_after(&mut self, outcome: &Outcome, meta: &Meta) {
        let Some(why) = outcome.not_ready() else {
            (self.waiting, self.hold) = (None, None);
            return;
        };
        let since = self.waiting.filter(|&(reason, _)| reason == why.reason).map_or_else(Instant::now, |(_, at)| at);
        self.waiting = Some((why.reason, since));
        let pause = match why.pause {
            _ if why.severity == Severity::Failed => Some(self.back_off()),
            Some(pause) if self.task.is_none() => Some(pause.max((since.elapsed() / 8).min(SLOWEST_RETRY / 4))),
            pause => pause,
        };
        let version = (meta.generation, meta.is_deleting());
        self.hold = pause.map(|pause| Hold { until: Instant::now() + pause, why: why.clone(), version });
    }

    /// The pause after one more failure, jittered so that machines which failed together do not retry together.
    pub fn back_off(&mut self) -> Duration {
        self.backoff.next_delay()
    }

    /// Resets the backoff. Call it only after a step that is never repeated, or a loop would never slow down.
    pub fn progressed(&mut self) {
        self.backoff.reset();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_that_no_task_is_seen_behind_stops_counting_as_a_clone() {
        let mut retry = RetryState::new("uid", Instant::now());
        assert!(retry.saw_clone_lock());
        retry.cloning_at = Some(Instant::now() - UNSEEN_CLONE_COUNTS_FOR);
        assert!(!retry.saw_clone_lock() && !retry.is_cloning());
    }

    #[test]
    fn a_retry_that_collides_with_an_unanswered_clone_is_not_blamed_on_a_stranger() {
        let long_ago = Instant::now() - CLONE_LANDS_WITHIN;
        let is_strangers_after = |attempt| {
            let mut retry = RetryState { attempt, ..RetryState::new("uid", long_ago) };
            retry.saw_free(101);
            retry.attempt = retry.sending(101);
            retry.has_no_clone_at(101)
        };
        assert!(!is_strangers_after(CloneAttempt::Sent(long_ago)));
        assert!(!is_strangers_after(CloneAttempt::Unknown(Instant::now())));
        assert!(is_strangers_after(CloneAttempt::Unknown(long_ago)));
        assert!(is_strangers_after(CloneAttempt::Unsent(101)));
    }
}
