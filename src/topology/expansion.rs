//! What a topology comes to, and where each value in it came from.

use std::sync::Arc;

use serde_json::Value;

use crate::api::FieldPath;
use crate::api::class::TemplateRef;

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
    /// Only ever a scalar.
    pub value: Option<Value>,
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

/// One change to an object, in the order in which they were made.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Write {
    pub pointer: String,
    pub patch: Option<Arc<str>>,
}

fn overlap(one: &str, other: &str) -> bool {
    below(one, other).or(below(other, one)).is_some()
}

/// The rest of `pointer`, if it is `outer` or lies in it.
fn below<'a>(pointer: &'a str, outer: &str) -> Option<&'a str> {
    pointer.strip_prefix(outer).filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

impl Generated {
    /// For a JSON pointer from the object's root, whether or not there is a value.
    pub fn origin(&self, pointer: &str) -> Origin {
        let last = self.writes.iter().rfind(|write| overlap(&write.pointer, pointer));
        Origin { patch: last.and_then(|write| write.patch.as_deref().map(String::from)), ..Origin::default() }
    }
}
