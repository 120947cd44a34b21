//! The template to clone, and its boot disk.

use super::place::template_id;
use super::{Faults, Place, report};
use crate::api::{Kind, MatchPolicy, TemplateSelector, given, names};
use crate::facts::inventory::{Disk, GuestKind, GuestStatus, Inventory, Lookup, Template};
use crate::rules::text::{listed, quoted, suggest};
use crate::rules::{Level, Rule, Scope};

pub const RULES: &[Rule] =
    &[TEMPLATE_NOT_FOUND, TEMPLATE_AMBIGUOUS, CLONE_IMPOSSIBLE, BOOT_DISK_NOT_FOUND, BOOT_DISK_TOO_SMALL];

const NEAR_MISSES: usize = 3;

const TEMPLATE_NOT_FOUND: Rule = Rule {
    name: "template-not-found",
    level: Level::Deny,
    scope: Scope::Inventory,
    summary: "There is no such template on `sourceNode`, or none matches the selector.",
    about: "The default `matchPolicy`, `exact`, wants every tag of the template to be listed. A stopped VM that is no \
            template is only a warning: Proxmox can clone it, and takes up to 10 s to report that it was converted. \
            For a machine that Cluster API creates, a template that has moved to another node is a warning too, except \
            in guard mode.",
    bad: "
kind: ProxmoxMachine
spec:
  templateSelector: {matchTags: [k8s]}",
    good: "
kind: ProxmoxMachine
spec:
  templateSelector: {matchTags: [k8s, v1.34]}",
    check: report,
};

const TEMPLATE_AMBIGUOUS: Rule = Rule {
    name: "template-ambiguous",
    level: Level::Deny,
    scope: Scope::Inventory,
    summary: "Several templates on one node match the selector.",
    about: "Nobody could tell which image a machine gets. One match on each of several nodes is fine: those count as \
            copies, and a machine uses its own node's.",
    bad: "
kind: ProxmoxMachine
spec:
  templateSelector: {matchTags: [v1.34], matchPolicy: uniqueSubset}",
    good: "
kind: ProxmoxMachine
spec:
  templateSelector: {matchTags: [k8s, v1.34], matchPolicy: uniqueSubset}",
    check: report,
};

const CLONE_IMPOSSIBLE: Rule = Rule {
    name: "clone-impossible",
    level: Level::Deny,
    scope: Scope::Inventory,
    summary: "The template's storage cannot make a linked clone, or no clone can get to an allowed node.",
    about: "A linked clone (`full: false`) keeps reading the template's disks. Thick LVM and iSCSI cannot do that, and a \
            node-local storage can only on the template's own node. A node-local ISO in the template's drive keeps \
            any clone there.",
    bad: "
kind: ProxmoxMachine
spec: {sourceNode: pve1, templateID: 9001, full: false, allowedNodes: [pve3]}",
    good: "
kind: ProxmoxMachine
spec: {sourceNode: pve1, templateID: 9001, full: true, allowedNodes: [pve3]}",
    check: report,
};

const BOOT_DISK_NOT_FOUND: Rule = Rule {
    name: "boot-disk-not-found",
    level: Level::Deny,
    scope: Scope::Inventory,
    summary: "The template has no such disk.",
    about: "`bootVolume` grows a disk that the template has; it adds none. With `snapName` it is a warning, since the \
            snapshot may have other disks.",
    bad: "
kind: ProxmoxMachine
spec:
  sourceNode: pve1
  templateID: 9000
  disks: {bootVolume: {disk: virtio0, sizeGb: 40}}",
    good: "
kind: ProxmoxMachine
spec:
  sourceNode: pve1
  templateID: 9000
  disks: {bootVolume: {disk: scsi0, sizeGb: 40}}",
    check: report,
};

const BOOT_DISK_TOO_SMALL: Rule = Rule {
    name: "boot-disk-too-small",
    level: Level::Deny,
    scope: Scope::Inventory,
    summary: "`sizeGb` is below the size of the template's disk.",
    about: "Proxmox cannot shrink a disk, and says so only after the VM has been cloned. With `snapName` it is a warning, \
            since the disk may have been smaller then.",
    bad: "
kind: ProxmoxMachine
spec:
  sourceNode: pve1
  templateID: 9000
  disks: {bootVolume: {disk: scsi0, sizeGb: 10}}",
    good: "
kind: ProxmoxMachine
spec:
  sourceNode: pve1
  templateID: 9000
  disks: {bootVolume: {disk: scsi0, sizeGb: 20}}",
    check: report,
};

pub(super) fn examine(place: &Place, faults: &mut Faults) {
    match (&place.spec.template_selector, template_id(place.spec)) {
        (Some(selector), _) => by_tags(place, selector, faults),
        (None, Some(id)) => by_id(place, id, faults),
        (None, None) => return,
    }
    linked_clone(place, faults);
    local_iso(place, faults);
    boot_disk(place, faults);
}

fn by_id(place: &Place, id: u32, faults: &mut Faults) {
    let inventory = place.inventory;
    let choices = || {
        let mut templates: Vec<_> = inventory.templates.values().collect();
        templates.sort_by_key(|template| strsim::osa_distance(&template.id.to_string(), &id.to_string()));
        let describe = |template: &Template| format!("{} ({})", template.id, template.name);
        nearest(&templates, describe)
            .map_or("create it; the token sees no template".into(), |near| format!("use one of {near}"))
    };
    match (&place.source, inventory.guests.get(&id), given(&place.spec.source_node)) {
        (Lookup::Absent, ..) => {
            let message = format!("Proxmox has no VM template {id}");
            faults.note(&TEMPLATE_NOT_FOUND, "templateID", id, message).hint(choices()).blocks_all();
        }
        (_, Some(guest), Some(node)) if *guest.node != *node && inventory.nodes.contains_key(node) => {
            let message = format!("template {id} is on {}, not on {}", quoted(&guest.node), quoted(node));
            let hint = format!("set sourceNode to {}; allowedNodes says where machines run", quoted(&guest.node));
            // We find a template wherever it is, so moving one must not stop a running cluster's repairs.
            let is_clone = place.object.kind() == Kind::ProxmoxMachine
                && place.object.meta().annotation(names::CLONED_FROM).is_some();
            faults
                .note(&TEMPLATE_NOT_FOUND, "sourceNode", node, message)
                .hint(hint)
                .blocks_all_if(place.is_guard || !is_clone);
        }
        (_, Some(guest), _) if guest.kind == GuestKind::Vm && guest.status != GuestStatus::Unknown => {
            let running = guest.status == GuestStatus::Running;
            let message = format!("{id} is a {} VM, not a template", if running { "running" } else { "stopped" });
            let fault = faults.note(&TEMPLATE_NOT_FOUND, "templateID", id, message).hint(choices());
            fault.blocks_all_if(running && !place.is_guard);
        }
        _ => {}
    }
}

fn by_tags(place: &Place, selector: &TemplateSelector, faults: &mut Faults) {
    const FIELD: &str = "templateSelector.matchTags";
    let (inventory, wanted) = (place.inventory, &selector.match_tags);
    let tags = || listed(wanted.iter().map(String::as_str));
    let templates = place.templates();
    let twinned =
        templates.iter().find(|one| templates.iter().any(|other| other.node == one.node && other.id != one.id));
    if let Some(first) = twinned {
        let twins: Vec<_> = templates.iter().copied().filter(|template| template.node == first.node).collect();
        let twins = nearest(&twins, with_tags).unwrap_or_default();
        let message = format!("several templates on {} match: {twins}", quoted(&first.node));
        let hint = "add a tag that only one of them has, or use sourceNode and templateID";
        faults.note(&TEMPLATE_AMBIGUOUS, FIELD, wanted.join(","), message).hint(hint).blocks_all();
    } else if place.source.is_absent() {
        let exactly = if selector.match_policy == MatchPolicy::Exact { "exactly " } else { "" };
        let message = format!("no template has {exactly}the tags [{}]", tags());
        faults
            .note(&TEMPLATE_NOT_FOUND, FIELD, wanted.join(","), message)
            .hint(near_misses(inventory, wanted))
            .blocks_all();
    } else if templates.is_empty()
        && let Some((id, _)) = inventory.maybe_template_tagged(wanted, selector.match_policy)
    {
        let message = format!("only VM {id} has the tags [{}], and Proxmox does not show it as a template", tags());
        let hint = format!("if it should be one, run `qm template {id}`, or bring its node back");
        faults.note(&TEMPLATE_NOT_FOUND, FIELD, wanted.join(","), message).hint(hint);
    }
}

fn near_misses(inventory: &Inventory, wanted: &[String]) -> String {
    let missing = |template: &Template| {
        wanted.iter().filter(|tag| !template.tags.iter().any(|held| held.eq_ignore_ascii_case(tag))).count()
    };
    let mut templates: Vec<_> = inventory.templates.values().filter(|template| !template.tags.is_empty()).collect();
    templates.sort_by_cached_key(|template| (missing(template), template.tags.len()));
    let has_more_tags = templates.first().is_some_and(|template| missing(template) == 0);
    if has_more_tags {
        templates.retain(|template| missing(template) == 0);
    }
    match nearest(&templates, with_tags) {
        Some(near) if has_more_tags => format!("list all the tags of {near}, or set matchPolicy: uniqueSubset"),
        Some(near) => format!("use the tags of a template; the nearest are {near}"),
        None => "tag a template in Proxmox; none has tags".into(),
    }
}

fn with_tags(template: &Template) -> String {
    format!("{} [{}]", template.id, template.tags.join(", "))
}

fn nearest(templates: &[&Template], describe: impl Fn(&Template) -> String) -> Option<String> {
    let shown: Vec<_> = templates.iter().take(NEAR_MISSES).map(|template| describe(template)).collect();
    let more = if templates.len() > NEAR_MISSES { ", ..." } else { "" };
    (!shown.is_empty()).then(|| listed(shown.iter().map(String::as_str)) + more)
}

fn linked_clone(place: &Place, faults: &mut Faults) {
    if place.spec.is_full_clone() {
        return;
    }
    let inventory = place.inventory;
    let barred = place.nodes_left_with(|template, node| inventory.can_link(template, node) == Some(false));
    let Some(template) = barred.first().and_then(|&node| place.templates_for(node).next()) else { return };
    let id = template.id;
    let (message, hint) = match inventory.unlinkable_disk(template).and_then(|(_, disk)| disk.storage()) {
        Some(storage) => (
            format!("template {id} is on storage {}, whose type cannot make linked clones", quoted(storage)),
            "set full: true".to_owned(),
        ),
        None => {
            let able = inventory.nodes.keys().filter(|node| inventory.can_link(template, node) != Some(false));
            let barred = listed(barred.iter().copied());
            (
                format!("a linked clone of template {id} cannot run on {barred}, which cannot reach its disks"),
                format!("set full: true, or keep allowedNodes within [{}]", listed(able.map(String::as_str))),
            )
        }
    };
    faults.note(&CLONE_IMPOSSIBLE, "full", id, message).hint(hint).blocks(place, &barred);
}

/// In guard mode this is a case of `capmox-local-clone`.
fn local_iso(place: &Place, faults: &mut Faults) {
    let is_local_iso = |disk: &Disk| {
        let storage = disk.storage().and_then(|id| place.inventory.storages.get(id));
        disk.cdrom && !disk.volume.contains("-cloudinit") && storage.is_some_and(|storage| !storage.shared)
    };
    let is_tied = |template: &Template| template.hardware.iter().flat_map(|it| it.disks.values()).any(is_local_iso);
    let barred = place.nodes_left_with(|template, node| !place.is_guard && template.node != node && is_tied(template));
    let Some(template) = barred.first().and_then(|&node| place.templates_for(node).next()) else { return };
    let (id, nodes) = (template.id, listed(barred.iter().copied()));
    let message = format!("template {id} has a node-local ISO in its drive, so no clone can get to {nodes}");
    let hint = format!("eject the ISO, or keep allowedNodes within [{}]", listed([&*template.node]));
    faults.note(&CLONE_IMPOSSIBLE, place.source_field(), id, message).hint(hint).blocks(place, &barred);
}

fn boot_disk(place: &Place, faults: &mut Faults) {
    let Some(boot) = &place.spec.disks.boot_volume else { return };
    let gib = |template: &Template| {
        let disk = template.hardware.as_ref()?.disks.get(&boot.disk).filter(|disk| !disk.cdrom);
        Some(disk.map(|disk| disk.bytes.unwrap_or_default().div_ceil(1 << 30)))
    };
    let lacks = |template: &Template| gib(template) == Some(None);
    let is_larger = |template: &Template| gib(template).flatten().is_some_and(|size| size as i64 > boot.size_gb.into());
    let blocked = |has_fault: &dyn Fn(&Template) -> bool| match given(&place.spec.snap_name) {
        Some(_) => Vec::new(),
        None => place.nodes_left_with(|template, _| has_fault(template)),
    };

    if let Some((template, hardware)) = place.hardware().find(|(template, _)| lacks(template)) {
        let is_plain = |slot: &&str| !slot.starts_with("efidisk") && !slot.starts_with("tpmstate");
        let slots =
            hardware.disks.iter().filter(|(_, disk)| !disk.cdrom).map(|(slot, _)| slot.as_str()).filter(is_plain);
        let message = format!("template {} has no disk {}", template.id, quoted(&boot.disk));
        let hint = suggest(&boot.disk, slots).unwrap_or("give the template a disk".into());
        let fault = faults.note(&BOOT_DISK_NOT_FOUND, "disks.bootVolume.disk", &boot.disk, message).hint(hint);
        fault.blocks(place, &blocked(&lacks));
    }
    let larger = place.hardware().map(|(template, _)| template).filter(|template| is_larger(template));
    if let Some((size, id)) = larger.filter_map(|template| Some((gib(template)??, template.id))).max() {
        let message =
            format!("{} GiB is less than the {size} GiB of template {id}, and disks cannot shrink", boot.size_gb);
        let fault = faults.note(&BOOT_DISK_TOO_SMALL, "disks.bootVolume.sizeGb", boot.size_gb, message);
        fault.hint(format!("set sizeGb to {size} or more")).blocks(place, &blocked(&is_larger));
    }
}
