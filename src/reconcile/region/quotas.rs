//! Each namespace's use of a region's quotas, for the status and the metrics.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::api::{Key, Kind, NamespaceQuota, ProxmoxRegion, QuotaFigures};
use crate::facts::{Change, CredentialSource, Entry, Facts, Store};
use crate::reconcile::Context;
use crate::reconcile::vm_disks::Tenant;
use crate::runtime::metrics::ObjectGauge;
use crate::scheduler::{Limits, QuotaResource, QuotaUsage};

/// The regions whose figures a change may alter.
pub fn woken_by(change: &Change, store: &Store) -> Vec<Key> {
    let standing = |side: &Option<Entry>| {
        let machine = side.as_ref()?.machine()?;
        Some((machine.placement.clone()?, machine.provisioned))
    };
    let mut limited = store.all::<ProxmoxRegion>().filter(|it| !it.spec.quotas.is_empty()).peekable();
    let matters = limited.peek().is_some()
        && match change.kind {
            Kind::ProxmoxMachine => standing(&change.before) != standing(&change.after),
            Kind::Namespace | Kind::ProxmoxCluster => change.is_edit(),
            _ => false,
        };
    if matters { limited.map(|it| it.metadata.key()).collect() } else { Vec::new() }
}

/// For each limited namespace that has a machine in the region. None if Proxmox has not been read.
pub async fn measure(context: &Context, region: &ProxmoxRegion) -> Option<Vec<NamespaceQuota>> {
    if region.spec.quotas.is_empty() {
        return Some(Vec::new());
    }
    let region = region.metadata.name.as_str();
    let cache = context.proxmoxes.cache(&CredentialSource::Region(region.to_owned())).await.ok()?;
    let namespaces = likely_namespaces(&context.kube.store.read());
    for namespace in &namespaces {
        let tenant = Tenant { region, namespace };
        context.vm_disks.refresh(&context.kube, &context.proxmoxes, &cache, tenant, Duration::MAX).await;
    }
    let inventory = &*cache.snapshot()?.inventory;
    let (store, reservations) = (context.kube.store.read(), context.reservations.lock());
    let (facts, reservations) = (Facts { store: &store, remote: &*context.proxmoxes }, &*reservations);
    let describe = |namespace: &String| {
        let (limits, disks) = (Limits::of(region, namespace, &store)?, &context.vm_disks.of(namespace, &store));
        let used = QuotaUsage { region, namespace, limits, facts, inventory, reservations, disks }.used(|_| true);
        // Disks are read only where they are limited.
        let is_known = |resource| resource != QuotaResource::DiskGb || limits.get(resource).is_some();
        (used[QuotaResource::Machines] > 0).then(|| NamespaceQuota {
            namespace: namespace.clone(),
            used: figures(|resource| is_known(resource).then(|| used[resource])),
            limits: figures(|resource| limits.get(resource)),
        })
    };
    Some(namespaces.iter().filter_map(describe).collect())
}

fn likely_namespaces(store: &Store) -> BTreeSet<String> {
    let placed = store.machines().filter(|it| it.placement.is_some());
    let namespaces: BTreeSet<_> = placed.map(|it| it.key.namespace.as_str()).collect();
    namespaces.into_iter().map(str::to_owned).collect()
}

fn figures(of: impl Fn(QuotaResource) -> Option<u64>) -> QuotaFigures {
    let [machines, cpus, memory_mib, disk_gb] =
        QuotaResource::ALL.map(|resource| of(resource).map(|figure| figure.try_into().unwrap_or(i64::MAX)));
    QuotaFigures { machines, cpus, memory_mib, disk_gb }
}

pub struct QuotaMetrics {
    used: ObjectGauge,
    limit: ObjectGauge,
}

impl Default for QuotaMetrics {
    fn default() -> QuotaMetrics {
        QuotaMetrics { used: ObjectGauge::quota_used(), limit: ObjectGauge::quota_limit() }
    }
}

impl QuotaMetrics {
    pub fn show(&self, region: &str, quotas: &[NamespaceQuota]) {
        let samples = |part: fn(&NamespaceQuota) -> &QuotaFigures| {
            quotas.iter().flat_map(move |quota| {
                let &QuotaFigures { machines, cpus, memory_mib, disk_gb } = part(quota);
                let all = QuotaResource::ALL.into_iter().zip([machines, cpus, memory_mib, disk_gb]);
                all.filter_map(move |(resource, figure)| {
                    let labels = [("region", region), ("namespace", &*quota.namespace), ("resource", resource.field())];
                    Some((labels, figure?))
                })
            })
        };
        self.used.set(region, samples(|quota| &quota.used));
        self.limit.set(region, samples(|quota| &quota.limits));
    }
}
