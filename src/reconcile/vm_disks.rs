//! The sizes of VMs' disks, for quotas with `diskGb`. No inventory shows them, so each VM is read once and remembered.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use parking_lot::Mutex;

use crate::api::{Key, MachineSpec};
use crate::facts::{Facts, MachineRecord, Store};
use crate::proxmox::Vm;
use crate::scheduler::{Limits, QuotaResource, QuotaUsage, Reservations, disk_gb};
use crate::sources::{InventoryCache, Kube, Proxmoxes};

/// The pause after a read that failed.
const RETRY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct VmDisks {
    reads: Mutex<BTreeMap<Key, Read>>,
    pruned_at: Mutex<Option<Instant>>,
    /// By region. Machines that are created together would otherwise each read the same VMs.
    turns: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
}

struct Read {
    /// Of the ownership mark. It tells a machine from an earlier one of its name.
    token: String,
    at: Instant,
    /// None if no read has succeeded.
    gib: Option<u64>,
}

/// One namespace in one region.
#[derive(Clone, Copy)]
pub struct Tenant<'a> {
    pub region: &'a str,
    pub namespace: &'a str,
}

fn token(record: &MachineRecord) -> &str {
    record.placement.as_ref().map_or("", |placement| &placement.token)
}

impl VmDisks {
    /// What is known of a namespace's machines, in GiB.
    pub fn of(&self, namespace: &str, store: &Store) -> BTreeMap<Key, u64> {
        let reads = self.reads.lock();
        let own = reads.range(Key::new(namespace, "")..).take_while(|(key, _)| key.namespace == namespace);
        let current = own.filter(|(key, read)| store.machine(key).is_some_and(|it| token(it) == read.token));
        current.filter_map(|(key, read)| Some((key.clone(), read.gib?))).collect()
    }

    /// Reads the tenant's VMs that were not read within `max_age`. It makes no call unless `diskGb` limits the tenant.
    pub async fn refresh(
        &self,
        kube: &Kube,
        proxmoxes: &Proxmoxes,
        cache: &InventoryCache,
        tenant: Tenant<'_>,
        max_age: Duration,
    ) {
        let Tenant { region, namespace } = tenant;
        let limits = Limits::of(region, namespace, &kube.store.read());
        let Some(limits) = limits.filter(|it| it.get(QuotaResource::DiskGb).is_some()) else { return };
        let turn = self.turns.lock().entry(region.to_owned()).or_default().clone();
        let _turn = turn.lock().await;
        let Ok(snapshot) = cache.latest() else { return };
        let due = {
            let store = kube.store.read();
            let (facts, inventory) = (Facts { store: &store, remote: proxmoxes }, &*snapshot.inventory);
            let (reservations, disks) = (&Reservations::default(), &BTreeMap::new());
            self.due(QuotaUsage { region, namespace, limits, facts, inventory, reservations, disks }, max_age)
        };
        let configs = join_all(due.iter().map(|it| cache.client().config(Vm { node: &it.node, id: it.vmid }))).await;
        let mut reads = self.reads.lock();
        for (DueVm { key, token, .. }, config) in due.into_iter().zip(configs) {
            let earlier = reads.get(&key).filter(|read| read.token == token).and_then(|read| read.gib);
            let gib = config.ok().map(|config| disk_gb(&MachineSpec::default(), Some(&config.hardware())));
            reads.insert(key, Read { token, at: Instant::now(), gib: gib.or(earlier) });
        }
    }

    /// Until a VM has been started, its disks may still grow.
    fn due(&self, usage: QuotaUsage, max_age: Duration) -> Vec<DueVm> {
        let (mut reads, mut pruned_at) = (self.reads.lock(), self.pruned_at.lock());
        if pruned_at.is_none_or(|at| at.elapsed() > RETRY) {
            reads.retain(|key, _| usage.facts.store.machine(key).is_some());
            *pruned_at = Some(Instant::now());
        }
        let is_fresh = |record: &MachineRecord| {
            let read = reads.get(&record.key).filter(|read| read.token == token(record));
            read.is_some_and(|read| read.at.elapsed() < if read.gib.is_some() { max_age } else { RETRY })
        };
        let has_started = |it: &MachineRecord| it.provisioned || usage.is_running(it);
        let stale = usage.counted().filter(|it| has_started(it) && !is_fresh(it));
        let locate = |record: &MachineRecord| {
            let node = usage.guest(record).filter(|guest| usage.inventory.is_online(&guest.node))?.node.clone();
            Some(DueVm { key: record.key.clone(), token: token(record).into(), node, vmid: record.known_vmid()? })
        };
        stale.filter_map(locate).collect()
    }
}

struct DueVm {
    key: Key,
    token: String,
    node: Arc<str>,
    vmid: u32,
}
