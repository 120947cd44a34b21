//! What a finding may show of another project's object, whose bootstrap text can hold secrets.

use super::position::InputFile;
use super::read::{Item, TreeNode};
use super::report::Location;
use crate::api::{FieldPath, Segment};

const LONGEST_SHOWN: usize = 80;
/// Parts of the names of fields that hold scripts, files or credentials.
const PRIVATE_FIELDS: [&str; 9] =
    ["command", "content", "credential", "data", "key", "passw", "patch", "secret", "token"];

/// Only a single word is, such as a name or a number, and only in a field that is not meant for secrets.
pub fn is_showable(object: &TreeNode, field: &FieldPath, value: &str) -> bool {
    let is_private = |name: &str| PRIVATE_FIELDS.iter().any(|part| name.to_ascii_lowercase().contains(part));
    is_word(value) && !names_of(object, field).into_iter().any(is_private)
}

/// The field's own name. In the `value` of a named entry, such as a variable, also that name and all keys below it.
fn names_of<'a>(object: &'a TreeNode, field: &'a FieldPath) -> Vec<&'a str> {
    let mut names = Vec::from_iter(field.segments().iter().rev().find_map(Segment::name));
    let mut node = Some(object);
    for (depth, segment) in field.segments().iter().enumerate() {
        if segment.name() == Some("value") {
            names.extend(node.and_then(|entry| entry.string("name")));
            names.extend(field.segments()[depth..].iter().filter_map(Segment::name));
            break;
        }
        node = node.and_then(|node| match segment {
            Segment::Index(index) => node.as_list()?.get(*index),
            named => node.get(named.name()?),
        });
    }
    names
}

fn is_word(text: &str) -> bool {
    text.len() <= LONGEST_SHOWN && !text.contains(|it: char| it.is_whitespace() || ['\\', '='].contains(&it))
}

/// Where a field stands. The excerpt has the key or the value at fault, if that may be shown, and no other value.
pub fn location(file: &InputFile, item: &Item, field: &FieldPath, at_key: bool) -> Location {
    let mark = item.node.locate(field, at_key);
    let (marked, after) = file.text.as_str()[mark.start..].split_at(mark.end - mark.start);
    let is_shown = if after.starts_with(':') { is_word(marked) } else { is_showable(item.node, field, marked) };
    Location::of_mark_alone(&file.name, &file.text, mark, is_shown)
}
