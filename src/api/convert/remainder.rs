//! What a plain conversion loses, as edits that give it back.
//!
//! Each edit applies only while the fields that it replaces are as they were, so a change made through the other version
//! wins. Lists of named items are entered by name, so removing one NIC does not shift another's fields.
//!
//! This is stored in an annotation. Later releases must go on reading it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::edit::{Fields, fields_at};

/// Fields that say one thing between them, and so are restored together or not at all.
const PAIRS: [[&str; 2]; 2] = [["target", "allowedNodes"], ["ipv4PoolRef", "ipv6PoolRef"]];
/// The lists whose items are told apart by `name`.
const NAMED_LISTS: [&str; 3] = ["networkDevices", "additionalDevices", "vrfs"];
/// The API server lets a conversion change nothing else.
const ROOTS: [&str; 2] = ["spec", "status"];
/// How many runs of edits are tried on one root. It bounds the work that a forged annotation can cause.
const MOST_TRIALS: usize = 32;

#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Remainder {
    #[serde(rename = "v1")]
    edits: Vec<Edit>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default)]
struct Edit {
    /// The way to an object or a named list: field names, and the names of list items.
    at: Vec<String>,
    /// For each field, what the plain conversion gives and what it should be. Null is absent.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    swap: BTreeMap<String, (Value, Value)>,
    /// The order of a named list.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    order: Vec<String>,
}

impl Edit {
    fn is_within(&self, root: &str) -> bool {
        self.at.first().map_or_else(|| self.swap.keys().eq([root]), |first| first == root)
    }

    fn apply(&self, object: &mut Value) {
        match self.at.iter().try_fold(object, |value, step| descend(value, step)) {
            Some(Value::Array(list)) => {
                let places: BTreeMap<&str, usize> = self.order.iter().map(String::as_str).zip(0..).collect();
                let place = |item: &Value| places.get(item["name"].as_str()?).copied();
                list.sort_by_cached_key(|item| place(item).unwrap_or(usize::MAX));
            }
            Some(Value::Object(fields))
                if self.swap.iter().all(|(key, (from, _))| fields.get(key).unwrap_or(&Value::Null) == from) =>
            {
                for (key, (_, to)) in &self.swap {
                    if to.is_null() {
                        fields.remove(key)
                    } else {
                        fields.insert(key.clone(), to.clone())
                    };
                }
            }
            _ => {}
        }
    }
}

impl Remainder {
    /// The edits that turn `plain` into `wanted`.
    pub fn between(plain: &Value, wanted: &Value) -> Remainder {
        let mut remainder = Remainder::default();
        if let (Value::Object(plain), Value::Object(wanted)) = (plain, wanted) {
            remainder.compare(&mut Vec::new(), plain, wanted);
        }
        remainder
    }

    fn compare(&mut self, at: &mut Vec<String>, plain: &Fields, wanted: &Fields) {
        let both = |key: &str| (plain.get(key).unwrap_or(&Value::Null), wanted.get(key).unwrap_or(&Value::Null));
        let mut done = BTreeSet::new();
        for key in plain.keys().chain(wanted.keys()).map(String::as_str).collect::<BTreeSet<_>>() {
            let (from, to) = both(key);
            if from == to || done.contains(key) || (at.is_empty() && !ROOTS.contains(&key)) {
                continue;
            }
            let pair = PAIRS.iter().find(|pair| pair.contains(&key));
            at.push(key.to_owned());
            let entered = pair.is_none() && self.enter(at, from, to);
            at.pop();
            if !entered {
                let keys = pair.map_or(vec![key], |pair| pair.to_vec());
                let swap = keys.iter().map(|key| ((*key).to_owned(), (both(key).0.clone(), both(key).1.clone())));
                self.edits.push(Edit { at: at.clone(), swap: swap.collect(), ..Edit::default() });
                done.extend(keys);
            }
        }
    }

    /// Compares two values part by part, if they have parts in common.
    fn enter(&mut self, at: &mut Vec<String>, plain: &Value, wanted: &Value) -> bool {
        if let (Value::Object(plain), Value::Object(wanted)) = (plain, wanted) {
            self.compare(at, plain, wanted);
            return true;
        }
        if !at.last().is_some_and(|key| NAMED_LISTS.contains(&key.as_str())) {
            return false;
        }
        let (Some((plain_order, plain)), Some((order, wanted))) = (by_name(plain), by_name(wanted)) else {
            return false;
        };
        if !plain.keys().eq(wanted.keys()) {
            return false;
        }
        for ((name, plain), wanted) in plain.into_iter().zip(wanted.into_values()) {
            at.push(name.to_owned());
            self.compare(at, plain, wanted);
            at.pop();
        }
        if plain_order != order {
            self.edits.push(Edit { at: at.clone(), order, ..Edit::default() });
        }
        true
    }

    /// Applies the edits that leave an object's `meaning` as it is. That is asked of an object with one root only, and is
    /// none for one that must not result.
    pub fn restore(&self, object: &mut Value, meaning: impl Fn(&Value) -> Option<Value>) {
        let Some(object) = object.as_object_mut() else { return };
        for root in ROOTS {
            let edits: Vec<&Edit> = self.edits.iter().filter(|edit| edit.is_within(root)).collect();
            if edits.is_empty() {
                continue;
            }
            let mut part: Value = object.remove_entry(root).into_iter().collect();
            let meant = meaning(&part);
            // All at once, since some are right only together. A run that fails is halved, to save the sound ones.
            let mut runs = vec![edits.as_slice()];
            for _ in 0..MOST_TRIALS {
                let Some(run) = runs.pop() else { break };
                let mut edited = part.clone();
                run.iter().for_each(|edit| edit.apply(&mut edited));
                if meant.is_some() && meaning(&edited) == meant {
                    part = edited;
                } else if run.len() > 1 {
                    let (first, second) = run.split_at(run.len() / 2);
                    runs.extend([second, first]);
                }
            }
            object.extend(part.as_object_mut().and_then(|part| part.remove_entry(root)));
        }
    }

    /// Removes the annotation, and reads it if it can be read.
    pub fn take(object: &mut Value, annotation: &str) -> Option<Remainder> {
        let annotations = fields_at(object, "/metadata/annotations")?;
        let text = annotations.remove(annotation)?;
        if annotations.is_empty() {
            fields_at(object, "/metadata")?.remove("annotations");
        }
        serde_json::from_str(text.as_str()?).ok()
    }

    pub fn put(&self, object: &mut Value, annotation: &str) {
        if self.edits.is_empty() {
            return;
        }
        let annotations = ["metadata", "annotations"]
            .into_iter()
            .try_fold(object, |value, key| Some(value.as_object_mut()?.entry(key).or_insert_with(|| json!({}))));
        if let Some(Value::Object(annotations)) = annotations {
            annotations.insert(annotation.to_owned(), json!(self).to_string().into());
        }
    }
}

/// A list's names in order, and its items by name, if each has a name of its own.
fn by_name(list: &Value) -> Option<(Vec<String>, BTreeMap<&str, &Fields>)> {
    let named = list.as_array()?.iter().map(|item| Some((item.get("name")?.as_str()?, item.as_object()?)));
    let named: Vec<_> = named.collect::<Option<_>>()?;
    let order: Vec<String> = named.iter().map(|(name, _)| (*name).to_owned()).collect();
    let items: BTreeMap<_, _> = named.into_iter().collect();
    (items.len() == order.len()).then_some((order, items))
}

fn descend<'a>(value: &'a mut Value, step: &str) -> Option<&'a mut Value> {
    match value {
        Value::Array(list) => list.iter_mut().find(|item| item["name"] == step),
        other => other.get_mut(step),
    }
}
