//! PCI resource mappings, and the devices that running VMs hold.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::request::{Answer, Error, Request, fail, invalid, row};
use super::routes::check_properties;
use super::state::State;
use super::vm::{Vm, is_slot, main_property, property};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PciMapping {
    /// Each assignable device's node and path, such as `0000:01:00.0`.
    pub devices: Vec<(String, String)>,
    /// The mediated device types, each with how many instances one card has.
    pub mdev_types: BTreeMap<String, usize>,
    pub description: Option<String>,
    pub live_migration_capable: bool,
}

impl PciMapping {
    /// Lets each of its cards make `instances` mediated devices of a type.
    pub fn mdev(&mut self, kind: &str, instances: usize) -> &mut Self {
        self.mdev_types.insert(kind.into(), instances);
        self
    }

    pub(super) fn paths_on(&self, node: &str) -> Vec<&str> {
        self.devices.iter().filter(|(home, _)| home == node).map(|(_, path)| path.as_str()).collect()
    }
}

/// A device, or one mediated instance of it, that a VM holds.
struct Held {
    vm: u32,
    path: String,
    mdev: Option<String>,
}

impl State {
    /// Adds a mapping with so many devices on each node, at addresses that no other mapping has.
    pub fn map_pci(&mut self, id: &str, counts: &[(&str, usize)]) -> &mut PciMapping {
        let first = self.pci_mappings.values().map(|mapping| mapping.devices.len()).sum::<usize>() + 1;
        let nodes = counts.iter().flat_map(|(node, count)| std::iter::repeat_n(*node, *count));
        let mapping = self.pci_mappings.entry(id.into()).or_default();
        mapping.devices.extend(nodes.zip(first..).map(|(node, bus)| (node.into(), format!("0000:{bus:02x}:00.0"))));
        mapping
    }

    /// A VM that a test has set running holds the devices that a start would have given it.
    fn held_on(&self, node: &str) -> Vec<Held> {
        let running = self.vms.iter().filter(|(_, vm)| vm.running && vm.node == node);
        let mut all: Vec<_> = running
            .flat_map(|(id, vm)| slots(vm).map(move |(slot, value)| (*id, vm.pci.get(slot), slot, value)))
            .collect();
        all.sort_by_key(|(_, path, _, value)| path.is_none() && property(value, "mapping").is_some());
        let mut held = Vec::new();
        for (vm, path, slot, value) in all {
            if let Some(path) = path.cloned().or_else(|| self.choose(node, vm, slot, value, &held).ok()) {
                held.push(Held { vm, path, mdev: property(value, "mdev").map(String::from) });
            }
        }
        held
    }

    /// A card serves one type at a time.
    fn instances_left(&self, node: &str, path: &str, kind: &str, held: &[Held]) -> usize {
        let users: Vec<_> = held.iter().filter(|held| overlap(&held.path, path)).collect();
        if users.iter().any(|held| held.mdev.as_deref() != Some(kind)) {
            return 0;
        }
        self.mdev_types(node, path).get(kind).map_or(0, |instances| instances.saturating_sub(users.len()))
    }

    fn mdev_types(&self, node: &str, path: &str) -> BTreeMap<String, usize> {
        let has_card = |mapping: &&PciMapping| mapping.paths_on(node).iter().any(|own| overlap(own, path));
        self.pci_mappings.values().filter(has_card).flat_map(|mapping| mapping.mdev_types.clone()).collect()
    }

    fn choose(&self, node: &str, id: u32, slot: &str, value: &str, held: &[Held]) -> Result<String, Error> {
        let paths = match property(value, "mapping") {
            None => main_property(value, "host").into_iter().collect(),
            Some(name) => match self.pci_mappings.get(name).map(|mapping| mapping.paths_on(node)) {
                Some(paths) if !paths.is_empty() => paths,
                _ => return fail(format!("PCI device mapping not found for '{name}'")),
            },
        };
        let holder = |path: &str| held.iter().find(|held| overlap(&held.path, path)).map(|held| held.vm);
        let mdev = property(value, "mdev");
        let is_free = |path: &str| match mdev {
            Some(kind) => self.instances_left(node, path, kind, held) > 0,
            None => holder(path).is_none(),
        };
        match (paths.iter().find(|path| is_free(path)), &paths[..]) {
            (Some(path), _) => Ok((*path).into()),
            (None, _) if mdev.is_some() => fail("could not create mediated device"),
            (None, [only]) => match holder(only).filter(|other| *other != id) {
                Some(other) => fail(format!("PCI device '{only}' already in use by VMID '{other}'")),
                None => fail(format!("device '{only}' assigned more than once")),
            },
            (None, _) => fail(format!("could not find a free device for '{slot}'")),
        }
    }

    /// The device that each slot gets if the VM starts on `node` now.
    pub(super) fn assign_pci(&self, node: &str, id: u32, vm: &Vm) -> Result<BTreeMap<String, String>, Error> {
        let (mut held, mut assigned) = (self.held_on(node), BTreeMap::new());
        for (slot, value) in slots(vm) {
            if matches!(property(value, "pcie"), Some("1" | "on" | "yes" | "true"))
                && !vm.get("machine").contains("q35")
            {
                return fail("q35 machine model is not enabled");
            }
            let path = self.choose(node, id, slot, value, &held)?;
            assigned.insert(slot.into(), path.clone());
            held.push(Held { vm: id, path, mdev: property(value, "mdev").map(String::from) });
        }
        Ok(assigned)
    }

    /// The slots whose mapping has no device on `node`.
    pub(super) fn unmapped_on<'a>(&self, node: &str, vm: &'a Vm) -> Vec<&'a str> {
        let is_absent = |name| self.pci_mappings.get(name).is_none_or(|mapping| mapping.paths_on(node).is_empty());
        mapped(vm).filter(|(_, name)| is_absent(*name)).map(|(slot, _)| slot).collect()
    }

    pub(super) fn migrates_live(&self, mapping: &str) -> bool {
        self.pci_mappings.get(mapping).is_some_and(|mapping| mapping.live_migration_capable)
    }
}

fn slots(vm: &Vm) -> impl Iterator<Item = (&str, &str)> {
    vm.devices().filter(|(slot, _)| is_slot(slot, "hostpci", 16))
}

/// Each slot that names a mapping, with that name.
pub(super) fn mapped(vm: &Vm) -> impl Iterator<Item = (&str, &str)> {
    slots(vm).filter_map(|(slot, value)| Some((slot, property(value, "mapping")?)))
}

/// The domain may be left out, a path without a function means all functions, and `;` joins several.
fn overlap(one: &str, other: &str) -> bool {
    let full = |path: &str| if path.matches(':').count() < 2 { format!("0000:{path}") } else { path.into() };
    one.split(';').map(full).any(|a| other.split(';').map(full).any(|b| a.starts_with(&b) || b.starts_with(&a)))
}

/// Whether the mapping exists is not asked before the start.
pub(super) fn check(slot: &str, value: &str) -> Result<(), Error> {
    let options = "host mapping:id mdev pcie:switch rombar:switch x-vga:switch legacy-igd:switch romfile vendor-id \
                   device-id sub-vendor-id sub-device-id";
    check_properties(slot, value, "host", options)
}

pub(super) fn need(state: &State, request: &Request, slot: &str, value: &str) -> Result<(), Error> {
    if main_property(value, "host").is_some() {
        return fail(format!("only root can set '{slot}' config for non-mapped devices"));
    }
    let Some(name) = property(value, "mapping") else { return fail("either 'host' or 'mapping' must be set.") };
    state.need(request, &format!("/mapping/pci/{name}"), &["Mapping.Use"])?;
    state.need_on_vm(request, "VM.Config.HWType")?;
    property(value, "romfile").map_or(Ok(()), |_| invalid(slot, "only root@pam can set 'romfile' option"))
}

pub(super) fn list(state: &mut State, request: &Request) -> Answer {
    let see = ["Mapping.Audit", "Mapping.Use", "Mapping.Modify"];
    let visible = state.pci_mappings.iter().filter(|(id, _)| state.may(request, &format!("/mapping/pci/{id}"), &see));
    let rows = visible.map(|(id, mapping)| {
        let devices = mapping.devices.iter().zip(1..);
        let map = devices.map(|((node, path), group)| format!("id=10de:2204,iommugroup={group},node={node},path={path}"));
        let checks = request.get("check-node").map(|node| match mapping.paths_on(node)[..] {
            [] => json!([{"severity": "warning", "message": format!("No mapping for node {node}.")}]),
            _ => json!([]),
        });
        row(json!({
            "id": id, "type": "pci", "map": map.collect::<Value>(), "description": mapping.description, "checks": checks,
            "mdev": (!mapping.mdev_types.is_empty()).then_some(1), "digest": "0".repeat(40),
            "live-migration-capable": mapping.live_migration_capable.then_some(1),
        }))
    });
    Ok(rows.collect())
}

/// For a mapping, `available` is that of its first card, not the sum.
pub(super) fn mdev(state: &mut State, request: &Request) -> Answer {
    let (node, device) = (request.node(), request.text("pci-id-or-mapping"));
    if device.contains(':') && (!device.contains('.') || device.contains(';')) {
        return invalid("pci-id-or-mapping", "value does not match the regex pattern");
    }
    state.need(request, "/", &["Sys.Audit", "Sys.Modify"])?;
    let first = || state.pci_mappings.get(device)?.paths_on(node).first().copied();
    let Some(path) = device.contains(':').then_some(device).or_else(first) else { return Ok(json!([])) };
    let held = state.held_on(node);
    let rows = state.mdev_types(node, path).into_iter().map(|(kind, instances)| {
        let available = state.instances_left(node, path, &kind, &held);
        json!({"type": kind, "name": kind, "available": available, "description": format!("max_instance={instances}\n")})
    });
    Ok(rows.collect())
}
