//! The keywords that limit one value, checked by jsonschema and put in plain words.

use std::sync::OnceLock;

use jsonschema::error::ValidationErrorKind as Broken;
use jsonschema::{ValidationError, Validator};
use regex::Regex;
use serde_json::{Map, Value};

use super::errors::{FieldErrors, show};
use super::path::PathRef;
use crate::text::closest;

const KEYWORDS: [&str; 16] = [
    "allOf",
    "anyOf",
    "enum",
    "exclusiveMaximum",
    "exclusiveMinimum",
    "maxItems",
    "maxLength",
    "maxProperties",
    "maximum",
    "minItems",
    "minLength",
    "minProperties",
    "minimum",
    "multipleOf",
    "not",
    "oneOf",
];

pub struct Bounds {
    keywords: Map<String, Value>,
    compiled: OnceLock<Option<Validator>>,
    /// In Go's syntax, as in `(?i)`, which Rust's follows and JSON Schema's does not.
    pattern: Option<(String, OnceLock<Option<Regex>>)>,
}

impl Bounds {
    pub fn new(schema: &Value) -> Self {
        let all = schema.as_object().into_iter().flatten();
        let limiting =
            all.filter(|(key, value)| KEYWORDS.contains(&key.as_str()) || *key == "format" && *value == "date-time");
        // The API server refuses a CRD with a reference, and one could lead in a circle.
        let limiting = limiting.filter(|(_, value)| value.is_number() || !value.to_string().contains("\"$ref\""));
        Self {
            keywords: limiting.map(|(key, value)| (key.clone(), value.clone())).collect(),
            compiled: OnceLock::new(),
            pattern: schema["pattern"].as_str().map(|pattern| (pattern.into(), OnceLock::new())),
        }
    }

    /// Reports each bound that the value breaks. False if it is none of an enumeration's words, and so means nothing.
    /// A pattern or a keyword of another project's that we cannot compile is passed over.
    pub fn check(&self, value: &Value, path: &PathRef, errors: &mut FieldErrors) -> bool {
        if let (Some((pattern, regex)), Some(text)) = (&self.pattern, value.as_str())
            && regex.get_or_init(|| Regex::new(pattern).ok()).as_ref().is_some_and(|regex| !regex.is_match(text))
        {
            errors.add(path, format!("{} is not of the right form", show(value)), format!("it must match {pattern}"));
        }
        if self.keywords.is_empty() {
            return true;
        }
        let mut usable = true;
        if let Some(validator) = self.compiled.get_or_init(|| self.compile()).as_ref().filter(|it| !it.is_valid(value))
        {
            for error in validator.iter_errors(value) {
                usable &= !matches!(error.kind(), Broken::Enum { .. } | Broken::Format { .. });
                let (message, hint) = explain(&error, value, validator);
                errors.add(path, message, hint);
            }
        }
        usable
    }

    fn compile(&self) -> Option<Validator> {
        let options = jsonschema::draft4::options().should_validate_formats(true);
        options.build(&self.keywords.clone().into()).ok()
    }
}

fn explain(error: &ValidationError, value: &Value, validator: &Validator) -> (String, String) {
    let shown = show(value);
    match error.kind() {
        Broken::Enum { options } => {
            let word = |option: &Value| option.as_str().map_or_else(|| option.to_string(), str::to_owned);
            let words: Vec<_> = options.as_array().into_iter().flatten().map(word).collect();
            let meant = value.as_str().and_then(|word| closest(word, words.iter().map(String::as_str)));
            let guess = meant.map(|meant| format!("did you mean `{meant}`? ")).unwrap_or_default();
            (format!("{shown} is not a supported value"), format!("{guess}the choices are {}", words.join(", ")))
        }
        Broken::Minimum { limit } => (format!("{shown} is too small"), format!("use {limit} or more")),
        Broken::Maximum { limit } => (format!("{shown} is too large"), format!("use {limit} or less")),
        Broken::ExclusiveMinimum { limit } => (format!("{shown} is too small"), format!("use more than {limit}")),
        Broken::ExclusiveMaximum { limit } => (format!("{shown} is too large"), format!("use less than {limit}")),
        Broken::MultipleOf { multiple_of } => {
            let below = (value.as_f64().unwrap_or_default() / multiple_of).floor() * multiple_of;
            let near = [below, below + multiple_of].into_iter().filter(|near| validator.is_valid(&(*near).into()));
            let hint = match near.map(|near| near.to_string()).collect::<Vec<_>>().join(" or ") {
                near if near.is_empty() => "use one that is within the field's bounds".into(),
                near => format!("use {near}"),
            };
            (format!("{shown} is not a multiple of {multiple_of}"), hint)
        }
        Broken::MinLength { limit: 1 } => ("the value is empty".into(), "fill it in".into()),
        Broken::MinLength { limit } => (format!("{shown} is too short"), format!("use at least {limit} characters")),
        Broken::MaxLength { limit } => (format!("{shown} is too long"), format!("use at most {limit} characters")),
        Broken::MinItems { limit } | Broken::MinProperties { limit } => {
            ("there are too few entries".into(), format!("give at least {limit}"))
        }
        Broken::MaxItems { limit } | Broken::MaxProperties { limit } => {
            ("there are too many entries".into(), format!("give at most {limit}"))
        }
        Broken::Format { .. } => (format!("{shown} is not a time"), "write it like 2030-01-31T08:00:00Z".into()),
        _ => (error.masked().to_string(), "`kubectl explain` describes the field".into()),
    }
}
