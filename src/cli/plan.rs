//! `proxgate plan`.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::check::{Inputs, judge};
use super::output::Output;
use crate::check::Diagnostic;
use crate::plan::{self, Plan};

#[derive(clap::Args)]
#[command(
    after_help = "It needs --inventory or --live. Exit status 0: every machine has a place. 1: one has none, or \
                        `check` would fail. 2: it could not run."
)]
pub struct Args {
    #[command(flatten)]
    inputs: Inputs,
    /// How to print the plan
    #[arg(short, long, value_enum, default_value_t = Output::Text)]
    output: Output,
}

#[derive(Serialize)]
struct Answer<'a> {
    #[serde(flatten)]
    plan: &'a Plan,
    findings: &'a [Diagnostic],
}

pub fn run(Args { inputs, output }: Args) -> Result<ExitCode> {
    let (is_live, strict) = (inputs.live, inputs.strict);
    ensure!(
        is_live || !inputs.inventory.is_empty(),
        "a plan needs to see Proxmox: give --live, or --inventory with the output of `proxgate inventory --output json`"
    );
    let (report, plan) = judge(inputs, |manifests, known| plan::plan(manifests, known, is_live))?;
    let plan = plan?;
    output.print(&Answer { plan: &plan, findings: &report.findings }, |page| plan::write(page, &plan, &report))?;
    Ok(report.exit_status(strict).max(u8::from(plan.without_place() > 0)).into())
}
