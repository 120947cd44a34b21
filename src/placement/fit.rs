//! Whether one node can take a VM, and how well.

use std::borrow::Cow;

use super::template::route;
use super::{Choice, Obstacle, Request, Size};
use crate::api::{FIRST_NIC, MachineSpec, given};
use crate::facts::inventory::{Inventory, Lookup, Privilege, Template};

/// The number of vCPUs per CPU that counts as much as full memory does.
const FULL_VCPU_RATIO: f64 = 8.0;

/// What is wrong with `spec.storage` on every node alike.
pub(super) fn disk_storage(inventory: &Inventory, spec: &MachineSpec) -> Result<(), Obstacle> {
    let Some(name) = given(&spec.storage) else { return Ok(()) };
    let (reason, message) = match inventory.storage(name) {
        Lookup::Absent => ("StorageNotFound", format!("Storage {name} does not exist. Create it; no machine will.")),
        Lookup::Present(storage) if !storage.holds("images") => {
            ("StorageUnusable", format!("Storage {name} holds no VM disks. Add `images` to its content."))
        }
        _ => return Ok(()),
    };
    Err(Obstacle { reason, message })
}

/// An error continues a sentence whose subject is the node.
pub(super) fn on_node(
    inventory: &Inventory,
    request: &Request,
    templates: &[Cow<Template>],
    name: &str,
) -> Result<Choice, String> {
    let node = inventory.nodes.get(name).ok_or("does not exist")?;
    if !node.is_online() {
        return Err("is not online".into());
    }
    if node.maintenance {
        return Err("is in HA maintenance mode".into());
    }
    if let Some(maintenance) = request.cordon.closing(name) {
        return Err(format!("is closed by the ProxmoxMaintenance {maintenance}"));
    }

    let spec = request.spec;
    let routes = templates.iter().map(|template| (template, route(inventory, spec, template, name)));
    let best = routes.min_by_key(|(template, route)| (route.is_err(), template.node != name, route == &Ok(true)));
    let (template, migrates) = best.ok_or("has no template")?;
    let migrates = migrates?;

    let hardware = template.hardware.as_deref();
    let kept = hardware.filter(|_| spec.network.keeps_template_nic()).and_then(|hardware| hardware.nics.get(FIRST_NIC));
    let bridges = spec.network.devices.iter().map(|nic| &nic.bridge).chain(kept.map(|nic| &nic.bridge));
    if let Some(bridge) = bridges.filter_map(given).find(|bridge| inventory.bridge(name, bridge).is_absent()) {
        return Err(format!("has no bridge {bridge}"));
    }

    let size = Size::of(spec, hardware);
    if let Some(cpus) = node.cpus.filter(|&cpus| size.cpus > cpus.into()) {
        return Err(format!("has {cpus} CPUs, and the VM needs {}", size.cpus));
    }
    if let Some(free) = free_mib(inventory, request, name).filter(|&free| size.memory_mib > free) {
        return Err(format!("has {free} MiB of memory left to give, and the VM needs {}", size.memory_mib));
    }
    let iso_storage = iso_storage(inventory, spec, name)?;
    Ok(Choice {
        node: name.into(),
        template: template.id,
        template_node: template.node.clone(),
        migrates,
        iso_storage,
        size,
    })
}

/// The storage for the bootstrap ISO. An error continues a sentence whose subject is the node.
pub fn iso_storage(inventory: &Inventory, spec: &MachineSpec, node: &str) -> Result<String, String> {
    if let Some(wanted) = &spec.snippet_storage {
        return match inventory.storages.get(&wanted.name) {
            Some(storage) if !storage.serves(node) => Err(format!("lacks the storage {}", wanted.name)),
            Some(storage) if !storage.holds("iso") => Err(format!("takes no ISOs on the storage {}", wanted.name)),
            _ => Ok(wanted.name.clone()),
        };
    }
    let usable = inventory.storages.iter().filter(|(_, storage)| storage.holds("iso") && storage.serves(node));
    // A shared ISO storage is often a read-only library, and more people can read it.
    let best = usable.min_by_key(|(name, storage)| {
        let writable = inventory.permissions.holds(&format!("/storage/{name}"), Privilege::DatastoreAllocateTemplate);
        let active = inventory.usage.storages.get(*name).is_some_and(|nodes| nodes.contains_key(node));
        (!writable, !active, storage.shared)
    });
    best.map(|(name, _)| name.clone()).ok_or("shows no storage for ISOs; set snippetStorage to have one created".into())
}

fn free_mib(inventory: &Inventory, request: &Request, node: &str) -> Option<u64> {
    let promised = request.crowd.promised.get(node).filter(|_| request.memory_adjustment != 0);
    let free = inventory.nodes.get(node)?.free_mib(request.memory_adjustment)?;
    Some(free.saturating_sub(promised.map_or(0, |size| size.memory_mib)))
}

/// Higher is emptier. Memory weighs most, since it is what runs out.
pub(super) fn room(inventory: &Inventory, request: &Request, name: &str) -> f64 {
    let Some(node) = inventory.nodes.get(name) else { return f64::MIN };
    let promised = request.crowd.promised.get(name).copied().unwrap_or_default();
    let share = |used: u64, total: Option<u64>| total.map_or(1.0, |total| used as f64 / total.max(1) as f64);
    let memory = share(node.committed_mib + promised.memory_mib, node.memory_mib);
    let vcpus = share(node.committed_cpus + promised.cpus, node.cpus.map(u64::from)) / FULL_VCPU_RATIO;
    let busy = inventory.usage.nodes.get(name).map_or(0.0, |load| load.cpu);
    1.0 - memory - vcpus.max(busy) / 2.0
}
