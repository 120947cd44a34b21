//! What a rule reports.

use std::fmt::{self, Display};

use super::Rule;
use crate::api::{FieldPath, Key, Kind, Segment};
use crate::definition::Origin;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Level {
    Deny,
    Warn,
}

impl Level {
    pub fn as_str(self) -> &'static str {
        if self == Level::Deny { "deny" } else { "warn" }
    }
}

#[derive(Clone)]
pub struct Finding {
    pub rule: &'static Rule,
    pub level: Level,
    /// From the object's root, in v1alpha2's spelling.
    pub field: FieldPath,
    /// What is at fault. With the rule, it tells a new fault from one that the old object had.
    pub value: String,
    /// What is wrong, without a full stop. It never names an object of another namespace: that is for `related`.
    pub message: String,
    /// What to do, without a full stop.
    pub hint: String,
    /// The other end of a conflict.
    pub related: Option<Origin>,
    /// For a fault between objects, until it is [aimed](Finding::aimed_at) at one: their fields, the likeliest culprit first.
    pub origins: Vec<Origin>,
    /// Whether the rule lowered it to a warning, which the configuration cannot raise.
    pub(super) softened: bool,
}

impl Finding {
    pub fn hint(&mut self, hint: impl Into<String>) -> &mut Finding {
        self.hint = hint.into();
        self
    }

    pub fn related(&mut self, kind: Kind, key: &Key, field: impl Into<FieldPath>) -> &mut Finding {
        self.related = Some(Origin { kind, key: key.clone(), field: field.into() });
        self
    }

    /// A fault between objects, as a finding on the one at this place in its origins.
    pub fn aimed_at(mut self, index: usize) -> Finding {
        let mut origins = std::mem::take(&mut self.origins);
        let own = origins.remove(index);
        let other = origins.into_iter().find(|it| (it.kind, &it.key) != (own.kind, &own.key));
        Finding { field: own.field, related: other, ..self }
    }

    /// The same, on a Cluster that has no part in the fault but to refer to the objects.
    pub(super) fn aimed_at_cluster(mut self) -> Finding {
        let related = std::mem::take(&mut self.origins).into_iter().next();
        Finding { field: "spec".into(), related, ..self }
    }

    /// A finding on another object, as the audit shows it on that object's ProxmoxCluster.
    pub(super) fn relayed_from(self, kind: Kind, name: &str) -> Finding {
        let place = Segment::Text(format!("{kind} {} {}", name.escape_debug(), self.field));
        Finding { field: FieldPath::default().with(place), level: Level::Warn, ..self }
    }

    /// Makes it a warning if the fault is not certain, whatever level the rule is given.
    pub fn warn_if(&mut self, uncertain: bool) -> &mut Finding {
        if uncertain {
            (self.level, self.softened) = (Level::Warn, true);
        }
        self
    }

    pub fn denies(&self) -> bool {
        self.level == Level::Deny
    }

    /// The message, with the other object's name if it may be told.
    pub fn full_message(&self) -> String {
        match &self.related {
            Some(Origin { kind, key, .. }) => format!("{} ({kind} {})", self.message, key.to_string().escape_debug()),
            None => self.message.clone(),
        }
    }
}

/// One line, without the field.
impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}] {}", self.rule.name, self.full_message())?;
        if self.hint.is_empty() { Ok(()) } else { write!(f, ". Fix: {}", self.hint) }
    }
}

impl fmt::Debug for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}: {self}", self.level.as_str(), self.field)
    }
}

/// Collects what one rule finds.
pub struct Reporter<'a> {
    pub(super) rule: &'static Rule,
    pub(super) kind: Kind,
    pub(super) findings: &'a mut Vec<Finding>,
}

impl Reporter<'_> {
    /// Reports a fault at the rule's level. `field` lies below the spec, which for a template is `spec.template.spec`.
    /// Put users' text in the message through [`super::text::quoted`].
    pub fn fault(
        &mut self,
        field: impl Into<FieldPath>,
        value: impl Display,
        message: impl Into<String>,
    ) -> &mut Finding {
        self.fault_from_root(FieldPath::from(self.kind.spec_path()).join(field), value, message)
    }

    /// Reports a fault between the objects of a definition. The message must make sense at each of the origins.
    pub fn fault_between(
        &mut self,
        origins: impl IntoIterator<Item = Origin>,
        value: impl Display,
        message: impl Into<String>,
    ) -> &mut Finding {
        let finding = self.fault_from_root(FieldPath::default(), value, message);
        finding.origins.extend(origins);
        finding
    }

    /// Like [`Self::fault`], for a field that is given from the object's root.
    pub fn fault_from_root(
        &mut self,
        field: FieldPath,
        value: impl Display,
        message: impl Into<String>,
    ) -> &mut Finding {
        self.findings.push_mut(Finding {
            rule: self.rule,
            level: self.rule.level,
            field,
            value: value.to_string(),
            message: message.into(),
            hint: String::new(),
            related: None,
            origins: Vec::new(),
            softened: false,
        })
    }
}
