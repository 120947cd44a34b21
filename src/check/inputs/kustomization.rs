//! What the kustomizations say of the files around them: which are patches, and which are patched.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::patch::{self, PatchedField};
use crate::check::read::{DocumentReader, files};

const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// The kustomization or the component in a folder.
pub fn file_in(folder: &Path) -> Option<PathBuf> {
    FILE_NAMES.iter().map(|name| folder.join(name)).find(|file| file.is_file())
}

#[derive(Default)]
struct Kustomization {
    /// Each is a path or a patch's text, or has one of them and perhaps a target.
    patches: Vec<Value>,
    replacements: Vec<Value>,
    components: Vec<PathBuf>,
    name_prefix: String,
    name_suffix: String,
}

/// All paths are canonical, and a kustomization goes by its folder.
#[derive(Default)]
pub struct Kustomizations {
    looked_into: HashSet<PathBuf>,
    /// Those that do not parse, and so tell nothing.
    broken: HashSet<PathBuf>,
    all: HashMap<PathBuf, Kustomization>,
    /// Each file that is a patch, with the first that lists it.
    patches: HashMap<PathBuf, PathBuf>,
    /// Each resource, with those that list it.
    users: HashMap<PathBuf, Vec<PathBuf>>,
    /// Each component, with the first that lists it. A component cannot be built alone.
    components: HashMap<PathBuf, PathBuf>,
}

impl Kustomizations {
    /// Reads those in the folders above a file.
    pub fn read_above(&mut self, file: &Path) {
        for folder in file.ancestors().skip(1) {
            if !self.looked_into.insert(folder.to_owned()) {
                return;
            }
            let Some(file) = file_in(folder) else { continue };
            match documents_in(&file).iter().find(|document| document.is_object()) {
                Some(kustomization) => self.take(folder, kustomization),
                None => self.broken.extend([folder.to_owned()]),
            }
        }
    }

    /// The nearest above a file that could not be read.
    pub fn broken_above<'a>(&self, file: &'a Path) -> Option<&'a Path> {
        file.ancestors().find(|folder| self.broken.contains(*folder))
    }

    /// If the file is a patch, the folder to build in order to see its effect.
    pub fn applying(&self, file: &Path) -> Option<&Path> {
        let folder = self.patches.get(file).filter(|_| !self.users.contains_key(file))?;
        Some(self.components.get(folder).unwrap_or(folder))
    }

    /// The first that `patches` an object on each way from its file to a kustomization that no other lists. Empty if
    /// some way has none, since that one ships the object as it is. `patches` is given the object's names so far.
    pub fn patching<'a>(
        &'a self,
        file: &'a Path,
        name: &str,
        mut patches: impl FnMut(&'a Path, &[String]) -> bool,
    ) -> Vec<&'a Path> {
        let (mut found, mut seen, mut pending) = (Vec::new(), HashSet::new(), vec![(file, vec![name.to_owned()])]);
        while let Some((path, names)) = pending.pop() {
            let Some(users) = self.users.get(path) else { return Vec::new() };
            for user in users.iter().map(PathBuf::as_path).filter(|user| seen.insert(*user)) {
                let mut names = names.clone();
                for Kustomization { name_prefix, name_suffix, .. } in self.parts(user).filter_map(|it| self.all.get(it))
                {
                    names.push(format!("{name_prefix}{}{name_suffix}", names[names.len() - 1]));
                }
                names.dedup();
                if patches(user, &names) { found.push(user) } else { pending.push((user, names)) }
            }
        }
        found
    }

    /// The fields that a kustomization and its components write.
    pub fn written_with(&self, folder: &Path) -> Vec<PatchedField> {
        self.parts(folder).flat_map(|part| self.written_by(part)).collect()
    }

    /// Its components, and then itself.
    fn parts<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = &'a Path> {
        reachable(folder, |path| self.all.get(path).map(|it| &it.components)).into_iter().chain([folder])
    }

    fn written_by(&self, folder: &Path) -> Vec<PatchedField> {
        let Some(kustomization) = self.all.get(folder) else { return Vec::new() };
        let mut fields = Vec::new();
        for entry in &kustomization.patches {
            let inline = || documents(entry.as_str().or(entry["patch"].as_str()).unwrap_or_default());
            let patches = path_of(entry, folder).map_or_else(inline, |file| documents_in(&file));
            fields.extend(patches.iter().flat_map(|it| patch::fields_of_patch(it, entry.get("target"))));
        }
        for entry in &kustomization.replacements {
            let listed = path_of(entry, folder).map_or_else(|| vec![entry.clone()], |file| documents_in(&file));
            let each = listed.iter().flat_map(|it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice));
            fields.extend(each.flat_map(patch::fields_of_replacement));
        }
        fields
    }

    fn take(&mut self, folder: &Path, written: &Value) {
        let entries = |key| written[key].as_array().cloned().unwrap_or_default();
        let paths = |key| entries(key).into_iter().filter_map(|entry| path_of(&entry, folder));
        let mut patches = ["patches", "patchesStrategicMerge", "patchesJson6902"].map(entries).concat();
        for transformer in paths("transformers").flat_map(|file| documents_in(&file)) {
            if transformer["kind"].as_str().is_some_and(|kind| kind.starts_with("Patch")) {
                patches.extend(transformer["paths"].as_array().cloned().unwrap_or_default());
                patches.push(transformer);
            }
        }
        for file in patches.iter().filter_map(|entry| path_of(entry, folder)) {
            self.patches.entry(file).or_insert_with(|| folder.to_owned());
        }
        for resource in paths("resources").chain(paths("bases")) {
            self.users.entry(resource).or_default().push(folder.to_owned());
        }
        let components: Vec<_> = paths("components").collect();
        for component in &components {
            self.components.entry(component.clone()).or_insert_with(|| folder.to_owned());
        }
        let [name_prefix, name_suffix] =
            ["namePrefix", "nameSuffix"].map(|key| written[key].as_str().unwrap_or_default().to_owned());
        let replacements = entries("replacements");
        self.all
            .insert(folder.to_owned(), Kustomization { patches, replacements, components, name_prefix, name_suffix });
    }
}

/// Kustomizations may list each other in a circle.
fn reachable<'a>(start: &Path, next: impl Fn(&Path) -> Option<&'a Vec<PathBuf>>) -> BTreeSet<&'a Path> {
    let (mut reached, mut pending) = (BTreeSet::new(), Vec::from_iter(next(start)));
    while let Some(paths) = pending.pop() {
        pending.extend(paths.iter().filter(|path| reached.insert(path.as_path())).filter_map(|path| next(path)));
    }
    reached
}

/// An entry is a path, or has one. An inline patch or a URL leads to no file.
fn path_of(entry: &Value, folder: &Path) -> Option<PathBuf> {
    folder.join(entry.as_str().or(entry["path"].as_str())?).canonicalize().ok()
}

fn documents_in(file: &Path) -> Vec<Value> {
    let content = file.is_file().then(|| files::read_path(file).ok()).flatten();
    documents(&content.and_then(|content| files::decode(content).ok()).unwrap_or_default())
}

/// What does not parse is for kustomize to refuse.
fn documents(text: &str) -> Vec<Value> {
    DocumentReader::new(text).filter_map(|(_, tree)| Some(tree.ok()?.to_json())).collect()
}
