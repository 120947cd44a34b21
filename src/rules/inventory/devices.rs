//! Devices that are passed through from the host, by the machine or by its template.

use super::capacity::CAPACITY_LOW;
use super::place::UnfitNodes;
use super::template::CLONE_IMPOSSIBLE;
use super::{Faults, Place, report};
use crate::rules::text::{listed, quoted, suggest};
use crate::rules::{Level, Rule, Scope};
use crate::scheduler::{Cause, DeviceUnfit, Unfit};

pub const RULES: &[Rule] = &[MAPPING_NOT_FOUND, DEVICE_UNSUPPORTED];

const MAPPING_NOT_FOUND: Rule = Rule {
    name: "pci-mapping-not-found",
    level: Level::Deny,
    scope: Scope::Inventory,
    summary: "No allowed node has the PCI mapping, or enough devices in it.",
    about: "Proxmox takes any name, and fails only when the VM starts. It is enough that one allowed node has the devices: \
            machines go there. If all of them are in use, the finding is `capacity-low`.",
    bad: "
kind: ProxmoxMachine
spec: {allowedNodes: [pve1, pve2], pciDevices: [{mapping: gpu}]}",
    good: "
kind: ProxmoxMachine
spec: {allowedNodes: [pve1, pve2, pve3], pciDevices: [{mapping: gpu}]}",
    check: report,
};

const DEVICE_UNSUPPORTED: Rule = Rule {
    name: "pci-device-unsupported",
    level: Level::Deny,
    scope: Scope::Inventory,
    summary: "`pcie` is set and the template is no `q35` machine, or `mdev` does not fit the mapping.",
    about: "The VM would be built, and could not start. A mapping for mediated devices needs `mdev`, and any other takes none.",
    bad: "
kind: ProxmoxMachine
spec: {sourceNode: pve1, templateID: 9000, allowedNodes: [pve3], pciDevices: [{mapping: gpu, pcie: true}]}",
    good: "
kind: ProxmoxMachine
spec: {sourceNode: pve1, templateID: 9000, allowedNodes: [pve3], pciDevices: [{mapping: gpu}]}",
    check: report,
};

pub(super) fn rule_of(cause: &DeviceUnfit) -> Option<&'static Rule> {
    match cause {
        DeviceUnfit::Raw { .. } => Some(&CLONE_IMPOSSIBLE),
        DeviceUnfit::MappingAbsent { .. } | DeviceUnfit::TooFew { .. } => Some(&MAPPING_NOT_FOUND),
        DeviceUnfit::MdevMismatch { .. } | DeviceUnfit::NotExpress { .. } => Some(&DEVICE_UNSUPPORTED),
        DeviceUnfit::Taken { .. } => Some(&CAPACITY_LOW),
        DeviceUnfit::Attached { .. } | DeviceUnfit::Barred | DeviceUnfit::Listed { .. } | DeviceUnfit::Uncounted => {
            None
        }
    }
}

pub(super) fn examine(place: &Place, faults: &mut Faults) {
    for group in place.unfit(|unfit| if let Unfit::Device(cause) = unfit { Some(cause) } else { None }) {
        let Some((rule, (value, message, hint))) = rule_of(&group.cause()).zip(explain(place, &group)) else {
            continue;
        };
        let fault = faults.note_unfit(place, rule, &group, value, message).hint(hint);
        // Few nodes have such hardware, so one without it is no mistake.
        if matches!(group.cause(), DeviceUnfit::TooFew { .. }) {
            fault.quiet();
        }
    }
}

/// The value at fault, what is wrong, and what to do.
fn explain(place: &Place, group: &UnfitNodes<DeviceUnfit>) -> Option<(String, String, String)> {
    let (cause, mappings) = (group.cause(), || place.inventory.mappings.iter().flatten());
    let (value, name) = (cause.subject().to_owned(), quoted(cause.subject()));
    Some(match cause {
        DeviceUnfit::Raw { template, slot, .. } => (
            format!("{template} {slot}"),
            format!("template {template} has the raw device {slot}, which no API token may clone"),
            format!("remove {slot} from the template, or attach the device through a resource mapping"),
        ),
        DeviceUnfit::MappingAbsent { mapping, .. } => {
            let hint = suggest(mapping, mappings().map(|(id, _)| id.as_str()));
            (
                value,
                format!("Proxmox has no PCI mapping {name}"),
                hint.unwrap_or("create it under Datacenter > Resource Mappings".into()),
            )
        }
        DeviceUnfit::TooFew { mapping, needs, .. } => {
            let nodes = mappings().filter(|(id, _)| *id == mapping).flat_map(|(_, it)| &it.nodes);
            let able = listed(nodes.filter(|(_, it)| it.paths.len() >= needs as usize).map(|(node, _)| node.as_str()));
            let lack = if needs == 1 { "no device".into() } else { format!("fewer than {needs} devices") };
            let hint = if able.is_empty() {
                "add devices to the mapping, or ask for fewer".into()
            } else {
                format!("allow one of {able}")
            };
            (format!("{mapping} {needs}"), format!("the PCI mapping {name} has {lack} on {}", group.listed()), hint)
        }
        DeviceUnfit::MdevMismatch { is_mediated: true, .. } => (
            value,
            format!("the PCI mapping {name} gives mediated devices, and no type is named"),
            "set mdev to a type that the card offers".into(),
        ),
        DeviceUnfit::MdevMismatch { .. } => {
            (value, format!("the PCI mapping {name} gives no mediated devices"), "remove mdev".into())
        }
        DeviceUnfit::NotExpress { template, .. } => (
            template.to_string(),
            format!("template {template} is no q35 machine, so a VM with a PCI Express device cannot start"),
            format!("remove pcie, or run `qm set {template} --machine q35`"),
        ),
        DeviceUnfit::Taken { .. } if place.evaluation.feasible().next().is_none() => (
            value,
            format!("the PCI mapping {name} has too few free devices on {} right now", group.listed()),
            "stop a VM that has one, or add devices to the mapping".into(),
        ),
        DeviceUnfit::Uncounted
        | DeviceUnfit::Taken { .. }
        | DeviceUnfit::Attached { .. }
        | DeviceUnfit::Barred
        | DeviceUnfit::Listed { .. } => {
            return None;
        }
    })
}

#[cfg(test)]
mod tests {
    use crate::rules::examples::found;

    #[test]
    fn a_mapping_must_exist_and_have_enough_devices_of_the_right_kind() {
        let with = |rule, devices| {
            found(rule, &format!("kind: ProxmoxMachine\nspec: {{allowedNodes: [pve2, pve3], pciDevices: [{devices}]}}"))
        };
        let (rule, first) = ("pci-mapping-not-found", ["deny spec.pciDevices[0].mapping"]);
        assert_eq!(with(rule, "{mapping: gpu}, {mapping: gpu}"), [""; 0]);
        assert_eq!(with(rule, "{mapping: gpu}, {mapping: gpu}, {mapping: gpu}"), first);
        assert_eq!(with(rule, "{mapping: gup}"), first);
        assert_eq!(with("pci-device-unsupported", "{mapping: gpu, mdev: nvidia-63}"), ["deny spec.pciDevices[0].mdev"]);
    }
}
