//! Finds etcd, kube-apiserver, kubectl and helm, and installs them on first use.

use std::env::{self, consts};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

const KUBERNETES: &str = "1.34";
const ENVTEST: &str = "v1.34.1";
const HELM: &str = "4.2.0";

/// Programs that are installed together.
struct Package {
    /// Its folder in the cache.
    folder: String,
    programs: &'static [&'static str],
    conda: Vec<String>,
    /// Without conda: an archive, and how many folders deep the programs lie in it.
    archive: (String, u8),
}

pub fn etcd() -> PathBuf {
    find("etcd")
}

pub fn kube_apiserver() -> PathBuf {
    find("kube-apiserver")
}

/// It comes with the API server in conda-forge's package, but not in envtest's.
pub fn kube_controller_manager() -> Option<PathBuf> {
    Some(kube_apiserver().with_file_name("kube-controller-manager")).filter(|file| file.is_file())
}

pub fn kubectl() -> PathBuf {
    find("kubectl")
}

pub fn helm() -> PathBuf {
    static CACHE: LazyLock<PathBuf> = LazyLock::new(|| {
        cached(&Package {
            folder: format!("helm-{HELM}"),
            programs: &["helm"],
            conda: vec![format!("kubernetes-helm={HELM}")],
            archive: (format!("https://get.helm.sh/helm-v{HELM}-{}.tar.gz", platform()), 1),
        })
    });
    search("PATH", "helm").unwrap_or_else(|| CACHE.join("helm"))
}

/// Builds a kustomization, with the kustomize that is part of kubectl.
#[track_caller]
pub fn kustomize(folder: &Path) -> String {
    let output = Command::new(kubectl()).arg("kustomize").arg(folder).output().expect("cannot run kubectl");
    assert!(output.status.success(), "kustomize {}: {}", folder.display(), String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

fn find(name: &str) -> PathBuf {
    static CACHE: LazyLock<PathBuf> = LazyLock::new(|| {
        let release = "https://github.com/kubernetes-sigs/controller-tools/releases/download";
        cached(&Package {
            folder: format!("kubernetes-{KUBERNETES}"),
            programs: &["etcd", "kube-apiserver", "kubectl"],
            conda: vec![
                format!("kubernetes-server={KUBERNETES}"),
                format!("kubernetes-client={KUBERNETES}"),
                "etcd".into(),
            ],
            archive: (format!("{release}/envtest-{ENVTEST}/envtest-{ENVTEST}-{}.tar.gz", platform()), 2),
        })
    });
    search("KUBEBUILDER_ASSETS", name).or_else(|| search("PATH", name)).unwrap_or_else(|| CACHE.join(name))
}

fn search(variable: &str, name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os(variable)?).map(|folder| folder.join(name)).find(|file| file.is_file())
}

/// The cache's folder of programs, filled if need be.
fn cached(package: &Package) -> PathBuf {
    let home = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    let cache = home.unwrap_or_else(env::temp_dir).join("proxgate-lab");
    let installed = cache.join(&package.folder);
    if let Err(reason) = install(package, &cache, &installed) {
        panic!(
            "cannot install {} into {}: {reason}\n\
             Put them on PATH. Those of Kubernetes may also be in a folder named by KUBEBUILDER_ASSETS.",
            package.programs.join(", "),
            cache.display()
        );
    }
    installed.join("bin")
}

/// Installs under another name and then renames, so that an interrupted run leaves nothing that looks complete.
fn install(package: &Package, cache: &Path, installed: &Path) -> Result<(), Box<dyn std::error::Error>> {
    let missing = |root: &Path| package.programs.iter().find(|name| !root.join("bin").join(name).is_file());
    if missing(installed).is_none() {
        return Ok(());
    }
    fs::create_dir_all(cache)?;
    let lock = File::create(cache.join("lock"))?;
    lock.lock()?;
    if missing(installed).is_none() {
        return Ok(());
    }

    progress(&format!("Installing {} into {} (once)", package.programs.join(", "), installed.display()));
    let staging = cache.join("staging");
    for leftover in [&staging, installed].into_iter().filter(|folder| folder.exists()) {
        fs::remove_dir_all(leftover)?;
    }
    match ["micromamba", "mamba", "conda"].into_iter().find_map(|name| search("PATH", name)) {
        Some(conda) => from_conda_forge(package, &conda, &staging)?,
        None => from_archive(package, &staging)?,
    }
    if let Some(name) = missing(&staging) {
        return Err(format!("the download has no {name}").into());
    }
    Ok(fs::rename(staging, installed)?)
}

fn from_conda_forge(package: &Package, conda: &Path, prefix: &Path) -> Result<(), String> {
    let mut create = Command::new(conda);
    create.args(["create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"]).arg(prefix);
    run(create.args(&package.conda))
}

/// As Go names it, such as `linux-amd64`.
fn platform() -> String {
    let os = if consts::OS == "macos" { "darwin" } else { consts::OS };
    let architecture = match consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    format!("{os}-{architecture}")
}

fn from_archive(package: &Package, prefix: &Path) -> Result<(), String> {
    let (url, depth) = &package.archive;
    let (archive, bin) = (prefix.join("archive.tar.gz"), prefix.join("bin"));
    fs::create_dir_all(&bin).map_err(|error| error.to_string())?;
    progress(&format!("Downloading {url}"));
    let mut curl = Command::new("curl");
    run(curl
        .args(["--fail", "--location", "--progress-bar", "--connect-timeout", "30", "--output"])
        .arg(&archive)
        .arg(url))?;
    run(Command::new("tar").arg(format!("--strip-components={depth}")).arg("-xzf").arg(&archive).arg("-C").arg(&bin))?;
    fs::remove_file(archive).map_err(|error| error.to_string())
}

fn run(command: &mut Command) -> Result<(), String> {
    let program = command.get_program().display().to_string();
    match command.stdin(Stdio::null()).stdout(std::io::stderr()).status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(format!("{program} failed ({status})")),
        Err(error) => Err(format!("cannot run {program}: {error}")),
    }
}

/// Unlike `eprintln!`, this is not captured by the test harness.
fn progress(line: &str) {
    use std::io::Write;
    writeln!(std::io::stderr(), "{line}").ok();
}
