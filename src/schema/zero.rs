//! What passing through a webhook's Go types does to an object: a required field comes back with its zero value, and an
//! optional one that was empty does not come back.

use serde_json::{Value, json};

use super::errors::FieldErrors;
use super::path::PathRef;
use super::shape::SchemaNode;
use super::types::Type;
use super::validate;

/// Does so only where it mends an error, so that what stays wrong is reported as it was written.
pub(super) fn mend(shape: &SchemaNode, value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|name, field| {
                let Some(inner) = shape.field(name) else { return true };
                mend(inner, field);
                let is_empty = inner.of_type.fits(field) && [json!(""), json!([]), json!({})].contains(field);
                !is_empty || shape.required.contains(name) || is_valid(inner, field)
            });
            for name in &shape.required {
                if let Some(zero) = shape.field(name).filter(|_| !fields.contains_key(name)).and_then(valid_zero) {
                    fields.insert(name.clone(), zero);
                }
            }
        }
        Value::Array(items) => {
            shape.elements.iter().for_each(|inner| items.iter_mut().for_each(|item| mend(inner, item)));
        }
        _ => {}
    }
}

/// Go's empty list is null, which no schema takes.
fn valid_zero(shape: &SchemaNode) -> Option<Value> {
    let mut zero = Some(shape.of_type).filter(|it| *it != Type::Array)?.placeholder();
    mend(shape, &mut zero);
    is_valid(shape, &zero).then_some(zero)
}

fn is_valid(shape: &SchemaNode, value: &Value) -> bool {
    let mut errors = FieldErrors::default();
    validate::walk(shape, &mut value.clone(), &PathRef::Root, &mut errors);
    errors.found.is_empty()
}
