//! The keys of a VM's configuration: what each may hold, and the privileges that it takes.

use std::collections::BTreeSet;

use super::request::{Error, Request, fail, invalid, refuse};
use super::routes::{check_format, check_properties, unknown};
use super::state::{State, set};
use super::vm::{Drive, is_cdrom, is_drive, is_slot, is_unused, property};
use super::{cpu, disks, pci};

pub(super) const MODELS: [&str; 6] = ["virtio", "e1000", "e1000e", "rtl8139", "vmxnet3", "ne2k_pci"];
const NIC_OPTIONS: &str =
    "model macaddr bridge tag:1..4094 mtu:1..65520 queues:0..64 firewall:switch rate trunks link_down:switch";

/// The format of a key's value and the privilege that it takes, for the keys that a token may set. Where there is no
/// privilege, it depends on the value: see [`need_for_value`].
fn describe(key: &str) -> Option<(&'static str, Option<&'static str>)> {
    let (format, privilege) = match key {
        "cores" | "sockets" | "vcpus" | "cpuunits" => ("int", "VM.Config.CPU"),
        "cpu" | "cpulimit" => ("", "VM.Config.CPU"),
        "numa" => ("bool", "VM.Config.CPU"),
        "memory" | "balloon" | "shares" => ("int", "VM.Config.Memory"),
        "boot" | "bootdisk" => ("", "VM.Config.Disk"),
        "name" => ("dns", "VM.Config.Options"),
        "onboot" | "protection" | "template" => ("bool", "VM.Config.Options"),
        "bios" => ("seabios|ovmf", "VM.Config.Options"),
        "description" | "tags" | "agent" | "ostype" | "startup" => ("", "VM.Config.Options"),
        "scsihw" => ("lsi|lsi53c810|virtio-scsi-pci|virtio-scsi-single|megasas|pvscsi", "VM.Config.HWType"),
        "tablet" | "kvm" => ("bool", "VM.Config.HWType"),
        "smbios1" | "machine" | "vga" | "hotplug" | "watchdog" | "rng0" => ("", "VM.Config.HWType"),
        "cicustom" | "citype" | "ciuser" | "cipassword" | "sshkeys" | "nameserver" | "searchdomain" => {
            ("", "VM.Config.Cloudinit")
        }
        _ if is_slot(key, "numa", 8) => ("", "VM.Config.CPU"),
        _ if is_slot(key, "ipconfig", 32) => ("", "VM.Config.Cloudinit"),
        _ if is_slot(key, "net", 32) => ("", "VM.Config.Network"),
        _ if is_drive(key) || is_unused(key) || is_slot(key, "hostpci", 16) || is_slot(key, "serial", 4) => {
            return Some(("", None));
        }
        _ => return None,
    };
    Some((format, Some(privilege)))
}

/// What is checked of a new value before any task starts.
pub(super) fn check(state: &State, request: &Request, key: &str, value: &str) -> Result<(), Error> {
    let Some((format, _)) = describe(key) else {
        let is_roots = ["args", "lock", "skiplock", "hookscript", "vmgenid", "affinity", "hugepages", "arch"];
        return if is_roots.contains(&key) { fail(format!("only root can set '{key}' config")) } else { unknown(key) };
    };
    check_format(key, value, format)?;
    match key {
        "tags" => check_tags(value)?,
        "cpu" => cpu::check(state, request, value)?,
        "machine" => cpu::check_machine(value)?,
        _ if is_slot(key, "net", 32) => check_nic(key, value).and_then(|()| state.need_bridge(request, value))?,
        _ if is_slot(key, "hostpci", 16) => pci::check(key, value)?,
        _ if is_drive(key) => disks::check(state, request, key, value)?,
        _ => {}
    }
    need_for_key(state, request, key)
}

fn check_tags(tags: &str) -> Result<(), Error> {
    let is_tag = |tag: &String| {
        !tag.starts_with(['+', '.', '-']) && tag.chars().all(|c| c.is_ascii_alphanumeric() || "_+.-".contains(c))
    };
    if set(tags).iter().all(is_tag) { Ok(()) } else { invalid("tags", "invalid format - invalid characters in tag") }
}

fn check_nic(key: &str, value: &str) -> Result<(), Error> {
    check_properties(key, value, "model", &format!("{NIC_OPTIONS} {}", MODELS.join(" ")))?;
    let mut names = value.split(',').map(|entry| entry.split('=').next().unwrap_or_default());
    if names.any(|name| name == "model" || MODELS.contains(&name)) {
        return Ok(());
    }
    invalid(key, format!("invalid format - format error\n{key}.model: property is missing"))
}

/// What it takes to set or delete a key, whatever it holds.
pub(super) fn need_for_key(state: &State, request: &Request, key: &str) -> Result<(), Error> {
    let Some((_, privilege)) = describe(key) else { return invalid("delete", format!("unknown option '{key}'")) };
    privilege.map_or(Ok(()), |privilege| state.need_on_vm(request, privilege))?;
    if key == "startup" { state.need(request, "/", &["Sys.Modify"]) } else { Ok(()) }
}

/// What it takes to write a value, and also to replace or delete it.
pub(super) fn need_for_value(state: &State, request: &Request, key: &str, value: &str) -> Result<(), Error> {
    let need = |privilege| state.need_on_vm(request, privilege);
    match key {
        _ if value.is_empty() => Ok(()),
        _ if is_slot(key, "net", 32) => state.need_bridge(request, value),
        _ if is_slot(key, "hostpci", 16) => pci::need(state, request, key, value),
        _ if is_slot(key, "serial", 4) && value == "socket" => need("VM.Config.HWType"),
        _ if is_slot(key, "serial", 4) => fail(format!("only root can modify '{key}' config for real devices")),
        "rng0" if property(value, "source").unwrap_or(value) == "/dev/hwrng" => {
            state.need(request, "/mapping/hwrng", &["Mapping.Use"])
        }
        _ if !is_drive(key) && !is_unused(key) => Ok(()),
        _ if Drive::parse(key, value).is_some_and(|drive| drive.is_cloud_init) => {
            need("VM.Config.Cloudinit").and_then(|()| need("VM.Config.CDROM"))
        }
        _ if is_cdrom(value) => need("VM.Config.CDROM"),
        _ => need("VM.Config.Disk"),
    }
}

pub(super) fn need_for_tags(state: &State, request: &Request) -> Result<(), Error> {
    if !state.only_existing_tags || state.may(request, "/", &["Sys.Modify"]) {
        return Ok(());
    }
    let existing: BTreeSet<_> = state.vms.values().flat_map(|vm| set(vm.get("tags"))).collect();
    match set(request.text("tags")).difference(&existing).next() {
        Some(tag) => refuse(403, format!("Permission check failed (/, Sys.Modify for modifying tag '{tag}')")),
        None => Ok(()),
    }
}
