//! The walk that validates a decoded object: types, required fields, list keys, bounds and CEL rules.

use std::collections::HashMap;

use kube::core::cel;
use serde_json::{Map, Value};

use super::{Faults, Shape, Uniqueness, show};
use crate::check::path::Trail;

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Whole,
    /// Something inside is missing or was taken out, so a CEL rule on it would mislead.
    Damaged,
    /// The parent has to take it out.
    Unusable,
}

pub fn walk(shape: &Shape, value: &mut Value, trail: &Trail, faults: &mut Faults) -> State {
    if value.is_null() && shape.nullable {
        return State::Whole;
    }
    if !shape.of_type.fits(value) {
        let (message, hint) = shape.of_type.explain(value);
        faults.add(trail, message, hint);
        let Some(meant) = shape.of_type.convert(value) else {
            faults.give_up_on(trail);
            return State::Unusable;
        };
        *value = meant;
    }
    if !shape.bounds.check(value, trail, faults) {
        faults.give_up_on(trail);
        return State::Unusable;
    }
    let state = match value {
        Value::Object(fields) => map(shape, fields, trail, faults),
        Value::Array(items) => list(shape, items, trail, faults),
        _ => State::Whole,
    };
    if state == State::Whole && !faults.is_full() {
        cel_rules(shape, value, trail, faults);
    }
    state
}

fn map(shape: &Shape, fields: &mut Map<String, Value>, trail: &Trail, faults: &mut Faults) -> State {
    let mut state = State::Whole;
    for name in shape.required.iter().filter(|name| !fields.contains_key(*name)) {
        state = State::Damaged;
        let field = trail.key(name);
        // When it is there but misspelt, that has been said.
        if !faults.unusable.contains(&field.to_string()) {
            faults.add(&field, format!("`{name}` is required"), format!("add `{name}`"));
            faults.give_up_on(&field);
        }
    }
    fields.retain(|name, value| {
        let inner = shape.field(name).map_or(State::Whole, |inner| walk(inner, value, &trail.key(name), faults));
        if inner != State::Whole {
            state = State::Damaged;
        }
        inner != State::Unusable
    });
    state
}

fn list(shape: &Shape, items: &mut [Value], trail: &Trail, faults: &mut Faults) -> State {
    let Some(inner) = &shape.elements else { return State::Whole };
    let mut state = State::Whole;
    let mut first_with = HashMap::new();
    for (index, item) in items.iter_mut().enumerate() {
        let entry = trail.index(index);
        let item_state = walk(inner, item, &entry, faults);
        if item_state != State::Whole {
            state = State::Damaged;
        }
        if item_state == State::Unusable {
            *item = inner.of_type.placeholder();
            continue;
        }
        let (identity, key) = match &shape.uniqueness {
            Uniqueness::None => continue,
            Uniqueness::Whole => (item.to_string(), None),
            Uniqueness::ByKeys(keys) if keys.iter().any(|key| item.get(key).is_none()) => continue,
            Uniqueness::ByKeys(keys) => (keys.iter().map(|key| format!("{},", item[key])).collect(), keys.first()),
        };
        let first = *first_with.entry(identity).or_insert(index);
        match key {
            _ if first == index => {}
            None => faults.add(&entry, format!("{} repeats entry {first}", show(item)), "remove one of the two"),
            Some(key) => {
                let message = format!("entry {first} also has the {key} {}", show(&item[key]));
                faults.add(&entry.key(key), message, format!("give each entry a `{key}` of its own"));
            }
        }
    }
    state
}

fn cel_rules(shape: &Shape, value: &Value, trail: &Trail, faults: &mut Faults) {
    let Some((rules, compiled)) = &shape.rules else { return };
    let Err(errors) = cel::validate_compiled(compiled.get_or_init(|| cel::compile_schema(rules)), value, None) else {
        return;
    };
    for error in errors {
        let hint = format!("the schema requires {}", error.rule.split_whitespace().collect::<Vec<_>>().join(" "));
        let message = match value {
            Value::Object(_) | Value::Array(_) => error.message,
            scalar => format!("{}: {}", show(scalar), error.message),
        };
        let steps: Vec<_> = error.field_path.split('.').filter(|step| !step.is_empty()).collect();
        add_below(trail, &steps, message, hint, faults);
    }
}

fn add_below(trail: &Trail, steps: &[&str], message: String, hint: String, faults: &mut Faults) {
    match steps.split_first() {
        Some((step, rest)) => add_below(&trail.key(step), rest, message, hint, faults),
        None => faults.add(trail, message, hint),
    }
}
