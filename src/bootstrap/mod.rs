//! What a guest boots from: the NoCloud files for cloud-init, Talos or Ignition, and the ISO that carries them.

mod data;
mod ignition;
mod image;
mod netplan;
mod network;
mod networkd;
#[cfg(test)]
mod tests;
mod yaml;

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde_json::json;

pub use data::{Data, Flavor};
pub use network::is_mac;

use crate::api::MachineSpec;
use crate::api::names::DEFAULT_ZONE;
use network::Network;

/// All that a guest is told about itself.
#[derive(Clone, Copy, Debug)]
pub struct Guest<'a> {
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

/// Fit for a condition. Bootstrap data holds join secrets, so no variant carries any of it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("the bootstrap Secret's value is empty")]
    Empty,
    #[error("the bootstrap Secret's format is not cloud-config, ignition or talos")]
    UnknownFormat,
    #[error("the bootstrap Secret's format is ignition, but its value is not JSON (line {line}, column {column})")]
    IgnitionSyntax { line: usize, column: usize },
    #[error("the Ignition config's ignition.version is neither 2.x nor 3.x")]
    IgnitionVersion,
    #[error("the Ignition config's {0}.{1} is not a list")]
    IgnitionShape(&'static str, &'static str),
    #[error("the VM has no NIC {0:?} with a MAC address: add it to the template, or list it in network.networkDevices")]
    NoMac(String),
    #[error("{what} {problem}")]
    Invalid { what: String, problem: &'static str },
    #[error("the ISO could not be written")]
    Image,
}

/// The NoCloud ISO. It records the time, so equal input gives different bytes.
pub fn iso(guest: &Guest, data: &Data) -> Result<Vec<u8>, Error> {
    image::write(files(guest, data)?)
}

#[derive(Debug, PartialEq)]
struct Files {
    user_data: Vec<u8>,
    meta_data: String,
    network_config: String,
}

fn files(guest: &Guest, data: &Data) -> Result<Files, Error> {
    let network = Network::of(guest)?;
    let (user_data, network_config) = match data.flavor() {
        Flavor::CloudInit => (data.bytes().to_vec(), json!({"network": netplan::config(&network)})),
        // Older releases of Talos do not look below a `network` key.
        Flavor::Talos => (data.bytes().to_vec(), netplan::config(&network)),
        Flavor::Ignition => (ignition::extend(data.bytes(), guest, &network)?, json!({"version": 1, "config": []})),
    };
    Ok(Files { user_data, meta_data: meta_data(guest, data.flavor()), network_config: yaml::write(&network_config) })
}

fn meta_data(guest: &Guest, flavor: Flavor) -> String {
    let asked = guest.spec.metadata_settings.as_ref().is_some_and(|settings| settings.provider_id_injection);
    // Nothing else in the guest tells an ID that holds no uuid, and Talos has no templates to build one with.
    let needed = !guest.provider_id.ends_with(guest.uuid) || flavor == Flavor::Talos;
    // cloud-init renders a missing key as text that is no label value, and a kubelet given that does not start.
    let zone = guest.zone.or((flavor == Flavor::CloudInit).then_some(DEFAULT_ZONE));
    let node_ips: Vec<_> = node_addresses(guest.addresses).map(|own| own.address.to_string()).collect();
    let node_ips = node_ips.join(",");
    yaml::write(&json!({
        "instance-id": guest.uuid,
        "local-hostname": guest.hostname,
        "hostname": guest.hostname,
        "provider-id": (asked || needed).then_some(guest.provider_id),
        "kubernetes-version": guest.kubernetes_version,
        "region": guest.region,
        "zone": zone,
        "proxmox_node": guest.proxmox_node,
        "node_ips": Some(node_ips).filter(|list| !list.is_empty()),
    }))
}
