//! `proxgate rules` and `proxgate explain`.

use anyhow::{Result, anyhow};

use super::process::print;
use crate::rules::{self, pages};

#[derive(clap::Args)]
pub struct ListArgs {
    /// `markdown` is the whole rule reference
    #[arg(short, long, value_enum, default_value_t = Output::Text)]
    output: Output,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Text,
    Markdown,
}

#[derive(clap::Args)]
pub struct ExplainArgs {
    /// The name in brackets in a finding, such as pool-overlap
    rule: String,
}

pub fn list(args: &ListArgs) -> Result<()> {
    print(&match args.output {
        Output::Text => pages::list(),
        Output::Markdown => pages::reference(),
    })
}

pub fn explain(args: &ExplainArgs) -> Result<()> {
    let name = args.rule.trim_matches(['[', ']']);
    let rule = pages::find(name).ok_or_else(|| anyhow!("there is no rule {name:?}; {}", rules::advice_on(name)))?;
    print(&pages::page(&rule, 1))
}
