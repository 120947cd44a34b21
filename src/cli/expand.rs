//! `proxgate expand`, by which tests compare our expansion of a ClusterClass with Cluster API's.

use std::path::PathBuf;

use anyhow::Result;

use super::process::print;
use crate::check::{self, Known, Manifests, files};
use crate::rules::Policy;

pub fn run(paths: &[PathBuf]) -> Result<()> {
    let (policy, mut known) = (Policy::default(), Known::default());
    let mut manifests = Manifests::new(&policy, check::DEFAULT_NAMESPACE);
    for path in paths {
        manifests.add(path.display().to_string(), Ok(files::read(&mut std::fs::File::open(path)?)?));
    }
    known.apply(&manifests);
    print(&format!("{:#}\n", serde_json::Value::from(known.generated_objects())))
}
