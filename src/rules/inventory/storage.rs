//! A machine's two storages: `storage` for its disks, and `snippetStorage` for its bootstrap ISO.

use super::{Faults, Place, report};
use crate::api::{Key, Kind, ProxmoxStorage, StorageSpec};
use crate::facts::Coverage;
use crate::facts::inventory::{Disk, Lookup, Storage, Template};
use crate::rules::text::{listed, quoted, suggest};
use crate::rules::{Level, Rule, Scope};

pub const RULES: &[Rule] = &[
    STORAGE_NOT_FOUND,
    STORAGE_NO_IMAGES,
    STORAGE_UNAVAILABLE,
    STORAGE_FORMAT_IGNORED,
    SNIPPET_STORAGE_NOT_DIR,
    SNIPPET_STORAGE_NO_ISO,
];

const SNIPPET_FIELD: &str = "snippetStorage.name";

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
    summary: "A storage is disabled, or restricted to other nodes.",
    about: "It covers `storage` and `snippetStorage`. If some of the allowed nodes have the storage, it is a warning, and \
            machines go to those. The template's node needs `storage` too, since the clone is made there.",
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

pub(super) fn examine(place: &Place, faults: &mut Faults) {
    let Some(id) = place.disk_storage() else { return template_storage(place, faults) };
    let choices = || suitable(place, |storage| storage.holds("images"));
    match place.inventory.storage(id) {
        Lookup::Present(storage) if storage.holds("images") => {
            availability(place, "storage", id, storage, &choices, faults);
            availability_at_source(place, id, storage, faults);
            format(place, id, storage, faults);
        }
        Lookup::Unknown => {}
        _ if declarations(place, id).any(|declared| declared.content.iter().any(|it| it == "images")) => {}
        Lookup::Absent if declarations(place, id).next().is_none() => {
            let hint = suggest(id, choices()).unwrap_or("create it in Proxmox, with the content `images`".into());
            // A ProxmoxStorage may be in the same file, and on its way through the watch.
            place.facts.remote.missed(Kind::ProxmoxStorage, &Key::global(""));
            let certain = place.facts.estate.coverage(Kind::ProxmoxStorage) != Coverage::Syncing;
            let message = format!("Proxmox has no storage {}", quoted(id));
            faults.note(&STORAGE_NOT_FOUND, "storage", id, message).hint(hint).blocks_all_if(certain);
        }
        found => {
            let message = format!("storage {} holds no VM disks: its content lacks `images`", quoted(id));
            let hint = either(&choices(), "add `images` (Disk image) to its content");
            faults.note(&STORAGE_NO_IMAGES, "storage", id, message).hint(hint).blocks_all_if(!found.is_absent());
        }
    }
}

/// Without `storage`, the disks go to the storages that the template's are on.
fn template_storage<'a>(place: &Place<'a>, faults: &mut Faults) {
    fn storages<'a>(place: &Place<'a>, template: &'a Template) -> impl Iterator<Item = (&'a str, &'a Storage)> {
        let disks = template.hardware.iter().flat_map(|hardware| hardware.disks.values()).filter(|disk| !disk.cdrom);
        disks.filter_map(Disk::storage).filter_map(|id| Some((id, place.inventory.storages.get(id)?)))
    }
    if !place.spec.is_full_clone() {
        return;
    }
    if let Some((id, storage)) = place.hardware().find_map(|(template, _)| storages(place, template).next()) {
        format(place, id, storage, faults);
    }
    let lacking =
        |node: &str, template: &'a Template| storages(place, template).find(|(_, storage)| !storage.serves(node));
    let barred = place.nodes_left_with(|template, node| lacking(node, template).is_some());
    if let Some((id, _)) = barred.first().and_then(|&node| lacking(node, place.templates_for(node).next()?)) {
        let message =
            format!("the template's storage {} is not available on {}", quoted(id), listed(barred.iter().copied()));
        let hint = "set storage to one that those nodes have, or narrow allowedNodes";
        faults.note(&STORAGE_UNAVAILABLE, "storage", id, message).hint(hint).blocks(place, &barred);
    }
}

pub(super) fn examine_snippets(place: &Place, faults: &mut Faults) {
    let Some(id) = place.spec.snippet_storage.as_ref().map(|snippets| snippets.name.as_str()) else {
        return any_iso_storage(place, faults);
    };
    let Some(storage) = place.inventory.storages.get(id) else { return };
    let choices = || suitable(place, |storage| storage.kind == "dir" && storage.holds("iso"));
    if storage.kind != "dir" {
        let message = format!("storage {} is of type {}, and must be of type dir", quoted(id), quoted(&storage.kind));
        let hint = either(&choices(), "use a new name to have a directory storage created");
        faults.note(&SNIPPET_STORAGE_NOT_DIR, SNIPPET_FIELD, id, message).hint(hint).blocks_all();
    } else if !storage.holds("iso") {
        let message = format!("storage {} takes no ISOs, and bootstrap data is uploaded as one", quoted(id));
        let hint = either(&choices(), "add `iso` (ISO image) to its content, or use a new name to have one created");
        let certain = declarations(place, id).next().is_none();
        faults.note(&SNIPPET_STORAGE_NO_ISO, SNIPPET_FIELD, id, message).hint(hint).blocks_all_if(certain);
    } else {
        availability(place, SNIPPET_FIELD, id, storage, &choices, faults);
    }
}

fn any_iso_storage(place: &Place, faults: &mut Faults) {
    let storages = &place.inventory.storages;
    let barred =
        place.nodes_where(|node| !storages.values().any(|storage| storage.holds("iso") && storage.serves(node)));
    if barred.is_empty() || !place.inventory.sees_all_storages() {
        return;
    }
    let nodes = listed(barred.iter().copied());
    let message = format!("no storage on {nodes} takes ISOs, and bootstrap data is uploaded as one");
    let create = if place.is_guard { "" } else { ", or set snippetStorage.name to have one created" };
    let declared = place.facts.estate.all::<ProxmoxStorage>().any(|it| it.spec.content.iter().any(|it| it == "iso"));
    let fault = faults.note(&SNIPPET_STORAGE_NO_ISO, "snippetStorage", nodes, message);
    fault.hint(format!("add `iso` (ISO image) to a storage's content{create}"));
    fault.blocks(place, if declared { &[] } else { &barred });
}

fn availability<'a>(
    place: &Place,
    field: &str,
    id: &str,
    storage: &Storage,
    choices: &dyn Fn() -> Vec<&'a str>,
    faults: &mut Faults,
) {
    let barred = place.nodes_where(|node| !storage.serves(node));
    if storage.disabled {
        let (message, hint) = (format!("storage {} is disabled", quoted(id)), either(&choices(), "enable it"));
        faults.note(&STORAGE_UNAVAILABLE, field, id, message).hint(hint).blocks_all();
    } else if !barred.is_empty() {
        let able = listed(storage.nodes.iter().map(String::as_str));
        let message = format!("storage {} is on {able}, and not on {}", quoted(id), listed(barred.iter().copied()));
        let hint = either(&choices(), "keep allowedNodes to the nodes that have it");
        // A ProxmoxStorage corrects the nodes of its storage.
        let certain = declarations(place, id).next().is_none();
        faults
            .note(&STORAGE_UNAVAILABLE, field, id, message)
            .hint(hint)
            .blocks(place, if certain { &barred } else { &[] });
    }
}

/// The clone call runs on the template's node, and needs the storage there as well.
fn availability_at_source(place: &Place, id: &str, storage: &Storage, faults: &mut Faults) {
    let barred = place.nodes_left_with(|template, node| storage.serves(node) && !storage.serves(&template.node));
    let Some(template) = barred.first().and_then(|&node| place.templates_for(node).next()) else { return };
    let message = format!(
        "storage {} is not on {}, where template {} is cloned",
        quoted(id),
        quoted(&template.node),
        template.id
    );
    let hint = format!("use a template on {}, or a storage that both nodes have", listed(barred.iter().copied()));
    let certain = declarations(place, id).next().is_none();
    faults
        .note(&STORAGE_UNAVAILABLE, "storage", id, message)
        .hint(hint)
        .blocks(place, if certain { &barred } else { &[] });
}

fn format(place: &Place, id: &str, storage: &Storage, faults: &mut Faults) {
    let Some(format) = place.spec.format.map(|format| format.as_str()) else { return };
    if storage.holds_format(format) == Some(false) {
        let message =
            format!("storage {} ({}) cannot hold {format}, so Proxmox will use raw", quoted(id), storage.kind);
        faults.note(&STORAGE_FORMAT_IGNORED, "format", format, message).hint("remove format, or set it to raw");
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

/// The ProxmoxStorages that may be about to make or change this storage. A Secret may lead to any region's Proxmox.
fn declarations<'a>(place: &Place<'a>, id: &'a str) -> impl Iterator<Item = &'a StorageSpec> {
    let region = place.target.source.region();
    let all = place.facts.estate.all::<ProxmoxStorage>().map(|declared| &declared.spec);
    all.filter(move |declared| declared.storage_id == id && region.is_none_or(|region| region == declared.region))
}
