//! One JSON value as a tree. serde_json checks the syntax but gives no positions, so a second pass collects them.

use std::borrow::Cow;

use serde::de::IgnoredAny;

use super::ReadError;
use super::budget::Budget;
use super::scalar::Scalar;
use super::tree::{ByteRange, Children, Content, MapEntry, TreeNode};
use crate::check::limits;

/// Where the JSON value that begins at `start` ends.
pub fn end_of_value(text: &str, start: usize) -> Result<usize, ReadError> {
    let rest = &text[start..];
    let mut values = serde_json::Deserializer::from_str(rest).into_iter::<IgnoredAny>();
    let Some(Err(error)) = values.next() else { return Ok(start + values.byte_offset()) };
    let line: usize = rest.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
    let message = error.to_string();
    let cause = message.split(" at line ").next().unwrap_or_default();
    Err(ReadError::new(start + line + error.column().saturating_sub(1), format!("not valid JSON: {cause}")))
}

/// Reads a value that [`end_of_value`] has accepted.
pub fn parse<'a>(text: &'a str, span: ByteRange, budget: &mut Budget) -> Result<TreeNode<'a>, ReadError> {
    Cursor { text: &text[..span.end], at: span.start }.node(0, budget)
}

struct Cursor<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Cursor<'a> {
    /// The first byte of the next token. In valid JSON, commas and colons tell nothing.
    fn peek(&mut self) -> Option<u8> {
        self.skip_while(|byte| byte.is_ascii_whitespace() || matches!(byte, b',' | b':'));
        self.text.as_bytes().get(self.at).copied()
    }

    fn skip_while(&mut self, skip: fn(u8) -> bool) {
        self.at += self.text.as_bytes()[self.at..].iter().take_while(|byte| skip(**byte)).count();
    }

    fn closes(&mut self) -> bool {
        let closes = matches!(self.peek(), Some(b']' | b'}'));
        self.at += usize::from(closes);
        closes
    }

    fn since(&self, start: usize) -> ByteRange {
        ByteRange { start, end: self.at }
    }

    fn node(&mut self, depth: usize, budget: &mut Budget) -> Result<TreeNode<'a>, ReadError> {
        let first = self.peek();
        let start = self.at;
        let content = match first {
            Some(b'[' | b'{') if depth >= limits::DEPTH => return Err(ReadError::too_deep(start)),
            Some(b'[') => {
                self.at += 1;
                let mut list = budget.open_list(start);
                while !self.closes() {
                    let item = self.node(depth + 1, budget)?;
                    budget.add_item(&mut list, item);
                }
                return Ok(TreeNode::list(self.since(start), list.items));
            }
            Some(b'{') => {
                self.at += 1;
                let mut entries = Children::default();
                while !self.closes() {
                    let key_start = self.at;
                    let (key, key_span) = (self.string()?, self.since(key_start));
                    let value = self.node(depth + 1, budget)?;
                    budget.add_entry(&mut entries, MapEntry { key, key_span, value, merged: false });
                }
                return Ok(TreeNode::map(self.since(start), entries));
            }
            Some(b'"') => Content::String(self.string()?),
            _ => {
                self.skip_while(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'-' | b'.'));
                // JSON's literals are a subset of YAML's.
                match Scalar::plain(self.text[start..self.at].into()).into_value() {
                    Ok(Content::String(_)) | Err(_) => return Err(ReadError::new(start, "the number is too large")),
                    Ok(content) => content,
                }
            }
        };
        Ok(TreeNode { span: self.since(start), content })
    }

    fn string(&mut self) -> Result<Cow<'a, str>, ReadError> {
        let (start, bytes) = (self.at, self.text.as_bytes());
        self.at += 1;
        while bytes[self.at] != b'"' {
            self.at += if bytes[self.at] == b'\\' { 2 } else { 1 };
        }
        self.at += 1;
        let quoted = &self.text[start..self.at];
        if !quoted.contains('\\') {
            return Ok(quoted[1..quoted.len() - 1].into());
        }
        serde_json::from_str::<String>(quoted)
            .map(Cow::Owned)
            .map_err(|_| ReadError::new(start, "the string escapes half of a surrogate pair"))
    }
}
