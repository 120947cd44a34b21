//! A steady stream of good and bad applies, in both API versions, and how each was answered.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use lab::{Workload, merged, wait_until};
use parking_lot::Mutex;
use serde_json::json;

const PACE: Duration = Duration::from_millis(50);

#[derive(Default)]
struct Tally {
    right: usize,
    wrong: Vec<String>,
    unanswered: Vec<String>,
}

/// Runs until dropped.
pub struct Applies(Arc<Mutex<Tally>>);

impl Applies {
    /// Waits until each sort of apply has been answered rightly once, and counts from there.
    pub fn start(workload: &Workload) -> Self {
        let good = workload.cluster(json!({}));
        let bad = workload.cluster(json!({"dnsServers": ["nonsense"]}));
        let cases = ["v1alpha2", "v1alpha1"].map(|version| {
            let api = json!({"apiVersion": format!("infrastructure.cluster.x-k8s.io/{version}")});
            [(merged(&good, api.clone()), true), (merged(&bad, api), false)]
        });
        let kube = workload.kube.dry_run();
        for (object, is_good) in cases.as_flattened() {
            wait_until("the webhooks", || {
                let reply = kube.create(object);
                if *is_good { reply.is_ok() } else { reply.mentions("dns-server-invalid") }
            });
        }

        let tally = Arc::new(Mutex::new(Tally::default()));
        let shared = Arc::downgrade(&tally);
        thread::spawn(move || {
            for (object, is_good) in cases.as_flattened().iter().cycle() {
                let reply = kube.create(object);
                let Some(tally) = shared.upgrade() else { return };
                let mut tally = tally.lock();
                match (reply.is_ok(), reply.code == 422) {
                    (false, false) => tally.unanswered.push(reply.to_string()),
                    (true, _) if *is_good => tally.right += 1,
                    (_, true) if !is_good && reply.mentions("dns-server-invalid") => tally.right += 1,
                    _ => tally.wrong.push(reply.to_string()),
                }
                drop(tally);
                thread::sleep(PACE);
            }
        });
        Self(tally)
    }

    /// Asserts that applies are being answered, and that none has been answered wrongly. Gives those that went
    /// unanswered since the last call.
    #[track_caller]
    pub fn assert_right(&self) -> Vec<String> {
        let target = self.0.lock().right + 8;
        wait_until("more applies to be answered", || self.0.lock().right >= target);
        let mut tally = self.0.lock();
        assert_eq!(tally.wrong, [""; 0]);
        std::mem::take(&mut tally.unanswered)
    }

    /// The same, and that none went unanswered.
    #[track_caller]
    pub fn assert_undisturbed(&self) {
        assert_eq!(self.assert_right(), [""; 0]);
    }
}
