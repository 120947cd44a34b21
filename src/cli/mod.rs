//! Flags and wiring.

mod catalogue;
mod certs;
mod check;
mod crds;
mod expand;
mod inventory;
mod output;
mod plan;
mod policy;
mod preflight;
mod process;
mod serve;
mod status;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use self::process::{block_on, print};
use crate::check::inert;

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
    /// Show where the machines of these manifests would land, and whether they fit; it writes nothing
    Plan(plan::Args),
    /// Show what runs where, what is stuck and why, and how much room is left; it only reads
    Status(status::Args),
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
    /// Print the objects that the Clusters with a topology in these files expand to
    #[command(hide = true)]
    Expand { files: Vec<std::path::PathBuf> },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

#[cfg(test)]
pub fn definition() -> clap::Command {
    <Cli as clap::CommandFactory>::command()
}

/// Runs the `proxgate` command with the process's arguments, and returns its exit status.
pub fn main() -> ExitCode {
    run(Cli::parse().command).unwrap_or_else(|error| {
        eprintln!("proxgate: {}", printable(&error));
        ExitCode::from(2)
    })
}

/// An error may quote a file's name or a line of it. GitHub's runner obeys a line that begins with `::`.
fn printable(error: &anyhow::Error) -> String {
    let line =
        |raw: &str| format!("{}{}", if raw.trim_start().starts_with("::") { "\\" } else { "" }, inert::text(raw));
    format!("{error:#}").lines().map(line).collect::<Vec<_>>().join("\n")
}

fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Check(args) => return check::run(args),
        Command::Plan(args) => return plan::run(args),
        Command::Status(args) => block_on(status::run(args))?,
        Command::Preflight(args) => return block_on(preflight::run(args)),
        Command::Serve(args) => block_on(serve::run(*args))?,
        Command::Rules(args) => catalogue::list(&args)?,
        Command::Explain(args) => catalogue::explain(&args)?,
        Command::Crds(args) => crds::run(&args)?,
        Command::Expand { files } => expand::run(&files)?,
        Command::Completions { shell } => completions(shell)?,
        Command::Certs(args) => certs::run(args)?,
        Command::Inventory(args) => block_on(inventory::run(args))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut <Cli as clap::CommandFactory>::command(), "proxgate", &mut script);
    print(&String::from_utf8(script)?)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_fatal_error_acts_on_no_terminal_and_no_runner() {
        let error = anyhow::anyhow!("bad\n::error::x").context("\x1b[2J.yaml");
        assert_eq!(super::printable(&error), "\\u{1b}[2J.yaml: bad\n\\::error::x");
    }
}
