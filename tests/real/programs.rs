//! What `tests/real/run` has installed.

use std::path::PathBuf;
use std::process::Command;

use lab::Output;

pub const PROXGATE: &str = env!("CARGO_BIN_EXE_proxgate");

/// A file or folder of the installed Cluster API.
pub fn cluster_api(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("LAB_CLUSTER_API").expect("start this test with tests/real/run")).join(path)
}

/// Such as `v1.13.6`.
pub fn cluster_api_version() -> String {
    let folder = cluster_api("");
    folder.file_name().unwrap().to_str().unwrap().trim_start_matches("cluster-api-").into()
}

/// clusterctl, with none of the developer's variables or settings.
pub fn clusterctl() -> Command {
    let mut command = Command::new(cluster_api("clusterctl/clusterctl"));
    command.env_clear().env("HOME", std::env::temp_dir()).env("CLUSTERCTL_DISABLE_VERSIONCHECK", "true");
    command
}

/// One of the programs that conda-forge installs with etcd and the API server.
pub fn beside_etcd(name: &str) -> PathBuf {
    lab::tools::etcd().with_file_name(name)
}

#[track_caller]
pub fn run(command: &mut Command) -> Output {
    command.output().unwrap_or_else(|error| panic!("cannot run {}: {error}", command.get_program().display())).into()
}

#[test]
#[ignore = "run it with tests/real/run"]
fn are_installed() {
    let advice = "envtest's programs are not enough. Unset KUBEBUILDER_ASSETS, and remove proxgate-lab/kubernetes-* \
                  from the cache, so that conda-forge's are installed";
    assert!(lab::tools::kube_controller_manager().is_some(), "no kube-controller-manager: {advice}");
    assert!(beside_etcd("etcdctl").is_file(), "no etcdctl: {advice}");
    assert_eq!(run(clusterctl().args(["version", "--output=short"])).ok().trim(), cluster_api_version());
}
