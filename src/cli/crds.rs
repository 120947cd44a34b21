//! `proxgate crds`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::process::print;
use crate::api::crds;
use crate::check;

#[derive(clap::Args)]
pub struct Args {
    /// `json-schema` writes a file for each kind and version, for editors and kubeconform
    #[arg(short, long, value_enum, default_value_t = Output::Yaml)]
    output: Output,
    /// The folder for `json-schema` [default: schemas]
    dir: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Yaml,
    JsonSchema,
}

pub fn run(args: &Args) -> Result<()> {
    match (args.output, &args.dir) {
        (Output::Yaml, None) => print(&crate::api::json::to_yaml(&crds::all())?),
        (Output::Yaml, Some(_)) => bail!("YAML goes to standard output; a folder is for --output json-schema"),
        (Output::JsonSchema, dir) => write_json_schemas(dir.as_deref().unwrap_or("schemas".as_ref())),
    }
}

fn write_json_schemas(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    for (name, schema) in check::json_schemas() {
        let path = folder.join(name);
        fs::write(&path, format!("{schema:#}\n")).with_context(|| format!("cannot write {}", path.display()))?;
        eprintln!("Wrote {}", path.display());
    }
    Ok(())
}
