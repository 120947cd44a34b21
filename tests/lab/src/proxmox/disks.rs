//! Drives: their options, and the volumes that writing one allocates.

use std::collections::BTreeSet;

use super::download::{Image, extension};
use super::request::{Error, Request, fail, invalid};
use super::routes::check_properties;
use super::state::{GIB, State};
use super::vm::{Drive, Vm, format_size, is_cdrom, main_property, owner, property};

const COMMON: &str = "media:cdrom|disk discard:ignore|on cache:none|writethrough|writeback|unsafe|directsync \
     aio:native|threads|io_uring backup:switch replicate:switch shared:switch snapshot:switch detect_zeroes:switch \
     serial rerror werror mbps mbps_max mbps_rd mbps_rd_max mbps_wr mbps_wr_max iops iops_max iops_rd iops_rd_max \
     iops_wr iops_wr_max";

fn options(slot: &str) -> String {
    let own = match slot.trim_end_matches(|c: char| c.is_ascii_digit()) {
        "efidisk" => "efitype:2m|4m pre-enrolled-keys:switch ms-cert".into(),
        "tpmstate" => "version:v1.2|v2.0".into(),
        "scsi" => format!("{COMMON} iothread:switch ssd:switch wwn ro:switch queues scsiblock:switch vendor product"),
        "virtio" => format!("{COMMON} iothread:switch ro:switch"),
        "sata" => format!("{COMMON} ssd:switch wwn"),
        _ => format!("{COMMON} ssd:switch wwn model"),
    };
    format!("file size import-from format:raw|qcow|qed|qcow2|vmdk|cloop {own}")
}

/// The bytes that `STORAGE:GIB` asks for. With a unit, it is the name of a volume instead.
fn new_size(drive: &Drive) -> Option<u64> {
    let amount = drive.volume.split_once(':')?.1;
    let gib: f64 = amount.parse().ok().filter(|_| amount.chars().all(|c| c.is_ascii_digit() || c == '.'))?;
    Some((gib * GIB as f64) as u64)
}

/// What is checked before any task starts. Whether the storage is on the VM's node is not.
pub(super) fn check(state: &State, request: &Request, slot: &str, value: &str) -> Result<(), Error> {
    check_properties(slot, value, "file", &options(slot))?;
    if property(value, "serial").is_some_and(|serial| serial.len() > 60) {
        let problem = format!("invalid format - format error\n{slot}.serial: value may only be 60 characters long");
        return invalid(slot, problem);
    }
    let Some(drive) = Drive::parse(slot, value) else {
        return match main_property(value, "file") {
            Some("none") => Ok(()),
            Some("cdrom") => state.need(request, "/", &["Sys.Console"]),
            Some(_) => fail("Only root can pass arbitrary filesystem paths."),
            None => invalid(slot, format!("invalid format - format error\n{slot}.file: property is missing")),
        };
    };
    if let Some(source) = property(value, "import-from") {
        check_import(state, request, &drive, source)?;
    }
    let path = format!("/storage/{}", drive.storage);
    if drive.is_iso {
        return state.need(request, &path, &["Datastore.Audit", "Datastore.AllocateSpace"]);
    }
    if drive.is_cloud_init {
        return Ok(());
    }
    if new_size(&drive).is_some() {
        state.need(request, &path, &["Datastore.AllocateSpace"])?;
        return match state.storages.get(&drive.storage) {
            None => fail(format!("storage '{}' does not exist", drive.storage)),
            Some(storage) if storage.content.contains("images") => Ok(()),
            Some(_) => invalid("storage", format!("storage '{}' does not support vm images", drive.storage)),
        };
    }
    match owner(&drive.volume) {
        None => fail(format!("unable to parse volume name '{}'", &drive.volume[drive.storage.len() + 1..])),
        Some(id) if id == request.vmid() || state.may(request, &path, &["Datastore.Allocate"]) => Ok(()),
        Some(id) => {
            state.need(request, &path, &["Datastore.Audit"])?;
            state.need(request, &format!("/vms/{id}"), &["VM.Config.Disk"])
        }
    }
}

/// Of the sources that Proxmox takes, the simulator knows only files of the content type `import`.
fn check_import(state: &State, request: &Request, drive: &Drive, source: &str) -> Result<(), Error> {
    if new_size(drive) != Some(0) {
        return invalid(&drive.slot, "'import-from' requires special syntax - use <storage ID>:0,import-from=<source>");
    }
    let Some((storage, name)) = source.split_once(':') else {
        return fail("Only root can pass arbitrary filesystem paths.");
    };
    if !state.storages.contains_key(storage) {
        return fail(format!("storage '{storage}' does not exist"));
    }
    match name.split_once('/') {
        Some((content @ ("iso" | "vztmpl" | "backup" | "snippets"), _)) => {
            return invalid(
                &drive.slot,
                format!("{source} has wrong type '{content}' - needs to be 'images' or 'import'"),
            );
        }
        Some(("import", file)) if state.check_extension("import", file).is_ok() => {}
        _ => return fail(format!("unable to parse directory volume name '{name}'")),
    }
    let path = format!("/storage/{storage}");
    if state.may(request, &path, &["Datastore.Allocate"]) {
        return Ok(());
    }
    state.need(request, &path, &["Datastore.AllocateSpace", "Datastore.Audit"])
}

/// Whether a file's bytes are in the format that its name says. If not, a disk made from it cannot boot.
pub(super) fn is_named_rightly(state: &State, node: &str, source: &str) -> bool {
    state.file_on(node, source).is_some_and(|index| Image::of(&state.files[index]).format == extension(source))
}

/// The new volume and its size. It is a copy, so a format that the storage cannot hold is no error. It is not named as a
/// template's, even in one.
fn import(
    state: &State,
    id: u32,
    vm: &Vm,
    drive: &Drive,
    source: &str,
    format: Option<&str>,
) -> Result<(String, u64), Error> {
    state.activate(&vm.node, source.split_once(':').unwrap_or_default().0)?;
    let Some(index) = state.file_on(&vm.node, source) else {
        return fail(format!("cannot import from '{source}' - could not get size of {source}"));
    };
    let image = Image::of(&state.files[index]);
    let size = if extension(source) == "raw" { image.file_size() } else { image.size };
    let formats = state.activate(&vm.node, &drive.storage)?.formats();
    let format = format.or(Some(extension(source))).filter(|format| formats.contains(format));
    Ok((allocate(state, id, vm, &drive.storage, format)?, size))
}

/// A drive as it is stored: with a volume that exists, and that volume's size. A new volume exists once this is
/// in the configuration.
pub(super) fn resolve(state: &State, id: u32, vm: &Vm, slot: &str, value: &str) -> Result<String, Error> {
    let Some(drive) = Drive::parse(slot, value) else { return Ok(value.into()) };
    let storage = state.activate(&vm.node, &drive.storage)?;
    if drive.volume.ends_with(":cloudinit") {
        let name = storage.volume_name(id, &format!("vm-{id}-cloudinit"), "qcow2");
        return Ok(format!("{}:{name},media=cdrom", drive.storage));
    }
    if let Some(source) = property(value, "import-from") {
        let (volume, size) = import(state, id, vm, &drive, source, property(value, "format"))?;
        return Ok(stored(&volume, value, size));
    }
    if let Some(size) = new_size(&drive).filter(|_| !is_cdrom(value)) {
        let size = if matches!(slot, "efidisk0" | "tpmstate0") { 4 << 20 } else { size };
        let volume = allocate(state, id, vm, &drive.storage, property(value, "format"))?;
        return Ok(stored(&if vm.is_template() { as_base(&volume) } else { volume }, value, size));
    }
    let Some(size) = state.volume_size(&vm.node, &drive.volume) else {
        return fail(format!("volume '{}' does not exist", drive.volume));
    };
    let actual = ["qcow2", "vmdk"].into_iter().find(|format| drive.volume.ends_with(format)).unwrap_or("raw");
    match property(value, "format") {
        Some(format) if format != actual => fail(format!(
            "drive '{slot}' - volume '{}' - 'format={format}' option different from storage format '{actual}'",
            drive.volume
        )),
        _ => Ok(stored(&drive.volume, value, size)),
    }
}

/// The VM's next free volume on a storage. Unlike a clone, it does not fall back to another format.
fn allocate(state: &State, id: u32, vm: &Vm, storage_id: &str, format: Option<&str>) -> Result<String, Error> {
    let storage = state.activate(&vm.node, storage_id)?;
    if storage.kind.starts_with("iscsi") {
        return fail("can't allocate space in iscsi storage");
    }
    let format = format.or(storage.options.get("format").map(String::as_str)).unwrap_or("raw");
    if !storage.formats().contains(&format) {
        return fail(format!("unsupported format '{format}'"));
    }
    let known = vm.volumes().into_iter().map(|drive| drive.volume);
    let all = known.chain(state.files.iter().map(|file| file.volume.clone()));
    let own = all.filter(|volume| volume.starts_with(&format!("{storage_id}:")) && owner(volume) == Some(id));
    let taken: BTreeSet<usize> =
        own.filter_map(|volume| volume.rsplit_once("-disk-")?.1.split('.').next()?.parse().ok()).collect();
    let number = (0..taken.len()).find(|number| !taken.contains(number)).unwrap_or(taken.len());
    Ok(format!("{storage_id}:{}", storage.volume_name(id, &format!("vm-{id}-disk-{number}"), format)))
}

/// The name that a volume has as a template's.
pub(super) fn as_base(volume: &str) -> String {
    let (place, name) = volume.split_at(volume.rfind([':', '/']).map_or(0, |at| at + 1));
    format!("{place}{}", name.replacen("vm-", "base-", 1))
}

/// The volume, and then the options in order.
fn stored(volume: &str, given: &str, size: u64) -> String {
    let is_kept = |entry: &&str| {
        entry.split_once('=').is_some_and(|(name, _)| !matches!(name, "file" | "size" | "format" | "import-from"))
    };
    let size = format!("size={}", format_size(size));
    let options: BTreeSet<_> = given.split(',').filter(is_kept).chain([size.as_str()]).collect();
    [volume].into_iter().chain(options).collect::<Vec<_>>().join(",")
}
