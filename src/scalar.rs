//! What a YAML scalar means to kubectl and Cluster API: YAML 1.1 as Go reads it, then passed through JSON.

use std::borrow::Cow;

use base64::Engine;
use serde_json::{Number, Value};
use serde_saphyr::granit_parser::{ScalarStyle, Tag};

#[derive(Debug, PartialEq)]
pub enum Scalar<'a> {
    Null,
    Bool(bool),
    Integer(i128),
    Float(f64),
    String(Cow<'a, str>),
}

impl<'a> Scalar<'a> {
    /// A scalar with neither quotes nor a tag.
    pub fn plain(text: Cow<'a, str>) -> Self {
        match text.as_ref() {
            "" | "~" | "null" | "Null" | "NULL" => Scalar::Null,
            "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => Scalar::Bool(true),
            "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => Scalar::Bool(false),
            ".nan" | ".NaN" | ".NAN" => Scalar::Float(f64::NAN),
            ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Scalar::Float(f64::INFINITY),
            "-.inf" | "-.Inf" | "-.INF" => Scalar::Float(f64::NEG_INFINITY),
            other => number(other).unwrap_or(Scalar::String(text)),
        }
    }

    /// A scalar under `!!tag`.
    pub fn tagged(tag: &str, text: Cow<'a, str>) -> Result<Self, String> {
        let mismatch = || format!("the value does not fit its tag !!{tag}");
        match tag {
            "binary" => {
                let bytes = base64::engine::general_purpose::STANDARD.decode(text.replace(['\r', '\n'], ""));
                Ok(Scalar::String(String::from_utf8_lossy(&bytes.map_err(|_| mismatch())?).into_owned().into()))
            }
            "null" | "bool" | "int" | "float" => match (tag, Scalar::plain(text)) {
                ("float", Scalar::Integer(whole)) => Ok(Scalar::Float(whole as f64)),
                ("null", value @ Scalar::Null)
                | ("bool", value @ Scalar::Bool(_))
                | ("int", value @ Scalar::Integer(_))
                | ("float", value @ Scalar::Float(_)) => Ok(value),
                _ => Err(mismatch()),
            },
            _ => Ok(Scalar::String(text)),
        }
    }

    /// A scalar as the parser gives it.
    pub fn resolve(text: Cow<'a, str>, style: ScalarStyle, tag: Option<&Tag>) -> Result<Self, String> {
        match tag {
            None if style == ScalarStyle::Plain => Ok(Scalar::plain(text)),
            None => Ok(Scalar::String(text)),
            Some(tag) => Scalar::tagged(&standard_name(tag), text),
        }
    }

    pub fn into_json(self) -> Result<Value, &'static str> {
        Ok(match self {
            Scalar::Null => Value::Null,
            Scalar::Bool(value) => Value::Bool(value),
            Scalar::String(text) => Value::String(text.into_owned()),
            Scalar::Integer(whole) => match i64::try_from(whole) {
                Ok(whole) => Value::Number(whole.into()),
                Err(_) => return Scalar::Float(whole as f64).into_json(),
            },
            // JSON has one kind of number, so `1.0` and `1e3` arrive as integers.
            Scalar::Float(value) if value.fract() == 0.0 && value.abs() < i64::MAX as f64 => {
                Value::Number((value as i64).into())
            }
            Scalar::Float(value) => Value::Number(Number::from_f64(value).ok_or("the number is not finite")?),
        })
    }

    /// Keys are resolved like values and then printed again: `on` becomes `true`, and `010` becomes `8`.
    pub fn into_key(self) -> Result<Cow<'a, str>, &'static str> {
        match self {
            Scalar::Null => Err("a key is empty or null"),
            Scalar::Bool(value) => Ok(value.to_string().into()),
            Scalar::Integer(whole) => Ok(whole.to_string().into()),
            Scalar::Float(value) => Ok((value as f32).to_string().into()),
            Scalar::String(text) => Ok(text),
        }
    }
}

/// The name of one of YAML's own tags; empty for any other.
pub fn standard_name(tag: &Tag) -> Cow<'_, str> {
    tag.suffix_in_namespace("tag:yaml.org,2002:").unwrap_or_default()
}

fn number(text: &str) -> Option<Scalar<'static>> {
    match text.as_bytes().first()? {
        b'0'..=b'9' | b'+' | b'-' => {}
        // After a leading point, an underscore counts only between two digits.
        b'.' if text.split('_').zip(text.split('_').skip(1)).all(|(before, after)| {
            before.ends_with(|c: char| c.is_ascii_digit()) && after.starts_with(|c: char| c.is_ascii_digit())
        }) => {}
        _ => return None,
    }
    let text = if text.contains('_') { Cow::Owned(text.replace('_', "")) } else { Cow::Borrowed(text) };
    integer(&text).map(Scalar::Integer).or_else(|| {
        // Rust also parses `inf` and `nan`, which are words here, as is a number too large for a float.
        text.parse().ok().filter(|value: &f64| value.is_finite()).map(Scalar::Float)
    })
}

fn integer(text: &str) -> Option<i128> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', _, ..] => (8, &unsigned[1..]),
        _ => (10, unsigned),
    };
    if digits.starts_with('+') {
        return None;
    }
    let magnitude = i128::from(u64::from_str_radix(digits, radix).ok()?);
    let value = if text.starts_with('-') { -magnitude } else { magnitude };
    (unsigned.len() == text.len() || i64::try_from(value).is_ok()).then_some(value)
}
