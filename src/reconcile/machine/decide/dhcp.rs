//! Which NICs use DHCP, and what is believed of the addresses that a guest reports for them.

use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::api::{DEFAULT_METRIC, NicStatus};
use crate::bootstrap::{Address, Dhcp};
use crate::net::{Family, Span};
use crate::proxmox::GuestAddress;
use crate::reconcile::machine::scope::MachineScope;

/// Above any route of the default NIC's, so that a second NIC's lease does not take the default route.
const SECONDARY_METRIC: i64 = 2000;

/// What a new guest is told to ask for.
pub fn wanted(scope: &MachineScope) -> Vec<Dhcp> {
    let (target, cluster, zone) = (scope.target(), scope.infrastructure.as_ref().map(|it| &it.spec), scope.zone_name());
    let network = &target.spec.network;
    let dhcp = |(nic, family): (&str, Family)| {
        let metric = match network.default_nic(family).unwrap_or(network.main_nic()) == nic {
            true => cluster.and_then(|it| it.default_config(zone, family)?.config.metric).unwrap_or(DEFAULT_METRIC),
            false => SECONDARY_METRIC + network.devices.iter().position(|it| it.name == nic).unwrap_or(0) as i64,
        };
        Dhcp { nic: nic.into(), family, metric }
    };
    network.dhcp_nics(cluster, zone).into_iter().map(dhcp).collect()
}

/// The NICs and families whose address only the guest knows. Its cluster may have gone to or from DHCP since it was built.
pub fn in_use(scope: &MachineScope, held: &[Address], shown: &[NicStatus]) -> Vec<(String, Family)> {
    let is_static =
        |it: &Dhcp| held.iter().any(|own| own.is_default && own.nic == it.nic && Family::of(own.address) == it.family);
    let asked = wanted(scope).into_iter().filter(|it| !is_static(it)).map(|it| (it.nic, it.family));
    let mut all: Vec<_> =
        asked.chain(leases(shown).map(|(nic, address)| (nic.to_owned(), Family::of(address)))).collect();
    all.sort();
    all.dedup();
    all
}

/// An entry for each of those NICs, with the addresses that are shown already.
pub fn entries(in_use: &[(String, Family)], macs: BTreeMap<String, String>, shown: &[NicStatus]) -> Vec<NicStatus> {
    let entry = |(nic, mac): (String, String)| {
        let known = shown.iter().find(|it| it.mac_addr == mac).cloned().unwrap_or_default();
        NicStatus { network_name: Some(nic), mac_addr: mac, ..known }
    };
    macs.into_iter().filter(|(nic, _)| in_use.iter().any(|it| it.0 == *nic)).map(entry).collect()
}

/// Each address that is shown, with its NIC.
pub fn leases(shown: &[NicStatus]) -> impl Iterator<Item = (&str, IpAddr)> {
    shown
        .iter()
        .flat_map(|nic| nic.ip_addrs.iter().filter_map(|it| Some((nic.network_name.as_deref()?, it.parse().ok()?))))
}

/// Whether every NIC has its address in every family.
pub fn is_complete(in_use: &[(String, Family)], shown: &[NicStatus]) -> bool {
    in_use.iter().all(|(nic, family)| leases(shown).any(|it| it.0 == nic && Family::of(it.1) == *family))
}

/// Takes one address for each NIC and family out of a guest's report, and none of those that are `known` to be no lease.
/// Where the report has none, the last one stays.
pub fn update(shown: &mut [NicStatus], in_use: &[(String, Family)], reported: &[GuestAddress], known: &[IpAddr]) {
    for nic in shown {
        let families = in_use.iter().filter(|it| Some(&it.0) == nic.network_name.as_ref()).map(|it| it.1);
        let lease = |family: Family| {
            let last = leases(std::slice::from_ref(&*nic)).map(|it| it.1).find(|it| Family::of(*it) == family);
            let on_nic = reported.iter().filter(|it| it.mac.eq_ignore_ascii_case(&nic.mac_addr));
            let usable = on_nic.filter(|it| {
                Family::of(it.address) == family && is_unicast(it.address) && !known.contains(&it.address)
            });
            // kube-vip and other load balancers add theirs with the length of a single host.
            let is_lone = |it: &GuestAddress| family == Family::V4 && it.prefix == Some(family.bits());
            let best =
                usable.min_by_key(|it| (is_lone(it), Some(it.address) != last, it.prefix == Some(family.bits())));
            best.map(|it| it.address).or(last.filter(|it| !known.contains(it)))
        };
        nic.ip_addrs = families.filter_map(lease).map(|it| it.to_string()).collect();
    }
}

fn is_unicast(address: IpAddr) -> bool {
    let is_special = match address {
        IpAddr::V4(it) => it.is_link_local() || it.is_broadcast(),
        IpAddr::V6(it) => it.is_unicast_link_local() || it.to_ipv4_mapped().is_some(),
    };
    !is_special && Span::single(address).unusable().is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAC: &str = "BC:24:11:00:00:01";

    /// Each report is `address/prefix` on the NIC, or with a `!` on another interface. 10.0.0.9 is the endpoint.
    fn after(last: &[&str], report: &[&str]) -> Vec<String> {
        let reported = report.iter().map(|text| {
            let (address, prefix) = text.trim_start_matches('!').split_once('/').unwrap();
            let mac = if text.starts_with('!') { "0a:58:0a:f4:00:01".into() } else { MAC.to_lowercase() };
            GuestAddress { mac, address: address.parse().unwrap(), prefix: prefix.parse().ok() }
        });
        let ip_addrs = last.iter().map(|it| it.to_string()).collect();
        let mut shown =
            [NicStatus { network_name: Some("net0".into()), mac_addr: MAC.into(), ip_addrs, connected: None }];
        let in_use = [("net0".to_owned(), Family::V4)];
        update(&mut shown, &in_use, &reported.collect::<Vec<_>>(), &["10.0.0.9".parse().unwrap()]);
        shown[0].ip_addrs.clone()
    }

    #[test]
    fn only_the_lease_of_the_nic_is_believed() {
        let noise = ["!10.244.0.1/24", "127.0.0.1/8", "169.254.3.3/16", "224.0.0.1/4", "10.0.0.9/24", "2001:db8::5/64"];
        assert_eq!(after(&[], &noise), [""; 0]);
        assert_eq!(
            after(&[], &[&noise[..], &["10.0.0.200/32", "10.0.0.77/24", "10.0.0.78/24"]].concat()),
            ["10.0.0.77"]
        );
        assert_eq!(after(&[], &["10.0.0.77/32"]), ["10.0.0.77"], "some networks lease single addresses");
    }

    #[test]
    fn an_address_stays_until_another_takes_its_place() {
        assert_eq!(after(&["10.0.0.78"], &["10.0.0.77/24", "10.0.0.78/24"]), ["10.0.0.78"]);
        assert_eq!(after(&["10.0.0.78"], &[]), ["10.0.0.78"]);
        assert_eq!(after(&["10.0.0.78"], &["10.0.0.77/24"]), ["10.0.0.77"]);
    }
}
