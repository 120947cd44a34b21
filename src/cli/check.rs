//! `proxgate check`, and the commands that set up an editor or a shell.

use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::check::{self, Format, Known, Manifests, files};
use crate::facts::inventory::Inventory;
use crate::rules::{DEFAULT_STORAGE_ROOT, Mode, Policy};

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
    /// As for `serve`
    #[arg(long, value_enum, default_value_t)]
    mode: Mode,
    /// As for `serve`
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// As for `serve`
    #[arg(long, value_name = "DIR", default_value = DEFAULT_STORAGE_ROOT)]
    storage_root: String,
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    if args.paths.is_empty() {
        ensure!(!io::stdin().is_terminal(), "name the files or folders to check, or pipe manifests in");
        args.paths.push("-".into());
    }
    let config = args
        .config
        .as_ref()
        .map(|path| fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display())))
        .transpose()?;
    let policy = Policy::new(args.mode, &args.storage_root, &config.unwrap_or_default()).map_err(|why| anyhow!(why))?;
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

    let mut manifests = Manifests::new(&policy, args.namespace.as_deref().unwrap_or(check::DEFAULT_NAMESPACE));
    files::load(&args.paths, &mut |name, content| manifests.add(name, content));
    known.apply(&manifests);
    let report = check::judge(&manifests, &known);

    let colour = io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let mut out = BufWriter::new(io::stdout().lock());
    match report.write(args.output, colour, &mut out).and_then(|()| out.flush()) {
        // A reader such as `head` may leave early; the verdict stands.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error).context("cannot write the report"),
        _ => Ok(report.exit_status(args.strict).into()),
    }
}

fn read_inventory(path: &str) -> Result<Inventory> {
    let content = files::read(&mut File::open(path)?)?;
    Ok(Inventory::from_json(files::decode(content).map_err(|why| anyhow!(why))?.as_bytes())?)
}

pub fn write_json_schemas(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    for (name, schema) in check::json_schemas() {
        let path = folder.join(name);
        fs::write(&path, format!("{schema:#}\n")).with_context(|| format!("cannot write {}", path.display()))?;
        eprintln!("Wrote {}", path.display());
    }
    Ok(())
}
