//! PCI resource mappings, and who holds their devices.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{GuestStatus, Inventory, Lookup, OnDoubt, Privilege};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Mapping {
    /// Whether VMs get mediated devices of it.
    pub mdev: bool,
    pub nodes: BTreeMap<String, MappedDevices>,
}

/// The devices of one mapping in one node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct MappedDevices {
    /// One for each device that can be assigned. Several addresses that go together are joined by `;`.
    pub paths: Vec<String>,
    /// How many of them each running VM has, by VMID. `None` if the VMs were not read.
    pub holders: Option<BTreeMap<u32, u32>>,
    /// How many more mediated devices of each type they can give. `None` if that was not read.
    pub mdevs: Option<BTreeMap<String, u32>>,
}

impl MappedDevices {
    /// One card may be listed in several mappings.
    pub fn overlaps(&self, other: &MappedDevices) -> bool {
        other.paths.iter().any(|path| self.includes(path))
    }

    /// Whether a VM that is given this address on the host has one of them. An address without a function means all.
    pub fn includes(&self, address: &str) -> bool {
        let parts = |address: &str| {
            let (slot, function) =
                address.split_once('.').map_or((address, None), |(slot, it)| (slot, Some(it.to_owned())));
            let domain = if slot.matches(':').count() == 1 { "0000:" } else { "" };
            (format!("{domain}{}", slot.to_ascii_lowercase()), function)
        };
        let mut own = self.paths.iter().flat_map(|path| path.split(';')).map(parts);
        own.any(|(slot, function)| {
            address
                .split(';')
                .map(parts)
                .any(|it| it.0 == slot && (it.1.is_none() || function.is_none() || it.1 == function))
        })
    }
}

impl Inventory {
    /// Is passed to [`OnDoubt`] when a CPU type is called absent, so that the next read asks the nodes again.
    pub const CPU_TYPES_PATH: &str = "/nodes";

    pub fn mapping(&self, id: &str, on_doubt: OnDoubt) -> Lookup<&Mapping> {
        let Some(mappings) = &self.mappings else { return Lookup::Unknown };
        Lookup::or_absent_if(mappings.get(id), || {
            self.permissions.would_show(
                &format!("/mapping/pci/{id}"),
                &[Privilege::MappingAudit, Privilege::MappingUse],
                on_doubt,
            )
        })
    }

    /// The VMs that hold devices there, each with how many. One that has stopped or left since they were read holds none.
    pub fn holders<'a>(&'a self, node: &'a str, devices: &'a MappedDevices) -> impl Iterator<Item = (u32, u32)> + 'a {
        let is_there = move |vmid: &u32| {
            self.guests.get(vmid).is_some_and(|it| *it.node == *node && it.status != GuestStatus::Stopped)
        };
        devices.holders.iter().flatten().filter(move |(vmid, _)| is_there(vmid)).map(|(vmid, count)| (*vmid, *count))
    }

    /// Which custom models a token is shown differs between versions, so those are never absent.
    pub fn cpu_type(&self, name: &str, on_doubt: OnDoubt) -> Lookup<()> {
        let Some(known) = &self.cpu_types else { return Lookup::Unknown };
        Lookup::or_absent_if(known.contains(name).then_some(()), || {
            on_doubt(Self::CPU_TYPES_PATH);
            !name.starts_with("custom-")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_raw_address_is_matched_in_any_spelling() {
        let devices = MappedDevices {
            paths: vec!["0000:0a:00".into(), "0000:02:00.1;0000:03:00.0".into()],
            ..MappedDevices::default()
        };
        assert!(["0A:00.1", "0000:0a:00", "02:00", "05:00.0;03:00.0"].iter().all(|it| devices.includes(it)));
        assert!(!["02:00.0", "0001:0a:00", "", "."].iter().any(|it| devices.includes(it)));
    }
}
