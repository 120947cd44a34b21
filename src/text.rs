//! Pieces of messages.

const MAX_QUOTED_CHARS: usize = 64;
const MAX_CHOICES: usize = 8;

/// Someone else's text in quotes: on one line, cut if long, and unable to act on a terminal.
pub fn quoted(text: &str) -> String {
    let shown: String = text.chars().take(MAX_QUOTED_CHARS).collect();
    format!("{shown:?}{}", if shown.len() < text.len() { "..." } else { "" })
}

/// Text as one word of a shell command that we ask somebody to run.
pub fn shell_word(text: &str) -> String {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "/-_.:=".contains(c));
    if is_plain && !text.is_empty() { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// Names for a sentence: `a, b, c`, cut if there are many.
pub fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names = names.into_iter();
    let short = |name: &str| name.chars().take(MAX_QUOTED_CHARS).collect::<String>().escape_debug().to_string();
    let shown = names.by_ref().take(MAX_CHOICES).map(short).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// The choice that `typed` is most likely a slip for.
pub fn closest<'a>(typed: &str, choices: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |text: &str| text.to_lowercase().replace(['_', '-'], "");
    let typed = (typed.len() <= MAX_QUOTED_CHARS).then(|| plain(typed))?;
    let distances = choices.into_iter().map(|choice| (strsim::osa_distance(&typed, &plain(choice)), choice));
    distances.min().filter(|(distance, _)| *distance <= (typed.len() / 3).clamp(1, 3)).map(|(_, choice)| choice)
}

/// `did you mean "x"? The choices are x, y`, as far as there are any.
pub fn suggest<'a>(typed: &str, choices: impl IntoIterator<Item = &'a str> + Clone) -> Option<String> {
    let all = listed(choices.clone());
    match closest(typed, choices) {
        Some(only) if only == all => Some(format!("did you mean {}?", quoted(only))),
        Some(choice) => Some(format!("did you mean {}? The choices are {all}", quoted(choice))),
        None => (!all.is_empty()).then(|| format!("use one of {all}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_text_stays_text() {
        assert_eq!(quoted("a\n\u{1b}[2J\""), r#""a\n\u{1b}[2J\"""#);
        assert_eq!(quoted(&"é".repeat(100)).chars().count(), MAX_QUOTED_CHARS + 5);
    }

    #[test]
    fn only_a_near_miss_is_suggested() {
        assert_eq!(closest("local-lmv", ["local", "local-lvm"]), Some("local-lvm"));
        assert_eq!(closest("ceph", ["local", "local-lvm"]), None);
    }
}
