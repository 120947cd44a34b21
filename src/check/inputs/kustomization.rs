//! Which files the kustomizations list as patches. A patch looks like an object, but is only a part of one.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::check::read::{DocumentReader, files};

const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// The kustomization or the component in a folder.
pub fn file_in(folder: &Path) -> Option<PathBuf> {
    FILE_NAMES.iter().map(|name| folder.join(name)).find(|file| file.is_file())
}

/// All paths are canonical.
#[derive(Default)]
pub struct Kustomizations {
    looked_into: HashSet<PathBuf>,
    /// Each with the folder of the first kustomization that lists it.
    patches: HashMap<PathBuf, PathBuf>,
    resources: HashSet<PathBuf>,
    /// For a component, a kustomization that uses it. A component cannot be built alone.
    users: HashMap<PathBuf, PathBuf>,
}

impl Kustomizations {
    /// Reads those in the folders above a file.
    pub fn read_above(&mut self, file: &Path) {
        for folder in file.ancestors().skip(1) {
            if !self.looked_into.insert(folder.to_owned()) {
                return;
            }
            file_in(folder).iter().flat_map(|file| documents(file)).for_each(|it| self.take(folder, &it));
        }
    }

    /// If the file is a patch, the folder to build in order to see its effect.
    pub fn patched_by(&self, file: &Path) -> Option<&Path> {
        let folder = self.patches.get(file).filter(|_| !self.resources.contains(file))?;
        Some(self.users.get(folder).unwrap_or(folder))
    }

    fn take(&mut self, folder: &Path, kustomization: &Value) {
        let listed = |key| listed_in(&kustomization[key], folder);
        let mut patches: Vec<_> =
            ["patches", "patchesStrategicMerge", "patchesJson6902"].into_iter().flat_map(listed).collect();
        for transformer in listed("transformers").flat_map(|file| documents(&file)) {
            if transformer["kind"].as_str().is_some_and(|kind| kind.starts_with("Patch")) {
                patches
                    .extend(path_of(&transformer, folder).into_iter().chain(listed_in(&transformer["paths"], folder)));
            }
        }
        for patch in patches {
            self.patches.entry(patch).or_insert_with(|| folder.to_owned());
        }
        for component in listed("components") {
            self.users.entry(component).or_insert_with(|| folder.to_owned());
        }
        self.resources.extend(listed("resources"));
    }
}

fn listed_in(list: &Value, folder: &Path) -> impl Iterator<Item = PathBuf> {
    list.as_array().into_iter().flatten().filter_map(move |entry| path_of(entry, folder))
}

/// An entry is a path, or has one. An inline patch or a URL leads to no file.
fn path_of(entry: &Value, folder: &Path) -> Option<PathBuf> {
    folder.join(entry.as_str().or(entry["path"].as_str())?).canonicalize().ok()
}

/// What does not parse is for kustomize to refuse.
fn documents(file: &Path) -> Vec<Value> {
    let content = file.is_file().then(|| files::read_path(file).ok()).flatten();
    let text = content.and_then(|content| files::decode(content).ok()).unwrap_or_default();
    DocumentReader::new(&text).filter_map(|(_, tree)| Some(tree.ok()?.to_json())).collect()
}
