//! Which Proxmox the addresses of a cluster are on.

use std::collections::BTreeSet;

use crate::api::{DeclaredPool, ProxmoxCluster, Zone};
use crate::facts::{CredentialSource, Credentials, ProxmoxSet};
use crate::rules::{Review, access};

/// A cluster's addresses in one zone, or those that serve all of its zones.
#[derive(Clone, Copy)]
pub struct Side<'a>(pub &'a ProxmoxCluster, pub Option<&'a Zone>);

impl<'a> Side<'a> {
    pub fn of(cluster: &'a ProxmoxCluster, pool: &DeclaredPool<'a>) -> Side<'a> {
        Side(cluster, pool.zone.map(|(_, zone)| zone))
    }

    pub fn whole(cluster: &'a ProxmoxCluster) -> Side<'a> {
        Side(cluster, None)
    }

    pub fn sources(self) -> BTreeSet<CredentialSource> {
        let (namespace, spec) = (&self.0.metadata.namespace, &self.0.spec);
        match self.1 {
            Some(zone) => [CredentialSource::of_cluster(namespace, spec, Some(zone))].into(),
            None => CredentialSource::all_of_cluster(namespace, spec).into_iter().map(|(source, _)| source).collect(),
        }
    }
}

/// Credentials that the namespace may not use count as unknown.
pub fn proxmoxes<'a, 'r>(
    review: &'r Review<'a>,
    namespace: &'r str,
    mut sources: BTreeSet<CredentialSource>,
) -> ProxmoxSet<impl Fn(&CredentialSource) -> Credentials + use<'a, 'r>> {
    // One inventory for all is one Proxmox, and it is also that of the provider's own credentials.
    if sources.iter().any(|source| review.facts.remote.has_common_inventory(source)) {
        sources.insert(CredentialSource::Process);
    }
    ProxmoxSet::new(sources, move |source| match access::permit(source, namespace, review.store, review.policy) {
        Ok(()) => review.facts.remote.credentials(source),
        Err(_) => Credentials::Unknown,
    })
}

/// Whether two sides are certainly on one Proxmox, and so most likely on one network.
pub fn share_proxmox(review: &Review, ours: Side, theirs: Side) -> bool {
    let [ours, theirs] = [ours, theirs].map(|side| proxmoxes(review, &side.0.metadata.namespace, side.sources()));
    ours.intersects(&theirs)
}
