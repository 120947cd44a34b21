//! Whether IPAM can serve each of a cluster's pools, and whether a guest can use what it hands out.

use std::net::IpAddr;

use super::text::quoted;
use super::{Level, Reporter, Review, Rule, Scope};
use crate::api::{ClusterSpec, DeclaredPool, FieldPath};
use crate::net::{Family, Pool, Span, SpanError};

pub const RULES: &[Rule] = &[
    SOURCE_CONFLICT,
    ADDRESS_INVALID,
    FAMILY_MISMATCH,
    PREFIX_INVALID,
    OUTSIDE_SUBNET,
    GATEWAY_INVALID,
    GATEWAY_UNREACHABLE,
    EMPTY,
];

struct AddressEntry<'a> {
    pool: &'a DeclaredPool<'a>,
    index: usize,
    text: &'a str,
    span: Result<Span, SpanError>,
}

impl AddressEntry<'_> {
    fn field(&self) -> FieldPath {
        self.pool.addresses_field().index(self.index)
    }
}

fn entries<'a>(review: &'a Review) -> impl Iterator<Item = AddressEntry<'a>> {
    review.pools().iter().flat_map(|(pool, read)| {
        let entries = pool.config.addresses.iter().zip(&read.entries).enumerate();
        entries.map(|(index, (text, span))| AddressEntry { pool, index, text, span: *span })
    })
}

const SOURCE_CONFLICT: Rule = Rule {
    name: "address-source-conflict",
    level: Level::Deny,
    scope: Scope::Object,
    summary: "More than one of `addresses`, `poolRef` and `dhcp` is set for a family.",
    about: "Machines take their address from one of them. A `prefix` or `gateway` without `addresses` has no effect, and \
            is a warning.",
    bad: "
kind: ProxmoxCluster
spec:
  ipv4Config: {addresses: [10.0.0.20-10.0.0.60], prefix: 24, gateway: 10.0.0.1, dhcp: true}",
    good: "
kind: ProxmoxCluster
spec:
  ipv4Config: {dhcp: true}",
    check: source_conflict,
};

fn source_conflict(review: &Review, report: &mut Reporter) {
    for declared in review.cluster().into_iter().flat_map(ClusterSpec::ip_configs) {
        let config = declared.config;
        let sources = [
            ("addresses", !config.addresses.is_empty()),
            ("poolRef", config.pool_ref.is_some()),
            ("dhcp", config.dhcp),
        ];
        let mut given = sources.into_iter().filter(|it| it.1).map(|it| it.0);
        match (given.next(), given.next()) {
            (Some(first), Some(second)) => {
                let range = if first == "addresses" { "addresses, prefix and gateway" } else { first };
                report
                    .fault(
                        declared.field().child(second),
                        first,
                        format!("machines cannot take their address both from {first} and from {second}"),
                    )
                    .hint(format!("remove {range}, or remove {second}"));
            }
            (Some(source), None) if !config.is_range() => {
                for (name, _) in [("prefix", config.prefix != 0), ("gateway", !config.gateway.is_empty())]
                    .into_iter()
                    .filter(|it| it.1)
                {
                    let message = format!("{name} has no effect, since it comes with the address from {source}");
                    report.fault(declared.field().child(name), name, message).hint("remove it").warn_if(true);
                }
            }
            _ => {}
        }
    }
}

const ADDRESS_INVALID: Rule = Rule {
    name: "pool-address-invalid",
    level: Level::Deny,
    scope: Scope::Object,
    summary: "An entry is no address, range or CIDR; runs backwards; or is loopback, multicast or unspecified.",
    about: "A range has two full addresses and no spaces. IPAM refuses a pool with any other entry, and the cluster would \
            never be provisioned.",
    bad: "
kind: ProxmoxCluster
spec:
  ipv4Config: {addresses: [10.0.0.20-60], prefix: 24, gateway: 10.0.0.1}",
    good: "
kind: ProxmoxCluster
spec:
  ipv4Config: {addresses: [10.0.0.20-10.0.0.60], prefix: 24, gateway: 10.0.0.1}",
    check: address_invalid,
};

fn address_invalid(review: &Review, report: &mut Reporter) {
    for entry in entries(review) {
        let (problem, hint) = match entry.span.map(|span| span.unusable()) {
            Ok(None) => continue,
            Ok(Some(what)) => (format!("includes {what}"), "use addresses of the machines' own network".to_owned()),
            Err(error) => (error.to_string(), advice_on(entry.text, entry.pool.family, entry.pool.config.prefix)),
        };
        report.fault(entry.field(), entry.text, format!("{} {problem}", quoted(entry.text))).hint(hint);
    }
}

/// A repair is offered only if it would pass.
fn advice_on(entry: &str, family: Family, prefix: i32) -> String {
    let is_in_one_subnet = |span: Span| {
        family.prefix(prefix).is_none_or(|prefix| Span::subnet(span.first_address(), prefix).covers(&span))
    };
    match (repaired(entry).filter(|span| span.family == family && span.unusable().is_none()), family) {
        (Some(span), _) if is_in_one_subnet(span) => format!("write {span}"),
        (Some(_), _) => format!("correct the mistyped end: both must lie in one /{prefix} subnet, the lower one first"),
        _ if entry.contains(',') => "give each address or range a list item of its own".to_owned(),
        (None, Family::V4) => "write it like 10.0.0.5, 10.0.0.10-10.0.0.50 or 10.0.0.64/27".to_owned(),
        (None, Family::V6) => "write it like 2001:db8::5, 2001:db8::10-2001:db8::50 or 2001:db8::/64".to_owned(),
    }
}

/// What was probably meant by an entry with spaces, a pasted dash, a short end, its ends swapped, or a range's prefix.
fn repaired(entry: &str) -> Option<Span> {
    let entry: String = entry.replace(['\u{2013}', '\u{2014}'], "-").split_whitespace().collect();
    let Some((from, to)) = entry.split_once('-') else { return entry.parse().ok() };
    let [from, to] = [from, to].map(|end| end.split_once('/').map_or(end, |(address, _)| address));
    let stem = &from[..=from.rfind(['.', ':'])?];
    [format!("{from}-{to}"), format!("{to}-{from}"), format!("{from}-{stem}{to}")]
        .iter()
        .find_map(|text| text.parse().ok())
}

const FAMILY_MISMATCH: Rule = Rule {
    name: "pool-family-mismatch",
    level: Level::Deny,
    scope: Scope::Object,
    summary: "An entry or gateway is of the other family.",
    about: "`ipv4Config` takes only IPv4 and `ipv6Config` only IPv6. For dual stack, set both.",
    bad: "
kind: ProxmoxCluster
spec:
  ipv4Config: {addresses: ['2001:db8::/64'], prefix: 64, gateway: 'fe80::1'}",
    good: "
kind: ProxmoxCluster
spec:
  ipv6Config: {addresses: ['2001:db8::/64'], prefix: 64, gateway: 'fe80::1'}",
    check: family_mismatch,
};

fn family_mismatch(review: &Review, report: &mut Reporter) {
    for entry in entries(review) {
        if let Some(found) = entry.span.ok().map(|span| span.family).filter(|family| *family != entry.pool.family) {
            let message = format!("{} is {found}, in a pool for {}", quoted(entry.text), entry.pool.family);
            report.fault(entry.field(), entry.text, message).hint(format!("move it to ipv{}Config", found.version()));
        }
    }
    for (pool, _) in review.pools() {
        if let Some(gateway) = pool.config.gateway.parse().ok().filter(|gateway| Family::of(*gateway) != pool.family) {
            let message = format!("{gateway} is {}, in a pool for {}", Family::of(gateway), pool.family);
            let hint = format!("use the {} address of the subnet's router", pool.family);
            report.fault(pool.field().child("gateway"), gateway, message).hint(hint);
        }
    }
}

const PREFIX_INVALID: Rule = Rule {
    name: "pool-prefix-invalid",
    level: Level::Deny,
    scope: Scope::Object,
    summary: "The prefix does not fit the family.",
    about: "It is the length of the subnet's prefix: up to 32 for IPv4, and up to 128 for IPv6.",
    bad: "
kind: ProxmoxCluster
spec:
  ipv4Config: {addresses: [10.0.0.20-10.0.0.60], prefix: 64, gateway: 10.0.0.1}",
    good: "
kind: ProxmoxCluster
spec:
  ipv4Config: {addresses: [10.0.0.20-10.0.0.60], prefix: 24, gateway: 10.0.0.1}",
    check: prefix_invalid,
};

fn prefix_invalid(review: &Review, report: &mut Reporter) {
    for (pool, _) in review.pools().iter().filter(|(pool, _)| pool.family.prefix(pool.config.prefix).is_none()) {
        let (prefix, family) = (pool.config.prefix, pool.family);
        let usual = if family == Family::V4 { "24 for a netmask of 255.255.255.0" } else { "64" };
        report
            .fault(
                pool.field().child("prefix"),
                prefix,
                format!("an {family} prefix is 1 to {} bits long, not {prefix}", family.bits()),
            )
            .hint(format!("use the prefix length of the subnet, such as {usual}"));
    }
}

const OUTSIDE_SUBNET: Rule = Rule {
    name: "pool-outside-subnet",
    level: Level::Deny,
    scope: Scope::Object,
    summary: "The entries do not lie in one subnet of that prefix.",
    about: "IPAM refuses such a pool. The entries at fault are those outside the gateway's subnet or, if none lies in \
            that, outside the lowest address's. Put another subnet in a zone of its own.",
    bad: "
kind: ProxmoxCluster
spec:
  ipv4Config: {addresses: [10.0.0.250-10.0.1.5], prefix: 24, gateway: 10.0.0.1}",
    good: "
kind: ProxmoxCluster
spec:
  ipv4Config: {addresses: [10.0.0.250-10.0.1.5], prefix: 23, gateway: 10.0.0.1}",
    check: outside_subnet,
};

/// The gateway's subnet if an entry lies in it, so that a mistyped low entry does not put the blame on all the others.
fn intended_subnet(pool: &DeclaredPool, read: &Pool) -> Option<Span> {
    let gateway = pool.config.gateway.parse().ok().filter(|gateway| Family::of(*gateway) == pool.family);
    let of_gateway = gateway.zip(pool.family.prefix(pool.config.prefix)).map(|(at, prefix)| Span::subnet(at, prefix));
    of_gateway.filter(|subnet| read.entries.iter().flatten().any(|span| subnet.covers(span))).or(read.subnet)
}

fn outside_subnet(review: &Review, report: &mut Reporter) {
    for (pool, read) in review.pools() {
        let spans = || read.entries.iter().flatten().filter(|span| span.family == pool.family);
        let Some(subnet) = intended_subnet(pool, read).filter(|it| !spans().all(|span| it.covers(span))) else {
            continue;
        };
        let differing = spans().fold(0, |bits, span| bits | (subnet.first ^ span.first) | (subnet.first ^ span.last));
        let hint = match differing.leading_zeros() - (128 - u32::from(pool.family.bits())) {
            // No network is wider than a /8.
            wider @ 8.. => format!("keep within {subnet}; or, if the network really is that wide, set prefix: {wider}"),
            _ => format!("keep within {subnet}"),
        };
        for (index, (text, span)) in pool.config.addresses.iter().zip(&read.entries).enumerate() {
            if !span.is_ok_and(|span| span.family == pool.family && !subnet.covers(&span)) {
                continue;
            }
            let cidr = format!("{}/{}", subnet.first_address(), pool.config.prefix);
            let message = format!("{} leaves {cidr}, and a pool has only one subnet", quoted(text));
            report.fault(pool.addresses_field().index(index), text, message).hint(&hint);
        }
    }
}

const GATEWAY_INVALID: Rule = Rule {
    name: "pool-gateway-invalid",
    level: Level::Deny,
    scope: Scope::Object,
    summary: "The gateway is not a bare address.",
    about: "It takes neither a name nor a prefix length.",
    bad: "
kind: ProxmoxCluster
spec:
  ipv4Config: {addresses: [10.0.0.20-10.0.0.60], prefix: 24, gateway: 10.0.0.1/24}",
    good: "
kind: ProxmoxCluster
spec:
  ipv4Config: {addresses: [10.0.0.20-10.0.0.60], prefix: 24, gateway: 10.0.0.1}",
    check: gateway_invalid,
};

fn gateway_invalid(review: &Review, report: &mut Reporter) {
    for (pool, _) in review.pools() {
        // v1alpha1 lets a pool go without.
        let gateway = &pool.config.gateway;
        if !gateway.is_empty() && gateway.parse::<IpAddr>().is_err() {
            let hint = address_in(gateway)
                .filter(|it| Family::of(*it) == pool.family)
                .map_or("write the IP address of the subnet's router".into(), |it| format!("write just {it}"));
            let message = format!("{} is not a bare IP address", quoted(gateway));
            report.fault(pool.field().child("gateway"), gateway, message).hint(hint);
        }
    }
}

/// The address in text that has spaces around it, or a prefix length, zone or port after it.
pub(super) fn address_in(text: &str) -> Option<IpAddr> {
    let text = text.trim().split(['/', '%']).next()?;
    text.parse().ok().or_else(|| text.parse::<std::net::SocketAddr>().ok().map(|socket| socket.ip()))
}

const GATEWAY_UNREACHABLE: Rule = Rule {
    name: "pool-gateway-unreachable",
    level: Level::Warn,
    scope: Scope::Object,
    summary: "The gateway is outside the subnet, or is its IPv4 network or broadcast address.",
    about: "This is mostly a slip, but some hosting networks do route that way. A link-local IPv6 gateway is fine.",
    bad: "
kind: ProxmoxCluster
spec:
  ipv4Config: {addresses: [10.0.0.20-10.0.0.60], prefix: 24, gateway: 10.0.1.1}",
    good: "
kind: ProxmoxCluster
spec:
  ipv6Config: {addresses: ['2001:db8::/64'], prefix: 64, gateway: 'fe80::1'}",
    check: gateway_unreachable,
};

/// How an address stands to an IPv4 subnet that keeps it from hosts. A /31 and a /32 keep none.
pub(super) fn reserved_as(address: IpAddr, subnet: Span) -> Option<&'static str> {
    let ends =
        [(subnet.first_address(), "is the network address of"), (subnet.last_address(), "is the broadcast address of")];
    let has_ends = subnet.family == Family::V4 && subnet.last - subnet.first > 1;
    ends.into_iter().find(|(end, _)| has_ends && *end == address).map(|(_, role)| role)
}

fn gateway_unreachable(review: &Review, report: &mut Reporter) {
    for (pool, read) in review.pools() {
        let (Ok(gateway), Some(subnet)) = (pool.config.gateway.parse::<IpAddr>(), intended_subnet(pool, read)) else {
            continue;
        };
        let problem = match gateway {
            _ if Family::of(gateway) != pool.family => continue,
            IpAddr::V6(gateway) if gateway.is_unicast_link_local() => continue,
            _ if !subnet.contains(gateway) => "is outside",
            _ => match reserved_as(gateway, subnet) {
                Some(problem) => problem,
                None => continue,
            },
        };
        let message = format!(
            "{gateway} {problem} {}/{}, so machines may have no way out",
            subnet.first_address(),
            pool.config.prefix
        );
        report.fault(pool.field().child("gateway"), gateway, message).hint("check the gateway and the prefix");
    }
}

const EMPTY: Rule = Rule {
    name: "pool-empty",
    level: Level::Deny,
    scope: Scope::Object,
    summary: "Nothing is left to allocate once the gateway and reserved addresses are out.",
    about: "IPAM never hands out the gateway, the subnet's first address or, for IPv4, its last. Every machine would wait \
            for an address for ever.",
    bad: "
kind: ProxmoxCluster
spec:
  ipv4Config: {addresses: [10.0.0.0-10.0.0.1], prefix: 24, gateway: 10.0.0.1}",
    good: "
kind: ProxmoxCluster
spec:
  ipv4Config: {addresses: [10.0.0.0-10.0.0.9], prefix: 24, gateway: 10.0.0.1}",
    check: empty,
};

fn empty(review: &Review, report: &mut Reporter) {
    for (pool, read) in review.pools().iter().filter(|(_, read)| read.allocatable.is_empty()) {
        // A bad entry has a rule of its own.
        if read
            .entries
            .iter()
            .all(|entry| entry.is_ok_and(|span| span.family == pool.family && span.unusable().is_none()))
        {
            let (message, hint) = match (read.entries.is_empty(), read.subnet) {
                (true, _) => ("the pool has no addresses", "list a range of free addresses"),
                (_, Some(subnet)) if subnet.last - subnet.first < 2 => (
                    "a subnet this small has no address that IPAM hands out",
                    "set prefix to that of the whole network, such as 24",
                ),
                _ => (
                    "the pool holds only the gateway and the subnet's reserved addresses",
                    "add a range of free addresses",
                ),
            };
            let value = format!("{} {}", pool.zone_name(), pool.family);
            report.fault(pool.addresses_field(), value, message).hint(hint);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::examples::{findings_of, found};

    #[test]
    fn a_slip_in_an_entry_comes_with_its_repair() {
        for slip in [
            "10.0.0.20-60",
            "10.0.0.20 - 10.0.0.60",
            "10.0.0.60-10.0.0.20",
            "10.0.0.20\u{2013}10.0.0.60",
            "10.0.0.20-10.0.0.60/24",
        ] {
            assert_eq!(advice_on(slip, Family::V4, 24), "write 10.0.0.20-10.0.0.60", "{slip}");
        }
        assert_eq!(advice_on("2001:db8::20-ff", Family::V6, 64), "write 2001:db8::20-2001:db8::ff");
        assert!(["-", "é-", "banana", "10.0.0.300"].iter().all(|junk| repaired(junk).is_none()));
    }

    #[test]
    fn no_repair_is_offered_that_would_be_denied_in_turn() {
        let hint = |rule, addresses: &str, gateway: &str| {
            let pool = format!("{{addresses: [{addresses}], prefix: 24, gateway: '{gateway}'}}");
            let cluster =
                format!("kind: ProxmoxCluster\nspec: {{controlPlaneEndpoint: {{host: 10.0.0.9}}, ipv4Config: {pool}}}");
            findings_of(rule, &cluster).remove(0).hint
        };
        assert!(hint("pool-address-invalid", "10.10.0.20-10.9.0.120", "").starts_with("correct the mistyped end"));
        assert!(hint("pool-address-invalid", "127.0.0.9-127.0.0.2", "").starts_with("write it like"));
        assert!(hint("pool-outside-subnet", "10.0.0.5, 10.0.1.5, 10.0.3.5", "").ends_with("prefix: 22"));
        assert!(!hint("pool-outside-subnet", "10.0.0.5, 192.168.0.5", "").contains("prefix"));
        assert!(!hint("pool-gateway-invalid", "10.0.0.5", "fe80::1/64").contains("fe80"));
        assert!(!hint("endpoint-in-pool", "10.0.0.9", "").contains("remove"));
    }

    #[test]
    fn a_mistyped_low_entry_is_blamed_and_not_the_good_one_or_the_gateway() {
        let manifests = |gateway| {
            let pool = format!("{{addresses: [10.10.0.20-10.10.0.60, 10.1.0.70], prefix: 24, gateway: {gateway}}}");
            format!("kind: ProxmoxCluster\nspec: {{ipv4Config: {pool}}}")
        };
        assert_eq!(found("pool-outside-subnet", &manifests("10.10.0.1")), ["deny spec.ipv4Config.addresses[1]"]);
        assert_eq!(found("pool-gateway-unreachable", &manifests("10.10.0.1")), [""; 0]);
        assert_eq!(found("pool-outside-subnet", &manifests("10.99.0.1")), ["deny spec.ipv4Config.addresses[0]"]);
    }
}
