//! Finds and loads the files that a command line names.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::Text;
use crate::check::limits;

/// What standard input is called in a report.
pub const STDIN: &str = "<stdin>";

/// Hands each file's name and content to `visit`, once. `-` is standard input.
///
/// Of a folder it takes the `.yaml`, `.yml` and `.json` files at any depth, by name. Hidden entries and links to
/// folders are left out, so that `.git` is not read and no loop is followed.
pub fn load(paths: &[PathBuf], visit: &mut dyn FnMut(String, io::Result<Vec<u8>>)) {
    let mut seen = HashSet::new();
    let mut pending: Vec<PathBuf> = paths.iter().rev().cloned().collect();
    while let Some(path) = pending.pop() {
        if !seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())) {
            continue;
        }
        let name = path.strip_prefix(".").ok().filter(|rest| *rest != Path::new("")).unwrap_or(&path);
        let name = name.display().to_string();
        if path == Path::new("-") {
            visit(STDIN.into(), read(&mut io::stdin()));
        } else if !path.is_dir() {
            visit(name, File::open(&path).and_then(|mut file| read(&mut file)));
        } else {
            match manifests_and_folders(&path) {
                Ok(children) => pending.extend(children.into_iter().rev()),
                Err(error) => visit(name, Err(error)),
            }
        }
    }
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

fn manifests_and_folders(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut children = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        let extension = path.extension().unwrap_or_default();
        // A broken link is kept, to be reported; a pipe is not, since opening it could wait for ever.
        let is_manifest = ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known))
            && (path.is_file() || !path.exists());
        if !is_hidden && (is_manifest || entry.file_type()?.is_dir()) {
            children.push(path);
        }
    }
    children.sort();
    Ok(children)
}
