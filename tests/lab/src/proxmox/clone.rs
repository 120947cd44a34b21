//! Cloning, with its refusals, and the half-made VM that exists while the task runs.

use super::config::with_new_mac;
use super::cpu;
use super::faults::Effect;
use super::request::{Answer, Error, Request, fail, invalid, refuse};
use super::state::State;
use super::tasks::{Spec, sabotaged};
use super::vm::{Drive, Vm, is_slot, is_unused, new_uuid, property, with_property};

pub(super) fn start(state: &mut State, request: &Request) -> Answer {
    let id = request.number("newid").unwrap_or_default();
    let source = check(state, request, id)?;
    let finished = build(state, request, &source, id)?;
    let spec = Spec { kind: "qmclone", node: request.node(), id: request.text("vmid"), time: state.clone_time };

    if matches!(request.sabotage, Some(Effect::IdCollides)) {
        state.vms.entry(id).or_insert_with(|| Vm::new(id, "stranger", request.node(), "ceph"));
    }
    // Before the task, only VMs on the source's node are looked at.
    if let Some(holder) = state.vms.get(&id) {
        let message = if holder.node == request.node() && !holder.container {
            format!("unable to create VM {id}: config file already exists")
        } else {
            format!(
                "close (rename) atomic file '/etc/pve/nodes/{}/qemu-server/{id}.conf' failed: File exists",
                request.node()
            )
        };
        return state.start_task(request, spec, |_, _| fail(message));
    }

    let storage = finished.drives().into_iter().find(|drive| !drive.is_iso).map(|drive| drive.storage);
    let in_flight: Vec<_> =
        state.tasks.iter().filter(|task| task.kind == "qmclone" && task.exit_status.is_none()).collect();
    let is_crowded = in_flight.iter().filter(|task| task.storage == storage).count() >= state.clones_per_storage;
    state.peak_clones = state.peak_clones.max(in_flight.len() + 1);

    // No name, no description, no pool, and still on the source's node.
    let half_made = Vm { node: request.node().into(), cloned_from: finished.cloned_from, ..Vm::default() };
    state.vms.insert(id, half_made.with("lock", "clone"));
    let lock = format!("cfs-lock 'storage-{}' error: got lock request timeout", storage.as_deref().unwrap_or_default());
    let upid = state.start_task(request, spec, move |state, request| {
        state.vms.remove(&id);
        let outcome = if is_crowded { fail(lock) } else { sabotaged(request) };
        outcome.or_else(|error| fail(format!("clone failed: {}", error.message)))?;
        state.vms.insert(id, finished);
        Ok(())
    });
    if let Some(task) = state.tasks.last_mut().filter(|_| !is_crowded) {
        task.storage = storage;
        task.log.push(format!("creating a clone of VM {} with ID {id}", request.vmid()));
    }
    upid
}

fn is_full(request: &Request, source: &Vm) -> bool {
    request.get("full").map_or(!source.is_template(), |full| full == "1")
}

/// What is refused at once. Gives the source.
fn check(state: &mut State, request: &Request, id: u32) -> Result<Vm, Error> {
    state.need(request, &request.vm_path(), &["VM.Clone"])?;
    let pool = request.get("pool");
    if !pool.is_some_and(|pool| state.may(request, &format!("/pool/{pool}"), &["VM.Allocate"])) {
        state.need(request, &format!("/vms/{id}"), &["VM.Allocate"])?;
    }
    if let Some(pool) = pool.filter(|pool| !state.pools.contains(*pool)) {
        return refuse(403, format!("pool '{pool}' does not exist"));
    }
    let target = request.get("target").filter(|target| *target != request.node());
    if let Some(target) = target.filter(|target| !state.nodes.contains_key(*target)) {
        return fail(format!("no such cluster node '{target}'"));
    }
    if let Some(storage) = request.get("storage") {
        if !state.storage_on(request.node(), storage)?.content.contains("images") {
            return invalid("storage", format!("storage '{storage}' does not support vm images"));
        }
        if let Some(target) = target
            && !state.storage_on(target, storage)?.shared
        {
            return fail(format!("can't clone to non-shared storage '{storage}'"));
        }
    }
    state.need_quorum()?;

    let source = state.vm_on(request.node(), request.vmid())?.clone();
    source.need_unlocked()?;
    if let Some(snapshot) = request.get("snapname").filter(|snapshot| !source.snapshots.contains(*snapshot)) {
        return fail(format!("snapshot '{snapshot}' does not exist"));
    }
    if let Some(name) =
        ["storage", "format"].into_iter().find(|name| !is_full(request, &source) && request.get(name).is_some())
    {
        return fail(format!("parameter '{name}' not allowed for linked clones"));
    }
    source.nics().try_for_each(|nic| state.need_bridge(request, nic))?;
    need_devices(state, request, &source)?;
    for drive in source.drives() {
        if !drive.is_iso {
            let storage = request.get("storage").unwrap_or(&drive.storage);
            state.need(request, &format!("/storage/{storage}"), &["Datastore.AllocateSpace"])?;
        }
        if let Some(target) = target.filter(|_| !state.is_shared(&drive.storage)) {
            return fail(format!("can't clone VM to node '{target}' (VM uses local storage)"));
        }
    }
    if state.vm_on(request.node(), id).is_ok() {
        return fail(format!("unable to create VM {id}: config file already exists"));
    }
    Ok(source)
}

fn need_devices(state: &State, request: &Request, source: &Vm) -> Result<(), Error> {
    for (slot, device) in source.devices() {
        let (bus, raw) = if slot.starts_with("usb") { ("usb", "real") } else { ("pci", "non-mapped") };
        match property(device, "mapping") {
            Some(mapping) => state.need(request, &format!("/mapping/{bus}/{mapping}"), &["Mapping.Use"])?,
            None => return fail(format!("only root can set '{slot}' config for {raw} devices")),
        }
    }
    match cpu::model(source.get("cpu")).strip_prefix("custom-").filter(|_| !state.is_before_9_2()) {
        Some(name) => state.need(request, &format!("/mapping/cpu/{name}"), &["Mapping.Use"]),
        None => Ok(()),
    }
}

/// The clone as it will be when the task has ended.
fn build(state: &State, request: &Request, source: &Vm, id: u32) -> Result<Vm, Error> {
    let mut vm = Vm {
        node: request.get("target").unwrap_or(request.node()).into(),
        config: source.config.clone(),
        pool: request.get("pool").map(String::from),
        guest: source.guest.clone(),
        cloned_from: Some(request.vmid()),
        ..Vm::default()
    };
    vm.config.retain(|key, _| key != "template" && !is_unused(key));
    for (key, value) in &mut vm.config {
        match key.as_str() {
            "vmgenid" => *value = new_uuid(),
            _ if is_slot(key, "net", 32) => *value = with_new_mac(value),
            _ => {}
        }
    }
    for (number, drive) in source.drives().iter().filter(|drive| !drive.is_iso).enumerate() {
        let volume = copy(state, request, is_full(request, source), drive, id, number)?;
        vm.config.insert(drive.slot.clone(), source.get(&drive.slot).replace(&drive.volume, &volume));
    }
    if let Some(description) = request.get("description") {
        vm.config.insert("description".into(), description.into());
    }
    let name = request.get("name").map_or_else(|| format!("Copy-of-VM-{}", source.name()), String::from);
    Ok(vm.with("name", &name).with("smbios1", &with_property(source.get("smbios1"), "uuid", &new_uuid())))
}

/// The volume that a drive gets in the clone.
fn copy(state: &State, request: &Request, full: bool, drive: &Drive, id: u32, number: usize) -> Result<String, Error> {
    let storage_id = request.get("storage").unwrap_or(&drive.storage);
    let storage = state.activate(request.node(), storage_id)?;
    let name = if drive.is_cloud_init { format!("vm-{id}-cloudinit") } else { format!("vm-{id}-disk-{number}") };
    let file = |format: &str| storage.volume_name(id, &name, format);
    if full || drive.is_cloud_init {
        // A format that the storage cannot hold is not an error.
        let wanted = request.get("format").or(drive.volume.rsplit('.').next());
        let format = wanted.filter(|format| storage.formats().contains(format)).unwrap_or("raw");
        return Ok(format!("{storage_id}:{}", file(format)));
    }
    if !drive.volume.contains("base-") || !storage.has_base_images() {
        return fail(format!("Linked clone feature is not supported for '{}' ({})", drive.volume, drive.slot));
    }
    // A thin snapshot's name does not say where it came from.
    if storage.kind == "lvmthin" {
        return Ok(format!("{storage_id}:{name}"));
    }
    Ok(format!("{}/{}", drive.volume, file("qcow2")))
}
