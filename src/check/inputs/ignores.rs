//! `--exclude`, `.proxgateignore` and `.gitignore`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::check::read::files;

const OURS: &str = ".proxgateignore";
const GITS: &str = ".gitignore";

/// It is asked about absolute paths whose folders are no links.
pub struct Ignores {
    excludes: Gitignore,
    working_folder: PathBuf,
    /// By the path of the file. Most folders have none.
    files: HashMap<PathBuf, Option<Gitignore>>,
}

impl Ignores {
    pub fn new(excludes: &[String], working_folder: &Path) -> Result<Self> {
        let mut builder = GitignoreBuilder::new(".");
        for glob in excludes {
            // A shell's completion begins a path so, and in gitignore's syntax that would match nothing.
            let anchored = glob.strip_prefix("./").map(|rest| format!("/{rest}"));
            builder.add_line(None, anchored.as_ref().unwrap_or(glob)).context("--exclude")?;
        }
        Ok(Self { excludes: builder.build()?, working_folder: working_folder.into(), files: HashMap::new() })
    }

    /// The top of the Git repository that holds a folder, else the working folder if that holds it.
    pub fn repository_of<'a>(&self, folder: &'a Path) -> Option<&'a Path> {
        let top = folder.ancestors().find(|above| above.join(".git").exists());
        top.or_else(|| folder.ancestors().find(|above| *above == self.working_folder))
    }

    /// Whether `--exclude` or a `.proxgateignore` covers a path that the command line names.
    pub fn covers_named(&mut self, path: &Path, is_folder: bool) -> Result<bool> {
        for (height, above) in path.ancestors().enumerate() {
            if self.covers(above, is_folder || height > 0, &self.working_folder.clone(), None)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether an entry met on a walk from `start` is left out. The `.gitignore` files count from `git_top` down.
    pub fn covers(&mut self, path: &Path, is_folder: bool, start: &Path, git_top: Option<&Path>) -> Result<bool> {
        let relative = [&self.working_folder, start].into_iter().filter_map(|base| path.strip_prefix(base).ok());
        if relative.filter(|it| *it != Path::new("")).any(|it| self.excludes.matched(it, is_folder).is_ignore()) {
            return Ok(true);
        }
        // The nearest file that has a say decides, and ours overrule Git's.
        let folders = || path.ancestors().skip(1);
        let in_repository = folders().take_while(|folder| git_top.is_some_and(|top| folder.starts_with(top)));
        for file in folders().map(|folder| folder.join(OURS)).chain(in_repository.map(|folder| folder.join(GITS))) {
            if !self.files.contains_key(&file) {
                let patterns = read(&file).with_context(|| format!("cannot use {}", file.display()));
                // Git takes what it can of its own file, and so is the one to complain.
                self.files
                    .insert(file.clone(), if file.ends_with(GITS) { patterns.unwrap_or(None) } else { patterns? });
            }
            match self.files[&file].as_ref().map(|patterns| patterns.matched(path, is_folder)) {
                Some(verdict) if !verdict.is_none() => return Ok(verdict.is_ignore()),
                _ => {}
            }
        }
        Ok(false)
    }
}

fn read(file: &Path) -> Result<Option<Gitignore>> {
    let Some(folder) = file.parent().filter(|_| file.is_file()) else { return Ok(None) };
    let mut builder = GitignoreBuilder::new(folder);
    for (index, line) in files::decode(files::read_path(file)?).map_err(|why| anyhow!(why))?.lines().enumerate() {
        if let (Err(error), false) = (builder.add_line(None, line), file.ends_with(GITS)) {
            return Err(error).context(format!("line {}", index + 1));
        }
    }
    Ok(Some(builder.build()?))
}
