//! The ID of a new VM.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::Obstacle;
use crate::api::{MachineSpec, Reason};
use crate::facts::inventory::Inventory;

pub const VMIDS: RangeInclusive<u32> = 100..=999_999_999;

/// The VMIDs that a machine may take.
pub fn vmid_range(spec: &MachineSpec) -> Option<RangeInclusive<u32>> {
    let clamped = |id: i64| id.clamp((*VMIDS.start()).into(), (*VMIDS.end()).into()) as u32;
    spec.vmid_range.as_ref().map(|range| clamped(range.start)..=clamped(range.end))
}

/// The lowest VMID that no visible guest holds and nobody has spoken for.
pub fn first_free_vmid(inventory: &Inventory, mut range: RangeInclusive<u32>, taken: &BTreeSet<u32>) -> Option<u32> {
    range.find(|vmid| !inventory.guests.contains_key(vmid) && !taken.contains(vmid))
}

pub fn range_is_full(range: &RangeInclusive<u32>) -> Obstacle {
    let message = format!("Every VMID from {} to {} is taken. Widen vmIDRange.", range.start(), range.end());
    Obstacle { reason: Reason::VMIDRangeFull, message }
}
