//! What is read of a VM before it is migrated.

use std::collections::BTreeSet;

use super::Hardware;

/// No inventory holds this, since it takes a call for each VM.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VmDetails {
    pub hardware: Hardware,
    /// The slots of the devices that tie it to its node.
    pub local_devices: Vec<String>,
    /// The nodes that Proxmox would not migrate it to. Asked only of a VM with devices.
    pub barred_nodes: BTreeSet<String>,
}
