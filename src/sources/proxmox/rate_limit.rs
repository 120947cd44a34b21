//! How often denials may make us read Proxmox again.
//!
//! A token bucket. A single denial always gets a fresh read, so a storage made a moment ago is not reported missing.
//! Many denials at once share one read, so they cannot flood Proxmox.

use std::time::Duration;

use tokio::time::Instant;

/// The size of the bucket.
const BURST: u32 = 3;
const ONE_EVERY: Duration = Duration::from_millis(250);
/// How long a read that several reviews waited for also serves those that come after.
const BURST_LASTS: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct RateLimit {
    /// No read is granted before this.
    next: Option<Instant>,
}

impl RateLimit {
    pub fn take(&mut self, now: Instant) -> bool {
        if self.next.is_some_and(|next| now < next) {
            return false;
        }
        let saved_since = now.checked_sub(ONE_EVERY * (BURST - 1)).unwrap_or(now);
        self.next = Some(self.next.map_or(saved_since, |next| next.max(saved_since)) + ONE_EVERY);
        true
    }

    /// Call it when a second review joins a read. No further read is granted for [`BURST_LASTS`].
    pub fn shared(&mut self, now: Instant) {
        self.next = Some(now + BURST_LASTS);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_reads_are_granted_at_once_and_then_one_at_a_time() {
        let (mut rate_limit, now) = (RateLimit::default(), Instant::now());
        assert_eq!([(); 4].map(|()| rate_limit.take(now)), [true, true, true, false]);
        assert_eq!([(); 2].map(|()| rate_limit.take(now + ONE_EVERY)), [true, false]);
        assert_eq!([(); 4].map(|()| rate_limit.take(now + BURST_LASTS * 60)), [true, true, true, false]);
    }

    #[test]
    fn a_shared_read_serves_the_rest_of_its_burst() {
        let (mut rate_limit, now) = (RateLimit::default(), Instant::now());
        rate_limit.shared(now);
        assert!(!rate_limit.take(now + BURST_LASTS / 2));
        assert!(rate_limit.take(now + BURST_LASTS));
    }
}
