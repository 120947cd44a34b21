//! Where in a file a finding stands.

use std::ops::Range;

use serde::Serialize;

use super::inert;
use crate::check::read::{ByteRange, Text};

/// How much of a line is shown before the mark, of it and after it. A mark further to the right gets no excerpt.
const WINDOW: usize = 160;

#[derive(Debug, Clone, Serialize)]
pub struct Location {
    pub file: String,
    pub line: usize,
    /// In characters, from 1.
    pub column: usize,
    /// Just past the mark, which never leaves its first line.
    #[serde(skip)]
    pub end_column: usize,
    #[serde(skip)]
    pub excerpt: Option<Excerpt>,
}

/// A source line that is safe to print, and the bytes of it to underline.
#[derive(Debug, Clone)]
pub struct Excerpt {
    pub line: String,
    pub mark: Range<usize>,
}

impl Location {
    /// The excerpt shows nothing outside `showable`, since a Secret may stand on the same line.
    pub fn new(file: &str, text: &Text, mark: ByteRange, showable: Option<ByteRange>) -> Self {
        let source = text.as_str();
        let line_end = |from: usize, most: usize| {
            let most = source.floor_char_boundary(most).max(from);
            source[from..most].find(['\n', '\r']).map_or(most, |length| from + length)
        };
        let start = source.floor_char_boundary(mark.start);
        let end = line_end(start, mark.end.min(start + WINDOW));
        let (line, column) = text.position(start);

        let excerpt = showable.filter(|_| column <= WINDOW).and_then(|showable| {
            let from = source[..start].rfind(['\n', '\r']).map_or(0, |at| at + 1);
            let foreign = &source[from..source.floor_char_boundary(showable.start).clamp(from, start)];
            let safe = |until: usize| inert::text(&source[from..until]);
            foreign.trim_matches([' ', '-']).is_empty().then(|| Excerpt {
                line: safe(line_end(end, showable.end.min(end + WINDOW))),
                mark: safe(start).len()..safe(end).len(),
            })
        });
        Self { file: file.into(), line, column, end_column: text.position(end).1.max(column + 1), excerpt }
    }

    /// The excerpt shows the mark and at most its key, or nothing unless `is_shown`.
    pub fn of_mark_alone(file: &str, text: &Text, mark: ByteRange, is_shown: bool) -> Self {
        let mut location = Self::new(file, text, mark, is_shown.then_some(ByteRange { start: 0, end: mark.end }));
        if let Some(Excerpt { line, mark }) = &mut location.excerpt {
            let before = line[..mark.start].trim_start_matches([' ', '-']);
            let key = before.strip_suffix(": ").filter(|key| key.chars().all(char::is_alphanumeric));
            if !before.is_empty() && key.is_none() {
                // Blanks keep the mark in its column.
                let blanks = " ".repeat(location.column - 1);
                line.replace_range(..mark.start, &blanks);
                *mark = blanks.len()..blanks.len() + mark.len();
            }
        }
        location
    }
}
