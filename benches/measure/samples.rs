//! Repeated measurements of one thing.

use std::time::Duration;

#[derive(Default)]
pub struct Samples(pub Vec<Duration>);

impl Samples {
    pub fn median(&self) -> Duration {
        self.percentile(50)
    }

    pub fn percentile(&self, percent: usize) -> Duration {
        let mut sorted = self.0.clone();
        *sorted.select_nth_unstable((self.0.len() - 1) * percent / 100).1
    }

    pub fn summary(&self) -> String {
        format!("median {:.2?}, p99 {:.2?} ({} samples)", self.median(), self.percentile(99), self.0.len())
    }
}
