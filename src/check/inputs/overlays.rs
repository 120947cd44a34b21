//! A base need not be complete: what an overlay writes is judged when the overlay is built.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::kustomization::Kustomizations;
use crate::check::Report;
use crate::text::shell_word;

pub struct Overlays {
    pub(super) kustomizations: Kustomizations,
    /// The canonical path of each file, by its name in the report.
    pub(super) files: HashMap<String, PathBuf>,
    pub(super) working_folder: PathBuf,
}

impl Overlays {
    /// Replaces the findings at fields that a kustomization patches with a note on how to check the result.
    pub fn leave_out_patched(&self, report: &mut Report) {
        let mut by_file = HashMap::new();
        report.findings.retain(|finding| {
            let Some(file) = self.files.get(&finding.location.file) else { return true };
            if let Some(folder) = self.kustomizations.broken_above(file).map(|folder| self.argument(folder)) {
                let note =
                    format!("the kustomization in {folder} cannot be read, so its patches are taken for objects");
                report.passed_over.notes.insert(note);
            }
            let overlays = by_file.entry(file).or_insert_with(|| self.kustomizations.building_on(file));
            let patching = overlays.iter().find(|(_, fields)| fields.iter().any(|field| field.concerns(finding)));
            report.passed_over.notes.extend(patching.map(|(folder, _)| self.how_to_check(folder)));
            patching.is_none()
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
