//! What was done a moment ago. All maintenances share it, so that two of them cannot take the same turn. Losing it is
//! harmless: by the time a new process has listed Kubernetes and Proxmox, they show the same.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::api::Key;
use crate::facts::inventory::VmDetails;
use crate::maintenance::Progress;
use crate::scheduler::Reservations;

/// How long an entry is kept: time for a watch to show a deletion, and the pause before another try at a step.
pub const RECENT_TTL: Duration = Duration::from_secs(30);
/// Only to bound the memory: a VM that has gone does not come back.
const VANISHED_TTL: Duration = Duration::from_secs(24 * 3600);

/// When a VM was read, and what it has, unless the read failed.
type VmRead = (Instant, Option<Arc<VmDetails>>);

#[derive(Default)]
pub struct RecentActivity {
    /// By the Machine's UID.
    pub deleted: BTreeMap<String, Instant>,
    /// By region and VMID.
    pub vms: BTreeMap<(String, u32), VmRead>,
    pub failed: BTreeMap<Key, (Instant, String)>,
    /// With the token of its mark.
    pub vanished: BTreeMap<(Key, String), Instant>,
    /// By maintenance and machine: how long its return has been hindered, and since when it is now.
    pub hindered: BTreeMap<Key, BTreeMap<Key, (Duration, Option<Instant>)>>,
}

impl RecentActivity {
    /// Those of the VMs that have not been read lately.
    pub fn unread(&mut self, region: &str, mut vmids: Vec<u32>) -> Vec<u32> {
        self.vms.retain(|_, (when, _)| when.elapsed() < RECENT_TTL);
        vmids.retain(|&vmid| !self.vms.contains_key(&(region.to_owned(), vmid)));
        vmids
    }

    pub fn progress(&mut self, region: &str, reservations: Reservations) -> Progress {
        self.deleted.retain(|_, when| when.elapsed() < RECENT_TTL);
        self.failed.retain(|_, (when, _)| when.elapsed() < RECENT_TTL);
        self.vanished.retain(|_, when| when.elapsed() < VANISHED_TTL);
        let vms = self.vms.iter().filter(|((of, _), _)| of == region);
        Progress {
            deleted: self.deleted.keys().cloned().collect(),
            reservations,
            vms: vms.filter_map(|((_, vmid), (_, vm))| Some((*vmid, vm.clone()?))).collect(),
            failed: self.failed.iter().map(|(key, (_, why))| (key.clone(), why.clone())).collect(),
            vanished: self.vanished.keys().cloned().collect(),
        }
    }
}
