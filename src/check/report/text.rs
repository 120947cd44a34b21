//! The report for people, in the style of rustc's.

use std::io::{self, Write};

use annotate_snippets::{AnnotationKind, Element, Group, Origin, Renderer, Snippet};

use super::{Diagnostic, Location, Report, inert};
use crate::rules::{self, Level};

pub fn write(report: &Report, colour: bool, out: &mut dyn Write) -> io::Result<()> {
    let renderer = if colour { Renderer::styled() } else { Renderer::plain() };
    for finding in &report.findings {
        writeln!(out, "{}\n", renderer.render(&[group(finding)]))?;
    }
    for note in &report.passed_over.notes {
        writeln!(out, "note: {}", inert::text(note))?;
    }
    writeln!(out, "{}", report.summary())?;
    match report.findings.iter().find(|finding| rules::find(finding.rule).is_some()) {
        Some(finding) => writeln!(out, "For more about a rule, run `proxgate explain {}`.", finding.rule),
        None => Ok(()),
    }
}

fn group(finding: &Diagnostic) -> Group<'_> {
    use annotate_snippets::Level as Tone;

    let tone = if finding.level == Level::Deny { Tone::ERROR } else { Tone::WARNING };
    let mut group = Group::with_title(tone.primary_title(inert::text(&finding.message)).id(finding.rule))
        .element(source(&finding.location, AnnotationKind::Primary, None));
    if let Some(location) = &finding.other_end {
        group = group.element(source(location, AnnotationKind::Context, Some("the other end")));
    }
    for (tone, text) in [(Tone::NOTE.with_name("in"), &finding.subject()), (Tone::HELP, &finding.hint)] {
        if !text.is_empty() {
            group = group.element(tone.message(inert::text(text)));
        }
    }
    group
}

fn source<'a>(location: &'a Location, kind: AnnotationKind, label: Option<&'a str>) -> Element<'a> {
    let file = inert::text(&location.file);
    match &location.excerpt {
        Some(excerpt) => {
            let mark = kind.span(excerpt.mark.clone()).label(label);
            Snippet::source(&excerpt.line).path(file).line_start(location.line).annotation(mark).into()
        }
        None => Origin::path(file).line(location.line).char_column(location.column).into(),
    }
}
