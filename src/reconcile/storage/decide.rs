//! What a ProxmoxStorage asks of Proxmox's definition.

use std::collections::BTreeSet;

use crate::api::{Condition, READY, Reason, StorageCapacity, StorageSpec};
use crate::facts::inventory::{Inventory, Storage};

#[derive(Debug, PartialEq)]
pub enum StorageDiff {
    Nothing,
    Create,
    /// Set `content` and `nodes`.
    Update,
    /// The ID is that of another type or location.
    Mismatch,
}

/// The definition that the spec stands for, under Proxmox's own names.
pub fn definition(spec: &StorageSpec) -> Option<Storage> {
    let (kind, backing) = match spec {
        StorageSpec { dir: Some(it), .. } => ("dir", vec![("path", &it.path)]),
        StorageSpec { nfs: Some(it), .. } => ("nfs", vec![("server", &it.server), ("export", &it.export)]),
        StorageSpec { lvm_thin: Some(it), .. } => {
            ("lvmthin", vec![("vgname", &it.volume_group), ("thinpool", &it.thin_pool)])
        }
        StorageSpec { zfs_pool: Some(it), .. } => ("zfspool", vec![("pool", &it.pool)]),
        StorageSpec { rbd: Some(it), .. } => ("rbd", vec![("pool", &it.pool)]),
        _ => return None,
    };
    Some(Storage {
        content: spec.content.iter().cloned().collect(),
        // Proxmox ignores a restriction of `local`, so it could never be seen to hold.
        nodes: spec.nodes.iter().filter(|_| spec.storage_id != "local").cloned().collect(),
        backing: backing.into_iter().map(|(key, value)| (key.to_owned(), value.clone())).collect(),
        ..Storage::of_type(kind)
    })
}

pub fn diff(wanted: &Storage, found: Option<&Storage>) -> StorageDiff {
    match found {
        None => StorageDiff::Create,
        Some(found) if !is_same_place(wanted, found) => StorageDiff::Mismatch,
        Some(found) if (&found.content, &found.nodes) != (&wanted.content, &wanted.nodes) => StorageDiff::Update,
        Some(_) => StorageDiff::Nothing,
    }
}

/// Proxmox adds keys of its own, such as an NFS export's mount point.
pub fn is_same_place(wanted: &Storage, found: &Storage) -> bool {
    let agrees = |(key, value): (&String, &String)| {
        let default = (found.kind == "rbd").then_some("rbd");
        let theirs = found.backing.get(key).map(String::as_str).or(default);
        theirs.is_some_and(|theirs| theirs.trim_end_matches('/') == value.trim_end_matches('/'))
    };
    wanted.kind == found.kind && wanted.backing.iter().all(agrees)
}

/// The nodes on which `found` is enabled and `wanted` would not be.
pub fn nodes_dropped<'a>(wanted: &Storage, found: &Storage, inventory: &'a Inventory) -> BTreeSet<&'a str> {
    inventory.nodes.keys().map(String::as_str).filter(|node| found.serves(node) && !wanted.serves(node)).collect()
}

/// The VMID in the name of a disk, such as `ceph:vm-104-disk-0` or `nas:9000/base-9000-disk-0.qcow2/104/vm-104-disk-0.qcow2`.
pub fn owner_of(volume: &str) -> Option<u32> {
    let mut words = volume.rsplit([':', '/']).next()?.split('-');
    words.next().filter(|word| ["vm", "base", "subvol", "basevol"].contains(word))?;
    words.next()?.parse().ok()
}

pub fn capacity(id: &str, inventory: &Inventory) -> Vec<StorageCapacity> {
    let gib = |bytes: u64| i64::try_from(bytes >> 30).unwrap_or(i64::MAX);
    let nodes = inventory.usage.storages.get(id).into_iter().flatten();
    let capacities = nodes.map(|(name, space)| StorageCapacity {
        name: name.clone(),
        total_gib: gib(space.total),
        available_gib: gib(space.total.saturating_sub(space.used)),
    });
    capacities.collect()
}

pub fn unready(reason: Reason, message: impl AsRef<str>) -> Condition {
    Condition::new(READY, false, reason, message)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn defined(spec: serde_json::Value) -> Storage {
        definition(&serde_json::from_value(spec).unwrap()).unwrap()
    }

    #[test]
    fn only_the_same_type_and_location_is_adopted() {
        let nfs = |export, content| defined(json!({"content": [content], "nfs": {"server": "s", "export": export}}));
        let mut found = nfs("/vms/", "images");
        found.backing.insert("path".into(), "/mnt/pve/nas".into());
        assert_eq!(diff(&nfs("/vms", "images"), Some(&found)), StorageDiff::Nothing);
        assert_eq!(diff(&nfs("/vms", "iso"), Some(&found)), StorageDiff::Update);
        assert_eq!(diff(&nfs("/other", "iso"), Some(&found)), StorageDiff::Mismatch);
        assert_eq!(diff(&defined(json!({"dir": {"path": "/mnt/pve/nas"}})), Some(&found)), StorageDiff::Mismatch);
        assert_eq!(
            diff(&defined(json!({"rbd": {"pool": "rbd"}})), Some(&Storage::of_type("rbd"))),
            StorageDiff::Nothing
        );
    }

    #[test]
    fn a_disk_tells_its_vm() {
        assert_eq!(owner_of("nas:9000/base-9000-disk-0.qcow2/104/vm-104-disk-0.qcow2"), Some(104));
        assert_eq!(owner_of("ceph:base-9000-disk-0"), Some(9000));
        assert_eq!(owner_of("nas:iso/debian-13-amd64.iso"), None);
    }
}
