//! Single flight: one task does all the reads of something, and callers ask it for a read and wait for the result.
//!
//! Reads are numbered, so that a caller can tell one that began after its request from one that was already under way.

use tokio::sync::watch;
use tokio::time::Instant;

#[derive(Default)]
pub struct Reads {
    /// A caller is waiting for a read that has not begun yet.
    pub wanted: bool,
    /// The number of the last read that began.
    pub begun: u64,
    /// The number of the last read that ended, when it did, and whether it succeeded.
    pub ended: Option<(u64, Instant, bool)>,
}

impl Reads {
    /// Asks for a read that begins from now on, and returns its number.
    pub fn want(&mut self) -> u64 {
        self.wanted = true;
        self.begun + 1
    }

    /// Counts a read as begun, and returns whether a caller asked for it.
    pub fn begin(&mut self) -> bool {
        self.begun += 1;
        std::mem::take(&mut self.wanted)
    }

    pub fn end(&mut self, succeeded: bool) {
        self.ended = Some((self.begun, Instant::now(), succeeded));
    }

    /// The number of the read that is about to begin, or else under way.
    pub fn pending(&self) -> Option<u64> {
        if self.wanted { Some(self.begun + 1) } else { self.result_of(self.begun).is_none().then_some(self.begun) }
    }

    /// Whether that read, or a later one, succeeded. `None` until one has ended.
    pub fn result_of(&self, number: u64) -> Option<bool> {
        self.ended.filter(|&(ended, ..)| ended >= number).map(|(.., succeeded)| succeeded)
    }
}

/// Changes the state, wakes those who wait on it, and returns what the closure did.
pub fn change<S, T>(state: &watch::Sender<S>, change: impl FnOnce(&mut S) -> T) -> T {
    let mut result = None;
    state.send_modify(|state| result = Some(change(state)));
    result.expect("send_modify calls its closure")
}

/// Waits until `result` gives a value, and returns that.
pub async fn wait<S>(state: &watch::Sender<S>, result: impl Fn(&S) -> Option<bool>) -> bool {
    let mut states = state.subscribe();
    states.wait_for(|state| result(state).is_some()).await.is_ok_and(|state| result(&state) == Some(true))
}
