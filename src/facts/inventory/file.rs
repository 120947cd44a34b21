//! The file that `proxgate inventory --output json` writes and `check --inventory` reads.

use serde::{Deserialize, Serialize};

use super::{Inventory, Privilege};

/// Raised only for a change that an older reader would misread. New keys do not count.
const FORMAT_VERSION: u64 = 1;

/// The privileges that were looked for when files did not say so yet.
const FIRST_PRIVILEGES: &str = "Datastore.Allocate Datastore.AllocateSpace Datastore.AllocateTemplate Datastore.Audit \
    Pool.Audit SDN.Audit SDN.Use Sys.Audit VM.Allocate VM.Audit VM.Clone VM.Config.CDROM VM.Config.CPU VM.Config.Disk \
    VM.Config.Memory VM.Config.Network VM.Config.Options VM.GuestAgent.Audit VM.GuestAgent.Unrestricted VM.Migrate \
    VM.Monitor VM.PowerMgmt";

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("not an inventory: it has no formatVersion; make one with `proxgate inventory --output json`")]
    Unmarked,
    #[error("the inventory has formatVersion {0}, and this proxgate reads only {FORMAT_VERSION}")]
    Version(u64),
    #[error("not a valid inventory: {0}")]
    Malformed(#[from] serde_json::Error),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct InventoryFile<T> {
    format_version: Option<u64>,
    /// Those that were looked for. Of any other, the file cannot tell whether the token holds it.
    privileges: Option<Vec<String>>,
    inventory: T,
}

impl Inventory {
    pub fn to_json(&self) -> String {
        let privileges = Privilege::ALL.iter().filter(|&&it| self.records(it)).map(|it| it.name().into()).collect();
        let file =
            InventoryFile { format_version: Some(FORMAT_VERSION), privileges: Some(privileges), inventory: self };
        serde_json::to_string_pretty(&file).expect("every map key is a string or a number")
    }

    pub fn from_json(text: &[u8]) -> Result<Self, FileError> {
        match serde_json::from_slice::<InventoryFile<Option<serde::de::IgnoredAny>>>(text)?.format_version {
            Some(FORMAT_VERSION) => {}
            Some(other) => return Err(FileError::Version(other)),
            None => return Err(FileError::Unmarked),
        }
        let InventoryFile::<Self> { mut inventory, privileges, .. } = serde_json::from_slice(text)?;
        let recorded = privileges.unwrap_or_else(|| FIRST_PRIVILEGES.split(' ').map(Into::into).collect());
        let unrecorded = Privilege::ALL.iter().filter(|it| !recorded.iter().any(|name| name == it.name()));
        inventory.unrecorded_privileges = unrecorded.copied().collect();
        inventory.tally();
        Ok(inventory)
    }
}

#[cfg(test)]
mod tests {
    use json_patch::PatchOperation;

    use super::super::fixture;
    use super::*;

    #[test]
    fn an_inventory_survives_its_file() {
        let inventory = fixture::inventory();
        assert_eq!(Inventory::from_json(inventory.to_json().as_bytes()).unwrap(), inventory);
    }

    /// Never rewrite that file: it stands for the ones that users have kept.
    #[test]
    fn a_file_of_format_1_opens_whole() {
        let stored = include_str!("format-1.json");
        let written = Inventory::from_json(stored.as_bytes()).unwrap().to_json();
        let [stored, written] = [stored, &written].map(|text| serde_json::from_str(text).unwrap());
        let lost = json_patch::diff(&stored, &written).0.into_iter().filter(|it| !matches!(it, PatchOperation::Add(_)));
        assert_eq!(lost.collect::<Vec<_>>(), []);
    }

    #[test]
    fn other_files_are_refused_with_the_cause() {
        let refusal = |text: &str| Inventory::from_json(text.as_bytes()).unwrap_err();
        assert!(matches!(refusal("{}"), FileError::Unmarked));
        assert!(matches!(refusal(r#"{"formatVersion": 2, "inventory": []}"#), FileError::Version(2)));
        assert!(matches!(refusal(r#"{"formatVersion": 1}"#), FileError::Malformed(_)));
    }
}
