//! What a release holds: the installs, the chart and the cluster templates.

mod chart;
mod flavors;
mod installs;
mod variables;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use lab::{Crds, project_root, yaml_documents};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::BINARY;

/// A copy of the manifests, to add a certificate and a kustomization to, as a user does in a checkout.
pub struct Checkout(TempDir);

impl Checkout {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        succeed(Command::new("cp").current_dir(project_root()).args(["-R", "manifests", "certs"]).arg(folder.path()));
        Self(folder)
    }

    /// Runs `proxgate certs` for the overlay without cert-manager, and gives the folder that it wrote.
    pub fn renew_certificate(&self) -> PathBuf {
        let folder = self.0.path().join("manifests/without-cert-manager/tls");
        succeed(Command::new(BINARY).args(["certs", "--renew"]).arg(&folder));
        folder
    }

    /// Builds a kustomization that stands beside `manifests`.
    pub fn build(&self, kustomization: &str) -> Vec<Value> {
        let folder = self.0.path().join("my-install");
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("kustomization.yaml"), kustomization).unwrap();
        yaml_documents(&lab::tools::kustomize(&folder))
    }
}

/// The first object of that kind.
pub fn of_kind<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind).unwrap_or_else(|| panic!("no {kind}"))
}

/// Every place where the API server is told how to reach proxgate.
pub fn client_configs(object: &mut Value) -> Vec<&mut Value> {
    if object["kind"] == "CustomResourceDefinition" {
        return object.pointer_mut("/spec/conversion/webhook/clientConfig").into_iter().collect();
    }
    let webhooks = object.get_mut("webhooks").and_then(Value::as_array_mut);
    webhooks.into_iter().flatten().map(|webhook| &mut webhook["clientConfig"]).collect()
}

/// Runs `manifests/release.sh`, and gives the folder with the assets.
fn release(repository: &Path) -> PathBuf {
    succeed(script("release.sh", &lab::tools::kubectl()).arg("example.com/proxgate:test").arg(repository));
    repository.join(concat!("infrastructure-proxgate/v", env!("CARGO_PKG_VERSION")))
}

/// A script in `manifests`, with the program that it needs on its PATH.
fn script(name: &str, program: &Path) -> Command {
    let mut path = vec![program.parent().unwrap().to_owned()];
    path.extend(std::env::split_paths(&std::env::var_os("PATH").unwrap()));
    let mut script = Command::new(project_root().join("manifests").join(name));
    script.env("PATH", std::env::join_paths(path).unwrap());
    script
}

/// Another project's CRD: the real one if it is at hand, else one that accepts anything.
fn foreign_crd(project: &str, group: &str, kind: &str, version: &str) -> Value {
    let file = lab::upstream().map(|root| root.join(project).join(format!("{group}_{}s.yaml", kind.to_lowercase())));
    match file.and_then(|file| fs::read_to_string(file).ok()) {
        Some(text) => lab::yaml(&text),
        None => Crds::schemaless(group, kind, &[version]),
    }
}

#[track_caller]
fn succeed(command: &mut Command) {
    let output = command.output().unwrap();
    let printed = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{command:?}:\n{}", String::from_utf8_lossy(&printed));
}
