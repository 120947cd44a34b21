//! The node is allowed, lies in the machine's failure domain, and takes new VMs.

use std::fmt;

use super::{Filter, ZoneFacts};
use crate::api::{MachineSpec, Reason};
use crate::facts::inventory::Node;
use crate::scheduler::{Candidate, Cause, Cordon, Field, Permanence, Request, Unfit};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NodeUnfit<'a> {
    /// The machine's list and its zone's have no node in common.
    NoneAllowed,
    /// The machine's `region` is not where its failure domain lies: in this region, or behind the cluster's own credentials.
    RegionConflict {
        zone: &'a str,
        region: Option<&'a str>,
    },
    Absent,
    Offline,
    HaMaintenance,
    Cordoned {
        maintenance: &'a str,
    },
}

pub(super) struct NodeFilter;

impl Filter for NodeFilter {
    fn check_zone<'a>(&self, request: &Request<'a>, _: &ZoneFacts<'_, 'a>, unfit: &mut Vec<Unfit<'a>>) {
        let target = request.target;
        if let Some(zone) = target.zone_name().filter(|_| target.leaves_domain && request.is_clone()) {
            unfit.push(Unfit::Node(NodeUnfit::RegionConflict { zone, region: target.conflicting_region() }));
        }
        if target.nodes.as_ref().is_some_and(Vec::is_empty) {
            unfit.push(Unfit::Node(NodeUnfit::NoneAllowed));
        }
    }

    fn check_node<'a>(&self, request: &Request<'a>, at: &Candidate<'a>, node: &'a Node, unfit: &mut Vec<Unfit<'a>>) {
        unfit.extend(why_closed(at.name, Some(node), request.cordon).map(Unfit::Node));
    }
}

/// Why a node takes no VM of any kind.
pub fn why_closed<'a>(name: &str, node: Option<&Node>, cordon: &'a Cordon) -> Option<NodeUnfit<'a>> {
    match node {
        None => Some(NodeUnfit::Absent),
        Some(node) if !node.is_online() => Some(NodeUnfit::Offline),
        Some(node) if node.maintenance => Some(NodeUnfit::HaMaintenance),
        Some(_) => cordon.closing(name).map(|maintenance| NodeUnfit::Cordoned { maintenance }),
    }
}

impl Cause for NodeUnfit<'_> {
    fn field(&self, _: &MachineSpec) -> Field {
        if matches!(self, Self::RegionConflict { .. }) { Field::Region } else { Field::AllowedNodes }
    }

    fn permanence(&self) -> Permanence {
        match self {
            Self::NoneAllowed | Self::RegionConflict { .. } | Self::Absent => Permanence::Permanent,
            Self::Offline | Self::HaMaintenance | Self::Cordoned { .. } => Permanence::Passing,
        }
    }

    fn reason(&self) -> Reason {
        if matches!(self, Self::RegionConflict { .. }) { Reason::ZoneRegionConflict } else { Reason::NoNodeFits }
    }

    fn is_waivable(&self) -> bool {
        false
    }
}

impl fmt::Display for NodeUnfit<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoneAllowed => {
                f.write_str("No node is both in allowedNodes and in the machine's zone. Widen one of them.")
            }
            Self::RegionConflict { zone, region: None } => write!(
                f,
                "The failure domain {} lies on the cluster's own Proxmox, and spec.region names another. Use a template without region.",
                zone.escape_debug()
            ),
            Self::RegionConflict { zone, region: Some(region) } => write!(
                f,
                "The failure domain {} lies in the region {}, and spec.region names another. Use a template without region.",
                zone.escape_debug(),
                region.escape_debug()
            ),
            Self::Absent => f.write_str("does not exist"),
            Self::Offline => f.write_str("is not online"),
            Self::HaMaintenance => f.write_str("is in HA maintenance mode"),
            Self::Cordoned { maintenance } => write!(f, "is closed by the ProxmoxMaintenance {maintenance}"),
        }
    }
}
