//! A variable with its value, and the way back from a part of that value to the Cluster.

use std::sync::Arc;

use serde_json::Value;

use crate::api::json::step;
use crate::api::{FieldPath, Segment};

#[derive(Debug, PartialEq)]
pub struct Binding {
    pub name: String,
    /// With its defaults.
    pub value: Value,
    /// The field of its `value` in the Cluster, and what that holds. None for a default.
    pub written: Option<(FieldPath, Value)>,
    /// It breaks its schema.
    pub is_suspect: bool,
}

/// A part of a variable that a patch asked for.
#[derive(Clone, Debug, PartialEq)]
pub struct Read {
    pub variable: Arc<Binding>,
    pub path: FieldPath,
}

impl Binding {
    /// The field that holds this part, or would if it were set. None if the part is a default.
    pub fn field(&self, path: &[Segment]) -> Option<FieldPath> {
        let (field, written) = self.written.as_ref()?;
        let (as_written, with_defaults) = (reach(written, path), reach(&self.value, path));
        (as_written == with_defaults).then(|| field.clone().join(&path[..as_written]))
    }
}

/// How many of the segments lead to something.
fn reach(value: &Value, path: &[Segment]) -> usize {
    path.iter().scan(value, |value, segment| step(value, segment).map(|inner| *value = inner)).count()
}

impl Read {
    pub fn value(&self) -> Option<&Value> {
        self.path.segments().iter().try_fold(&self.variable.value, step)
    }

    pub fn field(&self) -> Option<FieldPath> {
        self.variable.field(self.path.segments())
    }
}
