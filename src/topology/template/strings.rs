//! Sprig's functions on strings.

use aws_lc_rs::digest;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use super::format::{self, show};
use super::heap::{Fields, GoType, Heap, Text, Value};
use crate::topology::error::{Error, Result, fails};
use crate::topology::pattern::{self, Pattern};

/// None if there is no such function here.
pub fn call<'a>(heap: &mut Heap<'a, '_>, name: &str, arguments: &[Value<'a>]) -> Result<Option<Value<'a>>> {
    let flag = |flag| Ok(Some(Value::Bool(flag)));
    let made: String = match (name, arguments) {
        ("contains", [part, text]) => return flag(text.text()?.contains(&**part.text()?)),
        ("hasPrefix", [part, text]) => return flag(text.text()?.starts_with(&**part.text()?)),
        ("hasSuffix", [part, text]) => return flag(text.text()?.ends_with(&**part.text()?)),
        ("toString", [value]) => show(heap, value)?,
        ("quote" | "squote" | "cat", _) => {
            let words =
                arguments.iter().filter(|value| !value.is_nil()).map(|value| match (name, show(heap, value)?) {
                    ("quote", text) => format::quote(&text).ok_or(Error::Unknown),
                    ("squote", text) => Ok(format!("'{text}'")),
                    (_, text) => Ok(text),
                });
            words.collect::<Result<Vec<_>>>()?.join(" ")
        }
        ("upper", [text]) => ascii(text)?.to_ascii_uppercase(),
        ("lower", [text]) => ascii(text)?.to_ascii_lowercase(),
        ("title", [text]) => {
            let in_word = std::iter::once(false).chain(ascii(text)?.chars().map(|c| c.is_alphanumeric() || c == '_'));
            let letters = ascii(text)?.chars().zip(in_word);
            letters.map(|(letter, in_word)| if in_word { letter } else { letter.to_ascii_uppercase() }).collect()
        }
        ("nospace", [text]) => ascii(text)?.replace(char::is_whitespace, ""),
        ("trim", [text]) => text.text()?.trim().into(),
        ("trimAll" | "trimall", [set, text]) => {
            let (set, text) = (set.text()?, text.text()?);
            heap.budget.spend(set.len().saturating_mul(text.len()))?;
            text.trim_matches(|character| set.contains(character)).into()
        }
        ("trimPrefix", [part, text]) => text.text()?.strip_prefix(&**part.text()?).unwrap_or(text.text()?).into(),
        ("trimSuffix", [part, text]) => text.text()?.strip_suffix(&**part.text()?).unwrap_or(text.text()?).into(),
        ("trunc", [count, text]) => {
            let (count, text) = (count.int()?, text.text()?);
            let kept = text.len().min(count.unsigned_abs().try_into().unwrap_or(usize::MAX));
            text.get(if count < 0 { text.len() - kept..text.len() } else { 0..kept }).ok_or(Error::Unknown)?.into()
        }
        ("substr", [start, end, text]) => {
            let (start, end, text) = (start.int()?, usize::try_from(end.int()?).ok(), text.text()?);
            let range = match usize::try_from(start) {
                Ok(start) => start..end.unwrap_or(usize::MAX).min(text.len()),
                Err(_) => 0..end.unwrap_or(usize::MAX),
            };
            text.get(range).ok_or(Error::Unknown)?.into()
        }
        ("repeat", [count, text]) => repeat(heap, text.text()?, count.int()?)?,
        ("replace", [old, new, text]) => replace(heap, text.text()?, old.text()?, new.text()?)?,
        ("indent" | "nindent", [count, text]) => {
            let line = format!("\n{}", repeat(heap, " ", count.int()?)?);
            line[usize::from(name == "indent")..].to_owned() + &replace(heap, text.text()?, "\n", &line)?
        }
        ("join", [between, list]) => {
            let (between, words) = (between.text()?, words(heap, list)?);
            heap.budget.spend(between.len().saturating_mul(words.len()))?;
            words.join(between)
        }
        ("toStrings" | "sortAlpha", [list @ Value::List(id)]) => {
            let list = if name == "sortAlpha" { heap.in_any_order(*id)? } else { list.clone() };
            let mut words = words(heap, &list)?;
            if name == "sortAlpha" {
                words.sort();
            }
            return new_list(heap, &words).map(Some);
        }
        ("splitList", [between, text]) => {
            let parts = split(heap, between.text()?, text.text()?, usize::MAX)?;
            return new_list(heap, &parts).map(Some);
        }
        ("split", [between, text]) => return split_to_map(heap, between, text, usize::MAX).map(Some),
        ("splitn", [between, most, text]) => {
            return split_to_map(heap, between, text, most.int()?.try_into().unwrap_or(usize::MAX)).map(Some);
        }
        ("b64enc", [text]) => BASE64.encode(text.text()?.as_bytes()),
        ("b64dec", [text]) => {
            let bytes = BASE64.decode(text.text()?.replace(['\r', '\n'], ""));
            bytes.ok().and_then(|bytes| String::from_utf8(bytes).ok()).ok_or(Error::Unknown)?
        }
        ("sha1sum", [text]) => hash(&digest::SHA1_FOR_LEGACY_USE_ONLY, text.text()?),
        ("sha256sum", [text]) => hash(&digest::SHA256, text.text()?),
        ("sha512sum", [text]) => hash(&digest::SHA512, text.text()?),
        (_, [source, text, rest @ ..]) => {
            let Some(verb) = name.strip_prefix("regex").or(name.strip_prefix("mustRegex")) else { return Ok(None) };
            return regex(heap, verb, source.text()?, text.text()?, rest).map(Some);
        }
        _ => return Ok(None),
    };
    heap.new_string(made).map(Some)
}

/// Go and Rust differ over the cases and spaces of some other characters.
fn ascii<'v>(value: &'v Value) -> Result<&'v str> {
    Some(&**value.text()?).filter(|text| text.is_ascii()).ok_or(Error::Unknown)
}

fn repeat(heap: &mut Heap, text: &str, count: i64) -> Result<String> {
    let Ok(count) = usize::try_from(count) else { return fails("gets a negative count") };
    heap.budget.spend(text.len().saturating_mul(count))?;
    Ok(text.repeat(count))
}

fn replace(heap: &mut Heap, text: &str, old: &str, new: &str) -> Result<String> {
    heap.budget.spend(text.matches(old).count().saturating_mul(new.len() + 4))?;
    Ok(text.replace(old, new))
}

fn hash(algorithm: &'static digest::Algorithm, text: &str) -> String {
    digest::digest(algorithm, text.as_bytes()).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A list's items as text, less the nulls. Any other value counts as a list of one.
fn words<'a>(heap: &mut Heap<'a, '_>, list: &Value<'a>) -> Result<Vec<String>> {
    let items = if let Value::List(id) = list { heap.items(*id)? } else { [list.clone()].into() };
    items.iter().filter(|item| !item.is_nil()).map(|item| show(heap, item)).collect()
}

fn new_list<'a>(heap: &mut Heap<'a, '_>, words: &[impl AsRef<str>]) -> Result<Value<'a>> {
    let items = words.iter().map(|word| heap.new_string(word)).collect::<Result<_>>()?;
    heap.new_list(items)
}

fn split<'t>(heap: &mut Heap, between: &str, text: &'t str, most: usize) -> Result<Vec<&'t str>> {
    heap.budget.steps(text.matches(between).count())?;
    match between {
        "" if most < usize::MAX => Err(Error::Unknown),
        "" => Ok(text.split_inclusive(|_| true).collect()),
        _ => Ok(text.splitn(most, between).collect()),
    }
}

fn split_to_map<'a>(heap: &mut Heap<'a, '_>, between: &Value, text: &Value, most: usize) -> Result<Value<'a>> {
    let mut fields = Fields::new();
    for (index, part) in split(heap, between.text()?, text.text()?, most)?.into_iter().enumerate() {
        fields.insert(Text::Made(format!("_{index}").into()), heap.new_string(part)?);
    }
    heap.new_map(fields).map(|map| heap.with_type(map, GoType::StringMap))
}

fn regex<'a>(heap: &mut Heap<'a, '_>, verb: &str, source: &str, text: &str, rest: &[Value<'a>]) -> Result<Value<'a>> {
    heap.budget.spend(pattern::MAX_BYTES / 4)?;
    let pattern = Pattern::new(source)?;
    let search = pattern.cost(text)?;
    let most = match (verb, rest) {
        ("Match" | "Find", []) => 1,
        ("FindAll" | "Split", [most]) => most.int()?.try_into().unwrap_or(usize::MAX),
        ("ReplaceAll" | "ReplaceAllLiteral", [_]) => usize::MAX,
        _ => return Err(Error::Unknown),
    };
    let (mut found, mut matches) = (Vec::new(), pattern.regex.captures_iter(text.as_bytes()).take(most));
    // Each search may read to the end of the text.
    while let Some(groups) = heap.budget.spend(search).map(|()| matches.next())? {
        heap.budget.steps(groups.len() + 4)?;
        found.push((groups.get_match().range(), groups));
    }
    match (verb, rest) {
        ("Match", _) => Ok(Value::Bool(!found.is_empty())),
        ("Find", _) => heap.new_string(found.first().map_or("", |(range, _)| &text[range.clone()])),
        ("FindAll", _) => {
            let list = new_list(heap, &found.iter().map(|(range, _)| &text[range.clone()]).collect::<Vec<_>>())?;
            Ok(heap.with_type(list, if found.is_empty() { GoType::NilSlice } else { GoType::Plain }))
        }
        ("Split", _) if most == 0 || text.is_empty() || found.iter().any(|(range, _)| range.is_empty()) => {
            Err(Error::Unknown)
        }
        ("Split", _) => {
            let (mut parts, mut from) = (Vec::new(), 0);
            for (range, _) in found.iter().take(most - 1) {
                parts.push(&text[std::mem::replace(&mut from, range.end)..range.start]);
            }
            parts.push(&text[from..]);
            new_list(heap, &parts)
        }
        (_, [new]) => {
            let (new, mut out, mut from) = (new.text()?, Vec::new(), 0);
            for (range, groups) in &found {
                heap.budget.spend(new.len() + new.matches('$').count().saturating_mul(range.len()))?;
                out.extend(text[std::mem::replace(&mut from, range.end)..range.start].bytes());
                if verb == "ReplaceAll" { groups.expand(new.as_bytes(), &mut out) } else { out.extend(new.bytes()) }
            }
            heap.new_string(String::from_utf8_lossy(&out) + &text[from..])
        }
        _ => Err(Error::Unknown),
    }
}
