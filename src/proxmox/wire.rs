//! Proxmox's loose JSON, and the shape of its errors.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

const MAX_ECHO_CHARS: usize = 300;

/// A value that Proxmox may send as a number, a string or a boolean, or leave out.
#[derive(Debug, Default, Deserialize)]
pub struct Loose(Value);

impl Loose {
    pub fn number(&self) -> Option<u64> {
        match &self.0 {
            Value::String(text) => text.parse().ok(),
            other => other.as_u64().or_else(|| other.as_f64().filter(|n| *n >= 0.0).map(|n| n as u64)),
        }
    }

    pub fn small(&self) -> Option<u32> {
        self.number()?.try_into().ok()
    }

    pub fn fraction(&self) -> Option<f64> {
        self.0.as_f64().or_else(|| self.0.as_str()?.parse().ok()).filter(|n| n.is_finite())
    }

    pub fn flag(&self) -> bool {
        self.0 == true || self.number().is_some_and(|number| number != 0)
    }

    /// Empty if missing. A name made of digits can arrive as a number.
    pub fn text(&self) -> Cow<'_, str> {
        match &self.0 {
            Value::String(text) => text.into(),
            Value::Number(number) => number.to_string().into(),
            Value::Bool(flag) => if *flag { "1" } else { "0" }.into(),
            _ => "".into(),
        }
    }

    pub fn some_text(&self) -> Option<String> {
        Some(self.text()).filter(|text| !text.is_empty()).map(Cow::into_owned)
    }
}

/// A row with few enough siblings that it needs no struct.
#[derive(Debug, Default, Deserialize)]
pub struct Row(pub BTreeMap<String, Loose>);

impl std::ops::Index<&str> for Row {
    type Output = Loose;

    fn index(&self, key: &str) -> &Loose {
        static MISSING: Loose = Loose(Value::Null);
        self.0.get(key).unwrap_or(&MISSING)
    }
}

#[derive(Deserialize)]
pub struct Envelope<T> {
    // Without `deserialize_with`, serde would take a missing key for `None`.
    #[serde(deserialize_with = "T::deserialize", bound = "T: Deserialize<'de>")]
    pub data: T,
}

/// What a failed call said. An older Proxmox says it only in the HTTP reason phrase.
pub fn complaint(body: &[u8], phrase: &str) -> String {
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    let mut text = json["message"].as_str().filter(|text| !text.is_empty()).unwrap_or(phrase).trim().to_owned();
    for (field, fault) in json["errors"].as_object().into_iter().flatten() {
        text = format!("{text} {field}: {}", fault.as_str().unwrap_or("invalid").trim());
    }
    text
}

/// One bounded line, safe for a terminal.
pub fn one_line(text: &str) -> String {
    text.trim().chars().map(|c| if c.is_control() { ' ' } else { c }).take(MAX_ECHO_CHARS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_flags_come_in_any_spelling() {
        let row: Row = serde_json::from_str(r#"{"a": 1, "b": "1", "c": true, "d": "0", "e": 2.0, "f": null}"#).unwrap();
        assert_eq!(["a", "b", "c", "d", "f", "g"].map(|key| row[key].flag()), [true, true, true, false, false, false]);
        assert_eq!(["a", "b", "e", "f"].map(|key| row[key].number()), [Some(1), Some(1), Some(2), None]);
        assert_eq!(row["a"].text(), "1");
    }

    #[test]
    fn a_complaint_comes_from_the_body_or_else_the_phrase() {
        assert_eq!(complaint(br#"{"data": null, "message": "no quorum\n"}"#, "x"), "no quorum");
        assert_eq!(complaint(b"<html>", "no quorum"), "no quorum");
        assert_eq!(complaint(br#"{"errors": {"upid": "no such task"}}"#, "Bad."), "Bad. upid: no such task");
    }

    #[test]
    fn an_answer_without_data_is_not_an_envelope() {
        assert!(serde_json::from_str::<Envelope<Option<u8>>>("{}").is_err());
        assert!(serde_json::from_str::<Envelope<Option<u8>>>(r#"{"data": null}"#).is_ok());
    }
}
