//! `proxgate crds`.

use std::path::PathBuf;

use anyhow::{Result, bail};

use crate::api::crds;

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
        (Output::Yaml, None) => super::print(&crate::api::json::to_yaml(&crds::all())?),
        (Output::Yaml, Some(_)) => bail!("YAML goes to standard output; a folder is for --output json-schema"),
        (Output::JsonSchema, dir) => super::check::write_json_schemas(dir.as_deref().unwrap_or("schemas".as_ref())),
    }
}
