//! Workflow commands, which GitHub Actions shows as annotations on a pull request.

use std::io::{self, Write};

use super::{Report, inert};

pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    for finding in &report.findings {
        let location = &finding.location;
        let file = inert::text(&location.file).replace('%', "%25").replace(':', "%3A").replace(',', "%2C");
        let mut lines = finding.lines();
        lines.extend(finding.other_end.iter().map(|end| format!("Other end: {}:{}", inert::text(&end.file), end.line)));
        let message = lines.join("\n").replace('%', "%25").replace('\n', "%0A");
        writeln!(
            out,
            "::{} file={file},line={},col={},endColumn={},title={}::{message}",
            finding.severity(),
            location.line,
            location.column,
            location.end_column,
            finding.rule,
        )?;
    }
    for note in &report.passed_over.notes {
        writeln!(out, "::notice::{}", inert::text(note).replace('%', "%25"))?;
    }
    writeln!(out, "{}", report.summary())
}
