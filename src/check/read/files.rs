//! Reads a file, up to the limit.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::Text;
use crate::check::limits;

/// What standard input is called in a report.
pub const STDIN: &str = "<stdin>";

pub fn read_path(path: &Path) -> io::Result<Vec<u8>> {
    read(&mut File::open(path)?)
}

/// Reads one byte past the limit at most, which is enough to refuse the file.
pub fn read(source: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limits::FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    bytes.shrink_to_fit();
    Ok(bytes)
}

/// The text of a file that is no manifest, but may have been through the same tools.
pub fn decode(bytes: Vec<u8>) -> Result<String, String> {
    Text::decode(bytes).map(|text| text.as_str().to_owned()).map_err(|error| error.message)
}
