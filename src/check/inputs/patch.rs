//! Which fields of which objects a kustomize patch writes.

use serde_json::Value;

use crate::api::Segment;
use crate::check::report::Diagnostic;

/// An empty kind or name stands for any.
pub struct PatchedField {
    kind: String,
    name: String,
    /// The names on the way to it. A list's entries are not told apart, since a patch may move them.
    path: Vec<String>,
}

impl PatchedField {
    fn new(target: &Value, path: impl Iterator<Item = String>) -> Self {
        // A target's kind and name are regular expressions.
        let is_plain = |text: &&str| text.chars().all(|it| it.is_ascii_alphanumeric() || ".-".contains(it));
        let plain = |value: &Value| value.as_str().filter(is_plain).unwrap_or_default().to_owned();
        let name = target.get("name").unwrap_or(&target["metadata"]["name"]);
        let is_entry = |step: &String| step.starts_with('[') || step.chars().all(|it| "0123456789-*".contains(it));
        Self { kind: plain(&target["kind"]), name: plain(name), path: path.filter(|step| !is_entry(step)).collect() }
    }

    /// Whether it is the finding's field, lies inside that or holds it.
    pub fn concerns(&self, finding: &Diagnostic) -> bool {
        let field = finding.field.segments().iter().filter_map(Segment::name);
        (self.kind.is_empty() || self.kind == finding.kind)
            // A base may have given the name a prefix or a suffix.
            && (self.name.is_empty() || self.name.contains(&finding.name))
            && !finding.field.segments().is_empty()
            && self.path.iter().zip(field).all(|(written, at_fault)| written == at_fault)
    }
}

/// Of one document of a patch: a JSON patch, or one to merge. Without a target, the latter names its own.
pub fn fields_of_patch(patch: &Value, target: Option<&Value>) -> Vec<PatchedField> {
    let target = target.unwrap_or(patch);
    if let Value::Array(operations) = patch {
        let pointers = operations.iter().filter(|it| it["op"] != "test").filter_map(|it| it["path"].as_str());
        let unescape = |step: &str| step.replace("~1", "/").replace("~0", "~");
        return pointers.map(|pointer| PatchedField::new(target, pointer.split('/').map(unescape))).collect();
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
        paths.map(|path| PatchedField::new(&target["select"], path.split('.').map(str::to_owned)))
    })
}
