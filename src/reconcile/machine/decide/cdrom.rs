//! The CD-ROM drive that holds a VM's bootstrap ISO.

use super::hardware;
use crate::facts::inventory::Disk;
use crate::proxmox::{Changes, Mark, VmConfig};

/// CAPMOX tags a VM with this while its ISO exists.
const CAPMOX_TAG: &str = "go-proxmox+cloud-init";
const EMPTY: &str = "none,media=cdrom";

fn capmox_iso(vmid: u32) -> String {
    format!("user-data-{vmid}.iso")
}

/// The drives that hold the machine's bootstrap data, ours or CAPMOX's: each slot, storage and file name.
pub fn loaded(config: &VmConfig, mark: &Mark) -> Vec<(String, String, String)> {
    let names = [mark.iso_name(), capmox_iso(mark.vmid)];
    let seed = |(slot, disk): (String, Disk)| {
        let (storage, name) = disk.volume.split_once(":iso/")?;
        names.iter().any(|known| known == name).then(|| (slot, storage.to_owned(), name.to_owned()))
    };
    config.hardware().disks.into_iter().filter_map(seed).collect()
}

/// Where the ISO goes. The guest is sure to have a driver only for the buses that its template uses.
pub fn slot(config: &VmConfig, mark: &Mark) -> Option<String> {
    let disks = config.hardware().disks;
    // Proxmox's own cloud-init drive is labelled `cidata` too, and the guest might read that one instead.
    let rival = disks.iter().find(|(_, disk)| disk.is_cloud_init()).map(|(slot, _)| slot);
    if let Some(slot) = loaded(config, mark).into_iter().map(|(slot, ..)| slot).next().or(rival.cloned()) {
        return Some(slot);
    }
    let mut buses = [("ide", 4), ("sata", 6), ("scsi", 31)];
    let has_virtio_scsi = config.get("scsihw").is_some_and(|controller| controller.starts_with("virtio"));
    buses.sort_by_key(|&(bus, _)| {
        let has_disk = disks.iter().any(|(slot, disk)| slot.starts_with(bus) && !disk.cdrom);
        (!has_disk, !(bus == "scsi" && has_virtio_scsi))
    });
    let mut slots = buses.into_iter().flat_map(|(bus, count)| (0..count).map(move |number| format!("{bus}{number}")));
    slots.find(|slot| disks.get(slot).is_none_or(|disk| disk.cdrom && disk.volume == "none"))
}

pub fn holding(storage: &str, mark: &Mark) -> String {
    format!("{storage}:iso/{},media=cdrom", mark.iso_name())
}

/// Taking the bootstrap data away, in an order that can be cut short anywhere and begun again.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct IsoRemoval {
    /// The ISO is ejected first. The drive stays, because deleting one of a running VM would only be pending.
    pub eject: Changes,
    /// Then these files go, each a storage and a name.
    pub files: Vec<(String, String)>,
    /// CAPMOX's tag goes last, because after the eject it is the only record that CAPMOX's file exists.
    pub untag: Changes,
}

/// `storage` is the one in the machine's placement.
pub fn removal(config: &VmConfig, mark: &Mark, storage: Option<&str>) -> IsoRemoval {
    let (tags, loaded) = (hardware::tags(config), loaded(config, mark));
    let rest: Vec<_> = tags.iter().map(String::as_str).filter(|&tag| tag != CAPMOX_TAG).collect();
    let is_tagged = rest.len() < tags.len();

    let mut files: Vec<_> = loaded.iter().map(|(_, storage, name)| (storage.clone(), name.clone())).collect();
    let names = [Some(mark.iso_name()), is_tagged.then(|| capmox_iso(mark.vmid))];
    files.extend(names.into_iter().filter_map(|name| Some((storage?.to_owned(), name?))));
    files.sort();
    files.dedup();
    let untag = if rest.is_empty() { ("delete".into(), "tags".into()) } else { ("tags".into(), rest.join(";")) };
    IsoRemoval {
        eject: loaded.into_iter().map(|(slot, ..)| (slot, EMPTY.into())).collect(),
        files,
        untag: is_tagged.then_some(untag).into_iter().collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Key;

    fn mark() -> Mark {
        Mark { machine: Key::new("a", "b"), vmid: 101, token: "0".repeat(32), uuid: None }
    }

    fn config(entries: &[(&str, &str)]) -> VmConfig {
        VmConfig(entries.iter().map(|&(key, value)| (key.into(), value.into())).collect())
    }

    #[test]
    fn the_drive_is_on_a_bus_that_the_template_uses_and_replaces_no_disk() {
        let slot = |entries: &[(&str, &str)]| slot(&config(entries), &mark()).unwrap();
        assert_eq!(slot(&[("scsi0", "s:d"), ("ide2", EMPTY)]), "scsi1");
        assert_eq!(slot(&[("ide0", "s:d"), ("ide1", "s:iso/tools.iso,media=cdrom"), ("ide2", EMPTY)]), "ide2");
        assert_eq!(slot(&[("virtio0", "s:d")]), "ide0");
        assert_eq!(slot(&[("virtio0", "s:d"), ("scsihw", "virtio-scsi-pci")]), "scsi0");
        assert_eq!(slot(&[("scsi0", "s:d"), ("ide2", "s:vm-101-cloudinit,media=cdrom")]), "ide2");
    }

    #[test]
    fn only_the_machines_own_isos_are_unloaded() {
        let drives =
            [("ide0", "nas:iso/user-data-101.iso,media=cdrom"), ("ide1", "nas:iso/user-data-7.iso,media=cdrom")];
        let removal =
            removal(&config(&[drives[0], drives[1], ("tags", "go-proxmox+cloud-init;k8s")]), &mark(), Some("nas"));
        assert_eq!(removal.eject, [("ide0".into(), EMPTY.into())]);
        assert_eq!(removal.files, [("nas".into(), mark().iso_name()), ("nas".into(), "user-data-101.iso".into())]);
        assert_eq!(removal.untag, [("tags".into(), "k8s".into())]);
    }
}
