//! `proxgate check`.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::output::wants_colour;
use super::policy::PolicyArgs;
use super::process::{block_on, kubernetes};
use crate::check::{self, Format, Known, Live, Manifests, Overlays, Report, Selection, files};
use crate::facts::inventory::Inventory;
use crate::rules::Policy;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    inputs: Inputs,
    /// How to print the findings
    #[arg(short, long, value_enum, default_value_t = Format::Text)]
    output: Format,
}

/// The flags that `plan` has too.
#[derive(clap::Args)]
pub struct Inputs {
    /// Files and folders of YAML or JSON; `-`, or nothing, for standard input
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Build this kustomization with kustomize, or else kubectl, and check the result
    #[arg(short, long, value_name = "DIR")]
    kustomize: Vec<PathBuf>,
    /// Leave out what matches, in gitignore's syntax, as .proxgateignore and .gitignore do
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// Pass over a named file that is a template, or names no Cluster API group and does not parse, as in a folder
    #[arg(long)]
    ignore_unrelated: bool,
    /// Hold other projects' objects to the CRDs in this file or folder
    #[arg(long, value_name = "PATH")]
    crds: Vec<PathBuf>,
    /// Fail on warnings too
    #[arg(long)]
    pub strict: bool,
    /// The namespace of objects that name none [default: default, or with --live the context's]
    #[arg(short, long)]
    namespace: Option<String>,
    /// The output of `proxgate inventory --output json`; with NAME, only for the region or the Secret of that name
    #[arg(long, value_name = "[NAME=]FILE")]
    pub inventory: Vec<String>,
    /// Add the objects and CRDs of the current Kubernetes cluster, and read Proxmox with the credentials that apply
    #[arg(long)]
    pub live: bool,
    #[command(flatten)]
    policy: PolicyArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let strict = args.inputs.strict;
    let (report, ()) = judge(args.inputs, |_, _| ())?;
    let mut out = BufWriter::new(io::stdout().lock());
    match report.write(args.output, wants_colour(), &mut out).and_then(|()| out.flush()) {
        // A reader such as `head` may leave early; the verdict stands.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error).context("cannot write the report"),
        _ => Ok(report.exit_status(strict).into()),
    }
}

/// The report on the inputs, and the answer to a further question about the same facts.
pub fn judge<T>(mut args: Inputs, ask: impl Fn(&Manifests, &Known) -> T) -> Result<(Report, T)> {
    if args.paths.is_empty() && args.kustomize.is_empty() {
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

    let built = args.kustomize.iter().map(|folder| build(folder)).collect::<Result<_>>()?;
    let ((mut report, answer), overlays) = if args.live {
        block_on(run_live(&args, built, &policy, &mut known, ask))?
    } else {
        let (manifests, overlays) = load(&args, built, &policy, check::DEFAULT_NAMESPACE)?;
        known.apply(&manifests);
        ((check::run(&manifests, &known), ask(&manifests, &known)), overlays)
    };
    overlays.leave_out_patched(&mut report);
    for name in known.unused_inventories() {
        eprintln!("note: no object uses a region or a Secret {name:?}, so that inventory was not used");
    }

    Ok((report, answer))
}

/// The output of a kustomization, after its name in the report.
type Built = (String, Vec<u8>);

fn build(folder: &Path) -> Result<Built> {
    let output =
        block_on(check::kustomize_build(folder)).with_context(|| format!("cannot build {}", folder.display()))?;
    Ok((format!("<kustomize build {}>", folder.display()), output))
}

fn load<'a>(
    args: &'a Inputs,
    built: Vec<Built>,
    policy: &'a Policy,
    default_namespace: &'a str,
) -> Result<(Manifests<'a>, Overlays)> {
    let mut manifests = Manifests::new(policy, args.namespace.as_deref().unwrap_or(default_namespace));
    let working_folder = &Path::new(".").canonicalize().context("cannot find the working folder")?;
    let selection = Selection {
        paths: &args.paths,
        excludes: &args.exclude,
        ignore_unrelated: args.ignore_unrelated,
        working_folder,
    };
    let overlays = check::load(&selection, &mut manifests)?;
    built.into_iter().for_each(|(name, output)| manifests.add(name, Ok(output)));
    for path in &args.crds {
        check::load_crds(path, &mut manifests).with_context(|| format!("cannot use --crds {}", path.display()))?;
    }
    Ok((manifests, overlays))
}

async fn run_live<T>(
    args: &Inputs,
    built: Vec<Built>,
    policy: &Policy,
    known: &mut Known,
    ask: impl Fn(&Manifests, &Known) -> T,
) -> Result<((Report, T), Overlays)> {
    let mut live = Live::new(kubernetes().await?, policy.mode);
    let namespace = live.namespace().to_owned();
    let (mut manifests, overlays) = load(args, built, policy, &namespace)?;
    if let Err(cause) = live.add_crds(&mut manifests).await {
        eprintln!("note: not all of the cluster's CRDs could be read, so give them with --crds: {cause}");
    }
    let hidden = live.apply(&manifests, known).await?;
    let answers = live.settle(&manifests, known, |known| (check::run(&manifests, known), ask(&manifests, known))).await;
    if !hidden.is_empty() {
        let kinds: Vec<_> = hidden.iter().map(|kind| kind.plural()).collect();
        eprintln!("note: you may not list all {}, so a conflict with one may go unseen", kinds.join(", "));
    }
    Ok((answers, overlays))
}

fn read_inventory(path: &str) -> Result<Inventory> {
    let content = files::read_path(Path::new(path))?;
    Ok(Inventory::from_json(files::decode(content).map_err(|why| anyhow!(why))?.as_bytes())?)
}
