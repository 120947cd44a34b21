//! Flags and wiring.

mod certs;
mod check;
mod inventory;

use std::process::ExitCode;

use clap::Parser;

/// A Cluster API provider for Proxmox VE that refuses mistakes at `kubectl apply`.
#[derive(Parser)]
#[command(name = "proxgate", version)]
struct Cli {}

/// Runs the `proxgate` command with the process's arguments, and returns its exit status.
pub fn main() -> ExitCode {
    Cli::parse();
    ExitCode::SUCCESS
}
