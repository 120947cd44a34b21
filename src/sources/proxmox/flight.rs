//! Asking the one task that reads something for another read, and waiting for it.

use tokio::sync::watch;
use tokio::time::Instant;

#[derive(Default)]
pub struct Reads {
    /// Somebody waits for a read that has not begun yet.
    pub wanted: bool,
    pub begun: u64,
    /// The number of the last read that ended, when it did, and whether well.
    pub ended: Option<(u64, Instant, bool)>,
}

impl Reads {
    /// Asks for a read that begins from now on, and returns its number.
    pub fn want(&mut self) -> u64 {
        self.wanted = true;
        self.begun + 1
    }

    /// Returns whether somebody waits for it.
    pub fn begin(&mut self) -> bool {
        self.begun += 1;
        std::mem::take(&mut self.wanted)
    }

    pub fn end(&mut self, well: bool) {
        self.ended = Some((self.begun, Instant::now(), well));
    }

    /// The number of the read that is about to begin, or else under way.
    pub fn pending(&self) -> Option<u64> {
        if self.wanted { Some(self.begun + 1) } else { self.result_of(self.begun).is_none().then_some(self.begun) }
    }

    /// Whether that read, or a later one, ended well. `None` until one has ended.
    pub fn result_of(&self, number: u64) -> Option<bool> {
        self.ended.filter(|&(ended, ..)| ended >= number).map(|(.., well)| well)
    }
}

pub fn change<S, T>(state: &watch::Sender<S>, change: impl FnOnce(&mut S) -> T) -> T {
    let mut result = None;
    state.send_modify(|state| result = Some(change(state)));
    result.expect("send_modify calls its closure")
}

/// Waits until `result` has one.
pub async fn wait<S>(state: &watch::Sender<S>, result: impl Fn(&S) -> Option<bool>) -> bool {
    let mut states = state.subscribe();
    states.wait_for(|state| result(state).is_some()).await.is_ok_and(|state| result(&state) == Some(true))
}
