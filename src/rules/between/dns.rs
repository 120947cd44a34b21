//! DNS servers whose address a machine could be given.

use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::api::foreign::IpPool;
use crate::api::{ClusterSpec, FieldPath, Kind, MachineSpec, field};
use crate::definition::{Definition, Origin};
use crate::net::{AddressSet, Family, Span};
use crate::rules::collisions::without;
use crate::rules::network::MAX_NICS;
use crate::rules::text::quoted;
use crate::rules::{Level, MAX_FAULTS, Reporter, Review, Rule, Scope};

pub const RULES: &[Rule] = &[IN_POOL];

const IN_POOL: Rule = Rule {
    name: "dns-server-in-pool",
    level: Level::Warn,
    scope: Scope::Definition,
    summary: "A pool could hand out a DNS server's address.",
    about: "The machine that gets it takes name resolution away from the whole network. The servers of the cluster, its zones \
            and its machines' NICs are held against the cluster's pools, and against those that it or the NICs name. IPAM \
            never hands out a pool's gateway, so that may be a DNS server.",
    bad: "
kind: ProxmoxCluster
spec:
  ipv4Config: {addresses: [10.0.0.20-10.0.0.60], prefix: 24, gateway: 10.0.0.1}
  dnsServers: [10.0.0.53]",
    good: "
kind: ProxmoxCluster
spec:
  ipv4Config: {addresses: [10.0.0.20-10.0.0.52, 10.0.0.54-10.0.0.60], prefix: 24, gateway: 10.0.0.1}
  dnsServers: [10.0.0.53]",
    check: in_pool,
};

const EXCLUDE: &str = "add it to that pool's excludedAddresses";

/// The servers in a list, each with its field.
fn servers<'a>(
    list: &'a [String],
    holder: impl Fn() -> FieldPath + Copy + 'a,
) -> impl Iterator<Item = (IpAddr, impl Fn() -> FieldPath + 'a)> + 'a {
    let parsed = list.iter().enumerate().take(MAX_FAULTS).filter_map(|(index, it)| Some((index, it.parse().ok()?)));
    parsed.map(move |(index, address)| (address, move || holder().join(field!(dnsServers[index]))))
}

/// Each address once, with the first field that has it.
fn of_cluster(spec: &ClusterSpec, is_wanted: impl Fn(IpAddr) -> bool) -> BTreeMap<IpAddr, FieldPath> {
    let mut found = BTreeMap::new();
    let zones = spec.zone_config.iter().enumerate().map(|(index, zone)| (Some(index), &zone.dns_servers));
    for (zone, list) in [(None, &spec.dns_servers)].into_iter().chain(zones) {
        let holder = move || zone.map_or_else(FieldPath::default, |index| field!(zoneConfig[index]));
        for (address, field) in servers(list, holder).filter(|(address, _)| is_wanted(*address)) {
            found.entry(address).or_insert_with(field);
        }
    }
    found
}

fn of_nics(spec: &MachineSpec) -> impl Iterator<Item = (IpAddr, FieldPath)> {
    let nics = spec.network.devices.iter().enumerate().take(MAX_NICS);
    let all = nics.flat_map(|(index, nic)| servers(&nic.dns_servers, move || field!(network.networkDevices[index])));
    all.map(|(address, field)| (address, field()))
}

/// The IPAM pools that the NICs name, each with what it could hand out. A cluster's own is judged as part of that.
fn named_pools<'a>(review: &Review<'a>, spec: &MachineSpec) -> Vec<(&'a IpPool, AddressSet)> {
    let references = spec.network.devices.iter().flat_map(|nic| &nic.ip_pool_ref).take(MAX_FAULTS);
    let pools = references.filter_map(|it| review.store.get::<IpPool>(&it.resolve(&review.meta().namespace)?.1));
    let pools = pools.filter(|pool| pool.metadata.owner(Kind::ProxmoxCluster).is_none());
    pools.filter_map(|pool| Some((pool.as_ref(), pool.allocatable()?))).collect()
}

fn message(address: IpAddr, pool: &str) -> String {
    format!("the DNS server {address} lies in {pool}, so a machine could be given its address")
}

fn of_ipam(pool: &IpPool) -> String {
    format!("the pool {}", quoted(&pool.metadata.name))
}

fn take_out(address: IpAddr, pool: &AddressSet) -> String {
    without(pool, &AddressSet::of(Family::of(address), [Span::single(address)]))
}

fn in_pool(review: &Review, report: &mut Reporter) {
    if let Some(spec) = review.cluster() {
        let holder = |address| review.pools().iter().find(|(_, pool)| pool.allocatable.contains(address));
        for (address, field) in of_cluster(spec, |address| holder(address).is_some()) {
            let Some((declared, pool)) = holder(address) else { continue };
            let message = message(address, &declared.addresses_field().to_string());
            report.fault(field, address, message).hint(take_out(address, &pool.allocatable));
        }
        for named in review.named_pools() {
            for (address, field) in of_cluster(spec, |address| named.allocatable.contains(address)) {
                let finding = report.fault(field, address, message(address, &of_ipam(named.pool)));
                finding.related(named.pool.kind(), &named.pool.metadata.key(), "spec.addresses").hint(EXCLUDE);
            }
        }
    }
    if let Some(spec) = review.machine().filter(|spec| !spec.has_vm() && of_nics(spec).next().is_some()) {
        let pools = named_pools(review, spec);
        for (address, field) in of_nics(spec) {
            let Some((pool, _)) = pools.iter().find(|(_, it)| it.contains(address)) else { continue };
            let finding = report.fault(field, address, message(address, &of_ipam(pool)));
            finding.related(pool.kind(), &pool.metadata.key(), "spec.addresses").hint(EXCLUDE);
        }
    }
    review.definitions().iter().for_each(|definition| between(review, definition, report));
}

/// The NICs' servers in the cluster's pools, and the cluster's servers in the NICs' pools.
fn between(review: &Review, definition: &Definition, report: &mut Reporter) {
    let Some(cluster) = definition.infrastructure.filter(|_| !definition.groups.is_empty()) else { return };
    let declared: Vec<_> = cluster.spec.pools().map(|it| (it, it.read().allocatable)).collect();
    let own_servers = of_cluster(&cluster.spec, |_| true);
    // By server and pool, since many groups may have a part in one fault.
    let mut faults: BTreeMap<(IpAddr, String), (Vec<Origin>, String)> = BTreeMap::new();
    for (group, spec) in definition.groups.iter().filter_map(|group| Some((group, group.machine()?))) {
        for (address, field) in of_nics(spec).filter(|(address, _)| !own_servers.contains_key(address)) {
            let Some((pool, set)) = declared.iter().find(|(_, it)| it.contains(address)) else { continue };
            let first = || (vec![Origin::in_infrastructure(cluster, pool.addresses_field())], take_out(address, set));
            let fault = faults.entry((address, format!("the cluster's {}", pool.addresses_field())));
            fault.or_insert_with(first).0.extend(group.machine_origins(field));
        }
        for (pool, set) in named_pools(review, spec) {
            let is_said = |address: IpAddr| of_nics(spec).any(|(own, _)| own == address);
            for (address, field) in own_servers.iter().filter(|(it, _)| set.contains(**it) && !is_said(**it)) {
                let origins = || {
                    let of_pool = Origin::new(pool.kind(), &pool.metadata, "spec.addresses");
                    vec![Origin::in_infrastructure(cluster, field), of_pool]
                };
                let fault = faults.entry((*address, of_ipam(pool))).or_insert_with(|| (origins(), EXCLUDE.into()));
                fault.0.extend(group.machine_origins("network"));
            }
        }
    }
    for ((address, pool), (origins, hint)) in faults {
        report.fault_between(origins, address, message(address, &pool)).hint(hint);
    }
}
