//! Hypervisors.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Node {
    pub status: NodeStatus,
    /// In Proxmox HA's maintenance mode. The status stays online.
    pub maintenance: bool,
    /// `None`, like the memory, when offline or without `Sys.Audit` on the node.
    pub cpus: Option<u32>,
    #[serde(rename = "memoryMiB")]
    pub memory_mib: Option<u64>,
    /// Those that are known: the cluster address, and the addresses of its bridges.
    pub addresses: BTreeSet<IpAddr>,
    /// SHA-256 of its API certificate.
    pub fingerprint: Option<String>,
    /// `None` if the node did not answer.
    pub bridges: Option<BTreeMap<String, BridgeKind>>,
    /// Of those bridges and vnets that state any.
    pub bridge_settings: BTreeMap<String, BridgeSettings>,
    /// The node's own addresses on those bridges that have any, each as `address/prefix`.
    pub bridge_addresses: BTreeMap<String, Vec<String>>,
    /// Those that are enabled here and do not answer. Empty while the node is offline.
    pub inactive_storages: BTreeSet<String>,
    /// Configured memory of the visible VMs and containers here, stopped ones too.
    #[serde(skip)]
    pub committed_mib: u64,
    #[serde(skip)]
    pub committed_cpus: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NodeStatus {
    Online,
    Offline,
    #[default]
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BridgeKind {
    Bridge,
    Vnet,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BridgeSettings {
    /// None if it is not configured. The bridge may then have the MTU of its ports.
    pub mtu: Option<u32>,
    /// Of a vnet only. A plain bridge carries a VLAN either way.
    pub vlan_aware: Option<bool>,
}

/// What a node really uses, as opposed to what its guests are configured with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Load {
    #[serde(rename = "memoryMiB")]
    pub memory_mib: u64,
    /// From 0 to 1.
    pub cpu: f64,
}

impl Node {
    pub fn is_online(&self) -> bool {
        self.status == NodeStatus::Online
    }

    /// The memory that guests may be given in all. `adjustment` is `schedulerHints.memoryAdjustment`, in percent.
    pub fn allocatable_mib(&self, adjustment: u64) -> Option<u64> {
        let total = self.memory_mib?;
        Some(if adjustment == 0 { total } else { total.saturating_mul(adjustment) / 100 })
    }

    /// What is left of that. An `adjustment` of 0 turns the accounting off, as it does in CAPMOX.
    pub fn free_mib(&self, adjustment: u64) -> Option<u64> {
        let committed = if adjustment == 0 { 0 } else { self.committed_mib };
        Some(self.allocatable_mib(adjustment)?.saturating_sub(committed))
    }
}
