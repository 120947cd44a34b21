//! The input of the ISO, apart from the bootstrap Secret.

use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::api::{Endpoint, MachineSpec};
use crate::net::Family;

/// All that a guest is told about itself.
#[derive(Clone, Copy, Debug)]
pub struct InstanceData<'a> {
    pub hostname: &'a str,
    /// The VM's SMBIOS uuid. Templates build the kubelet's provider ID from it.
    pub uuid: &'a str,
    pub provider_id: &'a str,
    pub kubernetes_version: Option<&'a str>,
    pub region: Option<&'a str>,
    pub zone: Option<&'a str>,
    pub proxmox_node: &'a str,
    /// With the zone's overrides applied.
    pub spec: &'a MachineSpec,
    /// For the NICs that name none of their own.
    pub dns_servers: &'a [String],
    /// The MAC address of each NIC, by its name in Proxmox.
    pub macs: &'a BTreeMap<String, String>,
    pub addresses: &'a [Address],
    pub dhcp: &'a [Dhcp],
    pub control_plane: Option<&'a Endpoint>,
}

/// A family in which a NIC asks DHCP for its address.
#[derive(Clone, Debug, PartialEq)]
pub struct Dhcp {
    pub nic: String,
    pub family: Family,
    /// Of the routes that come with the lease.
    pub metric: i64,
}

/// An address that IPAM gave to a NIC.
#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub nic: String,
    pub address: IpAddr,
    pub prefix: u8,
    pub gateway: Option<IpAddr>,
    /// Of the default route through the gateway.
    pub metric: Option<i64>,
    /// Whether it comes from the zone's pool rather than from an `ipPoolRef`.
    pub is_default: bool,
}

impl InstanceData<'_> {
    /// The families in which the main NIC asks DHCP.
    pub(super) fn main_dhcp(&self) -> impl Iterator<Item = &Dhcp> {
        self.dhcp.iter().filter(|it| it.nic == self.spec.network.main_nic())
    }

    pub(super) fn node_addresses(&self) -> impl Iterator<Item = &Address> {
        node_addresses(self.addresses, self.main_dhcp().next().map(|it| it.nic.as_str()))
    }
}

/// The addresses by which the Node is known, IPv4 first. Each family's is from the zone's pool, or else the first of the
/// NIC that has the other's, or else of the first NIC. Other NICs lead to other networks. `leased` is the main NIC, if that
/// asks DHCP.
pub fn node_addresses<'a>(addresses: &'a [Address], leased: Option<&'a str>) -> impl Iterator<Item = &'a Address> {
    let default = addresses.iter().find(|own| own.is_default).map(|own| own.nic.as_str());
    let main = default.or(leased).or(addresses.first().map(|own| own.nic.as_str()));
    [true, false].into_iter().filter_map(move |is_ipv4| {
        let mut family = addresses.iter().filter(|own| own.address.is_ipv4() == is_ipv4);
        family.clone().find(|own| own.is_default).or_else(|| family.find(|own| Some(own.nic.as_str()) == main))
    })
}
