//! The control plane endpoint, from the cluster alone.

use std::net::IpAddr;

use super::arrival::is_arriving;
use super::pools::reserved_as;
use super::text::quoted;
use super::{Level, Occasion, Reporter, Review, Rule, Scope};
use crate::api::{AnyObject, ClusterSpec, DeclaredPool, Kind, ProxmoxCluster};
use crate::definition::{claimed_endpoint, endpoint_address_key};
use crate::net::{AddressSet, Pool, Span, is_dns_name};

pub const RULES: &[Rule] = &[CONFLICT, MISSING, INVALID, IN_POOL, CHANGED];

pub const HOST: &str = "controlPlaneEndpoint.host";
const POOL_REF: &str = "controlPlaneEndpointPoolRef";

const CONFLICT: Rule = Rule {
    name: "endpoint-conflict",
    level: Level::Deny,
    scope: Scope::Object,
    summary: "More than one of an endpoint host, `controlPlaneEndpointPoolRef` and `externalManagedControlPlane` is set.",
    about: "Kamaji never overwrites a host that is already there, so with any other than its own the cluster waits for \
            ever. The rule looks at a creation, and at turning the flag on. The control plane provider filling in the \
            endpoint later is the normal course, as is a moved or restored cluster that has both. If you have reserved \
            the very address that the provider will use, waive the rule. Beside a pool, the host can only be the address \
            that was claimed from it, since the pool could hand out any other.",
    bad: "
kind: ProxmoxCluster
spec:
  externalManagedControlPlane: true
  controlPlaneEndpoint: {host: 10.0.0.10, port: 6443}",
    good: "
kind: ProxmoxCluster
spec:
  externalManagedControlPlane: true",
    check: conflict,
};

fn conflict(review: &Review, report: &mut Reporter) {
    let Some(cluster) = review.cluster() else { return };
    match (cluster.control_plane_endpoint_pool_ref.is_some(), cluster.external_managed_control_plane) {
        (true, true) => {
            let message = "the endpoint is to come both from a pool and from the control plane provider";
            report.fault(POOL_REF, "", message).hint(format!("remove {POOL_REF} or externalManagedControlPlane"));
        }
        (true, false) => host_beside_pool(review, cluster, report),
        (false, true) => host_beside_provider(review, cluster, report),
        (false, false) => {}
    }
}

fn host_beside_pool(review: &Review, cluster: &ClusterSpec, report: &mut Reporter) {
    let endpoint = &cluster.control_plane_endpoint;
    let is_claimed = |cluster: &ProxmoxCluster| {
        let claimed = claimed_endpoint(cluster, review.store);
        if claimed.is_none() {
            // The reconciler that writes it may be another process, with its watches ahead of ours.
            review.facts.remote.relies_on(Kind::IPAddressClaim, &cluster.endpoint_claim());
            review.lacks(Kind::IPAddress, &endpoint_address_key(cluster, review.store));
        }
        claimed.is_some() && claimed == endpoint.address()
    };
    let was_so = |old: &ClusterSpec| {
        old.control_plane_endpoint_pool_ref.is_some() && old.control_plane_endpoint.host == endpoint.host
    };
    let is_chosen_now = || match review.occasion {
        _ if review.kind().is_template() => true,
        Occasion::Create { .. } => !is_arriving(review),
        Occasion::Update { old, .. } => {
            !old.cluster_spec().is_some_and(was_so) && !review.get().is_some_and(is_claimed)
        }
        Occasion::Audit => false,
    };
    let before =
        review.old().and_then(AnyObject::cluster_spec).filter(|old| old.control_plane_endpoint_pool_ref.is_none());
    if let Some(old) =
        before.map(|old| &old.control_plane_endpoint.host).filter(|old| !old.is_empty() && endpoint.host.is_empty())
    {
        let message = format!("the cluster has the endpoint {} already, and a pool would give it another", quoted(old));
        report.fault(POOL_REF, old, message).hint(format!("keep the host, and remove {POOL_REF}"));
    }
    if !endpoint.host.is_empty() && is_chosen_now() {
        let message =
            format!("the host {} is set, but it was not claimed from the pool in {POOL_REF}", quoted(&endpoint.host));
        let hint = match review.old().and_then(AnyObject::cluster_spec).map(|old| &old.control_plane_endpoint.host) {
            Some(old) if !old.is_empty() && *old != endpoint.host => format!("keep the host {}", quoted(old)),
            Some(old) if !old.is_empty() => format!("remove {POOL_REF}; a running cluster keeps its endpoint"),
            _ => format!("remove the host, or {POOL_REF}"),
        };
        report.fault("controlPlaneEndpoint", &endpoint.host, message).hint(hint);
    }
}

fn host_beside_provider(review: &Review, cluster: &ClusterSpec, report: &mut Reporter) {
    let host = &cluster.control_plane_endpoint.host;
    let is_chosen_now = || match review.occasion {
        _ if review.kind().is_template() => true,
        Occasion::Create { .. } => !is_arriving(review),
        Occasion::Update { old, .. } => old.cluster_spec().is_some_and(|old| !old.external_managed_control_plane),
        Occasion::Audit => false,
    };
    if !host.is_empty() && is_chosen_now() {
        let message = format!(
            "the host {} is set, but externalManagedControlPlane leaves it to the control plane provider",
            quoted(host)
        );
        let hint = "with Kamaji or k0smotron, remove controlPlaneEndpoint; for a control plane on VMs, remove externalManagedControlPlane";
        report.fault("controlPlaneEndpoint", host, message).hint(hint);
    }
}

const MISSING: Rule = Rule {
    name: "endpoint-missing",
    level: Level::Deny,
    scope: Scope::Object,
    summary: "None of an endpoint, `controlPlaneEndpointPoolRef` and `externalManagedControlPlane` is set.",
    about: "Nothing would ever supply the address of the API server, and no machine would be created.",
    bad: "
kind: ProxmoxCluster
spec:
  dnsServers: [10.0.0.2]",
    good: "
kind: ProxmoxCluster
spec:
  controlPlaneEndpoint: {host: 10.0.0.10}
  dnsServers: [10.0.0.2]",
    check: missing,
};

fn missing(review: &Review, report: &mut Reporter) {
    if review.cluster().is_some_and(|it| !it.is_given_its_endpoint() && it.control_plane_endpoint.host.is_empty()) {
        report.fault("controlPlaneEndpoint", "", "the cluster has no address for its API server").hint(
            "set controlPlaneEndpoint.host to a free address outside the pools, or name a pool in \
             controlPlaneEndpointPoolRef, or with Kamaji or k0smotron set externalManagedControlPlane: true",
        );
    }
}

const INVALID: Rule = Rule {
    name: "endpoint-invalid",
    level: Level::Deny,
    scope: Scope::Object,
    summary: "The host is neither a usable IP address nor a DNS name.",
    about: "The host goes into certificates and kubeconfigs as it is, so it takes no scheme, port or brackets. Names are \
            judged by their shape, and never resolved. The network or broadcast address of a pool's subnet is a warning.",
    bad: "
kind: ProxmoxCluster
spec:
  controlPlaneEndpoint: {host: 'https://10.0.0.10:6443'}",
    good: "
kind: ProxmoxCluster
spec:
  controlPlaneEndpoint: {host: 10.0.0.10, port: 6443}",
    check: invalid,
};

fn invalid(review: &Review, report: &mut Reporter) {
    let Some(endpoint) = review.cluster().map(|cluster| &cluster.control_plane_endpoint) else { return };
    let host = &endpoint.host;
    if let Some(address) = endpoint.address() {
        let hint = "use a free address on the machines' network, or a load balancer's";
        let link_local = matches!(address, IpAddr::V6(it) if it.is_unicast_link_local()).then_some("link-local");
        let reserved =
            |(declared, pool): &(DeclaredPool, Pool)| Some((reserved_as(address, pool.subnet?)?, declared.field()));
        if let Some(what) = Span::single(address).unusable().or(link_local) {
            report
                .fault(HOST, host, format!("{address} is {what}, so no machine could reach the API server there"))
                .hint(hint);
        } else if let Some((role, pool)) = review.pools().iter().find_map(reserved) {
            report.fault(HOST, host, format!("{address} {role} the subnet of {pool}")).hint(hint).warn_if(true);
        }
    } else if !host.is_empty() && !is_dns_name(host) {
        let hint = match bare_host(host) {
            Some(bare) => format!("write just {}; a port goes in controlPlaneEndpoint.port", quoted(bare)),
            None => "write an address such as 10.0.0.10, or a name such as api.example.com".to_owned(),
        };
        report.fault(HOST, host, format!("{} is neither an IP address nor a DNS name", quoted(host))).hint(hint);
    }
}

/// The host in a URL, in `host:port` or in `address/prefix`.
fn bare_host(text: &str) -> Option<&str> {
    let authority = text.trim().rsplit("://").next()?.split('/').next()?;
    let without_port = authority.rsplit_once(':').map_or(authority, |(host, _)| host);
    let candidates = [authority, without_port].map(|host| host.trim_matches(['[', ']']));
    candidates
        .into_iter()
        .find(|host| host.parse().map_or(is_dns_name(host), |it| Span::single(it).unusable().is_none()))
}

const IN_POOL: Rule = Rule {
    name: "endpoint-in-pool",
    level: Level::Deny,
    scope: Scope::Object,
    summary: "One of the cluster's pools could hand the endpoint to a machine.",
    about: "That machine and the API server would then answer on one address. With an external control plane or an \
            endpoint from a pool it is a warning, since a controller writes the endpoint. In either case the address is excluded from the IPAM pool.",
    bad: "
kind: ProxmoxCluster
spec:
  controlPlaneEndpoint: {host: 10.0.0.20}
  ipv4Config: {addresses: [10.0.0.20-10.0.0.60], prefix: 24, gateway: 10.0.0.1}",
    good: "
kind: ProxmoxCluster
spec:
  controlPlaneEndpoint: {host: 10.0.0.20}
  ipv4Config: {addresses: [10.0.0.21-10.0.0.60], prefix: 24, gateway: 10.0.0.1}",
    check: in_pool,
};

fn in_pool(review: &Review, report: &mut Reporter) {
    let Some(cluster) = review.cluster() else { return };
    let Some(address) = cluster.control_plane_endpoint.address() else { return };
    for (declared, pool) in review.pools().iter().filter(|(_, pool)| pool.allocatable.contains(address)) {
        let spans = pool.entries.iter().enumerate().filter_map(|(index, entry)| Some((index, *entry.as_ref().ok()?)));
        let Some((index, entry)) = spans.into_iter().find(|(_, span)| span.contains(address)) else { continue };
        let mut rest = AddressSet::of(declared.family, [entry]);
        rest.remove(Span::single(address));
        let field = declared.addresses_field().index(index);
        let change = match rest.is_empty() {
            _ if pool.allocatable.count() == 1 => "give the pool other addresses".to_owned(),
            true => format!("remove {field}"),
            false => format!("replace {field} with {rest}"),
        };
        let external = cluster.is_given_its_endpoint();
        let (outcome, hint) = match external {
            true => ("it is kept from new machines, but one may have it already", change),
            false => ("a machine could be given it", format!("choose an endpoint outside the pool, or {change}")),
        };
        report
            .fault(HOST, address, format!("{address} lies in the pool {entry}; {outcome}"))
            .hint(hint)
            .warn_if(external);
    }
}

const CHANGED: Rule = Rule {
    name: "endpoint-changed",
    level: Level::Warn,
    scope: Scope::Object,
    summary: "A self-managed endpoint is edited.",
    about: "Cluster API copies the endpoint to the Cluster once. Certificates and kubeconfigs keep the first one.",
    bad: "
kind: ProxmoxCluster
spec: {controlPlaneEndpoint: {host: 10.0.0.10}}
---
kind: ProxmoxCluster
spec: {controlPlaneEndpoint: {host: 10.0.0.11}}",
    good: "
kind: ProxmoxCluster
spec: {externalManagedControlPlane: true}
---
kind: ProxmoxCluster
spec: {externalManagedControlPlane: true, controlPlaneEndpoint: {host: 10.0.0.11}}",
    check: changed,
};

fn changed(review: &Review, report: &mut Reporter) {
    let (Some(new), Some(old)) = (review.get::<ProxmoxCluster>(), review.old().and_then(AnyObject::cluster_spec))
    else {
        return;
    };
    let (before, after) = (&old.control_plane_endpoint, &new.spec.control_plane_endpoint);
    // A claimed host that a manifest leaves out is written again.
    let comes_back = new.spec.control_plane_endpoint_pool_ref.is_some() && after.host.is_empty();
    if !new.spec.external_managed_control_plane && !before.host.is_empty() && before != after && !comes_back {
        let message = format!(
            "Cluster API copies the endpoint only once, so a running cluster keeps {} port {}",
            quoted(&before.host),
            before.port
        );
        let hint = "undo the edit, or also change the Cluster's endpoint and renew the certificates";
        report.fault("controlPlaneEndpoint", &after.host, message).hint(hint);
    }
}

#[cfg(test)]
mod tests {
    use super::bare_host;
    use crate::rules::examples::found;

    #[test]
    fn the_host_is_picked_out_of_what_people_write() {
        let cases = ["https://api.k8s:6443/", "10.0.0.1/24", "[2001:db8::1]:443", "[2001:db8::1]", " a ", "10.0.0.256"];
        let hosts = [Some("api.k8s"), Some("10.0.0.1"), Some("2001:db8::1"), Some("2001:db8::1"), Some("a"), None];
        assert_eq!(cases.map(bare_host), hosts);
    }

    #[test]
    fn an_endpoint_that_ipam_never_hands_out_is_not_in_the_pool() {
        let manifests = |host| {
            format!(
                "kind: ProxmoxCluster\nspec: {{controlPlaneEndpoint: {{host: {host}}}, ipv4Config: {{addresses: [10.0.0.0/24], prefix: 24, gateway: 10.0.0.1}}}}"
            )
        };
        assert_eq!(found("endpoint-in-pool", &manifests("10.0.0.1")), [""; 0]);
        assert_eq!(found("endpoint-in-pool", &manifests("10.0.0.2")), ["deny spec.controlPlaneEndpoint.host"]);
    }

    #[test]
    fn beside_a_pool_only_the_claimed_address_is_a_host() {
        const POOL: &str = "controlPlaneEndpointPoolRef: {kind: InClusterIPPool, name: all}";
        let cluster = |fields: &[&str]| format!("kind: ProxmoxCluster\nspec: {{{}}}\n", fields.join(", "));
        let [claimed, other] = ["controlPlaneEndpoint: {host: 10.0.0.10}", "controlPlaneEndpoint: {host: 10.0.0.11}"];
        let address = "kind: IPAddress\nmetadata: {name: demo-endpoint}\nspec: {address: 10.0.0.10, claimRef: {name: demo-endpoint}}\n";
        let edit = |old: &[&str], new: &[&str]| {
            found("endpoint-conflict", &[address, &cluster(old), &cluster(new)].join("---\n"))
        };
        let denied = ["deny spec.controlPlaneEndpoint"];
        assert_eq!(found("endpoint-missing", &cluster(&[POOL])), [""; 0]);
        assert_eq!(found("endpoint-conflict", &cluster(&[POOL, claimed])), denied);
        assert_eq!(edit(&[POOL], &[POOL, claimed]), [""; 0]);
        assert_eq!(edit(&[POOL], &[POOL, other]), denied);
        assert_eq!(edit(&[POOL, claimed], &[POOL, other]), denied);
        assert_eq!(edit(&[other], &[POOL, other]), denied);
        assert_eq!(edit(&[other], &[POOL]), ["deny spec.controlPlaneEndpointPoolRef"]);
        assert_eq!(
            edit(&[POOL], &[POOL, "externalManagedControlPlane: true"]),
            ["deny spec.controlPlaneEndpointPoolRef"]
        );
    }

    #[test]
    fn an_address_that_no_server_answers_on_is_no_endpoint() {
        let levels = |host| {
            let pool = "{addresses: [10.0.0.20], prefix: 23}";
            let manifests =
                format!("kind: ProxmoxCluster\nspec: {{controlPlaneEndpoint: {{host: '{host}'}}, ipv4Config: {pool}}}");
            found("endpoint-invalid", &manifests).concat().replace(" spec.controlPlaneEndpoint.host", "")
        };
        assert_eq!(["fe80::1", "10.0.0.0", "10.0.1.255", "10.0.0.255"].map(levels), ["deny", "warn", "warn", ""]);
    }
}
