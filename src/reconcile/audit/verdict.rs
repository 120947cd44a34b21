//! The audit's result on one object, and which results have been reported.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use parking_lot::Mutex;

use crate::api::{AnyObject, Condition, Key, Kind, Reason, VALIDATED};
use crate::rules::{Finding, Scope};
use crate::runtime::metrics::AuditFinding;

pub struct Verdict {
    findings: Vec<Finding>,
    condition: Condition,
}

impl Verdict {
    pub fn new(findings: Vec<Finding>) -> Verdict {
        let denied = findings.iter().any(Finding::denies);
        let reason = match (denied, findings.is_empty()) {
            (true, _) => Reason::Invalid,
            (false, false) => Reason::ValidWithWarnings,
            (false, true) => Reason::Valid,
        };
        let condition = Condition::with_lines(VALIDATED, !denied, reason, findings.iter().map(line));
        Verdict { findings, condition }
    }

    pub fn condition(&self) -> Condition {
        self.condition.clone()
    }

    pub fn is_clean(&self) -> bool {
        self.findings.is_empty()
    }

    /// The first denial, as a line for a condition. It holds back an object that has not been built yet.
    pub fn denial(&self) -> Option<String> {
        self.findings.iter().find(|finding| finding.denies()).map(line)
    }

    /// The first denial by a rule that guards access, which holds back any object.
    pub fn access_denial(&self) -> Option<String> {
        self.findings.iter().find(|finding| finding.denies() && finding.rule.scope == Scope::Access).map(line)
    }
}

fn line(finding: &Finding) -> String {
    format!("{}: {finding}", finding.field)
}

/// Has an entry only for objects with findings.
#[derive(Default)]
pub struct ReportedVerdicts(Mutex<HashMap<(Kind, Key), Reported>>);

struct Reported {
    digest: u64,
    _counted: Vec<AuditFinding>,
}

impl ReportedVerdicts {
    /// Records a verdict, and tells whether it differs from the one that was last reported.
    pub fn record(&self, object: &AnyObject, verdict: &Verdict, stored: Option<&Condition>) -> bool {
        let digest = |condition: &Condition| {
            let mut hasher = DefaultHasher::new();
            (&object.meta().uid, &condition.reason, &condition.message).hash(&mut hasher);
            (!condition.has_reason(Reason::Valid)).then(|| hasher.finish())
        };
        let (id, now) = ((object.kind(), object.meta().key()), digest(&verdict.condition));
        let mut reported_verdicts = self.0.lock();
        let before = match now {
            None => reported_verdicts.remove(&id),
            Some(digest) => {
                let counted = verdict.findings.iter().map(|it| AuditFinding::new(it.rule.name, it.level.as_str()));
                reported_verdicts.insert(id, Reported { digest, _counted: counted.collect() })
            }
        };
        now != before.map(|reported| reported.digest).or_else(|| digest(stored?))
    }

    pub fn forget(&self, kind: Kind, key: &Key) {
        self.0.lock().remove(&(kind, key.clone()));
    }
}
