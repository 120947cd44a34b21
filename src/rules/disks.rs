//! The slots and options of a machine's disks.

use super::text::quoted;
use super::{Level, Reporter, Review, Rule, Scope, inventory};
use crate::api::{FieldPath, disk_bus, field};

pub const RULES: &[Rule] = &[NAME_INVALID, OPTION_IGNORED];

/// As many as a VM has slots.
const MAX_DISKS: usize = 57;

const NAME_INVALID: Rule = Rule {
    name: "disk-name-invalid",
    level: Level::Deny,
    scope: Scope::Object,
    summary: "A disk's name is not a Proxmox disk slot, or an additional volume's slot is taken.",
    about: "It is the name on the template's Hardware page, not the device inside the guest: `scsi0` to `scsi30`, \
            `virtio0` to `virtio15`, `sata0` to `sata5`, or `ide0` to `ide3`. An additional volume needs a slot that \
            neither the template nor another volume uses.",
    bad: "
kind: ProxmoxMachine
spec:
  disks: {bootVolume: {disk: /dev/sda, sizeGb: 40}}",
    good: "
kind: ProxmoxMachine
spec:
  disks: {bootVolume: {disk: scsi0, sizeGb: 40}, additionalVolumes: [{disk: scsi1, sizeGb: 100}]}",
    check: name_invalid,
};

/// Of an additional volume, or else of the boot disk.
fn field_of(index: Option<usize>) -> FieldPath {
    index.map_or(field!(disks.bootVolume), |index| field!(disks.additionalVolumes[index]))
}

fn name_invalid(review: &Review, report: &mut Reporter) {
    let Some(disks) = review.machine().map(|machine| &machine.disks) else { return };
    for (place, (index, slot, _)) in disks.all().enumerate().take(MAX_DISKS) {
        let (problem, hint) = match index {
            _ if disks.all().take(place).any(|earlier| earlier.1 == slot) => {
                ("is used twice", "give each disk a slot of its own")
            }
            _ if disk_bus(slot).is_some() => continue,
            Some(_) => ("is not a disk slot of Proxmox", "use a slot that the template leaves free, such as scsi1"),
            None => (
                "is not a disk slot of Proxmox",
                "use the name on the template's Hardware page, such as scsi0 or virtio0",
            ),
        };
        report.fault(field_of(index).child("disk"), slot, format!("{} {problem}", quoted(slot))).hint(hint);
    }
    if !disks.additional_volumes.is_empty() {
        inventory::report(review, report);
    }
}

/// The same rule where it rests on the inventory, so that the inventory is read again before a denial.
pub(super) const SLOT_TAKEN: Rule = Rule { scope: Scope::Inventory, ..NAME_INVALID };

pub(super) const OPTION_IGNORED: Rule = Rule {
    name: "disk-option-ignored",
    level: Level::Warn,
    scope: Scope::Inventory,
    summary: "`ssd` or `ioThread` has no effect on this disk.",
    about: "Proxmox has no `ssd` for `virtio` disks, and no `ioThread` for `sata` and `ide`. On a `scsi` disk, `ioThread` \
            takes effect only if the template's SCSI controller is VirtIO SCSI single.",
    bad: "
kind: ProxmoxMachine
spec:
  disks: {additionalVolumes: [{disk: virtio1, sizeGb: 100, ssd: true}]}",
    good: "
kind: ProxmoxMachine
spec:
  disks: {additionalVolumes: [{disk: scsi1, sizeGb: 100, ssd: true}]}",
    check: option_ignored,
};

fn option_ignored(review: &Review, report: &mut Reporter) {
    for (index, slot, options) in review.machine().into_iter().flat_map(|machine| machine.disks.all()).take(MAX_DISKS) {
        let Some(bus) = disk_bus(slot) else { continue };
        let kept = options.on(bus);
        for (name, asked, kept) in [("ssd", options.ssd, kept.ssd), ("ioThread", options.io_thread, kept.io_thread)] {
            if asked == Some(true) && kept.is_none() {
                let message = format!("Proxmox has no {name} for a {bus} disk");
                report
                    .fault(field_of(index).child(name), slot, message)
                    .hint(format!("remove {name}, or use a scsi disk"));
            }
        }
    }
    inventory::report(review, report);
}

#[cfg(test)]
mod tests {
    use crate::rules::examples::found;

    fn on_template(rule: &str, disks: &str) -> Vec<String> {
        found(rule, &format!("kind: ProxmoxMachine\nspec: {{sourceNode: pve1, templateID: 9000, disks: {disks}}}"))
    }

    #[test]
    fn an_additional_volume_needs_a_slot_of_its_own() {
        let slots = |first, second| {
            on_template("disk-name-invalid", &format!("{{additionalVolumes: [{{disk: {first}}}, {{disk: {second}}}]}}"))
        };
        assert_eq!(slots("scsi1", "virtio15"), [""; 0]);
        for second in ["scsi1", "scsi31", "sdb", "scsi0"] {
            assert_eq!(slots("scsi1", second), ["deny spec.disks.additionalVolumes[1].disk"], "{second}");
        }
    }

    #[test]
    fn an_additional_volume_is_held_to_the_rules_of_storages_and_controllers() {
        for (rule, fields, expected) in [
            ("storage-name-invalid", "storage: 'ceph:1'", "deny storage"),
            ("storage-not-found", "storage: cehp", "deny storage"),
            ("storage-no-images", "storage: local", "deny storage"),
            ("storage-format-ignored", "format: qcow2", "warn format"),
            ("disk-option-ignored", "ioThread: true", "warn ioThread"),
        ] {
            let findings = on_template(rule, &format!("{{additionalVolumes: [{{disk: scsi1, sizeGb: 1, {fields}}}]}}"));
            assert_eq!(findings, [expected.replace(' ', " spec.disks.additionalVolumes[0].")], "{rule}");
        }
    }
}
