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
    // ytt's directives are comments, so its templates parse, but without their values.
    let is_ytt = || text.lines().any(|line| line.starts_with("#@ load(") || line.starts_with("#@data/values"));
    let mut broken = DocumentReader::new(text).filter(|(_, tree)| tree.is_err()).map(|(document, _)| document.span);
    is_ytt() || has_statement(text) && broken.any(|span| has_statement(&text[span.start..span.end]))
}

/// One in a block scalar does not count: it is for cloud-init, or for a ClusterClass's patch.
fn has_statement(text: &str) -> bool {
    let mut block = None;
    text.lines().filter(|line| !line.trim().is_empty()).any(|line| {
        let content = line.trim_start();
        if block.is_some_and(|column| line.len() - content.len() > column) {
            return false;
        }
        block = block_scalar_owner(line);
        STATEMENTS.iter().any(|start| content.starts_with(start))
    })
}

/// If the line opens a block scalar, the column of the key or the dash whose value that is.
fn block_scalar_owner(line: &str) -> Option<usize> {
    let (before, header) = line.split(" #").next()?.trim_end().rsplit_once(' ')?;
    header.strip_prefix(['|', '>']).filter(|rest| rest.chars().all(|it| "+-123456789".contains(it)))?;
    before.find(|it| it != ' ' && it != '-').or(before.rfind('-'))
}
