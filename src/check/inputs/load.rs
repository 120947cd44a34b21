//! Hands the files of a command line to [`Manifests`], or counts them as passed over.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};

use super::ignores::Ignores;
use super::kustomization::Kustomizations;
use super::overlays::Overlays;
use super::templates;
use super::walk::{Listing, Walk};
use crate::api::Kind;
use crate::check::read::files;
use crate::check::report::SkipReason;
use crate::check::{Manifests, foreign, limits};
use crate::text::shell_word;

pub struct Selection<'a> {
    /// Files and folders. `-` is standard input.
    pub paths: &'a [PathBuf],
    /// In gitignore's syntax.
    pub excludes: &'a [String],
    /// Treats a file that is named like one that is found in a folder.
    pub ignore_unrelated: bool,
    /// What relative paths start from. Canonical.
    pub working_folder: &'a Path,
}

struct Input {
    name: String,
    source: Source,
}

enum Source {
    Stdin,
    /// The path is absolute, and its folders are no links.
    File {
        path: PathBuf,
        is_named: bool,
    },
    Unreadable(io::Error),
}

/// Each file is taken once, however many paths lead to it.
pub fn load(selection: &Selection, manifests: &mut Manifests) -> Result<Overlays> {
    let mut ignores = Ignores::new(selection.excludes, selection.working_folder)?;
    let mut inputs = Vec::new();
    for given in selection.paths {
        inputs.extend(find(given, selection.working_folder, &mut ignores, manifests)?);
    }
    let kustomizations = kustomizations_around(&inputs, &mut ignores);
    let mut overlays =
        Overlays { kustomizations, files: HashMap::new(), working_folder: selection.working_folder.into() };
    let mut seen = HashSet::new();
    for Input { name, source } in inputs {
        match source {
            Source::Stdin if seen.insert(PathBuf::new()) => manifests.add(name, files::read(&mut io::stdin())),
            Source::Stdin => {}
            Source::Unreadable(error) => manifests.add(name, Err(error)),
            Source::File { path, is_named } => {
                let real = path.canonicalize().unwrap_or_else(|_| path.clone());
                if seen.insert(real.clone()) {
                    overlays.files.insert(name.clone(), real);
                    take(name, &path, is_named && !selection.ignore_unrelated, &overlays, manifests);
                }
            }
        }
    }
    Ok(overlays)
}

/// The files that one path of the command line stands for.
fn find(given: &Path, working_folder: &Path, ignores: &mut Ignores, manifests: &mut Manifests) -> Result<Vec<Input>> {
    if given == Path::new("-") {
        return Ok(vec![Input { name: files::STDIN.into(), source: Source::Stdin }]);
    }
    let input = |path: &Path, source| {
        let name = path.strip_prefix(".").ok().filter(|rest| *rest != Path::new("")).unwrap_or(path);
        Input { name: name.display().to_string(), source }
    };
    let start = match resolve(&working_folder.join(given)) {
        Ok(start) => start,
        Err(error) => return Ok(vec![input(given, Source::Unreadable(error))]),
    };
    if ignores.covers_named(&start, start.is_dir())? {
        manifests.passed_over.count(SkipReason::Ignored);
        return Ok(Vec::new());
    }
    if !start.is_dir() {
        return Ok(vec![input(given, Source::File { path: start, is_named: true })]);
    }
    let top = ignores.repository_of(&start).unwrap_or(&start);
    let mut walk = |git_top| Walk { ignores: Some(&mut *ignores), git_top, most_entries: usize::MAX }.below(&start);
    let mut listing = walk(Some(top))?;
    // Whoever names a folder of which Git ignores everything, such as one of rendered output, means its files.
    if listing.files.is_empty() && start != top {
        listing = walk(None)?;
    }
    let Listing { files, unreadable, ignored } = listing;
    let as_given = |path: &Path| given.join(path.strip_prefix(&start).unwrap_or(path));
    for path in ignored {
        manifests.passed_over.count(SkipReason::Ignored);
        let is_by_git = !ignores.covers(&path, path.is_dir(), &start, None)?;
        if is_by_git && holds_ours(&path, ignores) {
            let name = shell_word(&as_given(&path).to_string_lossy());
            let note =
                format!("Git ignores {name}, which holds Proxmox objects; check it with `proxgate check {name}`");
            manifests.passed_over.notes.insert(note);
        }
    }
    let files = files.into_iter().map(|path| input(&as_given(&path), Source::File { path, is_named: false }));
    let unreadable = unreadable.into_iter().map(|(path, error)| input(&as_given(&path), Source::Unreadable(error)));
    Ok(files.chain(unreadable).collect())
}

/// Of a file, or of the first files in a folder.
fn holds_ours(path: &Path, ignores: &mut Ignores) -> bool {
    let walk = Walk { ignores: Some(ignores), git_top: None, most_entries: limits::SEARCHED_ENTRIES };
    let found = if path.is_dir() { walk.below(path).unwrap_or_default().files } else { vec![path.to_owned()] };
    found.iter().filter_map(|file| files::read_path(file).ok()).any(|content| {
        let text = searchable(&content);
        text.contains(foreign::CLUSTER_API) && makes_ours(&text)
    })
}

fn names_ours(text: &str) -> bool {
    Kind::ALL.iter().any(|kind| kind.is_ours() && text.contains(kind.name()))
}

/// A Cluster with a topology stands for the Proxmox objects that its class makes.
fn makes_ours(text: &str) -> bool {
    names_ours(text) || text.contains(foreign::CLUSTER_API) && text.contains("topology")
}

/// A link to a file stays as it is: what counts is where it lies, and `/dev/stdin` leads to no path.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) if !path.is_dir() => Ok(folder.canonicalize()?.join(name)),
        _ => path.canonicalize(),
    }
}

/// Those above each file, and those elsewhere in its repository, since overlays may share a folder of patches.
fn kustomizations_around(inputs: &[Input], ignores: &mut Ignores) -> Kustomizations {
    let (mut kustomizations, mut folders, mut tops) = (Kustomizations::default(), HashSet::new(), HashSet::new());
    for input in inputs {
        let Source::File { path, .. } = &input.source else { continue };
        kustomizations.read_above(path);
        let folder = path.parent().filter(|folder| folders.insert(*folder));
        if let Some(top) = folder.and_then(|folder| ignores.repository_of(folder)).filter(|top| tops.insert(*top)) {
            let walk = Walk { ignores: Some(ignores), git_top: Some(top), most_entries: limits::SEARCHED_ENTRIES };
            // A fault in a part of the repository that was not asked for is no reason to stop.
            walk.below(top).unwrap_or_default().files.iter().for_each(|file| kustomizations.read_above(file));
        }
    }
    kustomizations
}

fn take(name: String, path: &Path, must_parse: bool, overlays: &Overlays, manifests: &mut Manifests) {
    let content = match files::read_path(path) {
        Ok(content) => content,
        Err(error) => return manifests.add(name, Err(error)),
    };
    let text = searchable(&content);
    let (reason, note) = if let Some(chart) = templates::chart_of(path).map(|chart| overlays.argument(chart)) {
        let command = format!("helm template {chart} | proxgate check -");
        (SkipReason::ChartTemplate, format!("the chart {chart} makes Proxmox objects; check them with `{command}`"))
    } else if let Some(folder) = overlays.kustomizations.applying(&overlays.files[&name]) {
        (SkipReason::Patch, overlays.how_to_check(folder))
    } else if must_parse {
        return manifests.add(name, Ok(content));
    } else if text.contains(foreign::CLUSTER_API) {
        if !templates::is_template(&text) {
            return manifests.add(name, Ok(content));
        }
        (SkipReason::Template, format!("{name} makes Proxmox objects; render it and pipe that into `proxgate check -`"))
    } else if text.contains("apiVersion") || names_ours(&text) {
        return manifests.add_unrelated(name, content);
    } else {
        // It holds no object, so a lock file of any size is not parsed.
        return manifests.passed_over.count(SkipReason::Unrelated);
    };
    manifests.passed_over.count(reason);
    if makes_ours(&text) {
        manifests.passed_over.notes.insert(note);
    }
}

/// Text in which ASCII words can be found, even if the file is in an encoding that kubectl refuses.
fn searchable(content: &[u8]) -> Cow<'_, str> {
    let text = String::from_utf8_lossy(content);
    if content.contains(&0) { text.replace('\0', "").into() } else { text }
}

/// `--crds`. It comes after the manifests, since only the CRDs that they need are read in full.
pub fn load_crds(path: &Path, manifests: &mut Manifests) -> Result<()> {
    let mut files = vec![path.to_owned()];
    if path.is_dir() {
        let listing = Walk { ignores: None, git_top: None, most_entries: usize::MAX }.below(path)?;
        if let Some((folder, error)) = listing.unreadable.into_iter().next() {
            return Err(error).context(folder.display().to_string());
        }
        files = listing.files;
    }
    let mut count = 0;
    for file in files {
        let mut read = || {
            let text = files::decode(files::read_path(&file)?).map_err(|why| anyhow!(why))?;
            manifests.foreign.read_crds(&text).map_err(|why| anyhow!(why))
        };
        count += if file == path { read()? } else { read().with_context(|| file.display().to_string())? };
    }
    ensure!(count > 0, "it holds no CustomResourceDefinition");
    Ok(())
}
