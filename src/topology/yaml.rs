//! Reads a template's output as sigs.k8s.io/yaml does.

use std::collections::HashMap;

use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, Options, Parser, ScalarStyle, StrInput, Tag};

use super::budget::{Budget, MAX_DEPTH};
use super::error::{Error, Result, fails};
use crate::scalar::Scalar;

/// Our parser's grammar is not quite Go's, so a failure here is no proof of one there.
pub fn read(text: &str, budget: &mut Budget) -> Result<Value> {
    budget.spend(text.len())?;
    match text.trim_matches([' ', '\n']) {
        "" => return Ok(Value::Null),
        "true" => return Ok(true.into()),
        _ => {}
    }
    let mut options = Options::default();
    options.set_emit_comments(false);
    let mut reader =
        Reader { parser: Parser::new_from_str_with_options(text, options), anchors: HashMap::new(), budget };
    loop {
        match reader.next()? {
            Event::StreamStart | Event::DocumentStart(..) => {}
            Event::StreamEnd => return Ok(Value::Null),
            event => return reader.value(event, 0),
        }
    }
}

struct Reader<'t, 'b> {
    parser: Parser<'t, StrInput<'t>>,
    anchors: HashMap<usize, Value>,
    budget: &'b mut Budget,
}

fn invalid<T>() -> Result<T> {
    fails("its output is not valid YAML")
}

impl<'t> Reader<'t, '_> {
    fn next(&mut self) -> Result<Event<'t>> {
        self.budget.steps(2)?;
        match self.parser.next() {
            Some(Ok((event, _))) => Ok(event),
            _ => invalid(),
        }
    }

    fn value(&mut self, event: Event<'t>, depth: usize) -> Result<Value> {
        let (anchor, value) = match event {
            _ if depth > MAX_DEPTH => return Err(Error::Unknown),
            Event::Scalar(text, style, anchor, tag) => {
                (anchor, scalar(text, style, tag.as_deref())?.into_json().or_else(|_| invalid())?)
            }
            Event::Alias(anchor) => {
                let target = self.anchors.get(&anchor).filter(|target| fits(target, MAX_DEPTH - depth));
                return self.budget.copy(target.ok_or(Error::Unknown)?);
            }
            Event::SequenceStart(_, anchor, _) => (anchor, self.list(depth + 1)?),
            Event::MappingStart(_, anchor, _) => (anchor, self.map(depth + 1)?),
            _ => return invalid(),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, self.budget.copy(&value)?);
        }
        Ok(value)
    }

    fn list(&mut self, depth: usize) -> Result<Value> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(items.into()),
                event => items.push(self.value(event, depth)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Value> {
        let mut fields = Map::new();
        loop {
            let key = match self.next()? {
                Event::MappingEnd => return Ok(fields.into()),
                Event::Scalar(text, ScalarStyle::Plain, _, None) if text == "<<" => None,
                Event::Scalar(text, style, _, tag) => {
                    Some(scalar(text, style, tag.as_deref())?.into_key().or_else(|_| invalid())?)
                }
                _ => return Err(Error::Unknown),
            };
            let event = self.next()?;
            match (key, self.value(event, depth)?) {
                (Some(key), value) => drop(fields.insert(key.into_owned(), value)),
                (None, Value::Object(merged)) => fields.extend(merged),
                (None, _) => return Err(Error::Unknown),
            }
        }
    }
}

fn scalar<'t>(text: std::borrow::Cow<'t, str>, style: ScalarStyle, tag: Option<&Tag>) -> Result<Scalar<'t>> {
    Scalar::resolve(text, style, tag).or_else(|_| invalid())
}

/// Whether the value is nested no deeper than this.
fn fits(value: &Value, depth: usize) -> bool {
    match value {
        Value::Array(items) => depth > 0 && items.iter().all(|item| fits(item, depth - 1)),
        Value::Object(fields) => depth > 0 && fields.values().all(|field| fits(field, depth - 1)),
        _ => true,
    }
}
