//! Keeps text from users and from Proxmox from acting on the terminal that shows it.

/// Control characters, and those that reorder or break a line without being seen.
pub fn is_control(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{061C}' | '\u{200B}' | '\u{200E}' | '\u{200F}' | '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}' | '\u{FEFF}')
}

/// One line, in which such characters are spelt out, as in `\n` and `\u{1b}`. Escaping it again changes nothing.
pub fn line(raw: &str) -> String {
    let mut escaped = String::with_capacity(raw.len());
    for character in raw.chars() {
        if is_control(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// The same JSON values, one a line, with more escapes than JSON demands.
pub fn json(raw: &str) -> String {
    let mut escaped = String::with_capacity(raw.len());
    for character in raw.chars() {
        if character != '\n' && is_control(character) {
            escaped += &format!("\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_control_characters_are_escaped_and_only_once() {
        let escaped = line("é\\ \"a\"\n\u{1b}[2J\u{7f}\u{9b}\u{202e}\u{2066}");
        assert_eq!(escaped, r#"é\ "a"\n\u{1b}[2J\u{7f}\u{9b}\u{202e}\u{2066}"#);
        assert_eq!(line(&escaped), escaped);
    }
}
