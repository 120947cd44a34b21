//! Delays between retries.

use std::time::Duration;

/// Exponential backoff: the delay doubles with each failure in a row, up to a limit. It never gives up.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    limit: Duration,
    jitter: f64,
    failures: u32,
}

impl Backoff {
    pub const fn new(first: Duration, limit: Duration) -> Backoff {
        Backoff { first, limit, jitter: 0.0, failures: 0 }
    }

    /// Each delay is [`jittered`] by this share.
    pub const fn with_jitter(self, jitter: f64) -> Backoff {
        Backoff { jitter, ..self }
    }

    /// Counts a failure, and gives the delay before the next attempt.
    pub fn next_delay(&mut self) -> Duration {
        let delay = self.first.saturating_mul(2_u32.saturating_pow(self.failures)).min(self.limit);
        self.failures = self.failures.saturating_add(1);
        jittered(delay, self.jitter)
    }

    /// Whether a failure was counted since the last reset.
    pub fn has_failed(&self) -> bool {
        self.failures > 0
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

/// Shorter at random, by up to `share` of it, so that tasks which began together do not stay in step.
pub fn jittered(delay: Duration, share: f64) -> Duration {
    delay - delay.mul_f64(share * fastrand::f64())
}

#[cfg(test)]
mod tests {
    use super::*;

    const BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(10));

    #[test]
    fn the_delay_doubles_up_to_the_limit_until_a_reset() {
        let mut backoff = BACKOFF;
        assert_eq!([(); 5].map(|()| backoff.next_delay().as_secs()), [1, 2, 4, 8, 10]);
        assert!((0..100).all(|_| backoff.next_delay().as_secs() == 10));
        backoff.reset();
        assert_eq!((backoff.has_failed(), backoff.next_delay().as_secs(), backoff.has_failed()), (false, 1, true));
    }

    #[test]
    fn jitter_only_shortens_and_by_no_more_than_its_share() {
        fastrand::seed(1);
        let delays = [(); 100].map(|()| BACKOFF.with_jitter(0.25).next_delay().as_millis());
        assert!(delays.iter().all(|delay| (750..=1000).contains(delay)));
        assert!(delays.iter().any(|delay| *delay != delays[0]));
    }
}
