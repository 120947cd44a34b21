//! The PCI devices that a VM asks for, and how many of them a node has left.

use super::reservations::NodeLoad;
use crate::api::{PciDevice, given};
use crate::facts::inventory::{Hardware, Inventory, MappedDevices};

/// Some devices of one mapping.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceClaim {
    pub mapping: String,
    pub mdev: Option<String>,
    pub count: u32,
    /// The place of the first in `pciDevices`. None if only the template has them.
    pub index: Option<usize>,
}

impl DeviceClaim {
    /// A template's own device of a mapping stands for one that the spec lists.
    pub fn of(listed: &[PciDevice], hardware: Option<&Hardware>) -> Vec<DeviceClaim> {
        let mut claims: Vec<DeviceClaim> = Vec::new();
        for (index, device) in listed.iter().enumerate() {
            let mdev = given(&device.mdev);
            match claims.iter_mut().find(|it| it.mapping == device.mapping && it.mdev.as_deref() == mdev) {
                Some(claim) => claim.count += 1,
                None => claims.push(DeviceClaim {
                    mapping: device.mapping.clone(),
                    mdev: mdev.map(Into::into),
                    count: 1,
                    index: Some(index),
                }),
            }
        }
        let inherited = hardware.into_iter().flat_map(Hardware::pci_mappings);
        for mapping in inherited.clone() {
            let count = inherited.clone().filter(|it| *it == mapping).count() as u32;
            match claims.iter_mut().find(|it| it.mapping == mapping) {
                Some(claim) if claim.mdev.is_none() => claim.count = claim.count.max(count),
                Some(_) => {}
                None => claims.push(DeviceClaim { mapping: mapping.into(), mdev: None, count, index: None }),
            }
        }
        claims
    }

    /// How many more like it the node can give. None if that is not known, which only mediated devices can be.
    ///
    /// Our machines keep theirs while they are stopped. Anybody else's VM holds one only while it runs.
    pub(super) fn free(
        &self,
        inventory: &Inventory,
        node: &str,
        devices: &MappedDevices,
        load: &NodeLoad,
    ) -> Option<u32> {
        let shares_cards = |mapping: &str| {
            let other = inventory.mappings.as_ref().and_then(|all| all.get(mapping)?.nodes.get(node));
            mapping == self.mapping || other.is_some_and(|other| devices.overlaps(other))
        };
        let ours = || load.devices.iter().filter(|(_, it)| shares_cards(&it.mapping));
        let Some(mdev) = &self.mdev else {
            let others = inventory.holders(node, devices).filter(|(vmid, _)| !ours().any(|it| it.0 == Some(*vmid)));
            let taken: u32 = ours().map(|(_, it)| it.count).chain(others.map(|(_, count)| count)).sum();
            return Some((devices.paths.len() as u32).saturating_sub(taken));
        };
        // Proxmox has counted those that ran when it was asked. Types share a card, so any other may take the room.
        let is_counted = |vmid: u32| devices.holders.as_ref().is_some_and(|it| it.contains_key(&vmid));
        let pending: u32 = ours().filter(|(vmid, _)| !vmid.is_some_and(is_counted)).map(|(_, it)| it.count).sum();
        Some(devices.mdevs.as_ref()?.get(mdev).copied().unwrap_or(0).saturating_sub(pending))
    }
}
