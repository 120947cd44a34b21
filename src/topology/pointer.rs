//! JSON pointers, and the three patch operations that a class may use, as evanphx/json-patch applies them.

use serde_json::Value;

use crate::api::Segment;
use crate::api::json::unescape;

/// With the depth of a value, this bounds how deep patches can make an object.
const MAX_TOKENS: usize = 32;
const MAX_LENGTH: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    Add,
    Replace,
    Remove,
}

pub struct Pointer {
    pub text: String,
    tokens: Vec<String>,
}

/// Where an operation took effect.
pub enum Applied {
    Field,
    /// At this index of the list that is the pointer's parent.
    Item(usize),
}

/// The token at which a pointer leads nowhere.
pub struct Absent<'p> {
    pub token: &'p str,
    /// Up to and with that token.
    pub pointer: &'p str,
    /// Whether it was looked for in a map.
    pub is_field: bool,
}

impl Pointer {
    /// None for one that Cluster API allows in no class, or that is past a limit.
    pub fn parse(text: &str) -> Option<Pointer> {
        let tokens: Vec<String> = text.split('/').skip(1).map(unescape).collect();
        let is_plain = text.starts_with("/spec/") && !tokens.iter().any(String::is_empty);
        (is_plain && text.len() <= MAX_LENGTH && tokens.len() <= MAX_TOKENS)
            .then(|| Pointer { text: text.into(), tokens })
    }

    pub fn parent(&self) -> &str {
        self.text.rsplit_once('/').map_or("", |(parent, _)| parent)
    }

    /// `Remove` passes over the value.
    pub fn apply(&self, op: Op, object: &mut Value, value: Value) -> Result<Applied, Absent<'_>> {
        let absent = |position: usize, is_field| {
            let end = self.text.match_indices('/').nth(position + 1).map_or(self.text.len(), |(at, _)| at);
            Absent { token: &self.tokens[position], pointer: &self.text[..end], is_field }
        };
        let (last, mut parent) = (self.tokens.len() - 1, object);
        for (position, token) in self.tokens[..last].iter().enumerate() {
            let is_field = parent.is_object();
            let inner = match parent {
                Value::Array(items) => index(token, items.len()).map(|index| &mut items[index]),
                other => other.get_mut(token),
            };
            parent = inner.filter(|it| it.is_object() || it.is_array()).ok_or_else(|| absent(position, is_field))?;
        }
        let token = &self.tokens[last];
        match parent {
            Value::Array(items) => {
                let end = (op == Op::Add && token == "-").then_some(items.len());
                let places = items.len() + usize::from(op == Op::Add);
                let index = end.or(index(token, places)).ok_or_else(|| absent(last, false))?;
                match op {
                    Op::Add => items.insert(index, value),
                    Op::Replace => items[index] = value,
                    Op::Remove => drop(items.remove(index)),
                }
                Ok(Applied::Item(index))
            }
            Value::Object(fields) if op == Op::Add || fields.contains_key(token) => {
                drop(if op == Op::Remove { fields.remove(token) } else { fields.insert(token.clone(), value) });
                Ok(Applied::Field)
            }
            other => Err(absent(last, other.is_object())),
        }
    }
}

/// A negative one counts from the end.
fn index(token: &str, places: usize) -> Option<usize> {
    let index: isize = token.parse().ok()?;
    usize::try_from(index).ok().or(places.checked_add_signed(index)).filter(|index| *index < places)
}

/// The rest of `pointer`, if it is `outer` or lies in it.
pub fn below<'a>(pointer: &'a str, outer: &str) -> Option<&'a str> {
    pointer.strip_prefix(outer).filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

pub fn overlap(one: &str, other: &str) -> bool {
    below(one, other).or(below(other, one)).is_some()
}

/// A key that a user chose, as a part of a field's path.
pub fn segment(key: &str) -> Segment {
    if key.contains('.') { Segment::Key(key.into()) } else { Segment::Child(key.to_owned().into()) }
}
