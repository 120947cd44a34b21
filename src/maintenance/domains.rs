//! Which failure domains take control plane machines.
//!
//! A control plane provider knows nothing of health: it puts a replacement back into a dead or closed zone, unless that
//! zone loses its `controlPlane` flag. Losing it rolls nothing out.

use std::sync::Arc;

use crate::api::{ClusterSpec, FailureDomain, Zone};
use crate::facts::inventory::Inventory;
use crate::scheduler::{Cordon, why_closed};

/// How a zone's Proxmox is doing.
#[derive(Clone)]
pub enum ProxmoxHealth {
    Answers(Arc<Inventory>),
    /// It has not answered, but not for long. The zone stays as it was, so a restart does not bring a lost one back.
    InDoubt,
    Lost,
}

pub fn failure_domains(
    cluster: &ClusterSpec,
    published: &[FailureDomain],
    observe: &dyn Fn(&Zone) -> (ProxmoxHealth, Cordon),
) -> Vec<FailureDomain> {
    let is_open = |zone: &Zone| match observe(zone) {
        (ProxmoxHealth::Answers(inventory), cordon) => !is_closed(cluster, zone, Some(&inventory), &cordon),
        (ProxmoxHealth::InDoubt, cordon) => {
            let was_open = published.iter().all(|domain| domain.name != zone.zone || domain.control_plane);
            was_open && !is_closed(cluster, zone, None, &cordon)
        }
        (ProxmoxHealth::Lost, _) => false,
    };
    let zones: Vec<_> =
        cluster.failure_domains().map(|zone| (zone, zone.takes_control_plane() && is_open(zone))).collect();
    // With none on offer, new machines would get no failure domain at all, and never spread once the zones are back.
    let any_open = zones.iter().any(|(_, open)| *open);
    let domain = |(zone, open): (&Zone, bool)| FailureDomain {
        name: zone.zone.clone(),
        control_plane: if any_open { open } else { zone.takes_control_plane() },
    };
    zones.into_iter().map(domain).collect()
}

/// Whether none of a zone's nodes takes a new VM.
pub(super) fn is_closed(cluster: &ClusterSpec, zone: &Zone, inventory: Option<&Inventory>, cordon: &Cordon) -> bool {
    let is_shut = |name: &String| match inventory {
        Some(inventory) => why_closed(name, inventory.nodes.get(name), cordon).is_some(),
        None => cordon.closing(name).is_some(),
    };
    let listed = if zone.nodes.is_empty() { &cluster.allowed_nodes } else { &zone.nodes };
    match inventory {
        Some(inventory) if inventory.quorate == Some(false) => true,
        _ if !listed.is_empty() => listed.iter().all(is_shut),
        Some(inventory) => inventory.nodes.keys().all(is_shut),
        None => cordon.0.iter().any(|(_, maintenance)| maintenance.nodes.is_empty()),
    }
}
