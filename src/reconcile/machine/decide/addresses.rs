//! A machine's IPAddressClaims, named and annotated as CAPMOX does, and the addresses that answer them.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::api::foreign::{IpAddress, IpAddressClaim, IpPool};
use crate::api::{DEFAULT_METRIC, Kind, Meta, PoolRef, Reason, names};
use crate::bootstrap::Address;
use crate::facts::{Relation, Store};
use crate::net::Family;
use crate::reconcile::machine::outcome::NotReady;
use crate::reconcile::machine::scope::MachineScope;

/// One address that a NIC is to have.
#[derive(Clone, Debug, PartialEq)]
pub struct WantedAddress {
    nic: String,
    /// Its place among that NIC's addresses.
    number: usize,
    pool: PoolRef,
    is_default: bool,
    /// The cluster's, for a pool that it names. Any other has its metric in an annotation.
    metric: Option<i64>,
}

/// What was wanted, against what there is.
#[derive(Debug, Default)]
pub struct Allocation {
    pub addresses: Vec<Address>,
    pub missing: Vec<WantedAddress>,
    /// Claims that nothing wants, as after a change of zone.
    pub surplus: Vec<Arc<IpAddressClaim>>,
    /// Why the addresses are not complete.
    pub waiting: Option<NotReady>,
}

fn wanted(scope: &MachineScope) -> Vec<WantedAddress> {
    let Some(cluster) = &scope.infrastructure else { return Vec::new() };
    let (target, mut wants) = (scope.target(), Vec::new());
    let network = &target.spec.network;
    for nic in network.nics().iter() {
        let sources =
            Family::BOTH.into_iter().filter_map(|it| network.default_source(&cluster.spec, scope.zone_name(), it));
        let defaults = sources.filter(|(name, _)| *name == nic.name).filter_map(|(_, declared)| {
            let metric = declared.config.named_pool().map(|_| declared.config.metric.unwrap_or(DEFAULT_METRIC));
            Some((declared.reference(&cluster.metadata.name)?, true, metric))
        });
        let pools = defaults.chain(nic.ip_pool_ref.iter().map(|pool| (pool.clone(), false, None))).enumerate();
        wants.extend(pools.map(|(number, (pool, is_default, metric))| WantedAddress {
            nic: nic.name.clone(),
            number,
            pool,
            is_default,
            metric,
        }));
    }
    wants
}

/// The NIC in `<machine>-<NIC>-<NN>-inet`, or in CAPMOX 0.7's `<machine>-<NIC>-inet` and `-inet6`.
fn nic_of<'a>(claim: &'a str, machine: &str) -> Option<&'a str> {
    let rest = claim.strip_prefix(machine)?.strip_prefix('-')?;
    let rest = rest.strip_suffix("-inet").or_else(|| rest.strip_suffix("-inet6"))?;
    let is_counter = |text: &str| text.len() == 2 && text.bytes().all(|byte| byte.is_ascii_digit());
    Some(rest.rsplit_once('-').filter(|(_, counter)| is_counter(counter)).map_or(rest, |(nic, _)| nic))
}

/// The machine's claims, by name. A restore brings them back without an owner, and then their names tell.
pub fn claims(store: &Store, scope: &MachineScope) -> Vec<Arc<IpAddressClaim>> {
    let meta = &scope.machine.metadata;
    let is_owned = |claim: &&Arc<IpAddressClaim>| claim.metadata.owner_references.iter().any(|it| it.uid == meta.uid);
    let mut claims: Vec<_> = store.linked(Relation::Owner, &meta.key()).filter(is_owned).cloned().collect();
    let names = wanted(scope).into_iter().flat_map(|want| {
        [want.name(meta), format!("{}-{}-inet", meta.name, want.nic), format!("{}-{}-inet6", meta.name, want.nic)]
    });
    let named = names.filter_map(|name| store.get::<IpAddressClaim>(&meta.sibling(&name)));
    claims.extend(named.filter(|claim| claim.metadata.owner_references.is_empty()).cloned());
    claims.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
    claims.dedup_by(|a, b| a.metadata.name == b.metadata.name);
    claims
}

pub fn allocation(store: &Store, scope: &MachineScope) -> Allocation {
    let mut claims = claims(store, scope);
    claims.retain(|claim| !claim.metadata.is_deleting());
    match_claims(store, scope, claims)
}

fn match_claims(store: &Store, scope: &MachineScope, claims: Vec<Arc<IpAddressClaim>>) -> Allocation {
    let meta = &scope.machine.metadata;
    let mut allocation = Allocation { surplus: claims, ..Allocation::default() };
    for want in wanted(scope) {
        let serves = |claim: &Arc<IpAddressClaim>| {
            nic_of(&claim.metadata.name, &meta.name) == Some(&want.nic)
                && claim.spec.pool_ref.names_same_pool(&want.pool)
        };
        let claim = allocation.surplus.iter().position(serves).map(|index| allocation.surplus.remove(index));
        match claim.as_ref().and_then(|claim| address_of(store, claim, &want.nic, want.is_default)) {
            Some(address) => allocation.addresses.push(Address { metric: want.metric.or(address.metric), ..address }),
            None => allocation.waiting = allocation.waiting.or_else(|| Some(want.wait(store, meta, claim.is_some()))),
        }
        allocation.missing.extend(claim.is_none().then_some(want));
    }
    allocation
}

/// Every address that the machine holds. Its spec may have changed, or a claim been deleted, since the guest was set up.
pub fn held(store: &Store, scope: &MachineScope) -> Vec<Address> {
    let Allocation { addresses, surplus, .. } = match_claims(store, scope, claims(store, scope));
    let name = &scope.machine.metadata.name;
    let more = surplus.iter().filter_map(|claim| {
        let was_default = claim.metadata.annotation(names::CLAIM_IS_DEFAULT) == Some("true");
        address_of(store, claim, nic_of(&claim.metadata.name, name)?, was_default)
    });
    addresses.into_iter().chain(more).collect()
}

fn address_of(store: &Store, claim: &IpAddressClaim, nic: &str, is_default: bool) -> Option<Address> {
    let meta = &claim.metadata;
    let spec = &store.get::<IpAddress>(&meta.sibling(&claim.status.address_ref.name))?.spec;
    let pool = claim.spec.pool_ref.resolve(&meta.namespace).and_then(|(_, key)| store.get::<IpPool>(&key));
    Some(Address {
        nic: nic.into(),
        address: spec.address.parse().ok().filter(|_| spec.claim_ref.name == meta.name)?,
        prefix: spec.prefix.try_into().ok()?,
        gateway: spec.gateway.parse().ok(),
        metric: pool.and_then(|pool| pool.metric()),
        is_default,
    })
}

impl WantedAddress {
    fn name(&self, machine: &Meta) -> String {
        format!("{}-{}-{:02}-inet", machine.name, self.nic, self.number)
    }

    fn pool<'a>(&self, store: &'a Store, machine: &Meta) -> Option<&'a Arc<IpPool>> {
        store.get(&self.pool.resolve(&machine.namespace)?.1)
    }

    fn wait(&self, store: &Store, machine: &Meta, is_claimed: bool) -> NotReady {
        let (name, PoolRef { kind, name: pool, .. }) = (self.name(machine), &self.pool);
        let is_taken = !is_claimed && store.entry(Kind::IPAddressClaim, &machine.sibling(&name)).is_some();
        let message = match self.pool(store, machine) {
            _ if is_taken => format!("An older IPAddressClaim {name} has yet to go."),
            None if self.pool.resolve("").is_some() => format!("The {kind} {pool} does not exist. Create it."),
            Some(found) if found.is_exhausted() => format!("The {kind} {pool} has no free address. Enlarge it."),
            _ => format!("The IPAM provider has yet to give {} an address from the {kind} {pool}.", self.nic),
        };
        NotReady::working(Reason::WaitingForStaticIPAllocation, message)
    }

    pub fn claim(&self, store: &Store, scope: &MachineScope) -> Value {
        let meta = &scope.machine.metadata;
        let cluster = scope.cluster.as_ref().map(|cluster| &cluster.metadata.name);
        let zone = self.pool(store, meta).and_then(|pool| pool.metadata.label(names::ZONE_LABEL));
        crate::api::json::encode(&json!({
            "metadata": {
                "namespace": meta.namespace,
                "name": self.name(meta),
                "labels": {
                    names::CLUSTER_NAME: cluster,
                    names::ZONE_LABEL: zone,
                    names::WATCH_FILTER: meta.label(names::WATCH_FILTER),
                },
                "annotations": {
                    names::CLAIM_COUNTER: self.number.to_string(),
                    names::CLAIM_IS_DEFAULT: self.is_default.then_some("true"),
                },
                "finalizers": [names::ADDRESS_FINALIZER],
                "ownerReferences": [meta.as_controller(Kind::ProxmoxMachine)],
            },
            "spec": {"clusterName": cluster, "poolRef": self.pool},
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claims_name_gives_its_nic_in_both_of_capmoxs_schemes() {
        for name in ["web-net1-00-inet", "web-net1-inet", "web-net1-inet6"] {
            assert_eq!(nic_of(name, "web"), Some("net1"), "{name}");
        }
        assert_eq!(nic_of("web-2-net1-inet", "web"), Some("2-net1"), "another machine's claim fits no NIC");
        assert_eq!(nic_of("website-net1-inet", "web"), None);
    }
}
