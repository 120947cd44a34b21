//! The guest's network, parsed and checked once. The renderers see typed values and names of a safe shape, so nothing a
//! user wrote can become syntax in their output.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::net::IpAddr;

use super::{Address, Error, InstanceData};
use crate::api;
use crate::net::route::{self, Prefix, RouteError};
use crate::net::{Family, Span};

const MAIN_TABLE: u32 = 254;

pub(super) struct Network {
    pub links: Vec<Interface>,
    pub vrfs: Vec<Vrf>,
}

pub(super) struct Interface {
    /// `eth0` and so on. The guest matches the link by its MAC, and keeps its own name for it.
    pub id: String,
    pub mac: String,
    pub mtu: Option<i32>,
    pub addresses: Vec<Prefix>,
    pub dhcp: Option<DhcpClient>,
    pub dns_servers: Vec<IpAddr>,
    pub routes: Vec<Route>,
    pub rules: Vec<RoutingRule>,
    /// The name and table of the VRF that it belongs to.
    pub vrf: Option<(String, u32)>,
}

pub(super) struct DhcpClient {
    pub ipv4: bool,
    pub ipv6: bool,
    /// netplan takes only one for both families.
    pub metric: u32,
}

pub(super) struct Vrf {
    pub name: String,
    pub table: u32,
    /// Empty unless it has no members.
    pub routes: Vec<Route>,
    pub rules: Vec<RoutingRule>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Route {
    pub to: Prefix,
    pub via: Option<IpAddr>,
    pub metric: Option<u32>,
    pub table: Option<u32>,
    /// The next hop is a neighbour, though it lies in none of the link's subnets.
    pub on_link: bool,
}

pub(super) struct RoutingRule {
    pub from: Option<Prefix>,
    pub to: Option<Prefix>,
    pub table: u32,
    pub priority: Option<u32>,
}

impl Network {
    pub fn of(guest: &InstanceData) -> Result<Network, Error> {
        let spec = &guest.spec.network;
        let nics = spec.nics();
        let vrfs = spec.vrfs.iter().map(|vrf| Vrf::of(vrf, &nics)).collect::<Result<Vec<_>, _>>()?;
        let mut links = Vec::new();
        for (position, nic) in nics.iter().enumerate() {
            let vrf = spec.vrfs.iter().position(|vrf| vrf.interfaces.contains(&nic.name)).map(|index| &vrfs[index]);
            links.push(Interface::of(guest, nic, position, vrf)?);
        }
        let mut network = Network { links, vrfs };
        network.move_vrf_routes_to_members(&nics, guest.addresses);
        network.add_default_routes(&nics, guest.addresses)?;
        network.links.iter_mut().for_each(Interface::complete_routes);
        Ok(network)
    }

    /// A route belongs to the device that it is written on, and a VRF's own device leads nowhere.
    fn move_vrf_routes_to_members(&mut self, nics: &[api::Nic], addresses: &[Address]) {
        for vrf in &mut self.vrfs {
            vrf.routes.retain(|route| {
                let hop = route.via.unwrap_or(route.to.address);
                let is_gateway_of =
                    |nic: &api::Nic| addresses.iter().any(|it| it.nic == nic.name && it.gateway == Some(hop));
                let is_member = |link: &Interface| link.vrf.as_ref().is_some_and(|(name, _)| *name == vrf.name);
                let members = self.links.iter_mut().zip(nics).filter(|(link, _)| is_member(link));
                // Of equals, the first.
                let best = members.min_by_key(|(link, nic)| {
                    Reverse((link.longest_match(hop), is_gateway_of(nic), link.has_address(Family::of(hop))))
                });
                let Some((link, _)) = best else { return true };
                let route = Route { table: None, ..*route };
                if !link.routes.iter().any(|own| own.via == route.via && own.slot(vrf.table) == route.slot(vrf.table)) {
                    link.routes.push(route);
                }
                false
            });
        }
    }

    /// One for each gateway. Of two with one metric the kernel would keep either, so the later gets the next free
    /// metric: routes that the user wrote come first, then the zone's pools, then further pools.
    fn add_default_routes(&mut self, nics: &[api::Nic], addresses: &[Address]) -> Result<(), Error> {
        let of_links = self.links.iter().flat_map(|link| link.routes.iter().map(|route| route.slot(link.table())));
        let of_vrfs = self.vrfs.iter().flat_map(|vrf| vrf.routes.iter().map(|route| route.slot(vrf.table)));
        let mut taken: HashSet<_> = of_links.chain(of_vrfs).collect();
        let mut served = HashSet::new();
        let (defaults, further): (Vec<_>, Vec<_>) = addresses.iter().partition(|address| address.is_default);
        for address in defaults.into_iter().chain(further) {
            let position = nics.iter().position(|nic| nic.name == address.nic);
            let link = &mut self.links[position.ok_or_else(|| Error::NoMac(address.nic.clone()))?];
            let Some(gateway) = address.gateway else { continue };
            let what = || format!("the pool of {}", address.address);
            let metric = number(address.metric).map_err(|problem| Error::Invalid { what: what(), problem })?;
            let to = Prefix::everything(Family::of(gateway));
            let mut route = Route { to, via: Some(gateway), metric, table: None, on_link: false };
            if link.routes.contains(&route) || !served.insert((&address.nic, gateway, metric)) {
                continue;
            }
            while !taken.insert(route.slot(link.table())) {
                let full = || Error::Invalid { what: what(), problem: "has no free metric above its own" };
                route.metric = Some(route.slot(link.table()).2.checked_add(1).ok_or_else(full)?);
            }
            link.routes.push(route);
        }
        Ok(())
    }
}

impl Interface {
    fn of(guest: &InstanceData, nic: &api::Nic, position: usize, vrf: Option<&Vrf>) -> Result<Interface, Error> {
        let mac = guest.macs.get(&nic.name).filter(|mac| is_mac(mac)).ok_or_else(|| Error::NoMac(nic.name.clone()))?;
        let servers = if nic.dns_servers.is_empty() { guest.dns_servers } else { &nic.dns_servers };
        let server = |text: &String| {
            text.parse()
                .map_err(|_| Error::Invalid { what: format!("the DNS server {text:?}"), problem: "is no IP address" })
        };
        let own = guest.addresses.iter().filter(|address| address.nic == nic.name);
        let owner = format!("NIC {:?}", nic.name);
        let dhcp = || guest.dhcp.iter().filter(|it| it.nic == nic.name);
        let asks = |family| dhcp().any(|it| it.family == family);
        let metric = number(dhcp().map(|it| it.metric).min());
        let metric = metric.map_err(|problem| Error::Invalid { what: format!("the metric of {owner}"), problem })?;
        Ok(Interface {
            dhcp: metric.map(|metric| DhcpClient { ipv4: asks(Family::V4), ipv6: asks(Family::V6), metric }),
            id: link_id(position),
            mac: mac.to_ascii_lowercase(),
            // On the Proxmox side 1 stands for the bridge's MTU, and the guest learns that from the device.
            mtu: nic.link_mtu.filter(|mtu| *mtu > 1),
            addresses: own.map(|own| Prefix { address: own.address, length: own.prefix }).collect(),
            dns_servers: servers.iter().map(server).collect::<Result<_, _>>()?,
            routes: read_all(&nic.routes, "routes", &owner, |route| Route::of(route, None))?,
            rules: read_all(&nic.routing_policy, "routingPolicy", &owner, |rule| RoutingRule::of(rule, None))?,
            vrf: vrf.map(|vrf| (vrf.name.clone(), vrf.table)),
        })
    }

    fn table(&self) -> u32 {
        self.vrf.as_ref().map_or(MAIN_TABLE, |(_, table)| *table)
    }

    fn has_address(&self, family: Family) -> bool {
        self.addresses.iter().any(|own| Family::of(own.address) == family)
    }

    /// The length of the narrowest prefix on this link that holds the address: a subnet, or a route with no next hop.
    fn longest_match(&self, address: IpAddr) -> Option<u8> {
        let direct = self.routes.iter().filter(|route| route.via.is_none()).map(|route| &route.to);
        let holds = |prefix: &&Prefix| Span::subnet(prefix.address, prefix.length).contains(address);
        self.addresses.iter().chain(direct).filter(holds).map(|prefix| prefix.length).max()
    }

    /// Whether it has its IPv6 address and default route, to which router advertisements would only add rivals.
    pub fn has_static_ipv6(&self) -> bool {
        let is_default = |route: &Route| {
            route.to == Prefix::everything(Family::V6) && route.table.is_none_or(|table| table == self.table())
        };
        self.has_address(Family::V6) && self.routes.iter().any(is_default) && !self.asks_dhcp(Family::V6)
    }

    pub fn asks_dhcp(&self, family: Family) -> bool {
        self.dhcp.as_ref().is_some_and(|it| if family == Family::V4 { it.ipv4 } else { it.ipv6 })
    }

    fn complete_routes(&mut self) {
        let subnets: Vec<Span> = self.addresses.iter().map(|own| Span::subnet(own.address, own.length)).collect();
        let is_near = |hop: IpAddr| {
            matches!(hop, IpAddr::V6(hop) if hop.is_unicast_link_local()) || subnets.iter().any(|net| net.contains(hop))
        };
        for route in &mut self.routes {
            route.on_link = route.via.is_some_and(|hop| !is_near(hop));
            // networkd would infer a member's table, but netplan would report a conflict in the main one.
            route.table = route.table.or(self.vrf.as_ref().map(|(_, table)| *table));
        }
    }
}

impl Vrf {
    fn of(vrf: &api::Vrf, nics: &[api::Nic]) -> Result<Vrf, Error> {
        let owner = format!("VRF {:?}", vrf.name);
        let invalid = |problem| Error::Invalid { what: owner.clone(), problem };
        if let Some(problem) = vrf.name_problem(nics.len()) {
            return Err(invalid(problem));
        }
        if !vrf.interfaces.iter().all(|member| nics.iter().any(|nic| nic.name == *member)) {
            return Err(invalid("lists a NIC that the machine lacks"));
        }
        let table = u32::try_from(vrf.table).map_err(|_| invalid(OUT_OF_RANGE))?;
        Ok(Vrf {
            name: vrf.name.clone(),
            table,
            routes: read_all(&vrf.routes, "routes", &owner, |route| Route::of(route, Some(table)))?,
            rules: read_all(&vrf.routing_policy, "routingPolicy", &owner, |rule| RoutingRule::of(rule, Some(table)))?,
        })
    }
}

impl Route {
    fn of(given: &api::Route, vrf_table: Option<u32>) -> Result<Route, &'static str> {
        let (to, via) = route::route(given.to.as_deref(), given.via.as_deref(), given.is6).map_err(describe)?;
        let table = vrf_table.or(number(given.table)?.filter(|table| *table != 0));
        Ok(Route { to: masked(to), via, metric: number(given.metric)?, table, on_link: false })
    }

    /// What the kernel tells routes apart by: table, destination and metric.
    fn slot(&self, usual_table: u32) -> (u32, Prefix, u32) {
        let usual_metric = if self.to.address.is_ipv4() { 0 } else { 1024 };
        (self.table.unwrap_or(usual_table), self.to, self.metric.filter(|metric| *metric != 0).unwrap_or(usual_metric))
    }
}

impl RoutingRule {
    fn of(given: &api::PolicyRule, vrf_table: Option<u32>) -> Result<RoutingRule, &'static str> {
        let [from, to] = route::policy(given.from.as_deref(), given.to.as_deref(), given.is6).map_err(describe)?;
        let table = vrf_table.or(number(given.table)?.filter(|table| *table != 0)).ok_or("has no table")?;
        Ok(RoutingRule { from: from.map(masked), to: to.map(masked), table, priority: number(given.priority)? })
    }
}

const OUT_OF_RANGE: &str = "has a number outside 0 to 4294967295";

fn number(given: Option<i64>) -> Result<Option<u32>, &'static str> {
    given.map(|number| u32::try_from(number).map_err(|_| OUT_OF_RANGE)).transpose()
}

fn describe(error: RouteError) -> &'static str {
    match error {
        RouteError::Malformed(_) => "holds text that is no address or CIDR",
        RouteError::MixedFamilies(_) => "mixes IPv4 and IPv6",
        RouteError::NoDestination => "has no destination",
        RouteError::NoFamily => "does not tell its family: set is6",
    }
}

fn read_all<Given, Read>(
    list: &[Given],
    field: &str,
    owner: &str,
    read: impl Fn(&Given) -> Result<Read, &'static str>,
) -> Result<Vec<Read>, Error> {
    let invalid = |index, problem| Error::Invalid { what: format!("{field}[{index}] of {owner}"), problem };
    list.iter().enumerate().map(|(index, given)| read(given).map_err(|problem| invalid(index, problem))).collect()
}

/// The kernel refuses a destination with host bits.
fn masked(prefix: Prefix) -> Prefix {
    Prefix { address: Span::subnet(prefix.address, prefix.length).first_address(), ..prefix }
}

fn link_id(position: usize) -> String {
    format!("eth{position}")
}

pub fn is_mac(text: &str) -> bool {
    text.len() == 17 && text.split(':').all(|pair| pair.len() == 2 && pair.bytes().all(|byte| byte.is_ascii_hexdigit()))
}
