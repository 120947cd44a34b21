//! `-k`: builds a kustomization with the user's own kustomize or kubectl.

use std::io::ErrorKind;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};

use super::kustomization;
use crate::check::limits;
use crate::check::report::inert;

/// Neither is given a flag, so plugins, Helm and files outside the kustomization stay off.
const BUILDERS: [(&str, &str); 2] = [("kustomize", "build"), ("kubectl", "kustomize")];
const MOST_ERROR_BYTES: usize = 4096;

/// The manifests that a folder builds to.
pub async fn kustomize_build(folder: &Path) -> Result<Vec<u8>> {
    // Both programs would take a URL here, and fetch it.
    ensure!(folder.is_dir(), "there is no such folder");
    ensure!(kustomization::file_in(folder).is_some(), "it has no kustomization.yaml; check it without -k");
    for (program, verb) in BUILDERS {
        let mut command = Command::new(program);
        command.arg(verb).arg(folder.canonicalize()?).env("GIT_TERMINAL_PROMPT", "0");
        match spawn(&mut command) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            child => {
                let child = child.with_context(|| format!("cannot run {program}"))?;
                let output = output_of(child, limits::BUILD_TIME, limits::FILE_BYTES).await;
                return output.with_context(|| format!("`{program} {verb}` failed"));
            }
        }
    }
    bail!("neither kustomize nor kubectl is on PATH; install one of them")
}

fn spawn(command: &mut Command) -> std::io::Result<Child> {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn()
}

async fn output_of(mut child: Child, time: Duration, most_bytes: usize) -> Result<Vec<u8>> {
    let (stdout, mut stderr) = child.stdout.take().zip(child.stderr.take()).context("its output is not piped")?;
    let output = async {
        let output = start_of(stdout, most_bytes + 1).await?;
        ensure!(output.len() <= most_bytes, "its output is past the limit of {} MiB", most_bytes >> 20);
        Ok(output)
    };
    let complaint = async {
        let complaint = start_of(&mut stderr, MOST_ERROR_BYTES).await?;
        tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await?;
        Ok(complaint)
    };
    let ended = async { tokio::try_join!(output, complaint, async { Ok(child.wait().await?) }) };
    let too_slow = |_| anyhow!("it did not end within {} s; build it yourself and pipe the result in", time.as_secs());
    let (output, complaint, status) = tokio::time::timeout(time, ended).await.map_err(too_slow)??;
    let complaint: Vec<_> = String::from_utf8_lossy(&complaint).lines().map(inert::text).collect();
    ensure!(status.success(), "{status}: {}", complaint.join("; "));
    Ok(output)
}

async fn start_of(stream: impl AsyncRead + Unpin, bytes: usize) -> Result<Vec<u8>> {
    let mut start = Vec::new();
    stream.take(bytes as u64).read_to_end(&mut start).await?;
    Ok(start)
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn outcome(script: &str, seconds: u64) -> String {
        let child = spawn(Command::new("sh").args(["-c", script])).unwrap();
        let output = output_of(child, Duration::from_secs(seconds), 1 << 20).await;
        output.map_or_else(|error| error.to_string(), |output| String::from_utf8(output).unwrap())
    }

    #[tokio::test]
    async fn a_build_is_bounded_in_time_and_output_and_its_complaint_stays_text() {
        assert_eq!(outcome("yes warning | head -c 200000 >&2; echo built", 60).await, "built\n");
        assert_eq!(outcome("exec yes", 60).await, "its output is past the limit of 1 MiB");
        assert!(outcome("exec sleep 60", 0).await.starts_with("it did not end within 0 s"));
        assert_eq!(outcome(r"printf 'no\033[2J\nfile' >&2; exit 1", 60).await, r"exit status: 1: no\u{1b}[2J; file");
    }
}
