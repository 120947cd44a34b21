//! Child processes, folders and ports that do not outlive the test.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use parking_lot::Mutex;

use crate::wait::wait_for;

/// A shell that cleans up when this process ends, however it ends: a static is never dropped and SIGKILL runs no
/// code, but the kernel always closes our end of the pipe that the shell reads.
struct Janitor(Child);

impl Janitor {
    fn new(script: &str, argument: &OsStr) -> Self {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("read -r _; {script}"), "lab-janitor"]).arg(argument);
        // Its own group, so that Ctrl-C does not take it along.
        shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Self(shell.spawn().expect("cannot run sh"))
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

/// A temporary folder. Setting `LAB_KEEP` keeps it, for its logs.
pub struct Scratch {
    path: PathBuf,
    janitor: Option<Janitor>,
}

impl Scratch {
    #[expect(clippy::new_without_default, reason = "it makes a folder")]
    pub fn new() -> Self {
        let path = tempfile::Builder::new().prefix("proxgate-lab-").tempdir().expect("a temporary folder").keep();
        if std::env::var_os("LAB_KEEP").is_some() {
            eprintln!("keeping {}", path.display());
            return Self { path, janitor: None };
        }
        // The pause lets the servers that write there die first.
        let janitor = Janitor::new(r#"sleep 1; rm -rf -- "$1""#, path.as_os_str());
        Self { path, janitor: Some(janitor) }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn write(&self, name: &str, content: &str) -> PathBuf {
        let file = self.path.join(name);
        fs::write(&file, content).unwrap_or_else(|error| panic!("cannot write {}: {error}", file.display()));
        file
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if self.janitor.is_some() {
            fs::remove_dir_all(&self.path).ok();
        }
    }
}

/// A running program whose output is appended to a file.
pub struct Process {
    child: Child,
    /// Dismissed as soon as the child is reaped, since its ID may then be somebody else's.
    janitor: Option<Janitor>,
    log: PathBuf,
}

impl Process {
    pub fn spawn(command: &mut Command, log: PathBuf) -> Self {
        let open = || File::options().create(true).append(true).open(&log).expect("a log file");
        let child = command.process_group(0).stdin(Stdio::null()).stdout(open()).stderr(open()).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot run {}: {error}", command.get_program().display()));
        let janitor = Janitor::new(r#"kill -KILL "$1""#, child.id().to_string().as_ref());
        Self { child, janitor: Some(janitor), log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().expect("the child's status")?;
        self.janitor = None;
        Some(status)
    }

    #[track_caller]
    pub fn assert_running(&mut self, name: &str) {
        if let Some(status) = self.exit_status() {
            panic!("{name} ended ({status}):\n{}", tail(&self.log(), 30));
        }
    }

    pub fn kill(&mut self) {
        self.child.kill().ok();
        self.janitor = None;
        self.child.wait().ok();
    }

    pub fn terminate(&mut self) -> ExitStatus {
        if self.exit_status().is_none() {
            let sent = Command::new("sh").args(["-c", &format!("kill -TERM {}", self.id())]).status();
            assert!(sent.is_ok_and(|status| status.success()), "cannot send SIGTERM");
        }
        wait_for("the process to end after SIGTERM", || self.exit_status())
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

pub fn tail(text: &str, count: usize) -> String {
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}

/// A free port on loopback. It lies below the ephemeral range, so that no outgoing connection takes it while its
/// server starts or restarts.
pub fn free_port() -> u16 {
    static GIVEN: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    let candidates = std::iter::repeat_with(|| fastrand::u16(10_000..32_000));
    let mut free = candidates.take(1000).filter(|port| GIVEN.lock().insert(*port));
    free.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).expect("no free port on loopback")
}
