//! The input of the ISO, apart from the bootstrap Secret.

use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::api::MachineSpec;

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

/// The addresses by which the Node is known, IPv4 first. Each family's is from the zone's pool, or else the first of the
/// NIC that has the other's, or else of the first NIC. Other NICs lead to other networks.
pub fn node_addresses(addresses: &[Address]) -> impl Iterator<Item = &Address> {
    let main = addresses.iter().find(|own| own.is_default).or(addresses.first()).map(|own| &own.nic);
    [true, false].into_iter().filter_map(move |is_ipv4| {
        let mut family = addresses.iter().filter(|own| own.address.is_ipv4() == is_ipv4);
        family.clone().find(|own| own.is_default).or_else(|| family.find(|own| Some(&own.nic) == main))
    })
}
