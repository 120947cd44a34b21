//! The node has the VM's bridges, and they carry what its NICs ask for.

use std::fmt;

use super::{Filter, ZoneFacts, unless_snapshot};
use crate::api::{FIRST_NIC, MachineSpec, NicModel, given};
use crate::facts::inventory::{Hardware, Node};
use crate::scheduler::{Candidate, Cause, Field, Permanence, Request, Unfit};

/// The slots that Proxmox has.
const MAX_NICS: usize = 32;

/// `nic` is the place in `networkDevices`. A NIC that is kept from the template has none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NetworkUnfit<'a> {
    /// It is not known where the VM will go, but no online node has the bridge.
    BridgeNowhere {
        bridge: &'a str,
        nic: Option<usize>,
        permanence: Permanence,
    },
    BridgeAbsent {
        bridge: &'a str,
        nic: Option<usize>,
        permanence: Permanence,
    },
    MtuTooHigh {
        bridge: &'a str,
        nic: usize,
        mtu: u32,
        limit: u32,
    },
    NotVlanAware {
        bridge: &'a str,
        nic: usize,
        vlan: i32,
    },
}

pub(super) struct NetworkFilter;

impl Filter for NetworkFilter {
    fn check_zone<'a>(&self, request: &Request<'a>, zone_facts: &ZoneFacts<'_, 'a>, unfit: &mut Vec<Unfit<'a>>) {
        let inventory = request.inventory;
        if !request.is_clone() || zone_facts.nodes.iter().any(|&node| inventory.nodes.contains_key(node)) {
            return;
        }
        let online = || inventory.nodes.iter().filter(|(_, node)| node.is_online()).map(|(name, _)| name);
        let permanence = Permanence::permanent_or(online().count() == inventory.nodes.len(), Permanence::Unknown);
        let hardware = if let [only] = zone_facts.sources { only.hardware() } else { None };
        for (bridge, nic) in bridges(request, hardware) {
            if online().next().is_some()
                && online().all(|node| inventory.bridge(node, bridge, request.on_doubt).is_absent())
            {
                unfit.push(Unfit::Network(NetworkUnfit::BridgeNowhere { bridge, nic, permanence }));
            }
        }
    }

    fn check_node<'a>(&self, request: &Request<'a>, at: &Candidate<'a>, node: &'a Node, unfit: &mut Vec<Unfit<'a>>) {
        for (bridge, nic) in bridges(request, at.hardware) {
            if request.inventory.bridge(at.name, bridge, request.on_doubt).is_absent() {
                let is_the_templates = nic.is_none() && request.vm().is_none();
                let permanence = if is_the_templates { unless_snapshot(request) } else { Permanence::Permanent };
                unfit.push(Unfit::Network(NetworkUnfit::BridgeAbsent { bridge, nic, permanence }));
            }
        }
        for (nic, device) in request.spec().network.devices.iter().enumerate().take(MAX_NICS) {
            let Some((bridge, settings)) =
                given(&device.bridge).and_then(|it| Some((it, node.bridge_settings.get(it)?)))
            else {
                continue;
            };
            let mtu = device.mtu.filter(|_| device.model == NicModel::Virtio).and_then(|mtu| u32::try_from(mtu).ok());
            if let Some((mtu, limit)) = mtu.zip(settings.mtu).filter(|(mtu, limit)| mtu > limit) {
                unfit.push(Unfit::Network(NetworkUnfit::MtuTooHigh { bridge, nic, mtu, limit }));
            }
            if let Some(vlan) = device.vlan.filter(|_| settings.vlan_aware == Some(false)) {
                unfit.push(Unfit::Network(NetworkUnfit::NotVlanAware { bridge, nic, vlan }));
            }
        }
    }
}

/// The bridges of a VM that has been read; or else those of the spec, and of the NIC that it keeps from the template.
fn bridges<'a>(
    request: &Request<'a>,
    hardware: Option<&'a Hardware>,
) -> impl Iterator<Item = (&'a str, Option<usize>)> + use<'a> {
    let (network, is_read) = (&request.spec().network, request.vm().is_some());
    let listed = network.devices.iter().enumerate().take(if is_read { 0 } else { MAX_NICS });
    let present = hardware.into_iter().flat_map(|hardware| &hardware.nics);
    let kept = present.filter(move |(slot, _)| is_read || (*slot == FIRST_NIC && network.keeps_template_nic()));
    let all = listed.map(|(index, nic)| (&nic.bridge, Some(index))).chain(kept.map(|(_, nic)| (&nic.bridge, None)));
    all.filter_map(|(bridge, nic)| Some((given(bridge)?, nic)))
}

impl Cause for NetworkUnfit<'_> {
    fn field(&self, _: &MachineSpec) -> Field {
        match *self {
            Self::BridgeNowhere { nic, .. } | Self::BridgeAbsent { nic, .. } => nic.map_or(Field::Nics, Field::Bridge),
            Self::MtuTooHigh { nic, .. } => Field::Mtu(nic),
            Self::NotVlanAware { nic, .. } => Field::Vlan(nic),
        }
    }

    fn permanence(&self) -> Permanence {
        match *self {
            Self::BridgeNowhere { permanence, .. } | Self::BridgeAbsent { permanence, .. } => permanence,
            // Proxmox lists a node's network with the changes that have not been applied yet.
            Self::MtuTooHigh { .. } | Self::NotVlanAware { .. } => Permanence::Passing,
        }
    }

    fn subject(&self) -> &str {
        match self {
            Self::BridgeNowhere { bridge, .. }
            | Self::BridgeAbsent { bridge, .. }
            | Self::MtuTooHigh { bridge, .. }
            | Self::NotVlanAware { bridge, .. } => bridge,
        }
    }
}

impl fmt::Display for NetworkUnfit<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bridge = self.subject().escape_debug();
        match self {
            Self::BridgeNowhere { .. } => write!(f, "No node has the bridge {bridge}. Name another."),
            Self::BridgeAbsent { .. } => write!(f, "has no bridge {bridge}"),
            Self::MtuTooHigh { mtu, limit, .. } => write!(f, "{bridge} has an MTU of {limit}, and the NIC needs {mtu}"),
            Self::NotVlanAware { .. } => write!(f, "the vnet {bridge} is not VLAN-aware"),
        }
    }
}
