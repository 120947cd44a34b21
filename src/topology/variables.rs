//! A Cluster's variables and overrides, defaulted and checked as Cluster API's webhook does.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value;

use super::binding::Binding;
use super::budget::Budget;
use super::class::ParsedClass;
use super::error::Result;
use super::expansion::{Fault, Faults};
use super::schema::{Schema, hint};
use crate::api::class::Variable;
use crate::api::{FieldPath, field};
use crate::text::quoted;

#[derive(Clone, Default)]
pub struct Variables<'c> {
    pub bound: BTreeMap<&'c str, Arc<Binding>>,
    /// Those that must be there and are not. That is reported once, and not again for each patch that needs them.
    pub lacking: Arc<BTreeSet<&'c str>>,
}

impl<'c> Variables<'c> {
    /// Those of the whole cluster, where a variable that is not set takes its default.
    pub fn of_cluster(
        class: &'c ParsedClass,
        given: &[Variable],
        faults: &mut Faults,
        budget: &mut Budget,
    ) -> Result<Self> {
        let list = field!(spec.topology.variables);
        let mut bound = Variables::default().overridden(class, given, &list, faults, budget)?.bound;
        let mut lacking = BTreeSet::new();
        for (name, definition) in &class.variables {
            if bound.contains_key(name.as_str()) {
                continue;
            } else if definition.schema.default_value().is_some() {
                bound.insert(name, bind(name, &definition.schema, None, faults, budget)?);
            } else if definition.required {
                lacking.insert(name.as_str());
                let message = format!("the class requires the variable {}", quoted(name));
                let hint = format!("add an entry with the name {} and its value", quoted(name));
                faults.add(Fault { field: list.clone(), message, hint: Some(hint), certain: true });
            }
        }
        Ok(Variables { bound, lacking: lacking.into() })
    }

    /// An override replaces a variable whole. `list` is the field that holds `given`.
    pub fn overridden(
        &self,
        class: &'c ParsedClass,
        given: &[Variable],
        list: &FieldPath,
        faults: &mut Faults,
        budget: &mut Budget,
    ) -> Result<Self> {
        budget.steps(self.bound.len() + 8 * given.len())?;
        let (mut variables, mut seen) = (self.clone(), BTreeSet::new());
        for (index, Variable { name, value }) in given.iter().enumerate() {
            let entry = list.clone().index(index);
            let (message, hint) = match class.variables.get_key_value(name) {
                Some((name, definition)) if seen.insert(name) => {
                    let written = (entry.child("value"), budget.copy(&value.0)?);
                    variables.bound.insert(name, bind(name, &definition.schema, Some(written), faults, budget)?);
                    continue;
                }
                // Older releases let a name be set once for each extension that defines it.
                _ if class.discovers_variables => continue,
                Some(_) => (format!("the variable {} is set twice", quoted(name)), Some("remove one".into())),
                None => (
                    format!("the class has no variable {}", quoted(name)),
                    hint(name, class.variables.keys().map(String::as_str), budget)?,
                ),
            };
            faults.add(Fault { field: entry.child("name"), message, hint, certain: true });
        }
        Ok(variables)
    }
}

fn bind(
    name: &str,
    schema: &Schema,
    written: Option<(FieldPath, Value)>,
    faults: &mut Faults,
    budget: &mut Budget,
) -> Result<Arc<Binding>> {
    let mut value = written.as_ref().map_or(Value::Null, |(_, value)| value.clone());
    schema.fill(&mut value, budget)?;
    // Cluster API has held the class's own defaults to their schemas.
    let found = if written.is_some() { schema.check(&value, budget)? } else { Vec::new() };
    let binding = Binding { name: name.into(), value, written, is_suspect: !found.is_empty() };
    for fault in found {
        let Some(field) = binding.field(fault.field.segments()) else { continue };
        let subject = match fault.field.segments() {
            [] => format!("the variable {}", quoted(name)),
            _ => format!("{} in the variable {}", quoted(&fault.field.to_string()), quoted(name)),
        };
        faults.add(Fault { field, message: format!("{subject} {}", fault.message), ..fault });
    }
    Ok(binding.into())
}
