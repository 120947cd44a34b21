//! Small tools for objects in their JSON form.

use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{FieldPath, Segment};

/// A field whose value is not of its type.
#[derive(Clone, Debug)]
pub struct DecodeError {
    pub field: FieldPath,
    pub cause: String,
}

impl fmt::Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.cause)
    }
}

impl std::error::Error for DecodeError {}

/// Reads any number in an integer field as the nearest integer that the field can hold.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, DecodeError> {
    with_nearest_integers(text, parse_exact)
}

/// Runs `parse`, and if that fails, again with the numbers made to fit. The API server takes `1.0000000001` for an
/// integer and need not hold an `int32` to 32 bits, and no tenant may make an object unreadable that way.
pub(super) fn with_nearest_integers<T>(
    text: &str,
    parse: impl Fn(&str) -> Result<T, DecodeError>,
) -> Result<T, DecodeError> {
    parse(text).or_else(|error| {
        let mut value: Value = serde_json::from_str(text).map_err(|_| error)?;
        fit_numbers(&mut value, "", None);
        loop {
            match parse(&value.to_string()) {
                // All fields of that name at once, so that a long list costs one more round only.
                Err(error) if fit_numbers(&mut value, "", error.field.segments().last().and_then(Segment::name)) => {}
                outcome => return outcome,
            }
        }
    })
}

/// Makes each number an `i64`, and an `i32` in the fields named `narrow`. Tells whether any changed.
fn fit_numbers(value: &mut Value, name: &str, narrow: Option<&str>) -> bool {
    match value {
        Value::Object(fields) => fields.iter_mut().fold(false, |any, (name, it)| any | fit_numbers(it, name, narrow)),
        Value::Array(items) => items.iter_mut().fold(false, |any, it| any | fit_numbers(it, name, narrow)),
        Value::Number(number) => {
            let wide = number.as_i64().unwrap_or_else(|| number.as_f64().unwrap_or_default().round() as i64);
            let fitted = if narrow == Some(name) { wide.clamp(i32::MIN.into(), i32::MAX.into()) } else { wide };
            std::mem::replace(number, fitted.into()).as_i64() != Some(fitted)
        }
        _ => false,
    }
}

/// Refuses a number that its field cannot hold as it is.
pub fn parse_exact<T: DeserializeOwned>(text: &str) -> Result<T, DecodeError> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text)).map_err(|error| {
        // The position is in JSON that no person wrote.
        let cause = error.inner().to_string();
        let cause = cause.rsplit_once(" at line ").map_or(cause.as_str(), |(cause, _)| cause);
        DecodeError { field: field_of(error.path()), cause: cause.to_owned() }
    })
}

/// In serde's spelling, where every key follows a dot and the whole object is a dot alone.
fn field_of(path: &serde_path_to_error::Path) -> FieldPath {
    let segments = path.iter().map(|segment| match segment {
        serde_path_to_error::Segment::Seq { index } => Segment::Index(*index),
        named => Segment::Child(named.to_string().into()),
    });
    match segments.fold(FieldPath::default(), FieldPath::with) {
        root if root.segments().is_empty() => root.with(Segment::Text(".".into())),
        field => field,
    }
}

/// Goes through text, so that each type's decoder is compiled once.
pub fn decode<T: DeserializeOwned>(value: &Value) -> Result<T, DecodeError> {
    parse(&value.to_string())
}

/// A value as Kubernetes would store it: without nulls, empty lists and empty objects.
pub fn encode(value: &impl Serialize) -> Value {
    let mut value = serde_json::to_value(value).unwrap_or_default();
    prune(&mut value);
    value
}

fn prune(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.retain(|_, field| {
            prune(field);
            !(field.is_null()
                || field.as_array().is_some_and(Vec::is_empty)
                || field.as_object().is_some_and(Map::is_empty))
        }),
        Value::Array(items) => items.iter_mut().for_each(prune),
        _ => {}
    }
}

/// The API server takes a field with no value, as templates leave them, for an absent one.
pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// One token of a JSON pointer as the key that it stands for.
pub fn unescape(token: &str) -> String {
    token.replace("~1", "/").replace("~0", "~")
}

pub fn step<'v>(value: &'v Value, segment: &Segment) -> Option<&'v Value> {
    if let Segment::Index(index) = segment { value.get(index) } else { value.get(segment.name()?) }
}

/// Objects as a YAML stream for kubectl, which reads YAML 1.1.
pub fn to_yaml(objects: &[Value]) -> anyhow::Result<String> {
    objects.iter().map(|object| Ok(format!("---\n{}", serde_saphyr::to_string(object)?))).collect()
}

/// The JSON merge patch that turns `old` into `new`, if they differ.
pub fn merge_patch(old: &Value, new: &Value) -> Option<Value> {
    if old == new {
        return None;
    }
    let (Value::Object(old), Value::Object(new)) = (old, new) else { return Some(new.clone()) };
    let removed = old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = new
        .iter()
        .filter_map(|(key, value)| Some((key.clone(), merge_patch(old.get(key).unwrap_or(&Value::Null), value)?)));
    Some(Value::Object(removed.chain(changed).collect()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn any_number_is_read_as_the_nearest_integer_that_fits() {
        #[derive(Debug, PartialEq, serde::Deserialize)]
        struct Numbers {
            wide: i64,
            narrow: Option<i32>,
        }
        for (number, wide, narrow) in [
            ("1.0000000001", 1, 1),
            ("1099511627776", 1 << 40, i32::MAX),
            ("18446744073709551615", i64::MAX, i32::MAX),
            ("-1e300", i64::MIN, i32::MIN),
        ] {
            let text = format!(r#"[{{"wide": {number}, "narrow": {number}}}]"#);
            assert_eq!(parse::<Vec<Numbers>>(&text).unwrap(), [Numbers { wide, narrow: Some(narrow) }]);
            assert!(parse_exact::<Vec<Numbers>>(&text).is_err());
        }
        assert_eq!(parse::<Numbers>(r#"{"narrow": 1e10, "wide": "1"}"#).unwrap_err().field, "wide");
    }

    #[test]
    fn a_merge_patch_holds_only_what_changed() {
        let old = json!({"same": 1, "gone": 2, "deep": {"same": 1, "list": [1]}});
        let new = json!({"same": 1, "deep": {"same": 1, "list": [1, 2]}, "added": {"a": 1}});
        assert_eq!(merge_patch(&old, &new), Some(json!({"gone": null, "deep": {"list": [1, 2]}, "added": {"a": 1}})));
        assert_eq!(merge_patch(&old, &old), None);
    }
}
