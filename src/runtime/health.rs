//! Liveness: `/healthz` fails once a task that the process cannot do without has died, so that kubelet restarts it.

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;

use axum::http::StatusCode;
use futures::FutureExt;
use parking_lot::Mutex;
use tracing::error;

static DEAD: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// Wraps a task that is meant to run until it is dropped. It has died if it panics or returns.
///
/// The name is shown to whoever reaches the probe port, so it must not name an object or a host.
pub async fn essential(name: impl Into<String>, task: impl Future<Output = ()>) {
    let how = if AssertUnwindSafe(task).catch_unwind().await.is_ok() { "ended" } else { "panicked" };
    let death = format!("{} {how}", name.into());
    error!("{death}, so /healthz fails from now on");
    DEAD.lock().insert(death);
}

/// The answer to `/healthz`.
pub fn healthz() -> (StatusCode, String) {
    let dead = DEAD.lock();
    if dead.is_empty() {
        return (StatusCode::OK, "ok\n".into());
    }
    (StatusCode::INTERNAL_SERVER_ERROR, dead.iter().map(|death| format!("{death}\n")).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_that_ends_has_died_but_one_that_is_dropped_has_not() {
        assert_eq!(essential("a dropped task", std::future::pending()).now_or_never(), None);
        assert_eq!(essential("a short task", async {}).now_or_never(), Some(()));
        let (status, page) = healthz();
        assert_eq!(status, StatusCode::INTERNAL_SERVER_ERROR);
        assert!(page.contains("a short task ended") && !page.contains("a dropped task"), "{page}");
    }
}
