//! The files of a NoCloud drive, for each flavor of guest.

use serde_json::json;

use super::image::{self, Files};
use super::network::Network;
use super::{Data, Error, Flavor, InstanceData, ignition, netplan, yaml};
use crate::api::names::DEFAULT_ZONE;
use crate::net::Family;

/// The NoCloud ISO. It records the time, so equal input gives different bytes.
pub fn iso(guest: &InstanceData, data: &Data) -> Result<Vec<u8>, Error> {
    image::write(files(guest, data)?)
}

pub(super) fn files(guest: &InstanceData, data: &Data) -> Result<Files, Error> {
    let network = Network::of(guest)?;
    let (user_data, network_config) = match data.flavor() {
        Flavor::CloudInit => (data.bytes().to_vec(), json!({"network": netplan::config(&network)})),
        // Older releases of Talos do not look below a `network` key.
        Flavor::Talos => (data.bytes().to_vec(), netplan::config(&network)),
        Flavor::Ignition => (ignition::extend(data.bytes(), guest, &network)?, json!({"version": 1, "config": []})),
    };
    Ok(Files { user_data, meta_data: meta_data(guest, data.flavor()), network_config: yaml::write(&network_config) })
}

pub(super) fn meta_data(guest: &InstanceData, flavor: Flavor) -> String {
    let asked = guest.spec.metadata_settings.as_ref().is_some_and(|settings| settings.provider_id_injection);
    // Nothing else in the guest tells an ID that holds no uuid, and Talos has no templates to build one with.
    let needed = !guest.provider_id.ends_with(guest.uuid) || flavor == Flavor::Talos;
    // cloud-init renders a missing key as text that is no label value, and a kubelet given that does not start.
    let zone = guest.zone.or((flavor == Flavor::CloudInit).then_some(DEFAULT_ZONE));
    let node_ips: Vec<_> = guest.node_addresses().map(|own| own.address.to_string()).collect();
    // A lease is not known yet. Given the unspecified address, a kubelet takes its default one of that family.
    let node_ips = match guest.main_dhcp().map(|it| it.family).min() {
        Some(Family::V4) => "0.0.0.0".into(),
        Some(Family::V6) if node_ips.is_empty() => "::".into(),
        _ => node_ips.join(","),
    };
    yaml::write(&json!({
        "instance-id": guest.uuid,
        "local-hostname": guest.hostname,
        "hostname": guest.hostname,
        "provider-id": (asked || needed).then_some(guest.provider_id),
        "kubernetes-version": guest.kubernetes_version,
        "region": guest.region,
        "zone": zone,
        "proxmox_node": guest.proxmox_node,
        "control_plane_host": guest.control_plane.map(|it| &it.host),
        "control_plane_port": guest.control_plane.map(|it| it.port),
        "node_ips": Some(node_ips).filter(|list| !list.is_empty()),
    }))
}
