//! A variable's schema: its defaults, and what it refuses. CEL rules, formats and `not` are left to Cluster API.
//!
//! The jsonschema crate is not used here: its work cannot be counted, and it has neither Go's patterns nor Kubernetes'
//! defaults and unknown fields.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Map, Value};

use super::budget::Budget;
use super::error::Result;
use super::expansion::Fault;
use super::pattern::Pattern;
use super::pointer::segment;
use crate::api::{FieldPath, Segment};
use crate::text::{listed, quoted, suggest};

/// For one class. Those after it are not checked.
pub const MAX_PATTERNS: usize = 128;
const MAX_FAULTS: usize = 20;
const SIZES: [(&str, &str, &str); 3] = [
    ("minLength", "maxLength", "characters"),
    ("minItems", "maxItems", "items"),
    ("minProperties", "maxProperties", "fields"),
];

pub struct Schema {
    /// Less those that hold schemas.
    keywords: Value,
    pattern: Option<Pattern>,
    properties: BTreeMap<String, Schema>,
    additional: Option<Box<Schema>>,
    items: Option<Box<Schema>>,
    all_of: Vec<Schema>,
    any_of: Vec<Schema>,
    one_of: Vec<Schema>,
}

impl Schema {
    pub fn new(written: &Value, patterns_left: &mut usize) -> Schema {
        let source = written["pattern"].as_str().filter(|_| *patterns_left > 0);
        *patterns_left -= usize::from(source.is_some());
        let pattern = source.and_then(|source| Pattern::new(source).ok());
        let (mut keywords, mut properties, mut lists) = (Map::new(), BTreeMap::new(), BTreeMap::new());
        for (keyword, value) in written.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            let mut inner = |value| Schema::new(value, patterns_left);
            match (keyword.as_str(), value) {
                ("properties", Value::Object(all)) => {
                    properties.extend(all.iter().map(|(key, it)| (key.clone(), inner(it))))
                }
                (keyword @ ("allOf" | "anyOf" | "oneOf"), Value::Array(all)) => {
                    lists.insert(keyword, all.iter().map(inner).collect());
                }
                (keyword @ ("additionalProperties" | "items"), _) => drop(lists.insert(keyword, vec![inner(value)])),
                ("description" | "example" | "not" | "x-kubernetes-validations" | "x-metadata", _) => {}
                _ => drop(keywords.insert(keyword.clone(), value.clone())),
            }
        }
        let mut take = |keyword| lists.remove(keyword).unwrap_or_default();
        Schema {
            keywords: keywords.into(),
            pattern,
            properties,
            additional: take("additionalProperties").pop().map(Box::new),
            items: take("items").pop().map(Box::new),
            all_of: take("allOf"),
            any_of: take("anyOf"),
            one_of: take("oneOf"),
        }
    }

    pub fn default_value(&self) -> Option<&Value> {
        self.keywords.get("default")
    }

    fn field(&self, name: &str) -> Option<&Schema> {
        self.properties.get(name).or(self.additional.as_deref())
    }

    pub fn fill(&self, value: &mut Value, budget: &mut Budget) -> Result<()> {
        if let (Value::Null, Some(default)) = (&value, self.default_value()) {
            *value = budget.copy(default)?;
        }
        match (value, &self.items) {
            (Value::Object(fields), _) => {
                budget.steps(self.properties.len())?;
                for (name, _) in self.properties.iter().filter(|(_, schema)| schema.default_value().is_some()) {
                    budget.spend(name.len())?;
                    fields.entry(name).or_insert(Value::Null);
                }
                fields.iter_mut().try_for_each(|(name, it)| self.field(name).map_or(Ok(()), |own| own.fill(it, budget)))
            }
            (Value::Array(items), Some(schema)) => items.iter_mut().try_for_each(|item| schema.fill(item, budget)),
            _ => Ok(()),
        }
    }

    /// Each fault's field is a path in the value, and its message follows that field's name in a sentence.
    pub fn check(&self, value: &Value, budget: &mut Budget) -> Result<Vec<Fault>> {
        let mut check = Check { budget, path: Vec::new(), faults: Vec::new(), is_trial: false };
        check.value(self, value, false).map(|()| check.faults)
    }
}

struct Check<'b> {
    budget: &'b mut Budget,
    path: Vec<Segment>,
    faults: Vec<Fault>,
    /// In an alternative, which names only the fields that it limits.
    is_trial: bool,
}

impl Check<'_> {
    fn fault(&mut self, value: Option<&Value>, message: impl Into<String>, hint: Option<String>) -> Result<()> {
        self.budget.steps(16 + self.path.iter().map(|it| 1 + it.name().map_or(0, str::len) / 32).sum::<usize>())?;
        // Tools on the way to the API server may drop a null.
        let certain = !value.is_some_and(Value::is_null);
        if self.faults.len() < MAX_FAULTS {
            let field = FieldPath::from(&self.path[..]);
            self.faults.push(Fault { field, message: message.into(), hint, certain });
        }
        Ok(())
    }

    fn value(&mut self, schema: &Schema, value: &Value, keeps_unknown: bool) -> Result<()> {
        self.budget.steps(8 + value.as_str().map_or(0, str::len) / 32)?;
        let (keywords, actual) = (&schema.keywords, type_of(value));
        let wanted = keywords["type"].as_str().filter(|wanted| article(wanted).is_some());
        if let Some(wanted) = wanted.filter(|wanted| *wanted != actual && (*wanted, actual) != ("number", "integer")) {
            let hint = match (wanted, actual) {
                (_, "null") => Some("give it a value, or leave it out"),
                ("string", "integer" | "number" | "boolean") => Some("put it in quotes"),
                ("integer" | "number" | "boolean", "string") => Some("write it without quotes"),
                _ => None,
            };
            let (wanted, actual) = (article(wanted).unwrap_or(wanted), article(actual).unwrap_or(actual));
            return self.fault(Some(value), format!("must be {wanted}, not {actual}"), hint.map(String::from));
        }
        if value.is_null() {
            return Ok(());
        }
        self.choices(&keywords["enum"], value)?;
        self.bounds(schema, value)?;
        self.alternatives(schema, value)?;
        let keeps_unknown = keeps_unknown || keywords["x-kubernetes-preserve-unknown-fields"] == true;
        match (value, &schema.items) {
            (Value::Object(fields), _) => self.fields(schema, fields, keeps_unknown || wanted.is_none()),
            (Value::Array(items), Some(schema)) => items.iter().enumerate().try_for_each(|(index, item)| {
                self.inside(Segment::Index(index), |check| check.value(schema, item, keeps_unknown))
            }),
            _ => Ok(()),
        }
    }

    fn inside(&mut self, step: Segment, check: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.budget.steps(1 + step.name().map_or(0, str::len) / 32)?;
        self.path.push(step);
        check(self).map(|()| drop(self.path.pop()))
    }

    fn fields(&mut self, schema: &Schema, fields: &Map<String, Value>, keeps_unknown: bool) -> Result<()> {
        self.budget.walk(&schema.keywords["required"])?;
        for name in schema.keywords["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            if !fields.contains_key(name) {
                self.fault(None, format!("lacks the field {}", quoted(name)), Some("add it".into()))?;
            }
        }
        fields.iter().try_for_each(|(name, field)| {
            self.inside(segment(name), |check| match schema.field(name) {
                Some(inner) => check.value(inner, field, false),
                None if keeps_unknown || check.is_trial => Ok(()),
                None => {
                    let hint = hint(name, schema.properties.keys().map(String::as_str), check.budget)?;
                    check.fault(field.is_null().then_some(field), "is no field of the variable's schema", hint)
                }
            })
        })
    }

    fn choices(&mut self, choices: &Value, value: &Value) -> Result<()> {
        // Go compares lists and maps with the types of the numbers in them.
        let Some(all) = choices.as_array().filter(|all| !all.is_empty() && !value.is_array() && !value.is_object())
        else {
            return Ok(());
        };
        self.budget.walk(choices)?;
        if all.iter().any(|choice| choice == value || value.is_number() && choice.as_f64() == value.as_f64()) {
            return Ok(());
        }
        let hint = match value.as_str() {
            Some(word) => hint(word, all.iter().filter_map(Value::as_str), self.budget)?,
            None => Some(format!(
                "use one of {}",
                listed(all.iter().map(Value::to_string).collect::<Vec<_>>().iter().map(String::as_str))
            )),
        };
        self.fault(Some(value), "is not a supported value", hint)
    }

    fn bounds(&mut self, schema: &Schema, value: &Value) -> Result<()> {
        let keywords = &schema.keywords;
        let size = match value {
            Value::String(text) => Some((text.chars().count(), SIZES[0])),
            Value::Array(items) => Some((items.len(), SIZES[1])),
            Value::Object(fields) => Some((fields.len(), SIZES[2])),
            _ => None,
        };
        if let Some((size, (least, most, unit))) = size {
            if let Some(least) = keywords[least].as_u64().filter(|least| (size as u64) < *least) {
                self.fault(Some(value), format!("has too few {unit}"), Some(format!("give at least {least}")))?;
            }
            if let Some(most) = keywords[most].as_u64().filter(|most| size as u64 > *most) {
                self.fault(Some(value), format!("has too many {unit}"), Some(format!("give at most {most}")))?;
            }
        }
        for (keyword, exclusive, sign, too, way) in [
            ("minimum", "exclusiveMinimum", -1.0, "small", "more"),
            ("maximum", "exclusiveMaximum", 1.0, "large", "less"),
        ] {
            let (Some(number), Some(limit)) = (value.as_f64(), keywords[keyword].as_f64()) else { continue };
            let is_exclusive = keywords[exclusive] == true;
            if number * sign > limit * sign || is_exclusive && number == limit {
                let hint =
                    if is_exclusive { format!("use {way} than {limit}") } else { format!("use {limit} or {way}") };
                self.fault(Some(value), format!("is too {too}"), Some(hint))?;
            }
        }
        if let (Some(pattern), Some(text)) = (&schema.pattern, value.as_str())
            && let Ok(cost) = pattern.cost(text)
            && self.budget.spend(cost).map(|()| !pattern.regex.is_match(text.as_bytes()))?
        {
            let hint = format!("it must match {}", quoted(pattern.regex.as_str()));
            self.fault(Some(value), "is not of the right form", Some(hint))?;
        }
        if let Some(items) = value.as_array().filter(|_| keywords["uniqueItems"] == true) {
            self.budget.walk(value)?;
            if items.iter().collect::<HashSet<_>>().len() < items.len() {
                self.fault(None, "has an item twice", Some("remove one".into()))?;
            }
        }
        Ok(())
    }

    /// An alternative that seems to fit may fail on what is not checked here, so only one that does not fit is proof.
    fn alternatives(&mut self, schema: &Schema, value: &Value) -> Result<()> {
        let mut fitting = |all: &[Schema]| {
            all.iter().try_fold(0, |count, schema| {
                let mut trial = Check { budget: self.budget, path: Vec::new(), faults: Vec::new(), is_trial: true };
                trial.value(schema, value, true)?;
                Ok(count + usize::from(!trial.faults.iter().any(|fault| fault.certain)))
            })
        };
        let is_unfit = fitting(&schema.all_of)? < schema.all_of.len()
            || !schema.any_of.is_empty() && fitting(&schema.any_of)? == 0
            || !schema.one_of.is_empty() && fitting(&schema.one_of)? == 0;
        if is_unfit {
            self.fault(Some(value), "has none of the forms that the variable's schema allows", None)
        } else {
            Ok(())
        }
    }
}

/// The nearest of the choices, or a list of them.
pub fn hint<'a>(
    typed: &str,
    choices: impl Iterator<Item = &'a str> + Clone,
    budget: &mut Budget,
) -> Result<Option<String>> {
    budget.steps(choices.clone().map(|choice| 4 + choice.len()).sum())?;
    Ok(suggest(typed, choices))
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        // The API server lets a tiny fraction pass.
        Value::Number(number) if number.as_f64().is_some_and(|it| (it - it.round()).abs() <= it.abs() * 1e-9) => {
            "integer"
        }
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

fn article(name: &str) -> Option<&'static str> {
    Some(match name {
        "boolean" => "true or false",
        "integer" => "a whole number",
        "number" => "a number",
        "string" => "a string",
        "array" => "a list",
        "object" => "a map",
        _ => return None,
    })
}
