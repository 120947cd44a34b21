//! `proxgate check`.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::policy::PolicyArgs;
use super::process::{block_on, kubernetes};
use crate::check::{self, Format, Known, Live, Manifests, Report, files};
use crate::facts::inventory::Inventory;
use crate::rules::Policy;

#[derive(clap::Args)]
pub struct Args {
    /// Files and folders of YAML or JSON; `-`, or nothing, for standard input
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// How to print the findings
    #[arg(short, long, value_enum, default_value_t = Format::Text)]
    output: Format,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// The namespace of objects that name none [default: default, or with --live the context's]
    #[arg(short, long)]
    namespace: Option<String>,
    /// The output of `proxgate inventory --output json`; with NAME, only for the region or the Secret of that name
    #[arg(long, value_name = "[NAME=]FILE")]
    inventory: Vec<String>,
    /// Add the objects of the current Kubernetes cluster, and read Proxmox with the credentials that apply
    #[arg(long)]
    live: bool,
    #[command(flatten)]
    policy: PolicyArgs,
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    if args.paths.is_empty() {
        ensure!(!io::stdin().is_terminal(), "name the files or folders to check, or pipe manifests in");
        args.paths.push("-".into());
    }
    let policy = args.policy.load()?;
    let mut known = Known::default();
    for argument in &args.inventory {
        let (name, path) = argument.split_once('=').filter(|_| !Path::new(argument).exists()).unwrap_or(("", argument));
        let inventory = read_inventory(path).with_context(|| format!("cannot use the inventory {path}"))?;
        if known.inventories.insert(name.into(), Arc::new(inventory)).is_some() {
            bail!(
                "two inventories are for the same Proxmox; give each as NAME=FILE, with its region's or Secret's name"
            );
        }
    }

    let report = if args.live {
        block_on(run_live(&args, &policy, &mut known))?
    } else {
        let manifests = load(&args, &policy, check::DEFAULT_NAMESPACE);
        known.apply(&manifests);
        check::run(&manifests, &known)
    };
    for name in known.unused_inventories() {
        eprintln!("note: no object uses a region or a Secret {name:?}, so that inventory was not used");
    }

    let colour = io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let mut out = BufWriter::new(io::stdout().lock());
    match report.write(args.output, colour, &mut out).and_then(|()| out.flush()) {
        // A reader such as `head` may leave early; the verdict stands.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error).context("cannot write the report"),
        _ => Ok(report.exit_status(args.strict).into()),
    }
}

fn load<'a>(args: &'a Args, policy: &'a Policy, default_namespace: &'a str) -> Manifests<'a> {
    let mut manifests = Manifests::new(policy, args.namespace.as_deref().unwrap_or(default_namespace));
    files::load(&args.paths, &mut |name, content| manifests.add(name, content));
    manifests
}

async fn run_live(args: &Args, policy: &Policy, known: &mut Known) -> Result<Report> {
    let mut live = Live::new(kubernetes().await?, policy.mode);
    let namespace = live.namespace().to_owned();
    let (report, hidden) = live.run(&load(args, policy, &namespace), known).await?;
    if !hidden.is_empty() {
        let kinds: Vec<_> = hidden.iter().map(|kind| kind.plural()).collect();
        eprintln!("note: you may not list all {}, so a conflict with one may go unseen", kinds.join(", "));
    }
    Ok(report)
}

fn read_inventory(path: &str) -> Result<Inventory> {
    let content = files::read(&mut File::open(path)?)?;
    Ok(Inventory::from_json(files::decode(content).map_err(|why| anyhow!(why))?.as_bytes())?)
}
