//! The files that were left unchecked, and what to do about those that hold Proxmox objects.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Serialize, Serializer};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SkipReason {
    ChartTemplate,
    /// Of Jinja, ytt or the like.
    Template,
    Patch,
    /// It names no Cluster API group, and does not parse or holds no Kubernetes object.
    Unrelated,
    /// A folder counts as one.
    Ignored,
}

impl SkipReason {
    fn counted(self, count: usize) -> String {
        let (one, many) = match self {
            SkipReason::ChartTemplate => ("chart template", "chart templates"),
            SkipReason::Template => ("template", "templates"),
            SkipReason::Patch => ("kustomize patch", "kustomize patches"),
            SkipReason::Unrelated => ("unrelated file", "unrelated files"),
            SkipReason::Ignored => ("ignored path", "ignored paths"),
        };
        format!("{count} {}", if count == 1 { one } else { many })
    }
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct PassedOver {
    #[serde(rename = "passedOver", serialize_with = "serialize_total", skip_serializing_if = "BTreeMap::is_empty")]
    counts: BTreeMap<SkipReason, usize>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub notes: BTreeSet<String>,
}

fn serialize_total<S: Serializer>(counts: &BTreeMap<SkipReason, usize>, serializer: S) -> Result<S::Ok, S::Error> {
    counts.values().sum::<usize>().serialize(serializer)
}

impl PassedOver {
    pub fn count(&mut self, reason: SkipReason) {
        *self.counts.entry(reason).or_default() += 1;
    }

    /// A sentence for the summary.
    pub(super) fn summary(&self) -> Option<String> {
        let parts: Vec<_> = self.counts.iter().map(|(reason, count)| reason.counted(*count)).collect();
        (!parts.is_empty()).then(|| format!("Passed over {}.", parts.join(", ")))
    }
}
