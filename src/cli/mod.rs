//! Flags and wiring.

mod catalogue;
mod certs;
mod check;
mod crds;
mod inventory;
mod preflight;
mod serve;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Parser, Subcommand};

use crate::rules::{DEFAULT_STORAGE_ROOT, Mode, Policy};

/// A Cluster API provider for Proxmox VE that refuses mistakes at `kubectl apply`.
#[derive(Parser)]
#[command(name = "proxgate", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve the webhooks and run the reconcilers
    Serve(Box<serve::Args>),
    /// Judge manifests as the API server and the webhook would, with no cluster
    Check(check::Args),
    /// List the rules
    Rules(catalogue::ListArgs),
    /// Show one rule's page, with a bad and a good example
    Explain(catalogue::ExplainArgs),
    /// Print the CustomResourceDefinitions
    Crds(crds::Args),
    /// Write a CA and a serving certificate, for installs without cert-manager
    Certs(certs::Args),
    /// Show what would become of each cluster if proxgate replaced CAPMOX; it only reads
    Preflight(preflight::Args),
    /// Show what a token sees of a Proxmox cluster, and which privileges it lacks
    Inventory(inventory::Args),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

/// The flags that bear on verdicts.
#[derive(clap::Args)]
struct PolicyArgs {
    /// What proxgate is to the cluster
    #[arg(long, value_enum, default_value_t)]
    mode: Mode,
    /// A YAML file that sets the levels of rules (`rules`) and the allowed sources of credentials (`credentials`)
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The directory on Proxmox nodes below which machines may have snippet storages created
    #[arg(long, value_name = "DIR", default_value = DEFAULT_STORAGE_ROOT)]
    storage_root: String,
}

impl PolicyArgs {
    fn load(&self) -> Result<Policy> {
        ensure!(self.storage_root.starts_with('/'), "--storage-root must be an absolute path");
        let read =
            |path: &PathBuf| std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()));
        let config = self.config.as_ref().map(read).transpose()?.unwrap_or_default();
        Policy::new(self.mode, &self.storage_root, &config).map_err(|why| anyhow!("--config: {why}"))
    }
}

#[cfg(test)]
pub fn definition() -> clap::Command {
    <Cli as clap::CommandFactory>::command()
}

/// Runs the `proxgate` command with the process's arguments, and returns its exit status.
pub fn main() -> ExitCode {
    run(Cli::parse().command).unwrap_or_else(|error| {
        eprintln!("proxgate: {error:#}");
        ExitCode::from(2)
    })
}

fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Check(args) => return check::run(args),
        Command::Preflight(args) => return block_on(preflight::run(args)),
        Command::Serve(args) => block_on(serve::run(*args))?,
        Command::Rules(args) => catalogue::list(&args)?,
        Command::Explain(args) => catalogue::explain(&args)?,
        Command::Crds(args) => crds::run(&args)?,
        Command::Completions { shell } => check::completions(shell)?,
        Command::Certs(args) => certs::run(args)?,
        Command::Inventory(args) => block_on(inventory::run(args))?,
    }
    Ok(ExitCode::SUCCESS)
}

/// One thread does for watches and reconcilers, which mostly wait. The HTTPS server has threads of its own.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(Box::pin(work));
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}

/// A client for the cluster of `KUBECONFIG`, or the one that we run in.
async fn kubernetes() -> Result<kube::Client> {
    let config = kube::Config::infer().await.context("cannot find a Kubernetes cluster; set KUBECONFIG")?;
    kube::Client::try_from(config).context("cannot use the Kubernetes configuration")
}

/// A reader such as `head` may leave early, which is no error.
fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}
