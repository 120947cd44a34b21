//! Keeps users' text from acting on whatever shows a report: a terminal, or a CI runner that scans its log.

use std::fmt::Write;

use crate::escape::is_control;

/// GitHub's and Azure's runners obey `##[command]` and `##vso[command]` anywhere in a line.
fn opens_a_command(before: &str, character: char) -> bool {
    character == '[' && (before.ends_with("##") || before.ends_with("##vso"))
}

/// One line of plain text. The result for a prefix of `raw` is a prefix of the result for all of it.
pub fn text(raw: &str) -> String {
    let mut safe = String::with_capacity(raw.len());
    for character in raw.chars() {
        match character {
            '\t' => safe.push(' '),
            _ if is_control(character) => safe.extend(character.escape_default()),
            _ if opens_a_command(&safe, character) => safe.push_str("\\["),
            _ => safe.push(character),
        }
    }
    safe
}

/// The same JSON value, with more escapes than JSON demands. Such characters can stand only inside its strings.
pub fn json(raw: &str) -> String {
    let mut safe = String::with_capacity(raw.len());
    for character in raw.chars() {
        if character != '\n' && is_control(character) || opens_a_command(&safe, character) {
            let _ = write!(safe, "\\u{:04x}", u32::from(character));
        } else {
            safe.push(character);
        }
    }
    safe
}
