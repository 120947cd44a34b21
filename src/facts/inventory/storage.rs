//! Storage definitions, and what each type can do.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Storage {
    /// `dir`, `lvmthin`, `rbd` and so on. Plugins add more.
    #[serde(rename = "type")]
    pub kind: String,
    pub content: BTreeSet<String>,
    /// Empty means every node.
    pub nodes: BTreeSet<String>,
    pub shared: bool,
    pub disabled: bool,
    /// The VM disk formats that it can hold. Empty if the type is not known to us.
    pub formats: Vec<String>,
    /// Where the data lies, under Proxmox's own keys: `path`, `server`, `export`, `vgname`, `thinpool`, `pool`.
    pub backing: BTreeMap<String, String>,
}

/// Bytes of one storage on one node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Space {
    pub total: u64,
    pub used: u64,
}

impl Storage {
    /// A storage with the formats and the sharing that its type implies.
    pub fn of_type(kind: &str) -> Self {
        let formats: &[&str] = match kind {
            "dir" | "nfs" | "cifs" | "glusterfs" => &["raw", "qcow2", "vmdk"],
            "btrfs" | "lvm" | "lvmthin" | "zfspool" | "rbd" | "zfs" => &["raw"],
            _ => &[],
        };
        let shared =
            matches!(kind, "nfs" | "cifs" | "glusterfs" | "cephfs" | "rbd" | "zfs" | "iscsi" | "iscsidirect" | "pbs");
        Self { kind: kind.into(), shared, formats: formats.iter().map(|&f| f.into()).collect(), ..Self::default() }
    }

    /// Whether it is configured for `images`, `iso` or another content type.
    pub fn holds(&self, content: &str) -> bool {
        self.content.contains(content)
    }

    /// Whether it is enabled on that node.
    pub fn serves(&self, node: &str) -> bool {
        !self.disabled && (self.nodes.is_empty() || self.nodes.contains(node))
    }

    pub fn holds_format(&self, format: &str) -> Option<bool> {
        (!self.formats.is_empty()).then(|| self.formats.iter().any(|held| held == format))
    }

    /// Whether its type can make linked clones.
    pub fn links(&self) -> Option<bool> {
        match self.kind.as_str() {
            "dir" | "nfs" | "cifs" | "glusterfs" | "btrfs" | "lvmthin" | "zfspool" | "rbd" | "zfs" => Some(true),
            "lvm" | "iscsi" | "iscsidirect" => Some(false),
            _ => None,
        }
    }
}
