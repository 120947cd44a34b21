//! The choice of how a report is printed.

use std::io::{self, Write};

use super::{Report, github, inert, sarif, text};

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum Format {
    /// For people: source lines, hints and a summary
    Text,
    /// `{"findings": [...]}`
    Json,
    /// SARIF 2.1.0, for code scanning
    Sarif,
    /// Annotations for GitHub Actions
    Github,
}

impl Report {
    pub fn write(&self, format: Format, colour: bool, out: &mut dyn Write) -> io::Result<()> {
        match format {
            Format::Text => text::write(self, colour, out),
            Format::Json => writeln!(out, "{}", self.to_json()?),
            Format::Sarif => writeln!(out, "{}", inert::json(&serde_json::to_string_pretty(&sarif::log(self))?)),
            Format::Github => github::write(self, out),
        }
    }
}
