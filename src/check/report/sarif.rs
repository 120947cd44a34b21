//! SARIF 2.1.0, which code scanning services and editors read.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Diagnostic, Location, Report, inert};
use crate::rules::pages;

pub fn log(report: &Report) -> Value {
    let rules: BTreeSet<_> = report.findings.iter().map(|finding| finding.rule).collect();
    let rules: Vec<_> = rules.into_iter().map(describe).collect();
    let note = |note: &String| json!({"level": "note", "message": {"text": escaped(&inert::text(note))}});
    let notes: Value = report.passed_over.notes.iter().map(note).collect();
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {"name": "proxgate", "version": env!("CARGO_PKG_VERSION"), "rules": rules}},
            "invocations": [{"executionSuccessful": true, "toolExecutionNotifications": notes}],
            "columnKind": "unicodeCodePoints",
            "results": report.findings.iter().map(result).collect::<Value>(),
        }],
    })
}

fn describe(id: &'static str) -> Value {
    let (summary, about) = pages::find(id).map_or((id, id), |page| (page.summary, page.about));
    let about = json!({"text": escaped(about)});
    json!({"id": id, "shortDescription": {"text": escaped(summary)}, "fullDescription": about, "help": about})
}

/// In SARIF's plain text, braces make placeholders and brackets make links.
fn escaped(text: &str) -> String {
    text.replace('{', "{{").replace('}', "}}").replace("](", "\\](")
}

fn result(finding: &Diagnostic) -> Value {
    let mut result = json!({
        "ruleId": finding.rule,
        "level": finding.severity(),
        "message": {"text": escaped(&finding.lines().join("\n"))},
        "locations": [{"physicalLocation": physical_location(&finding.location)}],
    });
    if let Some(location) = &finding.other_end {
        result["relatedLocations"] =
            json!([{"physicalLocation": physical_location(location), "message": {"text": "The other end"}}]);
    }
    result
}

fn physical_location(location: &Location) -> Value {
    json!({
        "artifactLocation": {"uri": uri(&location.file)},
        "region": {"startLine": location.line, "startColumn": location.column, "endColumn": location.end_column},
    })
}

fn uri(file: &str) -> String {
    let scheme = if file.starts_with('/') { "file://" } else { "" };
    let encode = |byte: u8| match byte {
        _ if byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    format!("{scheme}{}", file.bytes().map(encode).collect::<String>())
}
