//! Reading and writing a VM's configuration, and growing its disks.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::request::{Answer, Error, Request, fail, invalid, refuse, row};
use super::routes::{check_format, unknown};
use super::state::{State, joined, set};
use super::vm::{Drive, Vm, format_size, is_drive, is_slot, new_mac, parse_size, property, with_property};

const MODELS: [&str; 6] = ["virtio", "e1000", "e1000e", "rtl8139", "vmxnet3", "ne2k_pci"];
const NIC_OPTIONS: [&str; 10] =
    ["model", "macaddr", "bridge", "tag", "mtu", "queues", "firewall", "rate", "trunks", "link_down"];

/// The format of a key's value and the privilege that it takes, for the keys that a token may set.
fn describe(key: &str, value: &str) -> Option<(&'static str, &'static str)> {
    Some(match key {
        "cores" | "sockets" | "vcpus" | "cpuunits" => ("int", "VM.Config.CPU"),
        "cpu" | "cpulimit" | "numa" => ("", "VM.Config.CPU"),
        "memory" | "balloon" | "shares" => ("int", "VM.Config.Memory"),
        "boot" | "bootdisk" => ("", "VM.Config.Disk"),
        "name" => ("dns", "VM.Config.Options"),
        "onboot" | "protection" | "template" => ("bool", "VM.Config.Options"),
        "description" | "tags" | "agent" | "ostype" | "startup" | "bios" => ("", "VM.Config.Options"),
        "smbios1" | "machine" | "scsihw" | "vga" | "hotplug" | "serial0" => ("", "VM.Config.HWType"),
        "cicustom" | "citype" | "ciuser" | "cipassword" | "sshkeys" | "nameserver" | "searchdomain" => {
            ("", "VM.Config.Cloudinit")
        }
        _ if is_slot(key, "ipconfig", 32) => ("", "VM.Config.Cloudinit"),
        _ if is_slot(key, "net", 32) => ("", "VM.Config.Network"),
        _ if is_drive(key) && is_cdrom(value) => ("", "VM.Config.CDROM"),
        _ if is_drive(key) => ("", "VM.Config.Disk"),
        _ => return None,
    })
}

fn is_cdrom(drive: &str) -> bool {
    property(drive, "media") == Some("cdrom")
}

pub(super) fn read(state: &mut State, request: &Request) -> Answer {
    state.need(request, &request.vm_path(), &["VM.Audit"])?;
    let vm = state.vm_on(request.node(), request.vmid())?;
    if let Some(snapshot) = request.get("snapshot").filter(|snapshot| !vm.snapshots.contains(*snapshot)) {
        return fail(format!("snapshot '{snapshot}' does not exist"));
    }
    let config = if request.flag("current") { vm.config.clone() } else { vm.with_pending() };
    let typed = config.into_iter().map(|(key, value)| match (key.as_str(), value.parse::<u64>()) {
        // `memory` is a property string, so it stays text.
        ("cores" | "sockets" | "template" | "onboot" | "protection" | "balloon", Ok(number)) => (key, json!(number)),
        // It is stored as comment lines, each of which comes back with a newline.
        ("description", _) => (key, json!(format!("{}\n", value.trim_end()))),
        _ => (key, json!(value)),
    });
    let parent = vm.snapshots.last().map(|snapshot| ("parent".into(), json!(snapshot)));
    Ok(typed.chain(parent).chain([("digest".into(), vm.digest().into())]).collect())
}

/// The list ends with the present state, which is no snapshot.
pub(super) fn snapshots(state: &mut State, request: &Request) -> Answer {
    state.need(request, &request.vm_path(), &["VM.Audit"])?;
    let vm = state.vm_on(request.node(), request.vmid())?;
    Ok(vm.snapshots.iter().map(String::as_str).chain(["current"]).map(|name| json!({"name": name})).collect())
}

pub(super) fn pending(state: &mut State, request: &Request) -> Answer {
    state.need(request, &request.vm_path(), &["VM.Audit"])?;
    let vm = state.vm_on(request.node(), request.vmid())?;
    let keys: BTreeSet<_> = vm.config.keys().chain(vm.pending.keys()).collect();
    let rows = keys.into_iter().map(|key| {
        let change = vm.pending.get(key);
        row(json!({"key": key, "value": vm.config.get(key), "pending": change, "delete": (change == Some(&None)).then_some(1)}))
    });
    Ok(rows.collect())
}

/// The keys that a request sets.
fn settings(request: &Request) -> impl Iterator<Item = (&str, &str)> {
    let all = request.parameters.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    all.filter(|(key, _)| !matches!(*key, "node" | "vmid" | "digest" | "delete" | "background_delay"))
}

/// PUT writes at once; POST starts a task.
pub(super) fn write(state: &mut State, request: &Request) -> Answer {
    if request.method == "PUT" && request.get("background_delay").is_some() {
        return unknown("background_delay");
    }
    for (key, value) in settings(request) {
        check_setting(state, request, key, value)?;
    }
    for key in set(request.text("delete")) {
        let old = state.vms.get(&request.vmid()).map_or("", |vm| vm.get(&key));
        let Some((_, privilege)) = describe(&key, old) else {
            return invalid("delete", format!("unknown option '{key}'"));
        };
        state.need(request, &request.vm_path(), &[privilege])?;
        need_for_old_value(state, request, &key, "")?;
        if request.get(&key).is_some() {
            return invalid("delete", format!("you can't use '-{key}' and -delete {key}' at the same time"));
        }
    }
    if settings(request).next().is_none() && request.get("delete").is_none() {
        return fail("no options specified");
    }
    state.vm_on(request.node(), request.vmid())?.need_unlocked()?;
    if request.method == "POST" {
        state.task(request, "qmconfig", apply)
    } else {
        apply(state, request).map(|()| Value::Null)
    }
}

fn check_setting(state: &State, request: &Request, key: &str, value: &str) -> Result<(), Error> {
    let Some((format, privilege)) = describe(key, value) else {
        let is_roots = matches!(key, "args" | "lock" | "skiplock" | "hookscript" | "vmgenid");
        return if is_roots { fail(format!("only root can set '{key}' config")) } else { unknown(key) };
    };
    check_format(key, value, format)?;
    if key == "tags" {
        let is_tag = |tag: &String| {
            !tag.starts_with(['+', '.', '-']) && tag.chars().all(|c| c.is_ascii_alphanumeric() || "_+.-".contains(c))
        };
        if !set(value).iter().all(is_tag) {
            return invalid(key, "invalid format - invalid characters in tag");
        }
    }
    if is_slot(key, "net", 32) {
        let names = || value.split(',').map(|entry| entry.split('=').next().unwrap_or_default());
        if let Some(name) = names().find(|name| !MODELS.contains(name) && !NIC_OPTIONS.contains(name)) {
            return invalid(
                key,
                format!("invalid format - format error\n{key}.{name}: property is not defined in schema"),
            );
        }
        if !names().any(|name| name == "model" || MODELS.contains(&name)) {
            return invalid(key, format!("invalid format - format error\n{key}.model: property is missing"));
        }
        state.need_bridge(request, value)?;
    }
    if let Some(drive) = Drive::parse(key, value).filter(|_| is_drive(key)) {
        let privileges: &[&str] =
            if drive.is_iso { &["Datastore.Audit", "Datastore.AllocateSpace"] } else { &["Datastore.AllocateSpace"] };
        state.need(request, &format!("/storage/{}", drive.storage), privileges)?;
    }
    state.need(request, &request.vm_path(), &[privilege])?;
    need_for_old_value(state, request, key, value)
}

/// What a write replaces or deletes takes privileges too.
fn need_for_old_value(state: &State, request: &Request, key: &str, new: &str) -> Result<(), Error> {
    let old = state.vms.get(&request.vmid()).map_or("", |vm| vm.get(key));
    if key == "tags" && state.only_existing_tags && !state.may(request, "/", &["Sys.Modify"]) {
        let existing: BTreeSet<_> = state.vms.values().flat_map(|vm| set(vm.get("tags"))).collect();
        if let Some(tag) = set(new).difference(&existing).next() {
            return refuse(403, format!("Permission check failed (/, Sys.Modify for modifying tag '{tag}')"));
        }
    }
    let privileges: &[&str] = match Drive::parse(key, old) {
        _ if !is_drive(key) || old.is_empty() => &[],
        Some(drive) if drive.is_cloud_init => &["VM.Config.Cloudinit", "VM.Config.CDROM"],
        _ if is_cdrom(old) => &["VM.Config.CDROM"],
        _ => &["VM.Config.Disk"],
    };
    privileges.iter().try_for_each(|privilege| state.need(request, &request.vm_path(), &[privilege]))
}

/// Not atomic: keys are written one by one, and an error leaves the earlier ones.
fn apply(state: &mut State, request: &Request) -> Result<(), Error> {
    let (node, id) = (request.node(), request.vmid());
    state.need_quorum()?;
    let vm = state.vm_on(node, id)?;
    vm.need_unlocked()?;
    vm.need_digest(request.get("digest"))?;
    for key in set(request.text("delete")) {
        change(vm, &key, None);
    }
    for (key, value) in settings(request) {
        let value = match Drive::parse(key, value).filter(|drive| is_drive(key) && drive.is_iso) {
            Some(iso) => {
                state.activate(node, &iso.storage)?;
                let Some(index) = state.file_on(node, &iso.volume) else {
                    return fail(format!("volume '{}' does not exist", iso.volume));
                };
                with_property(value, "size", &format_size(state.files[index].data.len() as u64))
            }
            None if key == "tags" => joined(&set(&value.to_lowercase()), ";"),
            None if is_slot(key, "net", 32) => nic(value, true),
            None => value.into(),
        };
        let vm = state.vm_on(node, id)?;
        if is_cdrom(&value)
            && !vm.config.contains_key(key)
            && vm.get("boot").starts_with("order=")
            && request.get("boot").is_none()
        {
            vm.config.insert("boot".into(), format!("{};{key}", vm.get("boot")));
        }
        change(vm, key, Some(value));
    }
    Ok(())
}

/// Makes one change, or leaves it pending if a running VM cannot take it. Swapping a CD is always possible.
fn change(vm: &mut Vm, key: &str, value: Option<String>) {
    let swaps_cd = is_cdrom(vm.get(key)) && value.as_deref().is_some_and(is_cdrom);
    let is_cold = matches!(key, "cores" | "sockets" | "memory" | "cpu" | "smbios1" | "agent" | "machine" | "bios")
        || ((is_slot(key, "ide", 4) || is_slot(key, "sata", 6)) && !swaps_cd);
    vm.pending.remove(key);
    if value.is_none()
        && let Some(order) = vm.get("boot").strip_prefix("order=")
    {
        let remaining: Vec<_> = order.split(';').filter(|device| *device != key).collect();
        vm.config.insert("boot".into(), format!("order={}", remaining.join(";")));
    }
    match value {
        _ if vm.config.get(key) == value.as_ref() => None,
        _ if vm.running && is_cold => vm.pending.insert(key.into(), value).flatten(),
        Some(value) => vm.config.insert(key.into(), value),
        None => vm.config.remove(key),
    };
}

pub(super) fn with_new_mac(value: &str) -> String {
    nic(value, false)
}

/// A NIC as Proxmox stores it: `model=MAC`, then the options in order. Without a MAC, it gets a new one.
fn nic(value: &str, keep_mac: bool) -> String {
    let (mut model, mut mac, mut options) = ("", None, BTreeSet::new());
    for entry in value.split(',') {
        let (key, setting) = entry.split_once('=').map_or((entry, None), |(key, setting)| (key, Some(setting)));
        match key {
            "model" => model = setting.unwrap_or_default(),
            "macaddr" => mac = setting,
            _ if MODELS.contains(&key) => (model, mac) = (key, setting.or(mac)),
            _ => drop(options.insert(format!(",{entry}"))),
        }
    }
    format!("{model}={}{}", mac.filter(|_| keep_mac).map_or_else(new_mac, String::from), joined(&options, ""))
}

pub(super) fn resize(state: &mut State, request: &Request) -> Answer {
    let (disk, size) = (request.text("disk"), request.text("size"));
    if !is_drive(disk) {
        return invalid("disk", format!("value '{disk}' does not have a value in the enumeration"));
    }
    let Some(amount) = parse_size(size.trim_start_matches('+')) else {
        return invalid("size", "value does not match the regex pattern");
    };
    state.need(request, &request.vm_path(), &["VM.Config.Disk"])?;
    state.task(request, "resize", move |state, request| {
        let disk = request.text("disk");
        state.need_quorum()?;
        let vm = state.vm_on(request.node(), request.vmid())?;
        vm.need_digest(request.get("digest"))?;
        vm.need_unlocked()?;
        let Some(drive) = Drive::parse(disk, vm.get(disk)) else {
            return fail(format!("disk '{disk}' does not exist"));
        };
        if is_cdrom(vm.get(disk)) {
            return fail("you can't resize a cdrom");
        }
        let real = vm.outgrown.get(disk).copied().unwrap_or(drive.size);
        let wanted = if request.text("size").starts_with('+') { real + amount } else { amount };
        if wanted < real {
            return fail("shrinking disks is not supported");
        }
        if wanted == real {
            return Ok(());
        }
        if drive.volume.ends_with(".vmdk") {
            return fail("can't resize this image format");
        }
        vm.outgrown.remove(disk);
        let grown = with_property(vm.get(disk), "size", &format_size(wanted));
        state.need(request, &format!("/storage/{}", drive.storage), &["Datastore.AllocateSpace"])?;
        state.vm(request.vmid()).config.insert(disk.into(), grown);
        Ok(())
    })
}
