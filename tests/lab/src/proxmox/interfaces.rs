//! The network interfaces that a simulated guest reports.

use std::net::{Ipv4Addr, Ipv6Addr};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::vm::Vm;
use crate::json::{items, text};

/// The addresses that DHCP gives to `net<nic>` of a VM, from 100.64.0.0/10 and fd00:dc::/64.
pub fn lease(id: u32, nic: u8) -> (Ipv4Addr, Ipv6Addr) {
    let v4 = Ipv4Addr::new(100, 64, 0, 0).to_bits() + (id % (1 << 17)) * 32 + u32::from(nic);
    (v4.into(), Ipv6Addr::new(0xfd00, 0xdc, 0, 0, 0, (id >> 16) as u16, id as u16, nic.into()))
}

/// What the bootstrap data says about one NIC.
#[derive(Default)]
struct Link {
    mac: String,
    dhcp4: bool,
    dhcp6: bool,
    addresses: Vec<String>,
}

/// A guest whose ISO does not configure its network asks for leases on every NIC.
pub(super) fn report(id: u32, vm: &Vm) -> Value {
    let iso = vm.booted_with.as_ref().or(vm.earlier_iso.as_ref()).filter(|_| vm.guest.reads_iso);
    let links = iso.map(|iso| links(iso)).unwrap_or_default();
    let unconfigured = Link { dhcp4: links.is_empty(), dhcp6: links.is_empty(), ..Link::default() };
    let nics = vm.macs().map(|(slot, mac)| {
        let nic: u8 = slot.trim_start_matches("net").parse().unwrap_or_default();
        let link = links.iter().find(|link| link.mac.eq_ignore_ascii_case(mac)).unwrap_or(&unconfigured);
        let (v4, v6) = lease(id, nic);
        let mut addresses = link.addresses.clone();
        addresses.extend((link.dhcp4 && vm.guest.gets_leases).then(|| format!("{v4}/10")));
        addresses.extend((link.dhcp6 && vm.guest.gets_leases).then(|| format!("{v6}/128")));
        addresses.push(format!("fe80::be24:11ff:{:x}:{:x}/64", id as u16, nic));
        interface(&format!("ens{}", 18 + nic), &mac.to_lowercase(), &addresses)
    });
    let loopback = interface("lo", "00:00:00:00:00:00", &["127.0.0.1/8".into(), "::1/128".into()]);
    [loopback].into_iter().chain(nics).collect()
}

fn interface(name: &str, mac: &str, addresses: &[String]) -> Value {
    let addresses = addresses.iter().filter_map(|address| address.split_once('/')).map(|(address, prefix)| {
        let family = if address.contains(':') { "ipv6" } else { "ipv4" };
        json!({"ip-address": address, "ip-address-type": family, "prefix": prefix.parse::<u8>().ok()})
    });
    json!({"name": name, "hardware-address": mac, "ip-addresses": addresses.collect::<Value>()})
}

/// Files lie in an ISO as they are, padded with zeros, so they can be found without reading its directory.
fn links(iso: &[u8]) -> Vec<Link> {
    let files =
        iso.split(|byte| *byte == 0).filter(|file| file.len() > 30).filter_map(|file| str::from_utf8(file).ok());
    let documents = files.filter(|file| file.contains("ethernets") || file.contains("\"ignition\""));
    let parsed = documents.filter_map(|file| serde_saphyr::from_str::<Value>(file).ok());
    parsed.flat_map(|document| [from_netplan(&document), from_ignition(&document)]).flatten().collect()
}

fn from_netplan(document: &Value) -> Vec<Link> {
    let ethernets = document.get("network").unwrap_or(document)["ethernets"].as_object();
    let links = ethernets.into_iter().flatten().map(|(_, link)| Link {
        mac: text(&link["match"]["macaddress"]).into(),
        dhcp4: link["dhcp4"] == true,
        dhcp6: link["dhcp6"] == true,
        addresses: items(&link["addresses"]).iter().map(|address| text(address).into()).collect(),
    });
    links.collect()
}

/// Version 2 has a list of networkd units, and version 3 writes them as files.
fn from_ignition(document: &Value) -> Vec<Link> {
    let listed = items(&document["networkd"]["units"]).iter().map(|unit| text(&unit["contents"]).to_owned());
    let written = items(&document["storage"]["files"]).iter().filter_map(|file| {
        let encoded = text(&file["contents"]["source"]).split_once("base64,")?.1;
        String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()
    });
    let links = listed.chain(written).filter_map(|unit| {
        let values = |key| unit.lines().filter_map(move |line| line.strip_prefix(key)).map(String::from);
        let asks = |family| values("DHCP=").any(|value| ["yes", "true", family].contains(&value.as_str()));
        let (mac, addresses) = (values("MACAddress=").next()?, values("Address=").collect());
        Some(Link { mac, dhcp4: asks("ipv4"), dhcp6: asks("ipv6"), addresses })
    });
    links.collect()
}
