//! The network as cloud-init's network-config version 2, which is netplan's format. Talos reads it too.

use serde_json::{Map, Value, json};

use super::network::{Interface, Network, Route, RoutingRule, Vrf};
use crate::net::Family;

/// A null stands for a key to leave out.
pub(super) fn config(network: &Network) -> Value {
    let links: Map<_, _> = network.links.iter().map(|link| (link.id.clone(), ethernet(link))).collect();
    let vrfs: Map<_, _> = network.vrfs.iter().map(|each| (each.name.clone(), vrf(each, &network.links))).collect();
    json!({"version": 2, "renderer": "networkd", "ethernets": links, "vrfs": (!vrfs.is_empty()).then_some(vrfs)})
}

fn ethernet(link: &Interface) -> Value {
    let [dhcp4, dhcp6] = Family::BOTH.map(|family| link.asks_dhcp(family));
    let overrides =
        link.dhcp.as_ref().map(|it| json!({"route-metric": it.metric, "use-dns": link.dns_servers.is_empty()}));
    json!({
        "match": {"macaddress": link.mac},
        "dhcp4": dhcp4,
        "dhcp6": dhcp6,
        // The default comes from the machine ID, which all clones of a careless template share.
        "dhcp-identifier": dhcp4.then_some("mac"),
        "dhcp4-overrides": overrides.as_ref().filter(|_| dhcp4),
        "dhcp6-overrides": overrides.as_ref().filter(|_| dhcp6),
        "accept-ra": link.has_static_ipv6().then_some(false),
        "mtu": link.mtu,
        "addresses": list(link.addresses.iter().map(|address| address.to_string().into())),
        "nameservers": (!link.dns_servers.is_empty()).then(|| json!({"addresses": link.dns_servers})),
        "routes": list(link.routes.iter().map(route)),
        "routing-policy": list(link.rules.iter().map(rule)),
    })
}

fn vrf(vrf: &Vrf, links: &[Interface]) -> Value {
    let members = links.iter().filter(|link| link.vrf.as_ref().is_some_and(|(name, _)| *name == vrf.name));
    json!({
        "table": vrf.table,
        // It never gets an address, so each boot would wait two minutes for it.
        "optional": true,
        "interfaces": list(members.map(|link| link.id.as_str().into())),
        "routes": list(vrf.routes.iter().map(route)),
        "routing-policy": list(vrf.rules.iter().map(rule)),
    })
}

fn route(route: &Route) -> Value {
    json!({
        "to": route.to.to_string(),
        "via": route.via,
        "scope": route.via.is_none().then_some("link"),
        "on-link": route.on_link.then_some(true),
        "metric": route.metric,
        "table": route.table,
    })
}

fn rule(rule: &RoutingRule) -> Value {
    json!({
        "from": rule.from.map(|from| from.to_string()),
        "to": rule.to.map(|to| to.to_string()),
        "table": rule.table,
        "priority": rule.priority,
    })
}

fn list(items: impl Iterator<Item = Value>) -> Option<Vec<Value>> {
    Some(items.collect::<Vec<_>>()).filter(|items| !items.is_empty())
}
