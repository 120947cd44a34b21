//! Values as Go prints them: with `fmt`, and as JSON.

use super::heap::{GoType, Heap, Value};
use crate::topology::budget::MAX_DEPTH;
use crate::topology::error::{Error, Result};

pub fn push(heap: &mut Heap, out: &mut String, text: &str) -> Result<()> {
    heap.budget.spend(text.len() + 1).map(|()| out.push_str(text))
}

/// As `%v` does.
pub fn write<'a>(heap: &mut Heap<'a, '_>, out: &mut String, value: &Value<'a>) -> Result<()> {
    Verb { letter: 'v', ..Verb::default() }.write(heap, out, value, 0)
}

pub fn show<'a>(heap: &mut Heap<'a, '_>, value: &Value<'a>) -> Result<String> {
    let mut out = String::new();
    write(heap, &mut out, value).map(|()| out)
}

pub fn printf<'a>(heap: &mut Heap<'a, '_>, mut format: &str, arguments: &[Value<'a>]) -> Result<String> {
    let (mut out, mut arguments) = (String::new(), arguments.iter());
    while let Some((text, rest)) = format.split_once('%') {
        push(heap, &mut out, text)?;
        let (verb, rest) = Verb::parse(rest).ok_or(Error::Unknown)?;
        format = rest;
        match verb.letter {
            '%' => out.push('%'),
            _ => verb.write(heap, &mut out, arguments.next().ok_or(Error::Unknown)?, 0)?,
        }
    }
    push(heap, &mut out, format)?;
    if arguments.next().is_some() { Err(Error::Unknown) } else { Ok(out) }
}

#[derive(Default)]
struct Verb {
    letter: char,
    pads_right: bool,
    pads_with_zeros: bool,
    width: usize,
    precision: Option<usize>,
}

impl Verb {
    /// From the text after a `%`. Gives what follows, too.
    fn parse(text: &str) -> Option<(Verb, &str)> {
        let (options, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '-' && c != '.')?);
        let sizes = options.trim_start_matches(['-', '0']);
        let flags = &options[..options.len() - sizes.len()];
        let size = |digits: &str| if digits.is_empty() { Some(0) } else { digits.parse::<u8>().ok().map(usize::from) };
        let (width, precision) = match sizes.split_once('.') {
            Some((width, precision)) => (size(width)?, Some(size(precision)?)),
            None => (size(sizes)?, None),
        };
        let letter = rest.chars().next().filter(|letter| "%vsqdxtf".contains(*letter))?;
        let verb =
            Verb { letter, pads_right: flags.contains('-'), pads_with_zeros: flags.contains('0'), width, precision };
        Some((verb, &rest[1..]))
    }

    fn write<'a>(&self, heap: &mut Heap<'a, '_>, out: &mut String, value: &Value<'a>, depth: usize) -> Result<()> {
        heap.budget.steps(1)?;
        match value {
            _ if depth > MAX_DEPTH => return Err(Error::Unknown),
            Value::List(id) => {
                out.push('[');
                for (index, item) in heap.items(*id)?.iter().enumerate() {
                    out.push_str(if index == 0 { "" } else { " " });
                    self.write(heap, out, item, depth + 1)?;
                }
                out.push(']');
            }
            Value::Map(id) => {
                out.push_str("map[");
                for (index, (key, field)) in heap.entries(*id)?.into_iter().enumerate() {
                    out.push_str(if index == 0 { "" } else { " " });
                    self.write(heap, out, &Value::String(key), depth + 1)?;
                    out.push(':');
                    self.write(heap, out, &field, depth + 1)?;
                }
                out.push(']');
            }
            Value::Missing | Value::Nil if depth > 0 => out.push_str("<nil>"),
            scalar => push(heap, out, &self.scalar(scalar).ok_or(Error::Unknown)?)?,
        }
        Ok(())
    }

    fn scalar(&self, value: &Value) -> Option<String> {
        let is_bare = self.width == 0;
        let text = match (self.letter, value, self.precision) {
            ('f', Value::Float(number), precision) => format!("{number:.*}", precision.unwrap_or(6)),
            ('v' | 's', Value::String(text), Some(most)) => text.chars().take(most).collect(),
            (_, _, Some(_)) => return None,
            ('v', Value::Missing | Value::Nil, _) => "<nil>".into(),
            ('v' | 't', Value::Bool(flag), _) => flag.to_string(),
            ('v' | 'd', Value::Int(number), _) => number.to_string(),
            ('x', Value::Int(number @ 0..), _) => format!("{number:x}"),
            ('v', Value::Float(number), _) => float(*number, -4..6, 2),
            ('v' | 's', Value::String(text), _) => text.to_string(),
            ('v' | 's', Value::Version(version), _) => version.to_string(),
            ('q', Value::String(text), _) => quote(text)?,
            // What Go prints for a verb that does not fit. `%d` of a variable is the usual way to get there.
            (letter @ ('d' | 's' | 'q'), Value::Float(number), _) if is_bare => {
                format!("%!{letter}(float64={})", float(*number, -4..6, 2))
            }
            ('d', Value::String(text), _) if is_bare => format!("%!d(string={})", &**text),
            (letter, Value::Missing | Value::Nil, _) if is_bare => format!("%!{letter}(<nil>)"),
            _ => return None,
        };
        let missing = self.width.saturating_sub(text.chars().count());
        Some(match (self.pads_right, self.pads_with_zeros) {
            _ if missing == 0 => text,
            (true, _) => text + &" ".repeat(missing),
            (false, false) => " ".repeat(missing) + &text,
            (false, true) if text.starts_with('-') => return None,
            (false, true) => "0".repeat(missing) + &text,
        })
    }
}

/// The shortest form, with an exponent of at least `digits` digits if that lies outside `plain`.
fn float(number: f64, plain: std::ops::Range<i32>, digits: usize) -> String {
    let scientific = format!("{number:e}");
    match scientific.split_once('e').and_then(|(mantissa, exponent)| Some((mantissa, exponent.parse::<i32>().ok()?))) {
        Some((mantissa, exponent)) if !plain.contains(&exponent) => {
            format!("{mantissa}e{exponent:+0width$}", width = digits + 1)
        }
        _ => number.to_string(),
    }
}

/// As `%q` does. None where that would take Go's table of printable characters.
pub fn quote(text: &str) -> Option<String> {
    let mut out = String::from('"');
    for character in text.chars() {
        match "\x07\x08\x0c\n\r\t\x0b\\\"".find(character) {
            Some(at) => out.extend(['\\', b"abfnrtv\\\""[at].into()]),
            None if character.is_ascii_control() => out += &format!("\\x{:02x}", u32::from(character)),
            None if character.is_ascii() || character.is_alphanumeric() => out.push(character),
            None => return None,
        }
    }
    Some(out + "\"")
}

#[derive(Clone, Copy)]
pub struct JsonStyle {
    pub indents: bool,
    pub escapes_html: bool,
}

impl JsonStyle {
    pub fn write<'a>(self, heap: &mut Heap<'a, '_>, out: &mut String, value: &Value<'a>, depth: usize) -> Result<()> {
        heap.budget.steps(1)?;
        let (brackets, members): (_, Vec<_>) = match value {
            _ if depth > MAX_DEPTH => return Err(Error::Unknown),
            Value::Missing | Value::Nil => return push(heap, out, "null"),
            Value::List(id) if heap.go_type(*id) == GoType::NilSlice => return push(heap, out, "null"),
            Value::Float(number) => return push(heap, out, &float(*number, -6..21, 1)),
            Value::Bool(_) | Value::Int(_) => return write(heap, out, value),
            Value::String(text) => return push(heap, out, &self.string(text)),
            Value::Version(version) => return push(heap, out, &self.string(&version.to_string())),
            Value::List(id) => (['[', ']'], heap.items(*id)?.iter().map(|item| (None, item.clone())).collect()),
            Value::Map(id) => (['{', '}'], heap.entries(*id)?.into_iter().map(|(key, it)| (Some(key), it)).collect()),
        };
        let line = |depth| if self.indents { format!("\n{}", "  ".repeat(depth)) } else { String::new() };
        out.push(brackets[0]);
        for (index, (key, member)) in members.iter().enumerate() {
            out.push_str(if index == 0 { "" } else { "," });
            push(heap, out, &line(depth + 1))?;
            if let Some(key) = key {
                push(heap, out, &(self.string(key) + if self.indents { ": " } else { ":" }))?;
            }
            self.write(heap, out, member, depth + 1)?;
        }
        if !members.is_empty() {
            push(heap, out, &line(depth))?;
        }
        out.push(brackets[1]);
        Ok(())
    }

    fn string(self, text: &str) -> String {
        let mut out = String::new();
        for character in serde_json::Value::from(text).to_string().chars() {
            if matches!(character, '\u{2028}' | '\u{2029}') || self.escapes_html && matches!(character, '<' | '>' | '&')
            {
                out += &format!("\\u{:04x}", u32::from(character));
            } else {
                out.push(character);
            }
        }
        out
    }
}
