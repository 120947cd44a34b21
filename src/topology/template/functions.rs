//! Go's own functions, and Sprig's for defaults, numbers, types and JSON. The rest are looked up from here.

use std::cmp::Ordering;

use serde_json::Value as Json;

use super::format::{self, JsonStyle};
use super::heap::{GoType, Heap, Text, Value};
use super::{collections, semver, strings};
use crate::api::tree;
use crate::topology::budget::MAX_DEPTH;
use crate::topology::error::{Error, Result, fails};

pub fn call<'a>(heap: &mut Heap<'a, '_>, name: &str, arguments: &[Value<'a>]) -> Result<Value<'a>> {
    // Pays for one pass over each string.
    let lengths = arguments.iter().map(|it| if let Value::String(text) = it { text.len() } else { 0 });
    heap.budget.spend(lengths.sum::<usize>() + name.len())?;
    let is_set = |value: &&Value| heap.is_true(value);
    Ok(match (name, arguments) {
        ("not" | "empty", [value]) => Value::Bool(!heap.is_true(value)),
        ("eq", [one, others @ ..]) if !others.is_empty() => {
            let mut answers = others.iter().map(|other| equal(one, other));
            Value::Bool(answers.find(|answer| *answer != Ok(false)).unwrap_or(Ok(false))?)
        }
        ("ne", [one, other]) => Value::Bool(!equal(one, other)?),
        ("lt", [one, other]) => Value::Bool(order(one, other)?.is_lt()),
        ("le", [one, other]) => Value::Bool(order(one, other)?.is_le()),
        ("gt", [one, other]) => Value::Bool(order(one, other)?.is_gt()),
        ("ge", [one, other]) => Value::Bool(order(one, other)?.is_ge()),
        ("len", [Value::String(text)]) => Value::Int(text.len() as i64),
        ("len", [Value::List(id) | Value::Map(id)]) => Value::Int(heap.len(*id) as i64),
        ("len", [other]) => return other.not("a string, list or map"),
        ("index", [outer, keys @ ..]) => keys.iter().try_fold(outer.clone(), |outer, key| index(heap, &outer, key))?,
        ("print" | "println", _) => {
            let mut out = String::new();
            for (position, value) in arguments.iter().enumerate() {
                let beside_text = |before| [before, value].iter().any(|it| matches!(it, Value::String(_)));
                if position > 0 && (name == "println" || !beside_text(&arguments[position - 1])) {
                    out.push(' ');
                }
                format::write(heap, &mut out, value)?;
            }
            heap.new_string(out + if name == "println" { "\n" } else { "" })?
        }
        ("printf", [text, rest @ ..]) => {
            let out = format::printf(heap, text.text()?, rest)?;
            heap.new_string(out)?
        }

        ("default", [fallback, given @ ..]) => given.first().filter(is_set).unwrap_or(fallback).clone(),
        ("coalesce", _) => arguments.iter().find(is_set).cloned().unwrap_or(Value::Nil),
        ("all", _) => Value::Bool(arguments.iter().all(|value| heap.is_true(value))),
        ("any", _) => Value::Bool(arguments.iter().any(|value| heap.is_true(value))),
        ("ternary", [yes, no, Value::Bool(flag)]) => if *flag { yes } else { no }.clone(),
        ("ternary", [_, _, other]) => return other.not("a boolean"),
        ("fail", [_]) => return fails("is called"),
        ("kindOf", [value]) => Value::String(Text::Borrowed(kind(value).ok_or(Error::Unknown)?)),
        ("kindIs", [wanted, value]) => match (&**wanted.text()?, kind(value)) {
            ("int" | "int64" | "uint64" | "uint8" | "ptr", None) => return Err(Error::Unknown),
            (wanted, kind) => Value::Bool(kind == Some(wanted)),
        },

        ("int" | "int64", [value]) => Value::Int(to_int(value)?),
        ("atoi", [text]) => match text.text()?.parse::<i64>() {
            Err(_) if text.text()?.len() > 18 => return Err(Error::Unknown),
            parsed => Value::Int(parsed.unwrap_or(0)),
        },
        ("float64", [value]) => Value::Float(to_float(value)?),
        ("floor", [value]) => Value::Float(to_float(value)?.floor()),
        ("ceil", [value]) => Value::Float(to_float(value)?.ceil()),
        ("add1", [value]) => Value::Int(to_int(value)?.wrapping_add(1)),
        ("add", [_, ..]) => fold(arguments, i64::wrapping_add)?,
        ("mul", [_, ..]) => fold(arguments, i64::wrapping_mul)?,
        ("max" | "biggest", [_, ..]) => fold(arguments, i64::max)?,
        ("min", [_, ..]) => fold(arguments, i64::min)?,
        ("sub", [_, _]) => fold(arguments, i64::wrapping_sub)?,
        ("div" | "mod", [_, divisor]) if to_int(divisor)? == 0 => return fails("divides by zero"),
        ("div", [_, _]) => fold(arguments, i64::wrapping_div)?,
        ("mod", [_, _]) => fold(arguments, i64::wrapping_rem)?,

        ("toJson" | "mustToJson", [value]) => json(heap, value, JsonStyle { indents: false, escapes_html: true })?,
        ("toRawJson" | "mustToRawJson", [value]) => {
            json(heap, value, JsonStyle { indents: false, escapes_html: false })?
        }
        ("toPrettyJson" | "mustToPrettyJson", [value]) => {
            json(heap, value, JsonStyle { indents: true, escapes_html: true })?
        }
        ("fromJson" | "mustFromJson", [text]) => {
            heap.budget.steps(text.text()?.len() / 2)?;
            from_json(heap, &tree::parse(text.text()?).map_err(|_| Error::Unknown)?, 0)?
        }
        ("semver", [text]) => Value::Version(semver::Version::parse(text.text()?)?.into()),
        ("semverCompare", [range, text]) => Value::Bool(semver::satisfies(heap.budget, range.text()?, text.text()?)?),
        _ => match strings::call(heap, name, arguments)? {
            Some(value) => value,
            None => collections::call(heap, name, arguments)?,
        },
    })
}

fn incomparable<T>(one: &Value, other: &Value) -> Result<T> {
    fails(format!("cannot compare {} with {}", one.kind(), other.kind()))
}

fn equal(one: &Value, other: &Value) -> Result<bool> {
    match (one, other) {
        _ if one.is_nil() || other.is_nil() => Ok(one.is_nil() && other.is_nil()),
        (Value::Bool(one), Value::Bool(other)) => Ok(one == other),
        // Go compares these only if one is nil, or by their addresses.
        (Value::List(_), Value::List(_)) | (Value::Version(_), Value::Version(_)) => Err(Error::Unknown),
        _ => order(one, other).map(Ordering::is_eq),
    }
}

fn order(one: &Value, other: &Value) -> Result<Ordering> {
    match (one, other) {
        (Value::Int(one), Value::Int(other)) => Ok(one.cmp(other)),
        (Value::Float(one), Value::Float(other)) => one.partial_cmp(other).ok_or(Error::Unknown),
        (Value::String(one), Value::String(other)) => Ok(one.cmp(other)),
        _ => incomparable(one, other),
    }
}

fn index<'a>(heap: &mut Heap<'a, '_>, outer: &Value<'a>, key: &Value<'a>) -> Result<Value<'a>> {
    match outer {
        Value::Map(id) => {
            let of_strings = heap.go_type(*id) == GoType::StringMap;
            let absent = if of_strings { Value::String(Text::Borrowed("")) } else { Value::Nil };
            Ok(heap.get(*id, key.text()?)?.unwrap_or(absent))
        }
        Value::List(id) => match heap.item(*id, key.int()?.try_into().unwrap_or(usize::MAX))? {
            Some(item) => Ok(item),
            None => fails(format!("asks for an item past the end of a list of {}", heap.len(*id))),
        },
        Value::String(_) => Err(Error::Unknown),
        other => other.not("a list or a map"),
    }
}

/// None where Go has several kinds for what is one here.
fn kind(value: &Value) -> Option<&'static str> {
    match value {
        Value::Missing | Value::Nil => Some("invalid"),
        Value::Bool(_) => Some("bool"),
        Value::Float(_) => Some("float64"),
        Value::String(_) => Some("string"),
        Value::List(_) => Some("slice"),
        Value::Map(_) => Some("map"),
        Value::Int(_) | Value::Version(_) => None,
    }
}

/// Sprig takes what is no number for 0.
fn to_float(value: &Value) -> Result<f64> {
    match value {
        Value::Bool(flag) => Ok(u8::from(*flag).into()),
        Value::Int(number) => Ok(*number as f64),
        Value::Float(number) => Ok(*number),
        Value::String(text) => match text.parse::<f64>() {
            Ok(number) if number.is_finite() => Ok(number),
            Err(_)
                if !text.contains(['x', 'X', 'o', 'O', 'b', 'B', '_'])
                    || !text.contains(|c: char| c.is_ascii_digit()) =>
            {
                Ok(0.0)
            }
            _ => Err(Error::Unknown),
        },
        Value::Version(_) => Err(Error::Unknown),
        Value::Missing | Value::Nil | Value::List(_) | Value::Map(_) => Ok(0.0),
    }
}

fn to_int(value: &Value) -> Result<i64> {
    match (value, to_float(value)?) {
        (Value::Int(number), _) => Ok(*number),
        // Sprig's releases differ over fractions in a string, and read a leading 0 as octal.
        (Value::String(text), number) if number != 0.0 => {
            text.parse().ok().filter(|whole: &i64| whole.to_string() == **text).ok_or(Error::Unknown)
        }
        (_, number) if number.abs() < i64::MAX as f64 => Ok(number as i64),
        _ => Err(Error::Unknown),
    }
}

fn fold<'a>(arguments: &[Value], operation: fn(i64, i64) -> i64) -> Result<Value<'a>> {
    let numbers = arguments.iter().map(to_int).collect::<Result<Vec<_>>>()?;
    numbers.into_iter().reduce(operation).map(Value::Int).ok_or(Error::Unknown)
}

fn json<'a>(heap: &mut Heap<'a, '_>, value: &Value<'a>, style: JsonStyle) -> Result<Value<'a>> {
    let mut out = String::new();
    style.write(heap, &mut out, value, 0)?;
    heap.new_string(out)
}

fn from_json<'a>(heap: &mut Heap<'a, '_>, json: &Json, depth: usize) -> Result<Value<'a>> {
    match json {
        _ if depth > MAX_DEPTH => Err(Error::Unknown),
        Json::Null => Ok(Value::Nil),
        Json::Bool(flag) => Ok(Value::Bool(*flag)),
        Json::Number(number) => Ok(Value::Float(number.as_f64().unwrap_or_default())),
        Json::String(text) => heap.new_string(text),
        Json::Array(items) => {
            let items = items.iter().map(|item| from_json(heap, item, depth + 1)).collect::<Result<_>>()?;
            heap.new_list(items)
        }
        Json::Object(fields) => {
            let fields =
                fields.iter().map(|(key, it)| Ok((Text::Made(key.as_str().into()), from_json(heap, it, depth + 1)?)));
            let fields = fields.collect::<Result<_>>()?;
            heap.new_map(fields)
        }
    }
}
