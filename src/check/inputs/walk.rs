//! The manifests below a folder.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::ignores::Ignores;

/// What a walk met, in the order of the names.
#[derive(Default)]
pub struct Listing {
    pub files: Vec<PathBuf>,
    pub unreadable: Vec<(PathBuf, io::Error)>,
    /// The files and folders that the ignores left out.
    pub ignored: Vec<PathBuf>,
}

pub struct Walk<'a> {
    /// None takes everything.
    pub ignores: Option<&'a mut Ignores>,
    /// Where `.gitignore` files begin to count, if they do.
    pub git_top: Option<&'a Path>,
    /// The walk ends once it has seen so many entries.
    pub most_entries: usize,
}

impl Walk<'_> {
    /// The `.yaml`, `.yml` and `.json` files at any depth. Hidden entries and links to folders are left out, so that
    /// `.git` is not read and no loop is followed.
    pub fn below(mut self, start: &Path) -> Result<Listing> {
        let (mut listing, mut seen) = (Listing::default(), 0);
        let mut pending = vec![(start.to_owned(), true)];
        while let Some((path, is_folder)) = pending.pop().filter(|_| seen <= self.most_entries) {
            if let Some(ignores) = self.ignores.as_mut().filter(|_| path != start)
                && ignores.covers(&path, is_folder, start, self.git_top)?
            {
                listing.ignored.push(path);
            } else if !is_folder {
                listing.files.push(path);
            } else {
                match manifests_and_folders(&path, &mut seen) {
                    Ok(children) => pending.extend(children.into_iter().rev()),
                    Err(error) => listing.unreadable.push((path, error)),
                }
            }
        }
        Ok(listing)
    }
}

/// Each with whether it is a folder.
fn manifests_and_folders(folder: &Path, seen: &mut usize) -> io::Result<Vec<(PathBuf, bool)>> {
    let mut children = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        *seen += 1;
        let (path, is_folder) = (entry.path(), entry.file_type()?.is_dir());
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        let extension = path.extension().unwrap_or_default();
        // A broken link is kept, to be reported; a pipe is not, since opening it could wait for ever.
        let is_manifest = ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known))
            && (path.is_file() || !path.exists());
        if !is_hidden && (is_manifest || is_folder) {
            children.push((path, is_folder));
        }
    }
    children.sort();
    Ok(children)
}
