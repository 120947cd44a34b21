//! A local clusterctl repository, with our release, Cluster API's own providers, and the IPAM provider's CRDs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use lab::tools::{kubectl, kustomize};
use lab::{Crds, Scratch, named, project_root, text, yaml};
use serde_json::{Value, json};

use crate::programs::{cluster_api, cluster_api_version, run};

/// The file for clusterctl's `--config`.
pub fn config() -> PathBuf {
    static REPOSITORY: LazyLock<Scratch> = LazyLock::new(build);
    REPOSITORY.path().join("clusterctl.yaml")
}

fn build() -> Scratch {
    let folder = Scratch::new();
    let mut path = vec![kubectl().parent().unwrap().to_owned()];
    path.extend(std::env::split_paths(&std::env::var_os("PATH").unwrap()));
    let mut release = Command::new(project_root().join("manifests/release.sh"));
    run(release.env("PATH", std::env::join_paths(path).unwrap()).arg("example.com/proxgate:test").arg(folder.path()))
        .ok();

    let built = |source: &str| kustomize(&cluster_api("source").join(source).join("config/default"));
    let providers = [
        ("cluster-api", "cluster-api", "CoreProvider", built("")),
        ("bootstrap-kubeadm", "kubeadm", "BootstrapProvider", built("bootstrap/kubeadm")),
        ("control-plane-kubeadm", "kubeadm", "ControlPlaneProvider", built("controlplane/kubeadm")),
        ("ipam-in-cluster", "in-cluster", "IPAMProvider", ipam_components()),
    ];
    let mut config = yaml(&fs::read_to_string(folder.path().join("clusterctl.yaml")).unwrap());
    for (label, name, kind, components) in providers {
        let url = publish(&folder.path().join(label), &components);
        config["providers"].as_array_mut().unwrap().push(json!({"name": name, "type": kind, "url": url}));
    }
    folder.write("clusterctl.yaml", &config.to_string());
    folder
}

/// Writes a release with Cluster API's version and contract, and gives its components file.
fn publish(provider: &Path, components: &str) -> PathBuf {
    let release = provider.join(cluster_api_version());
    fs::create_dir_all(&release).unwrap();
    fs::copy(cluster_api("source/metadata.yaml"), release.join("metadata.yaml")).unwrap();
    let file = release.join("components.yaml");
    fs::write(&file, components).unwrap();
    file
}

/// clusterctl moves only the kinds that it has installed itself.
fn ipam_components() -> String {
    let is_pool = |crd: &Value| text(&crd["spec"]["names"]["kind"]).ends_with("InClusterIPPool");
    let pools = Crds::Upstream.definitions().into_iter().filter(is_pool);
    pools
        .chain([named("Namespace", "", "capi-ipam-in-cluster-system")])
        .map(|object| format!("---\n{object}\n"))
        .collect()
}
