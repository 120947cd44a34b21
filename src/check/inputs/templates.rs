//! Files that another tool turns into manifests.

use std::path::Path;

use crate::check::read::DocumentReader;

/// How a condition or a loop begins in Jinja, in Go's templates and in Terraform's.
const STATEMENTS: [&str; 7] = ["{%", "{{-", "{{ if ", "{{ range ", "{{ with ", "{{ end", "%{"];

/// The folder of the Helm chart that has the file among its templates.
pub fn chart_of(file: &Path) -> Option<&Path> {
    let above_templates = file.ancestors().skip(1).filter(|folder| folder.ends_with("templates"));
    above_templates.filter_map(Path::parent).find(|chart| chart.join("Chart.yaml").is_file())
}

/// A file with nothing but variables is not one: it can be read as it is, and `unrendered` says where they stand.
pub fn is_template(text: &str) -> bool {
    let lines = || text.lines().map(str::trim_start);
    // ytt's directives are comments, so its templates parse, but without their values.
    let is_ytt = || text.lines().any(|line| line.starts_with("#@ load(") || line.starts_with("#@data/values"));
    // Bootstrap text may hold Jinja for cloud-init, and then the file parses.
    let has_statements = || {
        lines().any(|line| STATEMENTS.iter().any(|start| line.starts_with(start)))
            && DocumentReader::new(text).any(|(_, tree)| tree.is_err())
    };
    is_ytt() || has_statements()
}
