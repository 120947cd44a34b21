//! What is kept between passes about a machine that is not settled. Losing it costs time and calls, never safety.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::guest::GuestCheck;
use super::health::ListedVm;
use super::report::{Report, State};
use super::upload::Uploads;
use crate::api::{Meta, Reason};
use crate::backoff::Backoff;
use crate::proxmox::Upid;

/// A clone whose task cannot be followed may be a lock that a crash left, which must not hold a slot for good.
const UNSEEN_CLONE_COUNTS_FOR: Duration = Duration::from_secs(600);
/// How long after its call a clone may still appear: its task waits up to 10 s for a lock before it creates the VM.
const CLONE_LANDS_WITHIN: Duration = Duration::from_secs(15);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const SLOWEST_RETRY: Duration = Duration::from_secs(60);

/// What became of the clone calls to the VMID in the placement.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Attempt {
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
pub struct Task {
    pub upid: Upid,
    pub began: Instant,
    /// For a clone: what its failure leads back to.
    pub after_failure: Option<Attempt>,
}

pub struct Hold {
    pub until: Instant,
    pub report: Report,
    /// An edit or a deletion ends the hold.
    version: (i64, bool),
}

/// What Proxmox itself last said about a provisioned VM, and what the inventory showed then.
pub struct Check {
    pub listed: ListedVm,
    /// Of the machine. An edit may name another VM.
    pub generation: i64,
    pub at: Instant,
    pub report: Report,
}

pub struct Memory {
    pub uid: String,
    pub attempt: Attempt,
    pub task: Option<Task>,
    /// Where the VM was last seen.
    pub node: Option<String>,
    /// The URL at which the VM was last seen with its mark. What vanishes there is gone, whatever the placement says.
    pub seen_at: Option<Arc<str>>,
    /// When our clone's task was last seen to run, or else when its VM was first seen locked.
    pub cloning_at: Option<Instant>,
    pub uploads: Uploads,
    pub may_tag_address: bool,
    /// The reason of the last failed write that an Event told of.
    pub announced: Option<Reason>,
    /// Nodes and zones in which an attempt failed.
    pub shunned_nodes: Vec<String>,
    pub shunned_zones: Vec<String>,
    pub claimed_at: Option<Instant>,
    pub guest: GuestCheck,
    pub check: Option<Check>,
    /// When removing the bootstrap data may be tried again.
    pub unload_at: Option<Instant>,
    /// When the status was last written, or the machine first seen.
    pub reported_at: Instant,
    pub hold: Option<Hold>,
    /// The reason of the last report, and since when it has been that.
    waiting: Option<(Reason, Instant)>,
    backoff: Backoff,
}

/// A second failure in one place means that all the others have had their turn, so they get another.
fn shun(list: &mut Vec<String>, name: Option<&str>) {
    let Some(name) = name else { return };
    if list.iter().any(|known| known == name) {
        list.clear();
    }
    list.push(name.into());
}

impl Memory {
    /// `started` is when this process took over.
    pub fn new(uid: &str, started: Instant) -> Memory {
        Memory {
            uid: uid.into(),
            attempt: Attempt::Unknown(started),
            task: None,
            node: None,
            seen_at: None,
            cloning_at: None,
            uploads: Uploads::default(),
            may_tag_address: true,
            announced: None,
            shunned_nodes: Vec::new(),
            shunned_zones: Vec::new(),
            claimed_at: None,
            guest: GuestCheck::default(),
            check: None,
            unload_at: None,
            reported_at: Instant::now(),
            hold: None,
            waiting: None,
            backoff: Backoff::new(FIRST_RETRY, SLOWEST_RETRY).with_jitter(0.25),
        }
    }

    /// Whether no clone of ours can be at this VMID.
    pub fn is_clean(&self, vmid: u32) -> bool {
        [Attempt::Unsent(vmid), Attempt::Refused(vmid)].contains(&self.attempt)
    }

    pub fn shun_node(&mut self, node: Option<&str>) {
        shun(&mut self.shunned_nodes, node);
    }

    pub fn shun_zone(&mut self, zone: Option<&str>) {
        shun(&mut self.shunned_zones, zone);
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
        matches!(self.attempt, Attempt::Sent(at) | Attempt::Unknown(at) if at.elapsed() < CLONE_LANDS_WITHIN)
    }

    /// The VMID has just been seen to be free.
    pub fn saw_free(&mut self, vmid: u32) {
        if matches!(self.attempt, Attempt::Unknown(_)) && !self.clone_may_land() {
            self.attempt = Attempt::Refused(vmid);
        }
    }

    /// Notes a clone call, and gives what its failure leads back to.
    pub fn sending(&mut self, vmid: u32) -> Attempt {
        let after_failure = if self.is_clean(vmid) { Attempt::Refused(vmid) } else { self.attempt };
        (self.attempt, self.cloning_at) = (Attempt::Sent(Instant::now()), Some(Instant::now()));
        after_failure
    }

    /// The report to repeat, if it is too soon to call Proxmox again. Our own writes wake a machine at once.
    pub fn held(&mut self, meta: &Meta) -> Option<Report> {
        self.hold.take_if(|hold| hold.until <= Instant::now() || hold.version != (meta.generation, meta.is_deleting()));
        self.hold.as_ref().map(|hold| hold.report.clone())
    }

    /// Begins the pause that a new report calls for. The longer a wait has lasted, the rarer the looks.
    pub fn rest(&mut self, report: &Report, meta: &Meta) {
        let since = self.waiting.filter(|&(reason, _)| reason == report.reason).map_or_else(Instant::now, |(_, at)| at);
        self.waiting = Some((report.reason, since));
        let pause = match report.pause {
            _ if report.state == State::Failed => Some(self.back_off()),
            Some(pause) if self.task.is_none() => Some(pause.max((since.elapsed() / 8).min(SLOWEST_RETRY / 4))),
            pause => pause,
        };
        let version = (meta.generation, meta.is_deleting());
        self.hold = pause.map(|pause| Hold { until: Instant::now() + pause, report: report.clone(), version });
    }

    /// The pause after one more failure, jittered so that machines which failed together do not retry together.
    pub fn back_off(&mut self) -> Duration {
        self.backoff.next_delay()
    }

    /// For a step forward that cannot be taken again, after which failures start afresh.
    pub fn progressed(&mut self) {
        self.backoff.reset();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_that_no_task_is_seen_behind_stops_counting_as_a_clone() {
        let mut memory = Memory::new("uid", Instant::now());
        assert!(memory.saw_clone_lock());
        memory.cloning_at = Some(Instant::now() - UNSEEN_CLONE_COUNTS_FOR);
        assert!(!memory.saw_clone_lock() && !memory.is_cloning());
    }

    #[test]
    fn a_retry_that_collides_with_an_unanswered_clone_is_not_blamed_on_a_stranger() {
        let long_ago = Instant::now() - CLONE_LANDS_WITHIN;
        let is_strangers_after = |attempt| {
            let mut memory = Memory { attempt, ..Memory::new("uid", long_ago) };
            memory.saw_free(101);
            memory.attempt = memory.sending(101);
            memory.is_clean(101)
        };
        assert!(!is_strangers_after(Attempt::Sent(long_ago)));
        assert!(!is_strangers_after(Attempt::Unknown(Instant::now())));
        assert!(is_strangers_after(Attempt::Unknown(long_ago)));
        assert!(is_strangers_after(Attempt::Unsent(101)));
    }
}
