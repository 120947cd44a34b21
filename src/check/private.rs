//! What a finding may show of another project's object, whose bootstrap text can hold secrets.

use super::position::InputFile;
use super::read::Item;
use super::report::Location;
use crate::api::{FieldPath, Segment};

const LONGEST_SHOWN: usize = 80;
/// Parts of the names of fields that hold scripts, files or credentials.
const PRIVATE_FIELDS: [&str; 9] =
    ["command", "content", "credential", "data", "key", "passw", "patch", "secret", "token"];

/// Only a single word is, such as a name or a number, and only in a field that is not meant for secrets.
pub fn is_showable(field: &FieldPath, value: &str) -> bool {
    let name = field.segments().iter().rev().find_map(Segment::name).unwrap_or_default().to_ascii_lowercase();
    is_word(value) && !PRIVATE_FIELDS.iter().any(|part| name.contains(part))
}

fn is_word(text: &str) -> bool {
    text.len() <= LONGEST_SHOWN && !text.contains(|it: char| it.is_whitespace() || ['\\', '='].contains(&it))
}

/// Where a field stands. The excerpt has the key or the value at fault, if that may be shown, and no other value.
pub fn location(file: &InputFile, item: &Item, field: &FieldPath, at_key: bool) -> Location {
    let mark = item.node.locate(field, at_key);
    let (marked, after) = file.text.as_str()[mark.start..].split_at(mark.end - mark.start);
    let is_shown = if after.starts_with(':') { is_word(marked) } else { is_showable(field, marked) };
    Location::of_mark_alone(&file.name, &file.text, mark, is_shown)
}
