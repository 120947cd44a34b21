//! Where kubectl's YAML grammar (1.1, after libyaml) parts from our parser's (1.2) in ways that people meet.
//!
//! What only kubectl accepts is patched in a copy of the text, byte for byte so that positions hold. What only our
//! parser accepts is refused by a [`Lint`] on its events.

use std::borrow::Cow;

use serde_saphyr::granit_parser::{ErrorKind, Event, ScalarStyle, StructureStyle};

use super::ReadError;
use super::tree::ByteRange;

/// To kubectl, the colon that ends `[fd00::]` is part of the word. Each such colon becomes a character that the
/// document does not use, which is returned, to be turned back in the words read.
pub fn mask_colons(text: &mut Cow<str>) -> Option<&'static str> {
    let next_colon = |text: &str, from: usize| {
        text[from..].match_indices(':').map(|(at, _)| from + at).find(|at| {
            text[at + 1..].starts_with([',', ']', '}'])
                && text[..*at].ends_with(|c: char| c.is_alphanumeric() || c == ':')
        })
    };
    let mut colon = Some(next_colon(text, 0)?);
    let mask = ["^", "`", ";", "@", "$", "(", ")"].into_iter().find(|mask| !text.contains(mask))?;
    while let Some(at) = colon {
        text.to_mut().replace_range(at..=at, mask);
        colon = next_colon(text, at + 1);
    }
    Some(mask)
}

/// Blanks what the parser stumbled over at `at`, if kubectl would have passed over it.
pub fn mend(text: &mut Cow<str>, error: &ErrorKind, at: usize) -> bool {
    // This error marks the word above the tab.
    let tab = text.get(at..).and_then(|rest| rest.find('\t')).filter(|_| matches!(error, ErrorKind::TabInPlainScalar));
    let at = at + tab.unwrap_or(0);
    let Some((before, after)) = text.split_at_checked(at) else { return false };
    let range = match error {
        // A comment that touches a quote or a bracket.
        ErrorKind::CommentNotSeparated if after.starts_with('#') => {
            at..at + after.find(['\n', '\r']).unwrap_or(after.len())
        }
        // Tabs that indent the lines between brackets.
        ErrorKind::TabInBlockIndentation | ErrorKind::TabNotAllowed | ErrorKind::TabInPlainScalar
            if before.trim_end().ends_with(['[', '{', ',']) || after.trim_start().starts_with([']', '}']) =>
        {
            before.trim_end_matches([' ', '\t']).len()..text.len() - after.trim_start_matches([' ', '\t']).len()
        }
        _ => return false,
    };
    text.to_mut().replace_range(range.clone(), &" ".repeat(range.len()));
    true
}

#[derive(Default)]
pub struct Lint {
    /// How many collections in brackets are open.
    brackets: usize,
    /// The end of the last event.
    seen: usize,
}

impl Lint {
    /// Offsets are those of `text`.
    pub fn check(&mut self, text: &str, event: &Event, span: ByteRange) -> Result<(), ReadError> {
        let refuse = |at, what: &str, hint| Err(ReadError::new(at, format!("kubectl cannot read {what}")).hint(hint));
        let gap = text.get(self.seen..span.start).filter(|_| self.brackets == 0).unwrap_or_default();
        if gap.contains('\t')
            && let Some(at) = gap.find("\n\t").or(gap.strip_suffix("-\t").map(str::len))
        {
            return refuse(self.seen + at + 1, "a tab here", "use spaces");
        }
        self.seen = self.seen.max(span.end);
        match event {
            Event::SequenceStart(StructureStyle::Flow, ..) | Event::MappingStart(StructureStyle::Flow, ..) => {
                self.brackets += 1;
            }
            Event::SequenceEnd | Event::MappingEnd => self.brackets = self.brackets.saturating_sub(1),
            Event::Scalar(word, ScalarStyle::Plain, ..)
                if self.brackets > 0 && (word.starts_with(':') || word.contains('?')) =>
            {
                return refuse(span.start, "a word in brackets that begins with `:` or holds `?`", "put it in quotes");
            }
            Event::Scalar(_, ScalarStyle::DoubleQuoted, ..) => {
                let raw = text.get(span.start..span.end).unwrap_or_default();
                if raw.contains("\\/") && raw.replace("\\\\", "").contains("\\/") {
                    return refuse(span.start, "the escape `\\/` in YAML", "write `/` alone");
                }
            }
            _ => {}
        }
        Ok(())
    }
}
