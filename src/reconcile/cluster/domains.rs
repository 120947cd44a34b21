//! The zones that are published as failure domains.

use crate::api::{FailureDomain, ProxmoxCluster};

/// Cluster API takes no more.
const MAX_DOMAINS: usize = 100;

pub fn failure_domains(cluster: &ProxmoxCluster) -> Vec<FailureDomain> {
    let domains = cluster.spec.failure_domains().take(MAX_DOMAINS);
    domains.map(|zone| FailureDomain { name: zone.zone.clone(), control_plane: zone.takes_control_plane() }).collect()
}
