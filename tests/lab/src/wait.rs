//! Waiting for a state instead of for a time.

use std::time::{Duration, Instant};

/// How long any wait lasts before it fails the test. Generous, because the machine may be busy.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// [`PATIENCE`], unless `LAB_PATIENCE` gives other seconds.
pub(crate) fn patience() -> Duration {
    std::env::var("LAB_PATIENCE").ok().and_then(|seconds| seconds.parse().ok()).map_or(PATIENCE, Duration::from_secs)
}

/// Polls until `probe` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    poll(what, || probe().ok_or_else(String::new))
}

/// Polls until `probe` holds.
#[track_caller]
pub fn wait_until(what: &str, mut probe: impl FnMut() -> bool) {
    wait_for(what, || probe().then_some(()));
}

/// Polls until `probe` succeeds. Its last error goes into the panic.
#[track_caller]
pub fn poll<T>(what: &str, mut probe: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match probe() {
            Ok(value) => return value,
            Err(seen) if start.elapsed() > patience() => panic!("waited {:?} for {what}\n{seen}", patience()),
            // Quick at first, then sparing: the poll competes for the CPU with what it waits for.
            Err(_) => {
                std::thread::sleep((start.elapsed() / 8).clamp(Duration::from_millis(10), Duration::from_millis(250)))
            }
        }
    }
}
