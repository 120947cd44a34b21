//! Status conditions, in Kubernetes' standard shape.

use k8s_openapi::jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Reason;
use super::schema::{keyed_by, require};
use crate::escape;

pub const READY: &str = "Ready";
pub const PAUSED: &str = "Paused";
pub const VALIDATED: &str = "Validated";

/// Well below the schema's limit, and enough for anything that a person will read.
const MAX_MESSAGE_CHARS: usize = 4096;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(transform = require(&["type", "status", "reason", "message", "lastTransitionTime"]))]
pub struct Condition {
    /// Which aspect of the object this is about.
    #[serde(rename = "type")]
    #[schemars(length(max = 316))]
    pub kind: String,
    /// Whether it holds.
    #[schemars(extend("enum" = ["True", "False", "Unknown"]))]
    pub status: String,
    /// Why, as one word for programs.
    #[schemars(length(min = 1, max = 1024))]
    pub reason: String,
    /// Why, and what to do about it, for people.
    #[schemars(length(max = 32768))]
    pub message: String,
    /// When `status` last changed.
    #[schemars(extend("format" = "date-time"))]
    pub last_transition_time: String,
    /// The `metadata.generation` that was judged.
    #[schemars(range(min = 0))]
    pub observed_generation: Option<i64>,
}

impl Condition {
    /// The message becomes one line, with its control characters escaped: it may quote users and Proxmox.
    pub fn new(kind: &str, holds: bool, reason: Reason, message: impl AsRef<str>) -> Condition {
        Condition::with_lines(kind, holds, reason, [message])
    }

    /// The same, for a message of several lines.
    pub fn with_lines(
        kind: &str,
        holds: bool,
        reason: Reason,
        lines: impl IntoIterator<Item: AsRef<str>>,
    ) -> Condition {
        let lines: Vec<_> = lines.into_iter().map(|line| escape::line(line.as_ref())).collect();
        Condition {
            kind: kind.to_owned(),
            status: if holds { "True" } else { "False" }.to_owned(),
            reason: reason.as_str().to_owned(),
            message: lines.join("\n").chars().take(MAX_MESSAGE_CHARS).collect(),
            ..Condition::default()
        }
    }

    /// Others may write any text there, so the field is no [`Reason`].
    pub fn has_reason(&self, reason: Reason) -> bool {
        self.reason == reason.as_str()
    }

    pub fn holds(&self) -> bool {
        self.status == "True"
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[schemars(transform = keyed_by("type"), extend("maxItems" = 32))]
pub struct Conditions(pub Vec<Condition>);

impl Conditions {
    pub fn get(&self, kind: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.kind == kind)
    }

    pub fn holds(&self, kind: &str) -> bool {
        self.get(kind).is_some_and(Condition::holds)
    }

    /// Adds or replaces a condition. Its time moves only with its status, so setting the same again changes nothing.
    pub fn set(&mut self, mut condition: Condition, generation: i64) {
        condition.observed_generation = Some(generation);
        condition.last_transition_time = match self.get(&condition.kind) {
            Some(old) if old.status == condition.status => old.last_transition_time.clone(),
            _ => now(),
        };
        self.insert(condition);
    }

    fn insert(&mut self, condition: Condition) {
        match self.0.iter_mut().find(|old| old.kind == condition.kind) {
            Some(old) => *old = condition,
            None => self.0.push(condition),
        }
    }

    pub fn remove(&mut self, kind: &str) {
        self.0.retain(|condition| condition.kind != kind);
    }

    /// These conditions, with the changes that turned `old` into `new`. What others have set since `old` stays.
    pub fn with_changes(&self, old: &Conditions, new: &Conditions) -> Conditions {
        let mut merged = self.clone();
        old.0.iter().filter(|it| new.get(&it.kind).is_none()).for_each(|it| merged.remove(&it.kind));
        new.0.iter().filter(|it| old.get(&it.kind) != Some(it)).for_each(|it| merged.insert(it.clone()));
        merged
    }
}

/// The present, as Kubernetes writes times.
pub fn now() -> String {
    format!("{:.0}", Timestamp::now())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_changes_are_applied_to_the_current_conditions() {
        let of = |all: &[(&str, bool)]| {
            Conditions(all.iter().map(|&(kind, holds)| Condition::new(kind, holds, Reason::Available, "")).collect())
        };
        let old = of(&[("WeChange", false), ("WeRemove", true), ("TheyChange", false), ("TheyRemove", true)]);
        let new = of(&[("WeChange", true), ("TheyChange", false), ("TheyRemove", true), ("WeAdd", true)]);
        let current = of(&[("WeChange", false), ("WeRemove", true), ("TheyChange", true), ("TheyAdd", true)]);
        let merged = of(&[("WeChange", true), ("TheyChange", true), ("TheyAdd", true), ("WeAdd", true)]);
        assert_eq!(current.with_changes(&old, &new), merged);
    }
}
