//! The IPAM pools that a ProxmoxCluster names in place of ranges of its own, and the endpoint that it claims from one.

use std::net::IpAddr;

use crate::api::foreign::{IpAddress, IpAddressClaim, IpPool};
use crate::api::{FieldPath, Key, ProxmoxCluster};
use crate::facts::Store;
use crate::net::AddressSet;

/// It bounds the work of one review.
const MAX_NAMED: usize = 32;

pub struct NamedPool<'a> {
    /// The first field that names it, below the spec.
    pub field: FieldPath,
    pub pool: &'a IpPool,
    pub allocatable: AddressSet,
}

impl<'a> NamedPool<'a> {
    pub fn all_of(cluster: &ProxmoxCluster, store: &'a Store) -> Vec<NamedPool<'a>> {
        let mut all: Vec<NamedPool> = Vec::new();
        for (field, reference) in cluster.spec.pool_refs().take(MAX_NAMED) {
            let pool = reference.resolve(&cluster.metadata.namespace).and_then(|(_, key)| store.get::<IpPool>(&key));
            let Some(pool) = pool.filter(|pool| !all.iter().any(|it| it.is(pool))) else { continue };
            all.extend(pool.allocatable().map(|allocatable| NamedPool { field, pool, allocatable }));
        }
        all
    }

    pub fn is(&self, pool: &IpPool) -> bool {
        std::ptr::eq(self.pool, pool)
    }
}

/// The name of the IPAddress that answers the claim for a cluster's endpoint. A move or a restore loses the claim's
/// status, and the address then has the claim's name.
pub fn endpoint_address_key(cluster: &ProxmoxCluster, store: &Store) -> Key {
    let claim = cluster.endpoint_claim();
    let named = store.get::<IpAddressClaim>(&claim).map(|it| it.status.address_ref.name.as_str());
    named.filter(|it| !it.is_empty()).map_or_else(|| claim.clone(), |name| claim.sibling(name))
}

/// The address that IPAM has given to that claim.
pub fn claimed_endpoint(cluster: &ProxmoxCluster, store: &Store) -> Option<IpAddr> {
    let address = store.get::<IpAddress>(&endpoint_address_key(cluster, store))?;
    address.spec.address.parse().ok().filter(|_| address.spec.claim_ref.name == cluster.endpoint_claim().name)
}
