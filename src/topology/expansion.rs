//! What a topology comes to, and where each value in it came from.

use std::sync::Arc;

use serde_json::Value;

use super::binding::Read;
use super::budget::Budget;
use super::pointer::{Op, below, overlap, segment};
use crate::api::class::TemplateRef;
use crate::api::json::{step, unescape};
use crate::api::{FieldPath, Segment};

const MAX_FAULTS: usize = 100;
/// An origin is sought after the expansion's budget has ended, so only among the last writes, and only by small values.
const MAX_TRACED: usize = 32;
const MAX_COMPARED: usize = 2048;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Expansion {
    pub objects: Vec<Generated>,
    pub faults: Vec<Fault>,
}

/// An index is one into the topology's `workers.machineDeployments`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    InfrastructureCluster,
    ControlPlane,
    ControlPlaneMachineTemplate,
    MachineDeployment(usize),
    MachineTemplate(usize),
    BootstrapTemplate(usize),
}

/// An object that Cluster API will make. Its name is stable, where Cluster API's is random.
#[derive(Clone, Debug, PartialEq)]
pub struct Generated {
    pub role: Role,
    pub object: Value,
    /// What it is made from. A MachineDeployment has no template.
    pub template: Option<TemplateRef>,
    /// False for a control plane whose template is not at hand, which holds only what the topology says.
    pub complete: bool,
    /// In order. Their pointers are in the template, of which some objects are only `spec.template`.
    pub(super) writes: Vec<Write>,
}

/// Why a generated object has the value that it has at some place. With neither field nor patch, the class says so.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Origin {
    /// In the Cluster, from its root: a variable's or override's `value` or a part of it, `replicas` and the like.
    pub field: Option<FieldPath>,
    /// The variable's name. With no field, the value is its default.
    pub variable: Option<String>,
    pub patch: Option<String>,
    /// False if something that could not be evaluated may change the value, or anything in it.
    pub certain: bool,
}

/// Something for which Cluster API refuses the Cluster, or never builds it.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    /// In the Cluster, from its root.
    pub field: FieldPath,
    pub message: String,
    pub hint: Option<String>,
    pub certain: bool,
}

/// The places in a template that its class may overwrite.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Overwritten {
    /// JSON pointers from the template's root.
    pub pointers: Vec<String>,
    /// The class has an external patch.
    pub anything: bool,
}

impl Overwritten {
    /// Whether a patch may write at this JSON pointer, above it or below it.
    pub fn touches(&self, pointer: &str) -> bool {
        self.anything || self.pointers.iter().any(|written| overlap(written, pointer))
    }
}

/// The first faults, each once, however many templates or MachineDeployments meet it.
#[derive(Default)]
pub(super) struct Faults(pub Vec<Fault>);

impl Faults {
    pub fn add(&mut self, fault: Fault) {
        if self.0.len() < MAX_FAULTS && !self.0.contains(&fault) {
            self.0.push(fault);
        }
    }
}

/// One change to an object.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Write {
    /// One that ends in `/-` changes a list's length, and none of the items that it has.
    pub pointer: String,
    pub patch: Option<Arc<str>>,
    pub cause: Cause,
    pub certain: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Cause {
    Class,
    /// The value of this field of the Cluster.
    Field(FieldPath),
    Copied(Read),
    Rendered(Vec<Read>),
}

impl Cause {
    pub fn reads(&self) -> &[Read] {
        match self {
            Cause::Class | Cause::Field(_) => &[],
            Cause::Copied(read) => std::slice::from_ref(read),
            Cause::Rendered(reads) => reads,
        }
    }
}

impl Write {
    pub fn doubt(pointer: &str) -> Write {
        Write { pointer: pointer.into(), patch: None, cause: Cause::Class, certain: false }
    }

    /// Follows its item when another is added to the list, or removed. False if its own is the one removed.
    pub fn shift(&mut self, list: &str, at: usize, op: Op) -> bool {
        let Some(rest) = below(&self.pointer, list).and_then(|rest| rest.strip_prefix('/')) else { return true };
        let (token, inner) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        match token.parse::<usize>() {
            Ok(index) if index == at && op == Op::Remove => return false,
            Ok(index) if index >= at => {
                let index = if op == Op::Remove { index - 1 } else { index.saturating_add(1) };
                self.pointer = format!("{list}/{index}{inner}");
            }
            _ => {}
        }
        true
    }
}

impl Role {
    /// Whether the object is its template's `spec.template`, rather than a copy of the whole.
    pub(super) fn is_instance(self) -> bool {
        matches!(self, Role::InfrastructureCluster | Role::ControlPlane)
    }

    /// A pointer in the object as one in its template.
    pub(super) fn in_template(self, pointer: &str) -> String {
        format!("{}{pointer}", if self.is_instance() { "/spec/template" } else { "" })
    }
}

impl Generated {
    /// For a JSON pointer from the object's root, whether or not there is a value.
    pub fn origin(&self, pointer: &str) -> Origin {
        let asked = self.role.in_template(pointer);
        let writes: Vec<&Write> = self.writes.iter().filter(|write| overlap(&write.pointer, &asked)).collect();
        // A write of the whole value hides those before it. One that only may have happened does not.
        let is_whole = |write: &&Write| below(&asked, &write.pointer).is_some();
        let whole = writes.iter().rposition(|it| is_whole(it) && (it.certain || !matches!(it.cause, Cause::Class)));
        let writes = &writes[whole.unwrap_or(0)..];
        let certain = writes.iter().all(|write| write.certain) && (self.complete || whole.is_some());
        let origins = writes[writes.len().saturating_sub(MAX_TRACED)..].iter().map(|write| {
            let inner = below(&asked, &write.pointer).unwrap_or_default();
            let (variable, field) = trace(&write.cause, inner, self.object.pointer(pointer));
            Origin { field, variable, patch: write.patch.as_deref().map(String::from), certain }
        });
        let best = origins.max_by_key(|it| (it.field.is_some(), it.variable.is_some(), it.patch.is_some()));
        best.unwrap_or(Origin { certain, ..Origin::default() })
    }
}

/// The variable and the field behind `value`, which is at the pointer `inner` in what was written.
fn trace(cause: &Cause, inner: &str, value: Option<&Value>) -> (Option<String>, Option<FieldPath>) {
    let tokens = inner.split('/').skip(1).map(unescape);
    match cause {
        Cause::Class => (None, None),
        Cause::Field(field) => (None, Some(tokens.fold(field.clone(), |field, token| field.with(segment(&token))))),
        Cause::Copied(read) => {
            let (mut path, mut part) = (read.path.clone(), read.value());
            for token in tokens {
                let index = token.parse().ok().filter(|_| part.is_some_and(Value::is_array));
                let next = index.map_or_else(|| segment(&token), Segment::Index);
                part = part.and_then(|part| step(part, &next));
                path = path.with(next);
            }
            (Some(read.variable.name.clone()), read.variable.field(path.segments()))
        }
        Cause::Rendered(reads) => {
            // Of all that a template read, what shows in the value is the likeliest cause.
            let text = value.and_then(plain);
            let likeness = |read: &Read| match (read.value().and_then(plain).filter(|own| !own.is_empty()), &text) {
                (Some(own), Some(text)) if own == *text => 3,
                (Some(own), Some(text)) if text.contains(&own) => 2,
                (Some(own), Some(text)) if own.contains(text) => 1,
                _ => 0,
            };
            let scores: Vec<_> = reads.iter().map(likeness).collect();
            let most = scores.iter().max();
            let likely: Vec<&Read> =
                reads.iter().zip(&scores).filter(|(_, score)| Some(*score) == most).map(|(read, _)| read).collect();
            let Some(first) = likely.iter().find(|read| read.field().is_some()).or(likely.first()) else {
                return (None, None);
            };
            let mut shared = first.path.segments();
            for other in likely.iter().filter(|read| read.variable.name == first.variable.name) {
                shared = &shared[..shared.iter().zip(other.path.segments()).take_while(|(a, b)| a == b).count()];
            }
            (Some(first.variable.name.clone()), first.variable.field(shared))
        }
    }
}

/// None for a value that is too large to compare.
fn plain(value: &Value) -> Option<String> {
    Budget::of(MAX_COMPARED).walk(value).ok()?;
    Some(value.as_str().map_or_else(|| value.to_string(), String::from))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_small_values_are_compared() {
        assert_eq!(plain(&json!({"a": [1]})).unwrap(), r#"{"a":[1]}"#);
        assert_eq!(plain(&json!({"a": "v".repeat(MAX_COMPARED)})), None);
        assert_eq!(plain(&json!(vec![0; MAX_COMPARED])), None);
    }
}
