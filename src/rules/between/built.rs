//! How many machines of each group have a VM already, which Proxmox's figures then include.

use std::collections::HashMap;

use crate::definition::Definition;
use crate::facts::Facts;
use crate::facts::inventory::{GuestKind, Inventory};

/// For each group, in order. Files hold no machines, so there VMs that are named as Cluster API names them count too.
/// Anywhere else that would let a tenant count the VMs of others.
pub fn built_machines<'a>(
    definition: &Definition,
    facts: Facts,
    inventories: impl Iterator<Item = &'a Inventory>,
) -> Vec<u64> {
    let groups = || definition.groups.iter().enumerate();
    let control_plane = definition.control_plane_group().map(|_| 0);
    // Of two groups with one prefix the later entry stays. A topology's control plane is named after its Cluster, and
    // an older Cluster API names a machine after its template.
    let mut prefixes: HashMap<&str, usize> = HashMap::new();
    let is_generated = definition.control_plane_group().is_some_and(|it| it.meta.topology_owner().is_some());
    prefixes.extend(control_plane.filter(|_| is_generated).map(|index| (definition.key.name.as_str(), index)));
    prefixes.extend(groups().map(|(index, group)| (group.template_ref.name.as_str(), index)));
    prefixes.extend(groups().map(|(index, group)| (group.meta.name.as_str(), index)));
    let group_of = |name: &str| {
        let mut stems = std::iter::successors(Some(name), |stem| Some(stem.rsplit_once('-')?.0));
        stems.find_map(|stem| prefixes.get(stem).copied())
    };

    let mut counts = vec![[0_u64; 2]; definition.groups.len()];
    let machines =
        facts.store.machines_of(&definition.key).filter(|it| it.has_provider_id || it.known_vmid().is_some());
    let of_machines =
        machines.filter_map(|it| if it.control_plane { control_plane } else { group_of(it.deployment.as_deref()?) });
    of_machines.for_each(|index| counts[index][0] += 1);
    let vms = inventories
        .filter(|_| facts.remote.is_from_files())
        .flat_map(|it| it.guests.values())
        .filter(|it| it.kind == GuestKind::Vm);
    vms.filter_map(|vm| group_of(vm.name.rsplit_once('-')?.0)).for_each(|index| counts[index][1] += 1);
    counts.into_iter().map(|[machines, vms]| machines.max(vms)).collect()
}
