//! Variables that clusterctl, envsubst or Helm should have replaced.

use serde_json::Value;

use super::limits;
use super::read::ReadError;
use crate::api::FieldPath;
use crate::schema::{PathRef, shorten};

pub const HINT: &str =
    "render the template first: pipe `clusterctl generate`, `envsubst` or `helm template` into `proxgate check -`";

/// The first `${NAME}` or `{{ ... }}` in the text.
pub fn variable(text: &str) -> Option<&str> {
    [("${", "}"), ("{{", "}}")].into_iter().find_map(|(open, close)| {
        let rest = &text[text.find(open)?..];
        Some(&rest[..rest.find(close)? + close.len()])
    })
}

pub fn message(variable: &str) -> String {
    format!("`{}` is an unrendered variable", shorten(variable, 80))
}

/// The fields of one of our objects that hold a variable, each with what to say of it.
pub fn find(object: &Value) -> Vec<(FieldPath, String)> {
    let mut found = Vec::new();
    walk(object, &PathRef::Root, &mut found);
    found
}

fn walk(value: &Value, path: &PathRef, found: &mut Vec<(FieldPath, String)>) {
    match value {
        Value::String(text) if found.len() < limits::FINDINGS => {
            found.extend(variable(text).map(|variable| (path.to_path(), message(variable))));
        }
        Value::Array(items) => items.iter().enumerate().for_each(|(index, item)| walk(item, &path.index(index), found)),
        Value::Object(fields) => {
            // In free text, such characters may be meant.
            let is_free_text = |name: &str| matches!(name, "annotations" | "description");
            for (name, field) in fields.iter().filter(|(name, _)| !is_free_text(name)) {
                walk(field, &path.key(name), found);
            }
        }
        _ => {}
    }
}

/// Blames a syntax error on the variable in its line, if there is one. The variable is not quoted: its default value
/// may be a secret.
pub fn explain(text: &str, error: ReadError) -> ReadError {
    // A minified file is one line, and a kubelet's `{{ ds.meta_data... }}` far along it is not to blame.
    const REACH: usize = 120;
    let [from, at, to] =
        [error.at.saturating_sub(REACH), error.at, error.at + REACH].map(|it| text.floor_char_boundary(it));
    let start = text[from..at].rfind(['\n', '\r']).map_or(from, |end| from + end + 1);
    let end = text[at..to].find(['\n', '\r']).map_or(to, |end| at + end);
    match variable(&text[start..end]) {
        Some(_) => ReadError::new(error.at, "this line holds an unrendered variable, and cannot be read").hint(HINT),
        None => error,
    }
}
