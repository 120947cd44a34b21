//! A base need not be complete: what an overlay writes is judged when the overlay is built.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::kustomization::Kustomizations;
use crate::api::{FieldPath, Kind};
use crate::check::Report;
use crate::check::report::{Diagnostic, SCHEMA, UNRENDERED};
use crate::rules;
use crate::text::shell_word;

pub struct Overlays {
    pub(super) kustomizations: Kustomizations,
    /// The canonical path of each file, by its name in the report.
    pub(super) files: HashMap<String, PathBuf>,
    pub(super) working_folder: PathBuf,
}

impl Overlays {
    /// Replaces the findings that every overlay may mend with a note on how to check the result.
    pub fn leave_out_patched<'a>(&'a self, report: &mut Report) {
        let mut written = HashMap::new();
        report.findings.retain(|finding| {
            let Some(file) = self.files.get(&finding.location.file) else { return true };
            if let Some(folder) = self.kustomizations.broken_above(file).map(|folder| self.argument(folder)) {
                let note =
                    format!("the kustomization in {folder} cannot be read, so its patches are taken for objects");
                report.passed_over.notes.insert(note);
            }
            let mut patching = |file: &'a PathBuf, kind: &str, name: &str, fields: &[FieldPath]| {
                self.kustomizations.patching(file, name, |folder, names| {
                    let patched = written.entry(folder).or_insert_with(|| self.kustomizations.written_with(folder));
                    patched.iter().any(|it| fields.iter().any(|field| it.concerns(kind, names, field)))
                })
            };
            let mut folders = patching(file, &finding.kind, &finding.name, &rests_on(finding));
            let other_file = finding.other_end.as_ref().and_then(|end| self.files.get(&end.file));
            if let Some((file, other)) = other_file.zip(finding.other_field.as_ref()) {
                folders.extend(patching(file, &other.kind, &other.name, std::slice::from_ref(&other.field)));
            }
            report.passed_over.notes.extend(folders.iter().map(|folder| self.how_to_check(folder)));
            folders.is_empty()
        });
    }

    pub(super) fn how_to_check(&self, kustomization: &Path) -> String {
        let folder = self.argument(kustomization);
        format!("{folder} has patches; check their result with `proxgate check -k {folder}`")
    }

    /// A folder as a word of a command, which cannot be taken for a flag or for a chart's name.
    pub(super) fn argument(&self, folder: &Path) -> String {
        match folder.strip_prefix(&self.working_folder).unwrap_or(folder) {
            relative if relative == Path::new("") => ".".into(),
            relative => shell_word(&Path::new(".").join(relative).to_string_lossy()),
        }
    }
}

/// The fields of its own object whose change may mend a finding.
fn rests_on(finding: &Diagnostic) -> Vec<FieldPath> {
    let rule = rules::find(finding.rule).filter(|rule| ![SCHEMA, UNRENDERED].contains(&rule.name));
    match rule.zip(Kind::named(&finding.kind).filter(|kind| kind.is_ours())) {
        Some((rule, kind)) => rules::inputs_of(kind, rule, &finding.field),
        None => vec![finding.field.clone()],
    }
}
