//! Devices that are passed through from the host, and what is read of a VM before it is migrated.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Hardware;

/// A PCI or USB device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Device {
    /// The resource mapping that it comes from. None for a raw device, which is given by its address on the host.
    pub mapping: Option<String>,
}

impl Hardware {
    /// The paths on which cloning it needs `Mapping.Use`.
    pub fn mapping_paths(&self) -> impl Iterator<Item = String> {
        self.devices.iter().filter_map(|(slot, device)| {
            let bus = if slot.starts_with("usb") { "usb" } else { "pci" };
            Some(format!("/mapping/{bus}/{}", device.mapping.as_ref()?))
        })
    }
}

/// No inventory holds this, since it takes a call for each VM.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VmDetails {
    pub hardware: Hardware,
    /// The slots of the devices that tie it to its node.
    pub local_devices: Vec<String>,
    /// The nodes that Proxmox would not migrate it to. Asked only of a VM with devices.
    pub barred_nodes: BTreeSet<String>,
}
