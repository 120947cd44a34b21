//! Creating a VM, and turning one into a template.

use super::faults::Effect;
use super::life::unlocked;
use super::request::{Answer, Error, Request, fail, invalid, refuse};
use super::routes::check_format;
use super::state::{State, joined, set};
use super::tasks::{Spec, sabotaged};
use super::vm::{Vm, is_cdrom, is_drive, new_uuid, property};
use super::{config, disks, settings};

fn given(request: &Request) -> impl Iterator<Item = (&str, &str)> {
    let all = request.parameters.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    all.filter(|setting| !matches!(setting, ("node" | "vmid" | "pool", _) | ("start", "0")))
}

/// The ID is taken before the answer, by a configuration that holds only the lock. The rest comes when the task ends.
pub(super) fn start(state: &mut State, request: &Request) -> Answer {
    check(state, request)?;
    let (node, id) = (request.node(), request.vmid());
    if matches!(request.sabotage, Some(Effect::IdCollides)) {
        state.vms.entry(id).or_insert_with(|| Vm::new(id, "stranger", node, "ceph"));
    }
    if let Some(holder) = state.vms.get(&id) {
        let kind = if holder.container { "CT" } else { "VM" };
        return fail(format!("unable to create VM {id} - {kind} {id} already exists on node '{}'", holder.node));
    }
    let empty = Vm { node: node.into(), created: true, ..Vm::default() };
    let finished = build(state, request, empty.clone());
    state.vms.insert(id, empty.with("lock", "create"));
    let spec = Spec { kind: "qmcreate", node, id: request.text("vmid"), time: state.clone_time };
    state.start_task(request, spec, move |state, request| {
        state.vms.remove(&id);
        let outcome = sabotaged(request).and(finished);
        let vm = outcome.or_else(|error| fail(format!("unable to create VM {id} - {}", error.message)))?;
        state.vms.insert(id, vm);
        Ok(())
    })
}

fn check(state: &State, request: &Request) -> Result<(), Error> {
    let Some(id) = request.get("vmid") else { return invalid("vmid", "property is missing and it is not optional") };
    check_format("vmid", id, "vmid")?;
    state.need_quorum()?;
    if let Some(pool) = request.get("pool").filter(|pool| !state.pools.contains(*pool)) {
        return refuse(403, format!("pool '{pool}' does not exist"));
    }
    state.need_on_vm(request, "VM.Allocate").or_else(|_| refuse(403, "Permission check failed"))?;
    for (key, value) in given(request) {
        settings::check(state, request, key, value)?;
        // A new VM's drives take privileges on their storages only.
        if !is_drive(key) {
            settings::need_for_value(state, request, key, value)?;
        }
    }
    Ok(())
}

fn build(state: &State, request: &Request, mut vm: Vm) -> Result<Vm, Error> {
    settings::need_for_tags(state, request)?;
    vm.pool = request.get("pool").map(String::from);
    vm.config.extend(request.get("template").map(|flag| ("template".into(), flag.into())));
    let mut in_order: Vec<_> = given(request).collect();
    in_order.sort_unstable();
    for (key, value) in in_order {
        let stored = match key {
            // Unlike a later write, this one keeps their case.
            "tags" => joined(&set(value), ";"),
            _ => config::stored(state, request.vmid(), &vm, key, value)?,
        };
        if let Some(source) = property(value, "import-from").filter(|_| is_drive(key)) {
            vm.guest.boots &= disks::is_named_rightly(state, &vm.node, source);
        }
        vm.config.insert(key.into(), stored);
    }
    let drives = vm.drives();
    let disk = ["ide", "scsi", "virtio", "sata"]
        .iter()
        .find_map(|bus| drives.iter().find(|drive| drive.slot.starts_with(bus) && !is_cdrom(vm.get(&drive.slot))));
    let order: Vec<_> =
        disk.map(|disk| disk.slot.as_str()).into_iter().chain(vm.macs().map(|(slot, _)| slot).take(1)).collect();
    let defaults = [
        ("boot", format!("order={}", order.join(";"))),
        ("smbios1", format!("uuid={}", new_uuid())),
        ("vmgenid", new_uuid()),
    ];
    for (key, value) in defaults {
        vm.config.entry(key.into()).or_insert(value);
    }
    Ok(vm)
}

/// The flag is written as the task begins, and the disks are renamed as it ends.
pub(super) fn template(state: &mut State, request: &Request) -> Answer {
    if let Some(disk) = request.get("disk").filter(|disk| !is_drive(disk)) {
        return invalid("disk", format!("value '{disk}' does not have a value in the enumeration"));
    }
    state.need(request, &request.vm_path(), &["VM.Allocate"])?;
    convertible(state, request)?;
    let begins_now =
        state.quorate && sabotaged(request).is_ok() && state.config_held_until(request.text("vmid")).is_none();
    if begins_now {
        state.vm(request.vmid()).config.insert("template".into(), "1".into());
    }
    state.task(request, "qmtemplate", move |state, request| {
        if !begins_now {
            state.need_quorum()?;
            convertible(state, request)?.config.insert("template".into(), "1".into());
        }
        rename_disks(state, request)
    })
}

fn convertible<'a>(state: &'a mut State, request: &Request) -> Result<&'a mut Vm, Error> {
    match unlocked(state, request)? {
        vm if !vm.snapshots.is_empty() => fail("unable to create template, because VM contains snapshots"),
        vm if vm.is_template() && request.get("disk").is_none() => fail("you can't convert a template to a template"),
        vm if vm.running => fail("you can't convert a VM to template if VM is running"),
        vm => Ok(vm),
    }
}

fn rename_disks(state: &mut State, request: &Request) -> Result<(), Error> {
    for drive in state.vm_on(request.node(), request.vmid())?.drives() {
        if drive.is_iso || drive.is_cloud_init || request.get("disk").is_some_and(|disk| disk != drive.slot) {
            continue;
        }
        if matches!(request.sabotage, Some(Effect::FlagStays)) {
            return fail(format!("cfs-lock 'storage-{}' error: got lock request timeout", drive.storage));
        }
        if state.activate(request.node(), &drive.storage)?.has_base_images() {
            let vm = state.vm(request.vmid());
            let renamed = vm.get(&drive.slot).replacen(&drive.volume, &disks::as_base(&drive.volume), 1);
            vm.config.insert(drive.slot, renamed);
        }
    }
    Ok(())
}
