//! Finding a machine's template, and the way from it to a node.

use std::borrow::Cow;

use super::Obstacle;
use crate::api::{MachineSpec, given};
use crate::facts::inventory::{Disk, Inventory, Lookup, Template};

/// The template, or its copies on several nodes. Never empty.
pub fn templates_for<'a>(inventory: &'a Inventory, spec: &MachineSpec) -> Result<Vec<Cow<'a, Template>>, Obstacle> {
    let missing = |message: String| Obstacle { reason: "TemplateNotFound", message };
    if let Some(selector) = &spec.template_selector {
        let tags = selector.match_tags.join(", ");
        let Lookup::Present(found) = inventory.templates_tagged(&selector.match_tags, selector.match_policy) else {
            return Err(missing(format!("No template that the token can see matches the tags {tags}. Tag one.")));
        };
        for (index, first) in found.iter().enumerate() {
            if let Some(second) = found[index + 1..].iter().find(|other| other.node == first.node) {
                let (first, second, node) = (first.id, second.id, &first.node);
                let message =
                    format!("Templates {first} and {second} on {node} both match the tags {tags}. Untag one.");
                return Err(Obstacle { reason: "TemplateAmbiguous", message });
            }
        }
        return Ok(found.into_iter().map(Cow::Borrowed).collect());
    }

    let Some(id) = spec.template_id.and_then(|id| u32::try_from(id).ok()) else {
        return Err(missing("No template is named. Set sourceNode and templateID, or templateSelector.".into()));
    };
    let node = inventory.guests.get(&id).map(|guest| &*guest.node).or(given(&spec.source_node));
    match (inventory.template(id), node) {
        (Lookup::Present(template), _) => Ok(vec![Cow::Borrowed(template)]),
        (Lookup::Unknown, Some(node)) => {
            Ok(vec![Cow::Owned(Template { id, node: node.into(), ..Template::default() })])
        }
        _ => Err(missing(format!("Proxmox shows no template {id}. Create it, or correct templateID."))),
    }
}

/// Proxmox clones any VM, and a clone shows its disks to whoever owns it. So a token that the tenant does not hold clones
/// only what is known to be a template.
pub fn require_template(inventory: &Inventory, spec: &MachineSpec) -> Result<(), Obstacle> {
    let Some(other) = templates_for(inventory, spec)?.into_iter().find(|it| !inventory.templates.contains_key(&it.id))
    else {
        return Ok(());
    };
    let message =
        format!("Proxmox shows no template {}, and a region clones no other VM. Correct templateID.", other.id);
    Err(Obstacle { reason: "TemplateNotFound", message })
}

/// Whether a clone of `template` needs a migration to get to `node`; or why it cannot get there.
pub(super) fn route(
    inventory: &Inventory,
    spec: &MachineSpec,
    template: &Template,
    node: &str,
) -> Result<bool, String> {
    let (id, home) = (template.id, template.node.as_str());
    if !inventory.nodes.get(home).is_some_and(|home| home.is_online()) {
        return Err(format!("template {id} is on {home}, which is not online"));
    }
    if !spec.is_full_clone() {
        return match inventory.can_link(template, node) {
            Some(false) => Err(format!("a linked clone of template {id} cannot run there")),
            _ => Ok(false),
        };
    }

    let disks = || template.hardware.iter().flat_map(|hardware| hardware.disks.values());
    let storage_of = |disk: &Disk| inventory.storages.get(disk.storage()?);
    let targets: Vec<&str> = match given(&spec.storage) {
        Some(storage) => vec![storage],
        None => disks().filter(|disk| !disk.cdrom).filter_map(Disk::storage).collect(),
    };
    let targets = || targets.iter().filter_map(|&name| Some((name, inventory.storages.get(name)?)));
    if let Some((name, _)) = targets().find(|(_, storage)| !storage.serves(node)) {
        return Err(format!("storage {name} is not available there"));
    }
    if let Some((name, _)) = targets().find(|(_, storage)| !storage.serves(home)) {
        return Err(format!("storage {name} is not available on {home}, where template {id} is"));
    }
    if node == home {
        return Ok(false);
    }
    let is_iso = |disk: &&Disk| disk.cdrom && !disk.volume.contains("-cloudinit");
    if disks().filter(is_iso).any(|disk| storage_of(disk).is_some_and(|storage| !storage.shared)) {
        return Err(format!("template {id} has a local ISO attached, which ties its clones to {home}"));
    }
    // In doubt, migrate: that way works for shared storage too.
    Ok(!inventory.local_storage_of(template).is_absent() || targets().any(|(_, storage)| !storage.shared))
}
