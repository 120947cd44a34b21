use serde_json::{Value, json};

use super::*;
use crate::check::read::{ByteRange, Text};
use crate::rules::Level;

fn location(file: &str, source: &str, marked: &str) -> Location {
    let start = source.find(marked).unwrap();
    let text = Text::decode(source.into()).unwrap();
    Location::new(
        file,
        &text,
        ByteRange { start, end: start + marked.len() },
        Some(ByteRange { start: 0, end: source.len() }),
    )
}

fn report(message: &str, location: Location, other_end: Option<Location>) -> Report {
    let finding = Diagnostic {
        rule: SCHEMA,
        level: Level::Deny,
        kind: "ProxmoxCluster".into(),
        namespace: "team".into(),
        name: "a".into(),
        field: "spec.size".into(),
        message: message.into(),
        hint: "use less".into(),
        location,
        other_end,
        other_field: None,
    };
    Report { findings: vec![finding], files: 2, objects: 1, ..Report::default() }
}

fn conflict() -> Report {
    report(
        "100% full",
        location("a, b.yaml", "spec:\r\n  größe: 12\r\n", "12"),
        Some(location("/c.yaml", "max: 3", "3")),
    )
}

fn printed(report: &Report, format: Format) -> String {
    let mut out = Vec::new();
    report.write(format, false, &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

#[test]
fn text_shows_both_ends_the_hint_and_a_summary() {
    let expected = "\
error[schema]: 100% full
 --> a, b.yaml:2:10
  |
2 |   größe: 12
  |          ^^
  |
 ::: /c.yaml:1:6
  |
1 | max: 3
  |      - the other end
  |
  = in: ProxmoxCluster team/a, spec.size
  = help: use less

Checked 1 Proxmox object in 2 files: 1 error, 0 warnings.
";
    assert_eq!(printed(&conflict(), Format::Text), expected);
}

#[test]
fn json_has_exactly_the_public_keys() {
    let expected = json!({"findings": [{
        "rule": "schema", "level": "deny", "kind": "ProxmoxCluster", "namespace": "team", "name": "a",
        "field": "spec.size", "message": "100% full", "hint": "use less", "file": "a, b.yaml", "line": 2, "column": 10,
    }]});
    assert_eq!(serde_json::from_str::<Value>(&printed(&conflict(), Format::Json)).unwrap(), expected);
}

#[test]
fn github_escapes_its_separators() {
    assert_eq!(
        printed(&conflict(), Format::Github).lines().next().unwrap(),
        "::error file=a%2C b.yaml,line=2,col=10,endColumn=12,title=schema::\
         100%25 full%0AProxmoxCluster team/a, spec.size%0AHelp: use less%0AOther end: /c.yaml:1"
    );
}

#[test]
fn sarif_names_files_by_uri_and_describes_its_rules() {
    let log: Value = serde_json::from_str(&printed(&conflict(), Format::Sarif)).unwrap();
    let (run, result) = (&log["runs"][0], &log["runs"][0]["results"][0]);
    assert_eq!(run["tool"]["driver"]["rules"][0]["id"], result["ruleId"]);
    assert_eq!(
        result["locations"][0]["physicalLocation"],
        json!({"artifactLocation": {"uri": "a%2C%20b.yaml"}, "region": {"startLine": 2, "startColumn": 10, "endColumn": 12}})
    );
    assert_eq!(result["relatedLocations"][0]["physicalLocation"]["artifactLocation"]["uri"], "file:///c.yaml");
}

#[test]
fn no_format_lets_a_users_text_act() {
    let active = "\u{1b}[2J\u{9b}\u{202e}##[group]\n::notice::x";
    let report = report(active, location(active, &format!("a: {active}"), "[group]"), None);
    for format in [Format::Text, Format::Json, Format::Sarif, Format::Github] {
        let output = printed(&report, format);
        assert!(!output.contains(['\u{1b}', '\u{9b}', '\u{202e}']) && !output.contains("##["), "{output}");
        assert!(!output.lines().any(|line| line.trim_start().starts_with("::notice")), "{output}");
    }
    let parsed: Value = serde_json::from_str(&printed(&report, Format::Json)).unwrap();
    assert_eq!(parsed["findings"][0]["message"], active);
}

#[test]
fn the_exit_status_is_that_of_the_worst_finding() {
    let mut report = conflict();
    assert_eq!(report.exit_status(false), 1);
    report.findings[0].level = Level::Warn;
    assert_eq!((report.exit_status(false), report.exit_status(true)), (0, 1));
    report.findings[0].rule = UNREADABLE;
    assert_eq!(report.exit_status(false), 2);
}

#[test]
fn sarif_takes_no_text_for_a_placeholder() {
    let report = report("it must match [a-f]{8}", location("a.yaml", "a: b", "b"), None);
    let log: Value = serde_json::from_str(&printed(&report, Format::Sarif)).unwrap();
    let text = log["runs"][0]["results"][0]["message"]["text"].as_str().unwrap();
    assert!(text.starts_with("it must match [a-f]{{8}}\n"), "{text}");
}
