//! The flags that several commands share.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};

use crate::rules::{DEFAULT_STORAGE_ROOT, Mode, Policy};

/// The flags that bear on verdicts.
#[derive(clap::Args)]
pub struct PolicyArgs {
    /// What proxgate is to the cluster
    #[arg(long, value_enum, default_value_t)]
    pub mode: Mode,
    /// A YAML file that sets the levels of rules (`rules`) and the allowed sources of credentials (`credentials`)
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The directory on Proxmox nodes below which machines may have snippet storages created
    #[arg(long, value_name = "DIR", default_value = DEFAULT_STORAGE_ROOT)]
    pub storage_root: String,
}

impl PolicyArgs {
    pub fn load(&self) -> Result<Policy> {
        ensure!(self.storage_root.starts_with('/'), "--storage-root must be an absolute path");
        let read =
            |path: &PathBuf| std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()));
        let config = self.config.as_ref().map(read).transpose()?.unwrap_or_default();
        Policy::new(self.mode, &self.storage_root, &config).map_err(|why| anyhow!("--config: {why}"))
    }
}
