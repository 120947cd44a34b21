//! While a cluster is being applied, its references miss. Only one that stays broken is reported.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::api::{AnyObject, Condition, Key, Kind};
use crate::rules::{Finding, REFERENCE_BROKEN};

const GRACE: Duration = Duration::from_secs(10);

/// For each audited object, when each of its broken references was first seen.
#[derive(Default)]
pub struct BrokenReferences(Mutex<HashMap<(Kind, Key), HashMap<String, Instant>>>);

impl BrokenReferences {
    /// Takes out the findings that are too new, and tells when the first of them is due. One that `stored` shows is old,
    /// so that a restart changes no condition.
    pub fn withhold(
        &self,
        object: &AnyObject,
        findings: &mut Vec<Finding>,
        stored: Option<&Condition>,
    ) -> Option<Instant> {
        let (id, now) = ((object.kind(), object.meta().key()), Instant::now());
        let mut all = self.0.lock();
        let before = all.remove(&id).unwrap_or_default();
        let (mut seen, mut due) = (HashMap::new(), None::<Instant>);
        findings.retain(|finding| {
            if finding.rule.name != REFERENCE_BROKEN.name
                || stored.is_some_and(|it| it.message.contains(&finding.message))
            {
                return true;
            }
            let since = *seen.entry(finding.value.clone()).or_insert(*before.get(&finding.value).unwrap_or(&now));
            let is_due = since + GRACE <= now;
            if !is_due {
                due = Some(due.map_or(since + GRACE, |first| first.min(since + GRACE)));
            }
            is_due
        });
        if !seen.is_empty() {
            all.insert(id, seen);
        }
        due
    }

    pub fn forget(&self, kind: Kind, key: &Key) {
        self.0.lock().remove(&(kind, key.clone()));
    }
}
