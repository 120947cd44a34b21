//! The disks that a fresh clone lacks, and the options of its boot disk.

use crate::api::{AdditionalVolume, DiskOptions, MachineSpec, Reason, disk_bus, given};
use crate::facts::inventory::Inventory;
use crate::proxmox::{Changes, Properties, VmConfig};
use crate::reconcile::machine::outcome::NotReady;

/// An additional volume that has yet to be allocated.
#[derive(Clone, Debug, PartialEq)]
pub struct NewVolume<'a> {
    volume: &'a AdditionalVolume,
    storage: String,
}

/// Only empty slots, since Proxmox would give a filled one a second volume.
pub fn missing<'a>(config: &VmConfig, spec: &'a MachineSpec) -> Result<Vec<NewVolume<'a>>, NotReady> {
    if spec.disks.additional_volumes.is_empty() {
        return Ok(Vec::new());
    }
    let (mut hardware, mut missing) = (config.hardware(), Vec::new());
    // One that was added a moment ago must not be taken for the boot disk.
    let present: Vec<_> = spec.disks.additional_volumes.iter().map(|it| hardware.disks.remove(&it.disk)).collect();
    for (volume, present) in spec.disks.additional_volumes.iter().zip(present) {
        let slot = &volume.disk;
        match present {
            Some(disk) if disk.cdrom || disk.bytes.is_some_and(|bytes| bytes < volume.gib() << 30) => {
                let message = format!("The VM has another drive in {slot}. Give the additional volume a free slot.");
                return Err(NotReady::blocked(Reason::InvalidSpec, message));
            }
            Some(_) => {}
            None => {
                let storage = given(&volume.storage).or_else(|| hardware.boot_disk(spec.disks.boot_slot())?.storage());
                let unknown =
                    || NotReady::blocked(Reason::InvalidSpec, format!("Give the additional volume {slot} a storage."));
                missing.push(NewVolume { volume, storage: storage.ok_or_else(unknown)?.into() });
            }
        }
    }
    Ok(missing)
}

/// Unlike a clone, an allocation fails on a format that its storage cannot hold, so such a one is left out.
pub fn allocations(volumes: &[NewVolume], inventory: &Inventory) -> Changes {
    let allocation = |NewVolume { volume, storage }: &NewVolume| {
        let is_held =
            |format: &&str| inventory.storages.get(storage).is_none_or(|it| it.holds_format(format) != Some(false));
        let named =
            [("format", volume.format.map(|it| it.as_str()).filter(is_held)), ("serial", given(&volume.serial))];
        let options = [&named[..], &properties(volume.options(), &volume.disk)].concat();
        (volume.disk.clone(), Properties(&format!("{storage}:{}", volume.gib())).with(&options))
    };
    volumes.iter().map(allocation).collect()
}

/// The whole value is sent again, since Proxmox drops the options that it leaves out.
pub fn boot_options(config: &VmConfig, spec: &MachineSpec) -> Option<(String, String)> {
    let boot = spec.disks.boot_volume.as_ref()?;
    let (found, options) = (config.properties(&boot.disk)?, properties(boot.options(), &boot.disk));
    let differs =
        |&(key, value): &(&str, Option<&str>)| value.is_some_and(|it| ["1", "on"].contains(&it) != found.is_on(key));
    options.iter().any(differs).then(|| (boot.disk.clone(), found.with(&options)))
}

fn properties(options: DiskOptions, slot: &str) -> [(&'static str, Option<&'static str>); 3] {
    let DiskOptions { discard, io_thread, ssd } = options.on(disk_bus(slot).unwrap_or_default());
    let flag = |is_on| if is_on { "1" } else { "0" };
    [
        ("discard", discard.map(|it| if it { "on" } else { "ignore" })),
        ("iothread", io_thread.map(flag)),
        ("ssd", ssd.map(flag)),
    ]
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::facts::inventory::fixture;

    fn config(more: &[(&str, &str)]) -> VmConfig {
        let base = [("efidisk0", "nas:efi"), ("scsi0", "ceph:vm-1-disk-0,cache=none,ssd=1,size=20G")];
        VmConfig(base.iter().chain(more).map(|&(key, value)| (key.into(), value.into())).collect())
    }

    fn spec(disks: Value) -> MachineSpec {
        serde_json::from_value(json!({"disks": disks})).unwrap()
    }

    #[test]
    fn only_empty_slots_are_allocated_and_only_in_a_format_that_the_storage_holds() {
        let spec = spec(json!({"additionalVolumes": [
            {"disk": "scsi1", "sizeGb": 8, "format": "qcow2", "discard": true, "serial": "data"},
            {"disk": "virtio1", "sizeGb": 9, "format": "qcow2", "storage": "nas", "ssd": true, "ioThread": true},
        ]}));
        let sent = |more: &[(&str, &str)]| {
            let changes = allocations(&missing(&config(more), &spec).map_err(|why| why.reason)?, &fixture::inventory());
            Ok(changes.iter().map(|(slot, value)| format!("{slot}={value}")).collect::<Vec<_>>().join(" "))
        };
        assert_eq!(sent(&[]), Ok("scsi1=ceph:8,serial=data,discard=on virtio1=nas:9,format=qcow2,iothread=1".into()));
        assert_eq!(sent(&[("scsi1", "ceph:vm-1-disk-1,size=8G"), ("virtio1", "nas:d,size=9G")]), Ok(String::new()));
        assert_eq!(sent(&[("scsi1", "none,media=cdrom")]), Err(Reason::InvalidSpec));
    }

    #[test]
    fn the_boot_disk_keeps_its_volume_and_the_options_that_the_spec_leaves_out() {
        let changed = |boot: Value| boot_options(&config(&[]), &spec(json!({"bootVolume": boot}))).map(|it| it.1);
        assert_eq!(changed(json!({"disk": "scsi0", "ssd": true, "discard": false})), None);
        assert_eq!(
            changed(json!({"disk": "scsi0", "discard": true})).unwrap(),
            "ceph:vm-1-disk-0,cache=none,ssd=1,size=20G,discard=on"
        );
    }
}
