//! Writes YAML that reads the same under versions 1.1 and 1.2.
//!
//! cloud-init reads 1.1, where a bare `52:54:00:12:34:56` is a number in base 60 and `no` is false. So every string is
//! quoted, whatever it holds.

use std::fmt::Write;

use serde_json::Value;

/// A mapping in block style. Keys whose value is null are left out.
pub(super) fn write(mapping: &Value) -> String {
    lines(mapping).into_iter().map(|line| line + "\n").collect()
}

fn lines(value: &Value) -> Vec<String> {
    let mut all = Vec::new();
    match value {
        Value::Object(entries) if is_block(value) => {
            for (name, value) in entries.iter().filter(|(_, value)| !value.is_null()) {
                if is_block(value) {
                    all.push(format!("{}:", key(name)));
                    all.extend(lines(value).into_iter().map(|line| format!("  {line}")));
                } else {
                    all.push(format!("{}: {}", key(name), lines(value).concat()));
                }
            }
        }
        Value::Array(items) if is_block(value) => {
            let numbered = items.iter().flat_map(|item| lines(item).into_iter().enumerate());
            all.extend(numbered.map(|(index, line)| format!("{} {line}", if index == 0 { '-' } else { ' ' })));
        }
        Value::Object(_) => all.push("{}".to_owned()),
        Value::String(text) => all.push(quoted(text)),
        other => all.push(other.to_string()),
    }
    all
}

fn is_block(value: &Value) -> bool {
    match value {
        Value::Object(entries) => entries.values().any(|value| !value.is_null()),
        Value::Array(items) => !items.is_empty(),
        _ => false,
    }
}

fn key(name: &str) -> String {
    let is_word = name.starts_with(|first: char| first.is_ascii_lowercase())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'));
    let is_reserved = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"].contains(&name);
    if is_word && !is_reserved { name.to_owned() } else { quoted(name) }
}

fn quoted(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => quoted.extend(['\\', character]),
            ' '..='~' => quoted.push(character),
            _ => _ = write!(quoted, "\\U{:08x}", u32::from(character)),
        }
    }
    quoted + "\""
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    #[test]
    fn what_yaml_1_1_reads_as_a_number_or_a_boolean_is_quoted() {
        let value =
            json!({"off": {"list": [{"mac": "52:54:00:12:34:56", "n": 1}, "2001:0:0:0:0:0:0:1"], "unset": null}});
        let text =
            "\"off\":\n  list:\n    - mac: \"52:54:00:12:34:56\"\n      \"n\": 1\n    - \"2001:0:0:0:0:0:0:1\"\n";
        assert_eq!(write(&value), text);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_text_comes_back_as_it_was(name in "(?s).{0,12}", text in "(?s).{0,24}") {
            let value = json!({"outer": {name: [text, {"inner": text}], "empty": []}});
            prop_assert_eq!(serde_saphyr::from_str::<Value>(&write(&value)).unwrap(), value);
        }
    }
}
