//! What a rule reports.

use std::fmt::{self, Display};

use super::Rule;
use crate::api::{FieldPath, Key, Kind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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
    pub related: Option<Related>,
    /// Whether the rule lowered it to a warning, which the configuration cannot raise.
    pub(super) softened: bool,
}

/// The other end of a conflict.
#[derive(Clone, Debug, PartialEq)]
pub struct Related {
    pub kind: Kind,
    pub key: Key,
    /// From that object's root, in v1alpha2's spelling.
    pub field: FieldPath,
}

impl Finding {
    pub fn hint(&mut self, hint: impl Into<String>) -> &mut Finding {
        self.hint = hint.into();
        self
    }

    pub fn related(&mut self, kind: Kind, key: &Key, field: impl Into<FieldPath>) -> &mut Finding {
        self.related = Some(Related { kind, key: key.clone(), field: field.into() });
        self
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
            Some(Related { kind, key, .. }) => format!("{} ({kind} {})", self.message, key.to_string().escape_debug()),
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
            softened: false,
        })
    }
}
