//! What has been promised to VMs that no inventory shows yet: room on a node, and a VMID.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::api::{Key, given};
use crate::facts::inventory::Inventory;
use crate::facts::{Estate, MachineRecord};
use crate::placement::{Crowd, Size};

/// For how long a VMID that Proxmox called taken is not asked about again.
const TAKEN_FOR: Duration = Duration::from_secs(300);

#[derive(Clone, Debug)]
pub struct Promise {
    pub proxmox: Arc<str>,
    pub zone: Option<String>,
    pub node: String,
    pub size: Size,
    pub vmid: Option<u32>,
}

#[derive(Default)]
pub struct Ledger {
    pub promises: BTreeMap<Key, Promise>,
    /// VMIDs held by guests that the token cannot see.
    hidden: BTreeMap<(Arc<str>, u32), Instant>,
}

/// Where a machine is, or is about to be. One that CAPMOX built has no URL until it is adopted.
struct Whereabouts<'a> {
    proxmox: Option<&'a str>,
    zone: Option<&'a str>,
    node: Option<&'a str>,
}

impl Ledger {
    /// The other machines of the same control plane or MachineDeployment.
    fn siblings<'a>(&'a self, estate: &'a Estate, machine: &'a Key) -> impl Iterator<Item = Whereabouts<'a>> {
        let own = estate.machine(machine);
        let cluster = own.and_then(|own| own.cluster_key()).unwrap_or_default();
        let is_sibling = move |other: &&Arc<MachineRecord>| {
            let is_alike =
                own.is_some_and(|own| (own.control_plane, &own.deployment) == (other.control_plane, &other.deployment));
            is_alike && !other.deleting && other.key != *machine
        };
        estate.machines_of(&cluster).filter(is_sibling).map(|other| {
            match (self.promises.get(&other.key), &other.placement) {
                (Some(it), _) => {
                    Whereabouts { proxmox: Some(&it.proxmox), zone: it.zone.as_deref(), node: Some(&it.node) }
                }
                (None, Some(it)) => Whereabouts {
                    proxmox: Some(&it.proxmox),
                    zone: given(&it.zone),
                    node: other.node.as_deref().filter(|_| other.built).or(given(&it.node)),
                },
                (None, None) => Whereabouts { proxmox: None, zone: other.zone.as_deref(), node: other.node.as_deref() },
            }
        })
    }

    pub fn siblings_in(&self, estate: &Estate, machine: &Key, zone: Option<&str>) -> usize {
        self.siblings(estate, machine).filter(|other| other.node.is_some() && other.zone == zone).count()
    }

    pub fn crowd(&self, estate: &Estate, machine: &Key, proxmox: &str, inventory: &Inventory) -> Crowd {
        let mut crowd = Crowd::default();
        let here = self.siblings(estate, machine).filter(|other| other.proxmox.is_none_or(|url| url == proxmox));
        for node in here.filter_map(|other| other.node) {
            *crowd.siblings.entry(node.into()).or_default() += 1;
        }
        for (_, promise) in self.promises.iter().filter(|&(key, it)| key != machine && *it.proxmox == *proxmox) {
            // A clone is listed with no size at first, and then with its template's.
            let listed =
                promise.vmid.and_then(|vmid| inventory.guests.get(&vmid)).filter(|it| *it.node == promise.node);
            let (memory, cpus) = listed.map_or((0, 0), |guest| (guest.memory_mib, guest.cpus));
            let promised = crowd.promised.entry(promise.node.clone()).or_default();
            promised.memory_mib += promise.size.memory_mib.saturating_sub(memory.into());
            promised.cpus += promise.size.cpus.saturating_sub(cpus.into());
        }
        crowd
    }

    /// The VMIDs that are spoken for, whether or not an inventory lists them.
    pub fn taken_vmids(&mut self, estate: &Estate, machine: &Key, proxmox: &str) -> BTreeSet<u32> {
        self.hidden.retain(|_, since| since.elapsed() < TAKEN_FOR);
        let hidden = self.hidden.keys().filter(|(url, _)| **url == *proxmox).map(|&(_, vmid)| vmid);
        let promises = self.promises.iter().filter(|&(key, it)| key != machine && *it.proxmox == *proxmox);
        let recorded = estate.machines().filter_map(|other| match &other.placement {
            Some(placement) => placement.vmid.filter(|_| placement.proxmox == proxmox && other.key != *machine),
            None => other.vmid,
        });
        hidden
            .chain(promises.filter_map(|(_, it)| it.vmid))
            .chain(recorded.filter_map(|id| id.try_into().ok()))
            .collect()
    }

    pub fn note_taken(&mut self, proxmox: &Arc<str>, vmid: u32) {
        self.hidden.insert((proxmox.clone(), vmid), Instant::now());
    }
}
