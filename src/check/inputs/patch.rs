//! Which fields of which objects a kustomize patch writes.

use serde_json::Value;

use crate::api::json::unescape;
use crate::api::{FieldPath, Segment};

/// In a path, whichever entry of a list.
const ANY: &str = "*";

/// An empty kind or name stands for any.
pub struct PatchedField {
    kind: String,
    name: String,
    /// The keys and indexes on the way to it.
    path: Vec<String>,
}

impl PatchedField {
    fn new(target: &Value, path: impl Iterator<Item = String>) -> Self {
        // A target's kind and name are regular expressions.
        let is_plain = |text: &&str| text.chars().all(|it| it.is_ascii_alphanumeric() || ".-".contains(it));
        let plain = |value: &Value| value.as_str().filter(is_plain).unwrap_or_default().to_owned();
        let name = target.get("name").unwrap_or(&target["metadata"]["name"]);
        Self { kind: plain(&target["kind"]), name: plain(name), path: path.filter(|step| !step.is_empty()).collect() }
    }

    /// Whether it is this field, lies inside it or holds it. `names` are all that the object has had so far.
    pub fn concerns(&self, kind: &str, names: &[String], field: &FieldPath) -> bool {
        let is_same = |(written, segment): (&String, &Segment)| match segment {
            _ if written == ANY => true,
            Segment::Index(index) => written.parse() == Ok(*index),
            named => named.name() == Some(written.as_str()),
        };
        (self.kind.is_empty() || self.kind == kind)
            && (self.name.is_empty() || names.contains(&self.name))
            && !field.segments().is_empty()
            && self.path.iter().zip(field.segments()).all(is_same)
    }
}

/// Adding or removing an entry moves the others, unless it is added at the end. A negative index may be any.
fn path_of_operation(operation: &Value) -> Option<Vec<String>> {
    let mut path: Vec<_> = operation["path"].as_str()?.split('/').map(unescape).collect();
    let moving = (operation["op"] != "replace").then_some(path.len() - 1);
    for (depth, step) in path.iter_mut().enumerate() {
        if step.parse::<isize>().is_ok_and(|index| index < 0 || moving == Some(depth)) {
            *step = ANY.into();
        }
    }
    Some(path)
}

/// Of one document of a patch: a JSON patch, or one to merge. Without a target, the latter names its own.
pub fn fields_of_patch(patch: &Value, target: Option<&Value>) -> Vec<PatchedField> {
    let target = target.unwrap_or(patch);
    if let Value::Array(operations) = patch {
        let paths = operations.iter().filter(|it| it["op"] != "test").filter_map(path_of_operation);
        return paths.map(|path| PatchedField::new(target, path.into_iter())).collect();
    }
    let mut paths = Vec::new();
    leaves(&patch["spec"], vec!["spec".into()], &mut paths);
    let paths = paths.into_iter().filter(|path| path.len() > 1);
    paths.map(|path| PatchedField::new(target, path.into_iter())).collect()
}

/// A list is a leaf: in a custom resource, kustomize replaces it whole.
fn leaves(value: &Value, path: Vec<String>, paths: &mut Vec<Vec<String>>) {
    let Value::Object(fields) = value else { return paths.push(path) };
    for (name, field) in fields {
        leaves(field, [&path[..], std::slice::from_ref(name)].concat(), paths);
    }
}

/// Of an entry of `replacements`.
pub fn fields_of_replacement(replacement: &Value) -> impl Iterator<Item = PatchedField> {
    replacement["targets"].as_array().into_iter().flatten().flat_map(|target| {
        let paths = target["fieldPaths"].as_array().into_iter().flatten().filter_map(Value::as_str);
        paths.map(|path| PatchedField::new(&target["select"], steps_of_replacement(path)))
    })
}

/// `[name=a.b]` picks an entry by its content, and may hold dots.
fn steps_of_replacement(path: &str) -> impl Iterator<Item = String> {
    let mut in_brackets = false;
    path.split('.').filter_map(move |step| {
        let (goes_on, opens) = (in_brackets, step.starts_with('['));
        in_brackets = (goes_on || opens) && !step.ends_with(']');
        (!goes_on).then(|| if opens { ANY } else { step }.to_owned())
    })
}
