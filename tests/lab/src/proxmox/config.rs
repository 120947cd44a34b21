//! Reading and writing a VM's configuration, and growing its disks.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::disks;
use super::request::{Answer, Error, Request, fail, invalid, row};
use super::routes::{check_format, unknown};
use super::settings::{self, MODELS};
use super::state::{State, joined, set};
use super::tasks::lock_timed_out;
use super::vm::{Drive, Vm, format_size, is_cdrom, is_drive, is_slot, is_unused, new_mac, parse_size, with_property};

/// A token with none of these may not even ask.
const ANY_WRITE: &[&str] = &[
    "VM.Config.Disk",
    "VM.Config.CDROM",
    "VM.Config.CPU",
    "VM.Config.Memory",
    "VM.Config.Network",
    "VM.Config.HWType",
    "VM.Config.Options",
    "VM.Config.Cloudinit",
];

pub(super) fn read(state: &mut State, request: &Request) -> Answer {
    state.need(request, &request.vm_path(), &["VM.Audit"])?;
    let vm = state.vm_on(request.node(), request.vmid())?;
    if let Some(snapshot) = request.get("snapshot").filter(|snapshot| !vm.snapshots.contains(*snapshot)) {
        return fail(format!("snapshot '{snapshot}' does not exist"));
    }
    let config = if request.flag("current") { vm.config.clone() } else { vm.with_pending() };
    let typed = config.into_iter().map(|(key, value)| match (key.as_str(), value.parse::<u64>()) {
        // `memory` is a property string, so it stays text.
        ("cores" | "sockets" | "template" | "onboot" | "protection" | "balloon" | "numa", Ok(number)) => {
            (key, json!(number))
        }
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
    all.filter(|(key, _)| !matches!(*key, "node" | "vmid" | "digest" | "delete" | "force" | "background_delay"))
}

/// PUT writes at once; POST starts a task.
pub(super) fn write(state: &mut State, request: &Request) -> Answer {
    if request.method == "PUT" && request.get("background_delay").is_some() {
        return unknown("background_delay");
    }
    request.get("force").map_or(Ok(()), |force| check_format("force", force, "bool"))?;
    for (key, value) in settings(request) {
        settings::check(state, request, key, value)?;
    }
    for key in set(request.text("delete")) {
        settings::need_for_key(state, request, &key)?;
        if request.get(&key).is_some() {
            return invalid("delete", format!("you can't use '-{key}' and -delete {key}' at the same time"));
        }
    }
    state.need(request, &request.vm_path(), ANY_WRITE)?;
    if settings(request).next().is_none() && request.get("delete").is_none() {
        return fail("no options specified");
    }
    if request.method == "POST" {
        writable(state, request)?;
        return state.task(request, "qmconfig", apply);
    }
    if state.config_held_until(request.text("vmid")).is_some() {
        writable(state, request)?;
        return fail(lock_timed_out(request.text("vmid")));
    }
    apply(state, request).map(|()| Value::Null)
}

/// Asked before a task starts, and again in it.
fn writable<'a>(state: &'a mut State, request: &Request) -> Result<&'a mut Vm, Error> {
    let vm = state.vm_on(request.node(), request.vmid())?;
    vm.need_unlocked()?;
    vm.need_digest(request.get("digest"))?;
    Ok(vm)
}

/// The privileges that depend on what is written, replaced or deleted. For a POST, their lack fails the task.
fn need_for_values(state: &State, request: &Request) -> Result<(), Error> {
    let old = |key: &str| state.vms.get(&request.vmid()).map_or("", |vm| vm.get(key));
    for key in set(request.text("delete")) {
        settings::need_for_value(state, request, &key, old(&key))?;
    }
    for (key, value) in settings(request) {
        settings::need_for_value(state, request, key, old(key))?;
        settings::need_for_value(state, request, key, value)?;
    }
    settings::need_for_tags(state, request)
}

/// Not atomic: keys are written one by one, and an error leaves the earlier ones.
fn apply(state: &mut State, request: &Request) -> Result<(), Error> {
    let id = request.vmid();
    need_for_values(state, request)?;
    state.need_quorum()?;
    writable(state, request)?;
    for key in set(request.text("delete")) {
        delete(state, request, &key)?;
    }
    for (key, value) in settings(request) {
        let value = match key {
            "tags" => joined(&set(&value.to_lowercase()), ";"),
            _ => stored(state, id, &state.vms[&id], key, value)?,
        };
        let vm = state.vm(id);
        if is_cdrom(&value)
            && !vm.config.contains_key(key)
            && vm.get("boot").starts_with("order=")
            && request.get("boot").is_none()
        {
            vm.config.insert("boot".into(), format!("{};{key}", vm.get("boot")));
        }
        change(vm, id, key, Some(value));
    }
    Ok(())
}

/// A value as it goes into the configuration.
pub(super) fn stored(state: &State, id: u32, vm: &Vm, key: &str, value: &str) -> Result<String, Error> {
    match key {
        _ if is_drive(key) => disks::resolve(state, id, vm, key, value),
        _ if is_slot(key, "net", 32) => Ok(nic(value, true)),
        _ => Ok(value.into()),
    }
}

/// A disk is only detached. Deleting its `unusedN` frees it, and so does `force`.
fn delete(state: &mut State, request: &Request, key: &str) -> Result<(), Error> {
    let (id, vm) = (request.vmid(), &state.vms[&request.vmid()]);
    let disk = Drive::parse(key, vm.get(key)).filter(|_| (is_drive(key) || is_unused(key)) && !is_cdrom(vm.get(key)));
    if disk.is_some() && vm.get("protection") == "1" {
        let what = if is_unused(key) { format!("unused disk '{}'", vm.get(key)) } else { format!("drive '{key}'") };
        return fail(format!("can't remove {what} - protection mode enabled"));
    }
    let freed = disk.filter(|_| is_unused(key) || request.flag("force"));
    if let Some(disk) = &freed {
        state.need(request, &format!("/storage/{}", disk.storage), &["Datastore.AllocateSpace"])?;
    }
    let vm = state.vm(id);
    change(vm, id, key, None);
    if let Some(disk) = freed {
        vm.config.retain(|key, volume| !is_unused(key) || *volume != disk.volume);
    }
    Ok(())
}

/// Whether a running VM cannot take a change. Swapping a CD is always possible.
fn is_cold(vm: &Vm, key: &str, value: Option<&str>) -> bool {
    if !is_drive(key) {
        let keys =
            ["cores", "sockets", "memory", "cpu", "numa", "smbios1", "agent", "machine", "bios", "scsihw", "vga"];
        return keys.contains(&key) || is_slot(key, "hostpci", 16) || is_slot(key, "serial", 4);
    }
    let volume = |value: &str| Drive::parse(key, value).map(|drive| drive.volume);
    let swaps_cd = is_cdrom(vm.get(key)) && value.is_some_and(is_cdrom);
    let changes_options = value.and_then(volume).is_some_and(|new| Some(new) == volume(vm.get(key)));
    !swaps_cd && (changes_options || !(key.starts_with("scsi") || key.starts_with("virtio")))
}

/// Makes one change, or leaves it pending if a running VM cannot take it.
fn change(vm: &mut Vm, id: u32, key: &str, value: Option<String>) {
    let superseded = vm.pending.remove(key).flatten();
    if value.is_none()
        && let Some(order) = vm.get("boot").strip_prefix("order=")
    {
        let remaining: Vec<_> = order.split(';').filter(|device| *device != key).collect();
        vm.config.insert("boot".into(), format!("order={}", remaining.join(";")));
    }
    match value {
        _ if vm.config.get(key) == value.as_ref() => {}
        _ if vm.running && is_cold(vm, key, value.as_deref()) => drop(vm.pending.insert(key.into(), value)),
        _ => vm.put(id, key, value),
    }
    vm.keep_unused(id, key, &superseded.unwrap_or_default());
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
