//! Logs, on standard error. Control characters are escaped here, whichever module or library logs them.

use std::fmt;
use std::io::{self, IsTerminal};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::field::RecordFields;
use tracing_subscriber::fmt::format::{DefaultFields, FormatFields, Writer};

use crate::escape;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum LogFormat {
    /// For people
    Text,
    /// One JSON object a line
    Json,
}

/// Starts logging at the levels in `RUST_LOG`, or at `info`.
pub fn init_logs(format: LogFormat) {
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env_lossy();
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr);
    // This fails only if a program that embeds us has a subscriber already, and then that one gets our logs.
    let _ = match format {
        LogFormat::Text => logs.fmt_fields(EscapedFields).with_ansi(io::stderr().is_terminal()).try_init(),
        LogFormat::Json => logs.json().flatten_event(true).with_writer(|| EscapedJson).try_init(),
    };
}

/// Escapes the fields of events and spans, and leaves the colours around them.
struct EscapedFields;

impl<'writer> FormatFields<'writer> for EscapedFields {
    fn format_fields<R: RecordFields>(&self, mut writer: Writer<'writer>, fields: R) -> fmt::Result {
        let mut raw = String::new();
        DefaultFields::new().format_fields(Writer::new(&mut raw), fields)?;
        writer.write_str(&escape::line(&raw))
    }
}

/// Standard error. JSON itself escapes only the ASCII control characters.
struct EscapedJson;

impl io::Write for EscapedJson {
    /// The subscriber writes each line whole, so no character is split.
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        io::stderr().write_all(escape::json(&String::from_utf8_lossy(line)).as_bytes())?;
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}
