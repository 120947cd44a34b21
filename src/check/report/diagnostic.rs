//! The findings of one run, each with its location.

use serde::Serialize;

use super::inert;
use super::location::Location;
use super::passed_over::PassedOver;
use crate::api::FieldPath;
use crate::rules::{Level, page};

pub const SCHEMA: &str = page::SCHEMA.name;
pub const UNREADABLE: &str = page::UNREADABLE.name;
pub const UNRENDERED: &str = page::UNRENDERED.name;

/// The serialized form is public: `check --output json` and `POST /v1/check`.
#[derive(Debug, Clone, Serialize)]
pub struct Diagnostic {
    pub rule: &'static str,
    #[serde(serialize_with = "serialize_level")]
    pub level: Level,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub field: FieldPath,
    pub message: String,
    pub hint: String,
    #[serde(flatten)]
    pub location: Location,
    /// The other end of a conflict.
    #[serde(skip)]
    pub other_end: Option<Location>,
    #[serde(skip)]
    pub other_field: Option<Box<ObjectField>>,
}

/// A field of an object, in that object's own API version.
#[derive(Debug, Clone)]
pub struct ObjectField {
    pub kind: String,
    pub name: String,
    pub field: FieldPath,
}

fn serialize_level<S: serde::Serializer>(level: &Level, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(level.as_str())
}

impl Diagnostic {
    /// The level, as SARIF and GitHub both call it.
    pub fn severity(&self) -> &'static str {
        if self.level == Level::Deny { "error" } else { "warning" }
    }

    /// The object and the field; empty for an unreadable file.
    pub fn subject(&self) -> String {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        match (self.kind.as_str(), self.field.segments()) {
            ("", _) => String::new(),
            (kind, []) => format!("{kind} {}{slash}{}", self.namespace, self.name),
            (kind, _) => format!("{kind} {}{slash}{}, {}", self.namespace, self.name, self.field),
        }
    }

    /// Everything in words, for formats that carry one text.
    pub(super) fn lines(&self) -> Vec<String> {
        let hint = if self.hint.is_empty() { String::new() } else { format!("Help: {}", self.hint) };
        let lines = [self.message.clone(), self.subject(), hint];
        lines.iter().filter(|line| !line.is_empty()).map(|line| inert::text(line)).collect()
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub findings: Vec<Diagnostic>,
    /// There was more to say than the limits allow.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    #[serde(flatten)]
    pub passed_over: PassedOver,
    #[serde(skip)]
    pub files: usize,
    /// How many objects of our kinds were validated.
    #[serde(skip)]
    pub objects: usize,
}

impl Report {
    /// 2 if something could not be read, else 1 if something is denied (or, when `strict`, warned of), else 0.
    pub fn exit_status(&self, strict: bool) -> u8 {
        let status = |finding: &Diagnostic| match finding.rule {
            UNREADABLE => 2,
            _ => u8::from(strict || finding.level == Level::Deny),
        };
        self.findings.iter().map(status).max().unwrap_or(0)
    }

    pub fn to_json(&self) -> serde_json::Result<String> {
        Ok(inert::json(&serde_json::to_string_pretty(self)?))
    }

    pub fn summary(&self) -> String {
        let count = |number: usize, noun| format!("{number} {noun}{}", if number == 1 { "" } else { "s" });
        let errors = self.findings.iter().filter(|finding| finding.level == Level::Deny).count();
        let outcome = match self.findings.len() {
            0 => "no findings".into(),
            all => format!("{}, {}", count(errors, "error"), count(all - errors, "warning")),
        };
        let more = if self.truncated { ", and more that are not shown" } else { "" };
        let (objects, files) = (count(self.objects, "Proxmox object"), count(self.files, "file"));
        let passed_over = self.passed_over.summary().map(|sentence| format!(" {sentence}")).unwrap_or_default();
        format!("Checked {objects} in {files}: {outcome}{more}.{passed_over}")
    }
}
