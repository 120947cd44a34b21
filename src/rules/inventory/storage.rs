//! A machine's storages: those of its disks, and `snippetStorage` for its bootstrap ISO.

use super::place::UnfitNodes;
use super::{Faults, Place, report};
use crate::api::{Key, Kind};
use crate::facts::inventory::{Disk, Storage};
use crate::rules::text::{listed, quoted, suggest};
use crate::rules::{Level, Rule, Scope};
use crate::scheduler::{Cause, Field, StorageUnfit, Unfit};

pub const RULES: &[Rule] = &[
    STORAGE_NOT_FOUND,
    STORAGE_NO_IMAGES,
    STORAGE_UNAVAILABLE,
    STORAGE_FORMAT_IGNORED,
    SNIPPET_STORAGE_NOT_DIR,
    SNIPPET_STORAGE_NO_ISO,
];

const STORAGE_NOT_FOUND: Rule = Rule {
    name: "storage-not-found",
    level: Level::Deny,
    scope: Scope::Inventory,
    summary: "`storage` does not exist, and no ProxmoxStorage declares it.",
    about: "A machine never creates the storage for its disks. A storage that the token may not see is not called \
            absent; that gives `privilege-missing` instead.",
    bad: "
kind: ProxmoxMachine
spec: {storage: local-lmv}",
    good: "
kind: ProxmoxMachine
spec: {storage: local-lvm}",
    check: report,
};

const STORAGE_NO_IMAGES: Rule = Rule {
    name: "storage-no-images",
    level: Level::Deny,
    scope: Scope::Inventory,
    summary: "`storage` is not configured to hold VM disks.",
    about: "Its content must include `images`, whatever its type. On a fresh Proxmox, `local` lacks it.",
    bad: "
kind: ProxmoxMachine
spec: {storage: local}",
    good: "
kind: ProxmoxMachine
spec: {storage: ceph}",
    check: report,
};

const STORAGE_UNAVAILABLE: Rule = Rule {
    name: "storage-unavailable",
    level: Level::Deny,
    scope: Scope::Inventory,
    summary: "A storage is disabled, restricted to other nodes, or not active.",
    about: "It covers `storage`, that of an additional volume, and `snippetStorage`. If some of the allowed nodes have the storage, it is a warning, and \
            machines go to those. The template's node needs `storage` too, since the clone is made there. A storage that \
            is not active on a node, as when its server is down, is only ever a warning; machines pass that node over.",
    bad: "
kind: ProxmoxMachine
spec: {storage: fast, allowedNodes: [pve2, pve3]}",
    good: "
kind: ProxmoxMachine
spec: {storage: fast, allowedNodes: [pve1]}",
    check: report,
};

const STORAGE_FORMAT_IGNORED: Rule = Rule {
    name: "storage-format-ignored",
    level: Level::Warn,
    scope: Scope::Inventory,
    summary: "The storage cannot hold `format`.",
    about: "Proxmox reports no error, and makes a raw disk. Only storages that hold files take `qcow2` and `vmdk`.",
    bad: "
kind: ProxmoxMachine
spec: {storage: local-lvm, format: qcow2}",
    good: "
kind: ProxmoxMachine
spec: {storage: nas, format: qcow2}",
    check: report,
};

const SNIPPET_STORAGE_NOT_DIR: Rule = Rule {
    name: "snippet-storage-not-dir",
    level: Level::Deny,
    scope: Scope::Inventory,
    summary: "`snippetStorage` exists, and is not of type `dir`.",
    about: "Bootstrap data is a file, kept in a directory storage. One that does not exist is fine: it gets created.",
    bad: "
kind: ProxmoxMachine
spec:
  snippetStorage: {name: local-lvm}",
    good: "
kind: ProxmoxMachine
spec:
  snippetStorage: {name: seeds}",
    check: report,
};

const SNIPPET_STORAGE_NO_ISO: Rule = Rule {
    name: "snippet-storage-no-iso",
    level: Level::Deny,
    scope: Scope::Inventory,
    summary: "`snippetStorage` takes no ISOs; or none is named, and no storage on the node does.",
    about: "Proxmox's API cannot write a snippet file, so bootstrap data is uploaded as an ISO. The storage's content \
            must include `iso`.",
    bad: "
kind: ProxmoxMachine
spec:
  snippetStorage: {name: snips}",
    good: "
kind: ProxmoxMachine
spec:
  snippetStorage: {name: local}",
    check: report,
};

pub(super) fn rule_of(cause: &StorageUnfit) -> Option<&'static Rule> {
    match cause {
        StorageUnfit::Absent { .. } => Some(&STORAGE_NOT_FOUND),
        StorageUnfit::NoImages { .. } => Some(&STORAGE_NO_IMAGES),
        StorageUnfit::SnippetsNotDir { .. } => Some(&SNIPPET_STORAGE_NOT_DIR),
        StorageUnfit::SnippetsNoIso { .. } | StorageUnfit::NoIsoStorage { .. } => Some(&SNIPPET_STORAGE_NO_ISO),
        StorageUnfit::Disabled { .. }
        | StorageUnfit::NotOnNode { .. }
        | StorageUnfit::NotAtSource { .. }
        | StorageUnfit::Inactive { .. }
        | StorageUnfit::InactiveAtSource { .. } => Some(&STORAGE_UNAVAILABLE),
        StorageUnfit::Declared { .. } | StorageUnfit::LinkedLocally { .. } => None,
    }
}

pub(super) fn examine(place: &Place, faults: &mut Faults) {
    for group in place.unfit(|unfit| if let Unfit::Storage(cause) = unfit { Some(cause) } else { None }) {
        let cause = group.cause();
        let Some((rule, (message, hint))) = rule_of(&cause).zip(explain(place, &group)) else { continue };
        let value = if cause.subject().is_empty() { group.listed() } else { cause.subject().to_owned() };
        faults.note_unfit(place, rule, &group, value, message).hint(hint);
    }
    format(place, faults);
    volume_formats(place, faults);
}

/// What is wrong, and what to do.
fn explain(place: &Place, group: &UnfitNodes<StorageUnfit>) -> Option<(String, String)> {
    let (cause, nodes) = (group.cause(), group.listed());
    let name = quoted(cause.subject());
    let choices = || match cause.field(place.spec) {
        Field::Storage | Field::VolumeStorage(_) => suitable(place, |storage| storage.holds("images")),
        _ => suitable(place, |storage| storage.kind == "dir" && storage.holds("iso")),
    };
    Some(match cause {
        StorageUnfit::Absent { id, .. } => {
            // A ProxmoxStorage may be in the same file, and on its way through the watch.
            place.facts.remote.missed(Kind::ProxmoxStorage, &Key::global(""));
            let hint = suggest(id, choices()).unwrap_or("create it in Proxmox, with the content `images`".into());
            (format!("Proxmox has no storage {name}"), hint)
        }
        StorageUnfit::NoImages { .. } => (
            format!("storage {name} holds no VM disks: its content lacks `images`"),
            either(&choices(), "add `images` (Disk image) to its content"),
        ),
        StorageUnfit::Disabled { .. } => (format!("storage {name} is disabled"), either(&choices(), "enable it")),
        StorageUnfit::SnippetsNotDir { storage, .. } => (
            format!("storage {name} is of type {}, and must be of type dir", quoted(&storage.kind)),
            either(&choices(), "use a new name to have a directory storage created"),
        ),
        StorageUnfit::SnippetsNoIso { .. } => (
            format!("storage {name} takes no ISOs, and bootstrap data is uploaded as one"),
            either(&choices(), "add `iso` (ISO image) to its content, or use a new name to have one created"),
        ),
        StorageUnfit::NotOnNode { field: Field::Storage, .. } if place.target.disk_storage().is_none() => (
            format!("the template's storage {name} is not available on {nodes}"),
            "set storage to one that those nodes have, or narrow allowedNodes".into(),
        ),
        StorageUnfit::NotOnNode { storage, .. } => (
            format!("storage {name} is on {}, and not on {nodes}", listed(storage.nodes.iter().map(String::as_str))),
            either(&choices(), "keep allowedNodes to the nodes that have it"),
        ),
        StorageUnfit::NotAtSource { template, node, .. } => (
            format!("storage {name} is not on {}, where template {template} is cloned", quoted(node)),
            format!("use a template on {nodes}, or a storage that both nodes have"),
        ),
        StorageUnfit::Inactive { .. } => (
            format!("storage {name} is not active on {nodes}, so no machine is built there"),
            "find out why with `pvesm status` there, or keep allowedNodes to the other nodes".into(),
        ),
        StorageUnfit::InactiveAtSource { template, node, .. } => (
            format!("storage {name} is not active on {}, where template {template} is cloned", quoted(node)),
            "find out why with `pvesm status` there".into(),
        ),
        // `privilege-missing` reports a token that may not see them all.
        StorageUnfit::NoIsoStorage { .. } if !place.inventory.sees_all_storages() => return None,
        StorageUnfit::NoIsoStorage { .. } => {
            let create = if place.is_guard { "" } else { ", or set snippetStorage.name to have one created" };
            (
                format!("no storage on {nodes} takes ISOs, and bootstrap data is uploaded as one"),
                format!("add `iso` (ISO image) to a storage's content{create}"),
            )
        }
        StorageUnfit::Declared { .. } | StorageUnfit::LinkedLocally { .. } => return None,
    })
}

fn format(place: &Place, faults: &mut Faults) {
    let Some(format) = place.spec.format.map(|format| format.as_str()).filter(|_| place.spec.is_full_clone()) else {
        return;
    };
    let known = |id| place.inventory.storages.get_key_value::<str>(id);
    let found = match place.target.disk_storage() {
        Some(id) => known(id).filter(|(_, storage)| storage.holds("images")),
        None => {
            let disks = place.hardware.iter().flat_map(|(_, hardware)| hardware.disks.values());
            disks.filter(|disk| !disk.cdrom).filter_map(Disk::storage).find_map(known)
        }
    };
    if let Some((id, storage)) = found {
        note_format(id, storage, format, Field::Format, faults);
    }
}

fn volume_formats(place: &Place, faults: &mut Faults) {
    let hardware = place.hardware.first().map(|(_, hardware)| *hardware);
    for (index, volume) in place.spec.disks.additional_volumes.iter().enumerate() {
        let id = place.target.volume_storage(volume, hardware);
        let found = id.and_then(|id| place.inventory.storages.get_key_value(id)).filter(|(_, it)| it.holds("images"));
        if let Some((format, (id, storage))) = volume.format.zip(found) {
            note_format(id, storage, format.as_str(), Field::VolumeFormat(index), faults);
        }
    }
}

fn note_format(id: &str, storage: &Storage, format: &str, field: Field, faults: &mut Faults) {
    if storage.holds_format(format) == Some(false) {
        let message =
            format!("storage {} ({}) cannot hold {format}, so Proxmox will use raw", quoted(id), storage.kind);
        faults.note(&STORAGE_FORMAT_IGNORED, field, format, message).hint("remove format, or set it to raw");
    }
}

/// The storages that would do on all the machine's nodes; failing that, on some.
fn suitable<'a>(place: &Place<'a>, fits: impl Fn(&Storage) -> bool) -> Vec<&'a str> {
    let served = |storage: &Storage| place.nodes.iter().filter(|node| storage.serves(node)).count();
    let usable = || place.inventory.storages.iter().filter(|(_, storage)| !storage.disabled && fits(storage));
    let most = usable().map(|(_, storage)| served(storage)).max();
    usable().filter(|(_, storage)| Some(served(storage)) == most).map(|(id, _)| id.as_str()).collect()
}

fn either(choices: &[&str], otherwise: &str) -> String {
    match choices {
        [] => otherwise.into(),
        [only] => format!("use {}, or {otherwise}", quoted(only)),
        _ => format!("use one of {}; or {otherwise}", listed(choices.iter().copied())),
    }
}
