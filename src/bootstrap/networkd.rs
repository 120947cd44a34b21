//! The network as systemd-networkd units, for guests that boot with Ignition.

use std::fmt::{Display, Write};

use super::network::{Interface, Network, Route, RoutingRule};

/// Each unit's file name and content. The numbers sort them before the distribution's own, which ask for DHCP.
pub(super) fn units(network: &Network) -> Vec<(String, String)> {
    let numbered = network.links.iter().enumerate();
    let mut units: Vec<_> =
        numbered.map(|(index, each)| (format!("{index:02}-{}.network", each.id), link(each))).collect();
    for (index, vrf) in network.vrfs.iter().enumerate() {
        let mut device = Unit::default();
        device.section("NetDev").set("Name", [&vrf.name]).set("Kind", ["vrf"]);
        device.section("VRF").set("Table", [vrf.table]);
        units.push((format!("{index:02}-vrf{index}.netdev"), device.0));

        let mut unit = Unit::default();
        unit.section("Match").set("Name", [&vrf.name]);
        unit.section("Network").set("ConfigureWithoutCarrier", ["yes"]).routing(&vrf.routes, &vrf.rules);
        units.push((format!("{index:02}-vrf{index}.network"), unit.0));
    }
    units
}

fn link(link: &Interface) -> String {
    let mut unit = Unit::default();
    // A VLAN or bridge made later may take over the MAC, and must not take the addresses with it.
    unit.section("Match").set("MACAddress", [&link.mac]).set("Type", ["ether"]);
    if link.mtu.is_some() {
        unit.section("Link").set("MTUBytes", link.mtu);
    }
    let dhcp = match link.dhcp.as_ref().map(|it| (it.ipv4, it.ipv6)) {
        Some((true, true)) => "yes",
        Some((true, false)) => "ipv4",
        Some((false, _)) => "ipv6",
        None => "no",
    };
    unit.section("Network").set("DHCP", [dhcp]).set("IPv6AcceptRA", link.has_static_ipv6().then_some("no"));
    unit.set("Address", &link.addresses).set("DNS", &link.dns_servers);
    unit.set("VRF", link.vrf.as_ref().map(|(name, _)| name)).routing(&link.routes, &link.rules);
    let use_dns = [if link.dns_servers.is_empty() { "yes" } else { "no" }];
    if let Some(client) = link.dhcp.as_ref().filter(|it| it.ipv4) {
        unit.section("DHCPv4")
            .set("ClientIdentifier", ["mac"])
            .set("RouteMetric", [client.metric])
            .set("UseDNS", use_dns);
    }
    if let Some(client) = link.dhcp.as_ref().filter(|it| it.ipv6) {
        unit.section("DHCPv6").set("DUIDType", ["link-layer"]).set("UseDNS", use_dns);
        unit.section("IPv6AcceptRA").set("RouteMetric", [client.metric]);
    }
    unit.0
}

#[derive(Default)]
struct Unit(String);

impl Unit {
    fn section(&mut self, name: &str) -> &mut Unit {
        let gap = if self.0.is_empty() { "" } else { "\n" };
        _ = writeln!(self.0, "{gap}[{name}]");
        self
    }

    /// One line for each value.
    fn set(&mut self, key: &str, values: impl IntoIterator<Item: Display>) -> &mut Unit {
        values.into_iter().for_each(|value| _ = writeln!(self.0, "{key}={value}"));
        self
    }

    fn routing(&mut self, routes: &[Route], rules: &[RoutingRule]) {
        for route in routes {
            self.section("Route").set("Destination", [route.to]).set("Gateway", route.via);
            self.set("GatewayOnLink", route.on_link.then_some("yes"))
                .set("Metric", route.metric)
                .set("Table", route.table);
        }
        for rule in rules {
            self.section("RoutingPolicyRule").set("From", rule.from).set("To", rule.to);
            self.set("Table", [rule.table]).set("Priority", rule.priority);
        }
    }
}
