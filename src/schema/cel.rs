//! A node's CEL rules. One that our interpreter cannot evaluate as the API server's would is passed over.

use std::sync::OnceLock;

use kube::core::cel::{self, CompiledSchema, ErrorKind};
use serde_json::{Value, json};

use super::errors::{FieldErrors, show};
use super::path::PathRef;

const LONGEST_RULE: usize = 4096;
/// The API server bounds a rule's cost, and our interpreter does not. Each of these may multiply it by the value's size.
const LOOPS: [&str; 7] = [".all(", ".exists(", ".exists_one(", ".filter(", ".map(", ".replace(", ".range("];
const MOST_STEPS: usize = 10_000_000;

pub struct CelRules {
    schema: Value,
    compiled: OnceLock<CompiledSchema>,
    /// The most that one rule has.
    loops: u32,
}

impl CelRules {
    pub fn new(schema: &Value) -> Option<Self> {
        let text = |rule: &Value| rule["rule"].as_str().unwrap_or_default().to_owned();
        let all = schema["x-kubernetes-validations"].as_array()?.iter();
        // A rule about the old value is for updates, and a computed message could quote a secret.
        let usable = all.filter(|rule| text(rule).len() <= LONGEST_RULE && !text(rule).contains("oldSelf"));
        let rules: Vec<_> = usable
            .map(|rule| json!({"rule": rule["rule"], "message": rule["message"], "fieldPath": rule["fieldPath"]}))
            .collect();
        let loops = |rule: &Value| LOOPS.iter().map(|call| text(rule).matches(call).count() as u32).sum();
        let loops = rules.iter().map(loops).max()?;
        Some(Self { schema: json!({"x-kubernetes-validations": rules}), compiled: OnceLock::new(), loops })
    }

    pub fn check(&self, value: &Value, path: &PathRef, errors: &mut FieldErrors) {
        if self.loops > 1 && longest_list(value).max(2).saturating_pow(self.loops) > MOST_STEPS {
            return;
        }
        let compiled = self.compiled.get_or_init(|| cel::compile_schema(&self.schema));
        let Err(broken) = cel::validate_compiled(compiled, value, None) else { return };
        for error in broken.into_iter().filter(|error| error.kind == ErrorKind::ValidationFailure) {
            // Our interpreter counts a string's bytes, and the API server its characters.
            if error.rule.contains("size(") && !value.to_string().is_ascii() {
                continue;
            }
            let steps: Vec<_> = error.field_path.split('.').filter(|step| !step.is_empty()).take(32).collect();
            let hint = match steps.last().filter(|name| error.rule.starts_with(&format!("has(self.{name}) ||"))) {
                Some(name) => format!("add {name}"),
                None => format!("the schema requires {}", error.rule.split_whitespace().collect::<Vec<_>>().join(" ")),
            };
            let message = match value {
                Value::Object(_) | Value::Array(_) => error.message,
                scalar => format!("{}: {}", show(scalar), error.message),
            };
            add_below(path, &steps, message, hint, errors);
        }
    }
}

/// A map counts as the list of its keys.
fn longest_list(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.iter().map(longest_list).fold(items.len(), usize::max),
        Value::Object(fields) => fields.values().map(longest_list).fold(fields.len(), usize::max),
        _ => 0,
    }
}

fn add_below(path: &PathRef, steps: &[&str], message: String, hint: String, errors: &mut FieldErrors) {
    match steps.split_first() {
        Some((step, rest)) => add_below(&path.key(step), rest, message, hint, errors),
        None => errors.add(path, message, hint),
    }
}
