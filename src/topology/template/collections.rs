//! Sprig's functions on lists and maps.

use super::format::show;
use super::heap::{Fields, GoType, Heap, Text, Value};
use crate::topology::budget::MAX_DEPTH;
use crate::topology::error::{Error, Result};

pub fn call<'a>(heap: &mut Heap<'a, '_>, name: &str, arguments: &[Value<'a>]) -> Result<Value<'a>> {
    let items: Vec<Value> = match (name, arguments) {
        ("list" | "tuple", _) => arguments.iter().map(stored).collect(),
        ("until", [end]) => count(heap, 0, end.int()?, if end.int()? < 0 { -1 } else { 1 })?,
        ("untilStep", [start, end, step]) => count(heap, start.int()?, end.int()?, step.int()?)?,
        ("append" | "push" | "mustAppend" | "mustPush", [list, item]) => {
            [&heap.items(list.list()?)?[..], &[stored(item)]].concat()
        }
        ("prepend" | "mustPrepend", [list, item]) => [&[stored(item)], &heap.items(list.list()?)?[..]].concat(),
        ("concat", _) => {
            let all = arguments.iter().map(|list| heap.items(list.list()?)).collect::<Result<Vec<_>>>()?.concat();
            let go_type = if all.is_empty() { GoType::NilSlice } else { GoType::Plain };
            return heap.new_list(all).map(|list| heap.with_type(list, go_type));
        }
        ("first" | "mustFirst", [list]) => return Ok(heap.item(list.list()?, 0)?.unwrap_or(Value::Nil)),
        ("last" | "mustLast", [list]) => {
            let last = heap.len(list.list()?).saturating_sub(1);
            return Ok(heap.item(list.list()?, last)?.unwrap_or(Value::Nil));
        }
        ("rest" | "mustRest", [list]) => heap.items(list.list()?)?.get(1..).ok_or(Error::Unknown)?.to_vec(),
        ("initial" | "mustInitial", [list]) => heap.items(list.list()?)?.split_last().ok_or(Error::Unknown)?.1.to_vec(),
        ("reverse" | "mustReverse", [list]) => heap.items(list.list()?)?.iter().rev().cloned().collect(),
        ("compact" | "mustCompact", [list]) => {
            heap.items(list.list()?)?.iter().filter(|item| heap.is_true(item)).cloned().collect()
        }
        ("slice" | "mustSlice", [Value::List(id), bounds @ ..]) if heap.len(*id) > 0 => {
            let bound = |at: usize, absent| match bounds.get(at) {
                None => Ok(absent),
                Some(Value::Int(bound)) => usize::try_from(*bound).map_err(|_| Error::Unknown),
                Some(_) => Err(Error::Unknown),
            };
            let range = bound(0, 0)?..bound(1, heap.len(*id))?;
            heap.items(*id)?.get(range).ok_or(Error::Unknown)?.to_vec()
        }
        ("has" | "mustHas", [_, list]) if list.is_nil() => return Ok(Value::Bool(false)),
        ("has" | "mustHas", [item, list]) => {
            let list = heap.in_any_order(list.list()?)?;
            let items = heap.items(list.list()?)?;
            return contains(heap, &items, item).map(Value::Bool);
        }
        ("without" | "mustWithout", [list, ..]) | ("uniq" | "mustUniq", [list]) => {
            let (mut kept, is_uniq) = (Vec::new(), matches!(name, "uniq" | "mustUniq"));
            for item in heap.items(list.list()?)?.iter() {
                if !contains(heap, if is_uniq { &kept } else { &arguments[1..] }, item)? {
                    kept.push(item.clone());
                }
            }
            kept
        }
        ("keys" | "values", [map]) => {
            let entries = entries(heap, map)?;
            let go_type = if entries.len() > 1 { GoType::Unordered } else { GoType::Plain };
            let items = entries.into_iter().map(|(key, value)| if name == "keys" { Value::String(key) } else { value });
            return heap.new_list(items.collect()).map(|list| heap.with_type(list, go_type));
        }
        ("pluck", [key, maps @ ..]) => {
            let found = maps.iter().map(|map| get(heap, map, key)).collect::<Result<Vec<_>>>()?;
            found.into_iter().flatten().collect()
        }
        _ => return call_on_map(heap, name, arguments),
    };
    heap.new_list(items)
}

fn call_on_map<'a>(heap: &mut Heap<'a, '_>, name: &str, arguments: &[Value<'a>]) -> Result<Value<'a>> {
    let nothing = Value::String(Text::Borrowed(""));
    match (name, arguments) {
        ("dict", _) => {
            let mut fields = Fields::new();
            for pair in arguments.chunks(2) {
                fields.insert(Text::Made(show(heap, &pair[0])?.into()), stored(pair.get(1).unwrap_or(&nothing)));
            }
            heap.new_map(fields)
        }
        ("get", [map, key]) => Ok(get(heap, map, key)?.unwrap_or(nothing)),
        ("hasKey", [map, key]) => Ok(Value::Bool(get(heap, map, key)?.is_some())),
        ("dig", [keys @ .., fallback, Value::Map(id)]) if !keys.is_empty() => {
            let mut value = Value::Map(*id);
            for key in keys {
                let Value::Map(id) = value else { return value.not("a map") };
                let Some(inner) = heap.get(id, key.text()?)? else { return Ok(fallback.clone()) };
                value = inner;
            }
            Ok(value)
        }
        ("set", [Value::Map(id), key, value]) => {
            heap.fields_mut(*id)?.insert(key.text()?.clone(), stored(value));
            Ok(Value::Map(*id))
        }
        ("unset", [Value::Map(id), key]) => {
            heap.fields_mut(*id)?.remove(&**key.text()?);
            Ok(Value::Map(*id))
        }
        ("dig", [_, _, .., other]) | ("set", [other, _, _]) => other.not("a map"),
        ("pick" | "omit", [map, keys @ ..]) => {
            let keys = keys.iter().map(Value::text).collect::<Result<std::collections::BTreeSet<_>>>()?;
            let kept = entries(heap, map)?.into_iter().filter(|(key, _)| keys.contains(key) == (name == "pick"));
            heap.new_map(kept.collect())
        }
        ("merge" | "mustMerge" | "mergeOverwrite" | "mustMergeOverwrite", [Value::Map(id), sources @ ..]) => {
            sources.iter().try_for_each(|source| merge(heap, *id, source, name.ends_with("Overwrite"), 0))?;
            Ok(Value::Map(*id))
        }
        ("deepCopy" | "mustDeepCopy", [value]) if !value.is_nil() => copy(heap, value, 0),
        _ => Err(Error::Unknown),
    }
}

/// In a list or a map, what was missing is nil.
fn stored<'a>(value: &Value<'a>) -> Value<'a> {
    if value.is_nil() { Value::Nil } else { value.clone() }
}

fn count<'a>(heap: &mut Heap, start: i64, end: i64, step: i64) -> Result<Vec<Value<'a>>> {
    let numbers = std::iter::successors(Some(start), |number| number.checked_add(step));
    let within = numbers.take_while(|number| step > 0 && *number < end || step < 0 && *number > end);
    within.map(|number| heap.budget.steps(1).map(|()| Value::Int(number))).collect()
}

/// What is not set counts as an empty map.
fn get<'a>(heap: &mut Heap<'a, '_>, map: &Value<'a>, key: &Value<'a>) -> Result<Option<Value<'a>>> {
    match map {
        Value::Map(id) => heap.get(*id, key.text()?),
        Value::Missing | Value::Nil => Ok(None),
        other => other.not("a map"),
    }
}

fn entries<'a>(heap: &mut Heap<'a, '_>, map: &Value<'a>) -> Result<Vec<(Text<'a>, Value<'a>)>> {
    match map {
        Value::Map(id) => heap.entries(*id),
        Value::Missing | Value::Nil => Ok(Vec::new()),
        other => other.not("a map"),
    }
}

fn contains(heap: &mut Heap, items: &[Value], wanted: &Value) -> Result<bool> {
    for item in items {
        heap.budget.steps(1)?;
        let is_same = match (item, wanted) {
            (Value::Bool(one), Value::Bool(other)) => one == other,
            (Value::Int(one), Value::Int(other)) => one == other,
            (Value::Float(one), Value::Float(other)) => one == other,
            (Value::String(one), Value::String(other)) => heap.budget.spend(one.len()).map(|()| one == other)?,
            (Value::List(_), Value::List(_)) | (Value::Map(_), Value::Map(_)) | (Value::Version(_), _) => {
                return Err(Error::Unknown);
            }
            _ => item.is_nil() && wanted.is_nil(),
        };
        if is_same {
            return Ok(true);
        }
    }
    Ok(false)
}

fn merge<'a>(heap: &mut Heap<'a, '_>, into: usize, source: &Value<'a>, overwrites: bool, depth: usize) -> Result<()> {
    for (key, new) in entries(heap, source)? {
        let old = heap.fields_mut(into)?.get(&*key).cloned().filter(|old| heap.is_true(old));
        match (old, &new) {
            (Some(Value::Map(inner)), Value::Map(_)) if depth < MAX_DEPTH => {
                merge(heap, inner, &new, overwrites, depth + 1)?;
            }
            (Some(Value::List(_)), Value::List(_)) if overwrites => drop(heap.fields_mut(into)?.insert(key, new)),
            (Some(_), Value::Map(_) | Value::List(_)) if overwrites || depth >= MAX_DEPTH => {
                return Err(Error::Unknown);
            }
            (Some(_), _) | (_, Value::Nil) if !overwrites => {}
            _ => drop(heap.fields_mut(into)?.insert(key, new)),
        }
    }
    Ok(())
}

fn copy<'a>(heap: &mut Heap<'a, '_>, value: &Value<'a>, depth: usize) -> Result<Value<'a>> {
    let (id, copied) = match value {
        _ if depth > MAX_DEPTH => return Err(Error::Unknown),
        Value::List(id) => {
            let items = heap.items(*id)?.iter().map(|item| copy(heap, item, depth + 1)).collect::<Result<_>>()?;
            (id, heap.new_list(items)?)
        }
        Value::Map(id) => {
            let fields = heap.entries(*id)?.into_iter().map(|(key, field)| Ok((key, copy(heap, &field, depth + 1)?)));
            let fields = fields.collect::<Result<_>>()?;
            (id, heap.new_map(fields)?)
        }
        other => return Ok(other.clone()),
    };
    Ok(heap.with_type(copied, heap.go_type(*id)))
}
