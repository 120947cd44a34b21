//! One YAML document as a tree. The parser gives events; scalars, aliases and merges are resolved here, kubectl's way.

use std::borrow::Cow;
use std::collections::HashMap;

use serde_saphyr::granit_parser::{self as parser, ErrorKind, Event, Parser, ScalarStyle, ScanError, StrInput, Tag};

use super::budget::Budget;
use super::tree::{ByteRange, Children, Content, MapEntry, TreeNode};
use super::{ReadError, dialect};
use crate::check::limits;
use crate::scalar::{Scalar, standard_name};

/// Each repair parses the document again, so their number is limited.
const MOST_MENDS: usize = 32;

/// What aliases have added to a file so far.
#[derive(Default)]
pub struct Expansion {
    values: usize,
    bytes: usize,
}

/// Reads the document that is `text`, which begins at `offset` of its file.
pub fn parse<'a>(
    text: &'a str,
    offset: usize,
    expansion: &mut Expansion,
    budget: &mut Budget,
) -> Result<TreeNode<'a>, ReadError> {
    if let Some((at, character)) = text.char_indices().find(|(_, character)| !is_printable(*character)) {
        let message = format!("YAML does not allow the control character U+{:04X}", u32::from(character));
        return Err(ReadError::new(offset + at, message).hint("delete it"));
    }
    if let Some(at) = text.find("\r---") {
        let error =
            ReadError::new(offset + at + 1, "the lines end in CR alone, so kubectl would ignore all that follows");
        return Err(error.hint("save the file with LF or CRLF line ends"));
    }
    let mut patched = Cow::Borrowed(text);
    let mask = dialect::mask_colons(&mut patched);
    let unmask = |word: Cow<str>| Cow::Owned(mask.map_or_else(|| word.to_string(), |mask| word.replace(mask, ":")));
    let mut mends = 0;
    loop {
        budget.rewind();
        let (tree, failure) = match &patched {
            Cow::Borrowed(text) => Builder::run(text, offset, expansion, budget, &|word| word),
            Cow::Owned(text) => Builder::run(text, offset, expansion, budget, &unmask),
        };
        let Some(error) = failure else { return tree };
        let at = error.marker().byte_offset().unwrap_or(0);
        mends += 1;
        if mends > MOST_MENDS || !dialect::mend(&mut patched, error.kind(), at) {
            return Err(explain(&error, text, offset + at));
        }
    }
}

fn is_printable(character: char) -> bool {
    matches!(character, ' '..='~' | '\n' | '\r' | '\t' | '\u{85}' | '\u{A0}'..='\u{FFFD}' | '\u{10000}'..)
}

fn explain(error: &ScanError, text: &str, at: usize) -> ReadError {
    let unreadable = ReadError::new(at, format!("not valid YAML: {}", error.info()));
    match error.kind() {
        ErrorKind::RecursionLimitExceeded => ReadError::too_deep(at),
        _ if text.contains('\u{A0}') => unreadable.hint("the document holds no-break spaces (U+00A0); use plain ones"),
        ErrorKind::UnexpectedCharacter { character: '`' } => unreadable.hint("remove the Markdown around the YAML"),
        ErrorKind::UnknownAnchor => unreadable.hint("an anchor must come before its alias, in the same document"),
        ErrorKind::TabNotAllowed | ErrorKind::TabInBlockIndentation | ErrorKind::TabInIndentation => {
            unreadable.hint("indent with spaces")
        }
        ErrorKind::MappingValueNotAllowed | ErrorKind::ExpectedBlockMappingKey | ErrorKind::SimpleKeyExpected => {
            unreadable.hint("check the indentation and the colon, here and on the line above")
        }
        _ => unreadable,
    }
}

/// Reads text that lives for `'s` into a tree that lives for `'a`.
struct Builder<'s, 'a, 'e, 'v> {
    text: &'s str,
    offset: usize,
    parser: Parser<'s, StrInput<'s>>,
    failure: Option<ScanError>,
    lint: dialect::Lint,
    /// Borrows a word from the file, or copies it out of a patched text.
    keep: &'e dyn Fn(Cow<'s, str>) -> Cow<'a, str>,
    anchors: HashMap<usize, TreeNode<'a>>,
    /// The values that were read under an anchor, and so are held until the document ends.
    anchored: usize,
    expansion: &'e mut Expansion,
    budget: &'e mut Budget<'v>,
}

impl<'s, 'a, 'e, 'v> Builder<'s, 'a, 'e, 'v> {
    /// The tree, and the parser's own error if that is what stopped it.
    fn run(
        text: &'s str,
        offset: usize,
        expansion: &'e mut Expansion,
        budget: &'e mut Budget<'v>,
        keep: &'e dyn Fn(Cow<'s, str>) -> Cow<'a, str>,
    ) -> (Result<TreeNode<'a>, ReadError>, Option<ScanError>) {
        let mut options = parser::Options::default();
        options.set_emit_comments(false);
        options.bom_inside_document_as_content = true;
        let (parser, lint) = (Parser::new_from_str_with_options(text, options), dialect::Lint::default());
        let mut builder = Self {
            text,
            offset,
            parser,
            failure: None,
            lint,
            keep,
            anchors: HashMap::new(),
            anchored: 0,
            expansion,
            budget,
        };
        (builder.root(), builder.failure)
    }

    fn root(&mut self) -> Result<TreeNode<'a>, ReadError> {
        loop {
            match self.next()? {
                (Event::StreamStart | Event::DocumentStart(..), _) => {}
                (Event::StreamEnd, span) => return Ok(TreeNode { span, content: Content::Null }),
                // A first line that lacks its colon reads as a word, and the error follows it.
                (event @ Event::Scalar(..), span) => {
                    self.next().and_then(|_| self.next())?;
                    return self.node(event, span, 0);
                }
                // kubectl ignores whatever follows the first node, as after `...`.
                (event, span) => return self.node(event, span, 0),
            }
        }
    }

    fn next(&mut self) -> Result<(Event<'s>, ByteRange), ReadError> {
        let (event, span) = match self.parser.next() {
            Some(Ok(event)) => event,
            other => {
                self.failure = other.and_then(Result::err);
                return Err(ReadError::new(self.offset, "the document ends too early"));
            }
        };
        let bytes = span.byte_range().unwrap_or_default();
        let span = ByteRange { start: bytes.start, end: bytes.end.max(bytes.start) };
        self.lint.check(self.text, &event, span).map_err(|error| ReadError { at: self.offset + error.at, ..error })?;
        Ok((event, ByteRange { start: self.offset + span.start, end: self.offset + span.end }))
    }

    fn node(&mut self, event: Event<'s>, span: ByteRange, depth: usize) -> Result<TreeNode<'a>, ReadError> {
        let read_before = self.budget.read();
        let (anchor, node) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                let scalar = resolve((self.keep)(text), style, tag.as_deref(), span)?;
                (
                    anchor,
                    TreeNode { span, content: scalar.into_value().map_err(|why| ReadError::new(span.start, why))? },
                )
            }
            Event::Alias(anchor) => return self.alias(anchor, span, depth),
            _ if depth >= limits::DEPTH => return Err(ReadError::too_deep(span.start)),
            Event::SequenceStart(_, anchor, _) => (anchor, self.list(span, depth + 1)?),
            Event::MappingStart(_, anchor, _) => (anchor, self.map(span, depth + 1)?),
            _ => return Err(ReadError::new(span.start, "not valid YAML: expected a value")),
        };
        if anchor != 0 {
            self.anchored += 1 + (self.budget.read() - read_before).min(limits::OBJECT_VALUES);
            if self.anchored > limits::ANCHOR_VALUES {
                let message =
                    format!("anchors hold more than the limit of {} values for one document", limits::ANCHOR_VALUES);
                return Err(ReadError::new(span.start, message));
            }
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn alias(&mut self, anchor: usize, span: ByteRange, depth: usize) -> Result<TreeNode<'a>, ReadError> {
        let target =
            self.anchors.get(&anchor).ok_or_else(|| ReadError::new(span.start, "an anchor contains itself"))?;
        let size = target.size();
        if depth + size.depth > limits::DEPTH {
            return Err(ReadError::too_deep(span.start));
        }
        self.expansion.values += size.values;
        self.expansion.bytes += size.bytes;
        if self.expansion.values > limits::ALIAS_VALUES || self.expansion.bytes > limits::ALIAS_BYTES {
            let (values, mebibytes) = (limits::ALIAS_VALUES, limits::ALIAS_BYTES >> 20);
            let message = format!("aliases expand past the limit of {values} values or {mebibytes} MiB for one file");
            return Err(ReadError::new(span.start, message));
        }
        Ok(TreeNode { span, content: target.content.clone() })
    }

    fn list(&mut self, open: ByteRange, depth: usize) -> Result<TreeNode<'a>, ReadError> {
        let mut list = self.budget.open_list(open.start);
        loop {
            match self.next()? {
                (Event::SequenceEnd, close) => {
                    return Ok(TreeNode::list(ByteRange { end: close.end, ..open }, list.items));
                }
                (event, span) => {
                    let item = self.node(event, span, depth)?;
                    self.budget.add_item(&mut list, item);
                }
            }
        }
    }

    fn map(&mut self, open: ByteRange, depth: usize) -> Result<TreeNode<'a>, ReadError> {
        let mut entries = Children::default();
        loop {
            let (event, key_span) = self.next()?;
            if event == Event::MappingEnd {
                return Ok(TreeNode::map(ByteRange { end: key_span.end, ..open }, entries));
            }
            let key = if is_merge_key(&event) { None } else { Some(self.key(event, key_span, depth)?) };
            let (event, span) = self.next()?;
            let is_alias = event.is_alias();
            let value = self.node(event, span, depth)?;
            match key {
                Some(key) => self.budget.add_entry(&mut entries, MapEntry { key, key_span, value, merged: false }),
                None => merge(&mut entries, &value, is_alias, self.budget)?,
            }
        }
    }

    fn key(&mut self, event: Event<'s>, span: ByteRange, depth: usize) -> Result<Cow<'a, str>, ReadError> {
        let scalar = match event {
            Event::Scalar(text, style, 0, tag) => resolve((self.keep)(text), style, tag.as_deref(), span)?,
            other => match self.node(other, span, depth)?.content {
                Content::Null => Scalar::Null,
                Content::Bool(value) => Scalar::Bool(value),
                Content::Number(number) => Scalar::String(number.to_string().into()),
                Content::String(text) => Scalar::String(text),
                Content::List(_) | Content::Map(_) => {
                    return Err(ReadError::new(span.start, "a key is a list or a map"));
                }
            },
        };
        scalar.into_key().map_err(|why| ReadError::new(span.start, why))
    }
}

fn resolve<'a>(
    text: Cow<'a, str>,
    style: ScalarStyle,
    tag: Option<&Tag>,
    span: ByteRange,
) -> Result<Scalar<'a>, ReadError> {
    Scalar::resolve(text, style, tag).map_err(|why| ReadError::new(span.start, why))
}

fn is_merge_key(event: &Event) -> bool {
    match event {
        Event::Scalar(text, style, _, None) => text == "<<" && *style == ScalarStyle::Plain,
        Event::Scalar(text, _, _, Some(tag)) => text == "<<" && standard_name(tag) == "merge",
        _ => false,
    }
}

/// A merge overrides the keys written above it, and of several merged maps the first wins.
fn merge<'a>(
    entries: &mut Children<MapEntry<'a>>,
    value: &TreeNode<'a>,
    is_alias: bool,
    budget: &mut Budget,
) -> Result<(), ReadError> {
    entries.size.is_cut |= value.size().is_cut;
    let sources = value.as_list().filter(|_| !is_alias).unwrap_or(std::slice::from_ref(value));
    for source in sources.iter().rev() {
        if !matches!(source.content, Content::Map(_)) {
            return Err(ReadError::new(source.span.start, "`<<` takes a map or a list of maps"));
        }
        source.entries().iter().for_each(|entry| budget.add_entry(entries, MapEntry { merged: true, ..entry.clone() }));
    }
    Ok(())
}
