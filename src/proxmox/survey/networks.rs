//! The IPv4 subnets, gateways and name servers that a new cluster could use. No rule needs them, so no poll reads them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use futures::future::join_all;
use tokio::time::timeout;

use super::NODE_PATIENCE;
use crate::facts::inventory::{BridgeKind, Inventory};
use crate::net::Span;
use crate::proxmox::Client;
use crate::proxmox::call::Call;
use crate::proxmox::wire::Row;

/// Each takes a call.
const MAX_VNETS: usize = 32;
/// A longer prefix is that of a link to one router, with no room for VMs.
const MAX_PREFIX: u8 = 29;

#[derive(Debug, Default)]
pub struct Networks {
    /// By bridge or vnet.
    pub subnets: BTreeMap<String, Subnet>,
    /// Those of the first node that has any which a VM could reach.
    pub dns_servers: Vec<Ipv4Addr>,
    /// Why something was not read.
    pub errors: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Subnet {
    pub span: Span,
    pub prefix: u8,
    pub gateway: Option<Ipv4Addr>,
}

impl Subnet {
    /// Of a node's interface, or of a vnet's subnet.
    fn of(row: &Row) -> Option<Self> {
        let cidr = row["cidr"].text();
        let (address, prefix) = cidr.split_once('/')?;
        let prefix = prefix.parse().ok().filter(|prefix| (1..=MAX_PREFIX).contains(prefix))?;
        let span = Span::subnet(address.parse::<Ipv4Addr>().ok()?.into(), prefix);
        let gateway = row["gateway"].text().parse::<Ipv4Addr>().ok().filter(|&it| span.contains(it.into()));
        Some(Self { span, prefix, gateway })
    }
}

impl Networks {
    /// A call that fails costs only its own facts.
    pub async fn read(client: &Client, inventory: &Inventory) -> Self {
        let mut networks = Self::default();
        let answering =
            || inventory.nodes.iter().filter_map(|(name, node)| Some((name.as_str(), node.bridges.as_ref()?)));
        let visits = answering().map(|(node, _)| async move {
            let client = client.new_lane();
            let interfaces = Call::get("network", &["nodes", node, "network"]).with("type", "any_bridge");
            let dns = Call::get("dns", &["nodes", node, "dns"]);
            tokio::join!(ask::<Vec<Row>>(&client, interfaces), ask::<Row>(&client, dns))
        });
        for (interfaces, dns) in join_all(visits.collect::<Vec<_>>()).await {
            for row in networks.or_empty(interfaces) {
                networks.add_subnet(&row["iface"].text(), &row);
            }
            if networks.dns_servers.is_empty() {
                networks.dns_servers = dns_servers(&networks.or_empty(dns));
            }
        }

        let vnets = answering().flat_map(|(_, bridges)| bridges).filter(|(_, kind)| **kind == BridgeKind::Vnet);
        let vnets: BTreeSet<&str> = vnets.map(|(name, _)| name.as_str()).collect();
        let reads = vnets.into_iter().take(MAX_VNETS).map(|vnet| async move {
            (vnet, ask::<Vec<Row>>(client, Call::get("subnets", &["cluster", "sdn", "vnets", vnet, "subnets"])).await)
        });
        for (vnet, subnets) in join_all(reads.collect::<Vec<_>>()).await {
            for row in networks.or_empty(subnets) {
                networks.add_subnet(vnet, &row);
            }
        }
        networks
    }

    fn or_empty<T: Default>(&mut self, answer: Result<T, String>) -> T {
        answer.unwrap_or_else(|error| {
            self.errors.insert(error);
            T::default()
        })
    }

    /// Keeps the first, or the first with a gateway.
    fn add_subnet(&mut self, bridge: &str, row: &Row) {
        let Some(subnet) = Subnet::of(row) else { return };
        let known = self.subnets.entry(bridge.into()).or_insert(subnet);
        if known.gateway.is_none() && subnet.gateway.is_some() {
            *known = subnet;
        }
    }
}

async fn ask<T: serde::de::DeserializeOwned>(client: &Client, call: Call) -> Result<T, String> {
    let operation = call.operation;
    match timeout(NODE_PATIENCE, client.ask(call)).await {
        Ok(answer) => answer.map_err(|error| format!("{operation}: {error}")),
        Err(_) => Err(format!("{operation}: no answer in time")),
    }
}

fn dns_servers(row: &Row) -> Vec<Ipv4Addr> {
    let servers = ["dns1", "dns2", "dns3"].into_iter().filter_map(|key| row[key].text().parse::<Ipv4Addr>().ok());
    // Tailscale's resolver answers only on the node itself.
    let tailscale = Ipv4Addr::new(100, 100, 100, 100);
    servers.filter(|it| !it.is_loopback() && !it.is_unspecified() && !it.is_link_local() && *it != tailscale).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn row(fields: Value) -> Row {
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn a_bridge_gets_the_subnet_that_has_a_gateway_in_it() {
        let mut networks = Networks::default();
        for (bridge, cidr, gateway) in [
            ("vmbr0", "10.9.0.2/16", ""),
            ("vmbr0", "10.1.0.3/24", "10.1.0.1"),
            ("vmbr0", "10.2.0.4/24", "10.2.0.1"),
            ("foreign", "10.3.0.2/24", "10.4.0.1"),
            ("link", "192.0.2.7/32", "192.0.2.1"),
            ("six", "2001:db8::2/16", "2001:db8::1"),
            ("odd", "10.0.0.1/200", ""),
        ] {
            networks.add_subnet(bridge, &row(json!({"cidr": cidr, "gateway": gateway})));
        }
        let subnet = |cidr: &str, gateway| Subnet { span: cidr.parse().unwrap(), prefix: 24, gateway };
        let expected = [
            ("foreign".into(), subnet("10.3.0.0/24", None)),
            ("vmbr0".into(), subnet("10.1.0.0/24", Some(Ipv4Addr::new(10, 1, 0, 1)))),
        ];
        assert_eq!(networks.subnets, BTreeMap::from(expected));
    }

    #[test]
    fn a_resolver_on_the_node_itself_is_of_no_use_to_a_vm() {
        let settings = row(json!({"dns1": "127.0.0.53", "dns2": "2001:db8::53", "dns3": "10.1.0.53"}));
        assert_eq!(dns_servers(&settings), [Ipv4Addr::new(10, 1, 0, 53)]);
    }
}
