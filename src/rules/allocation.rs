//! Whether the addresses that machines need will be there.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::network::MAX_NICS;
use super::text::{listed, quoted};
use super::{Level, MAX_FAULTS, Report, Review, Rule, Scope};
use crate::api::foreign::{Cluster, IpAddress, IpPool, KubeadmControlPlane, MachineDeployment, Reference};
use crate::api::{
    AnyObject, DEFAULT_METRIC, Key, Kind, MachineSpec, Meta, ProxmoxCluster, ProxmoxMachineTemplate, given,
};
use crate::facts::{Coverage, Relation, infrastructure_of};
use crate::net::{AddressSet, Family, Span};

pub const RULES: &[Rule] = &[SHRUNK, TOO_SMALL, IN_CLUSTER_NETWORK, REF_MISSING, DEFAULT_ROUTE_CONFLICT, IPAM_MISSING];

const SHRUNK: Rule = Rule {
    name: "pool-shrunk",
    level: Level::Deny,
    scope: Scope::Neighbours,
    summary: "An update drops an address that is allocated.",
    about: "IPAM refuses such a change to its pool, so the edit would never take effect. To renumber, add the new range, \
            replace the machines, and then drop the old one.",
    bad: "
kind: IPAddress
spec: {address: 10.0.0.55, poolRef: {kind: InClusterIPPool, name: demo-v4-icip}}
---
kind: ProxmoxCluster
spec: {ipv4Config: {addresses: [10.0.0.20-10.0.0.60], prefix: 24}}
---
kind: ProxmoxCluster
spec: {ipv4Config: {addresses: [10.0.0.20-10.0.0.50], prefix: 24}}",
    good: "
kind: IPAddress
spec: {address: 10.0.0.55, poolRef: {kind: InClusterIPPool, name: demo-v4-icip}}
---
kind: ProxmoxCluster
spec: {ipv4Config: {addresses: [10.0.0.20-10.0.0.60], prefix: 24}}
---
kind: ProxmoxCluster
spec: {ipv4Config: {addresses: [10.0.0.50-10.0.0.60], prefix: 24}}",
    check: shrunk,
};

fn shrunk(review: &Review, report: &mut Report) {
    let Some(old) = review.old().and_then(AnyObject::get::<ProxmoxCluster>) else { return };
    for before in old.spec.pools() {
        let after =
            review.pools().iter().find(|(it, _)| (it.zone_name(), it.family) == (before.zone_name(), before.family));
        let had = before.read().allocatable;
        let pool = old.metadata.sibling(&before.name(&old.metadata.name));
        let lost = review.estate.linked::<IpAddress>(Relation::Pool, &pool).filter_map(|holder| {
            let address = holder.spec.address.parse().ok()?;
            let is_kept = after.is_some_and(|(_, pool)| pool.allocatable.contains(address));
            (had.contains(address) && !is_kept).then_some((holder, Span::single(address)))
        });
        let (holders, spans): (Vec<_>, Vec<_>) = lost.unzip();
        let Some(first) = holders.first() else { continue };
        let lost = AddressSet::of(before.family, spans);
        let field = match after {
            Some((declared, _)) => format!("{}.addresses", declared.field()),
            None if before.zone.is_some() => "zoneConfig".to_owned(),
            None => before.field(),
        };
        report
            .fault(field, &lost, format!("machines still hold {lost}, which the pool would no longer have"))
            .related(Kind::IPAddress, &first.metadata.key(), "spec.address")
            .hint("keep those addresses until their machines have been replaced");
    }
}

/// A MachineDeployment or a control plane.
struct Group<'a> {
    kind: Kind,
    meta: &'a Meta,
    replicas: i64,
    surge: i64,
    template: &'a Reference,
    failure_domain: Option<&'a str>,
}

impl<'a> Group<'a> {
    fn of_deployment(it: &'a MachineDeployment) -> Group<'a> {
        let machine = &it.spec.template.spec;
        let (replicas, surge) = (it.spec.replicas.unwrap_or(1), it.spec.surge());
        let (template, failure_domain) = (&machine.infrastructure_ref, given(&machine.failure_domain));
        Group { kind: Kind::MachineDeployment, meta: &it.metadata, replicas, surge, template, failure_domain }
    }

    fn of_control_plane(it: &'a KubeadmControlPlane) -> Group<'a> {
        let (replicas, surge, template) =
            (it.spec.replicas.unwrap_or(1), it.spec.surge(), it.spec.infrastructure_ref());
        Group { kind: Kind::KubeadmControlPlane, meta: &it.metadata, replicas, surge, template, failure_domain: None }
    }

    /// The pools that each of its machines takes an address from, as far as that does not depend on where it lands.
    fn pools(&self, machine: &MachineSpec, cluster: &ProxmoxCluster) -> Vec<Key> {
        let spreads = match self.kind {
            Kind::KubeadmControlPlane => {
                cluster.spec.failure_domains().next().is_some() || !machine.allowed_zones.is_empty()
            }
            _ => self.failure_domain.is_none() && !machine.allowed_zones.is_empty(),
        };
        let is_open = spreads && cluster.spec.zone_config.iter().any(|zone| zone.has_pool());
        let zone = self.failure_domain.or(given(&machine.network.zone));
        let families =
            Family::BOTH.into_iter().filter(|family| !is_open && machine.network.default_nic(*family).is_some());
        let defaults = families.filter_map(|family| cluster.spec.default_pool(zone, family));
        let named = machine
            .network
            .devices
            .iter()
            .flat_map(|nic| &nic.ip_pool_ref)
            .filter_map(|it| it.resolve(&self.meta.namespace));
        defaults
            .map(|pool| self.meta.sibling(&pool.name(&cluster.metadata.name)))
            .chain(named.map(|(_, key)| key))
            .collect()
    }
}

const TOO_SMALL: Rule = Rule {
    name: "pool-too-small",
    level: Level::Warn,
    scope: Scope::Neighbours,
    summary: "The replicas, plus what a rollout surges, exceed the pool.",
    about: "It sums the MachineDeployments and the KubeadmControlPlane of a cluster, and adds the largest surge among \
            them. A machine that gets no address waits, and an upgrade waits with it.",
    bad: "
kind: ProxmoxCluster
spec: {ipv4Config: {addresses: [10.0.0.20-10.0.0.22], prefix: 24}}
---
kind: ProxmoxMachineTemplate
---
kind: MachineDeployment
spec:
  clusterName: demo
  replicas: 3
  template: {spec: {infrastructureRef: {kind: ProxmoxMachineTemplate, name: demo}}}",
    good: "
kind: ProxmoxCluster
spec: {ipv4Config: {addresses: [10.0.0.20-10.0.0.23], prefix: 24}}
---
kind: ProxmoxMachineTemplate
---
kind: MachineDeployment
spec:
  clusterName: demo
  replicas: 3
  template: {spec: {infrastructureRef: {kind: ProxmoxMachineTemplate, name: demo}}}",
    check: too_small,
};

fn too_small(review: &Review, report: &mut Report) {
    let (estate, meta) = (review.estate, review.meta());
    let (owner, judged, field) = match review.object {
        AnyObject::MachineDeployment(it) => {
            (Some(meta.sibling(&it.spec.cluster_name)), Some(Group::of_deployment(it)), "replicas")
        }
        AnyObject::KubeadmControlPlane(it) => {
            (estate.cluster_of(review.kind(), meta), Some(Group::of_control_plane(it)), "replicas")
        }
        AnyObject::ProxmoxCluster(_) => (estate.cluster_of(review.kind(), meta), None, ""),
        // It often comes last in a file, and only then is it known which pools are drawn from.
        AnyObject::ProxmoxMachineTemplate(_) => (estate.clusters_using(meta).into_iter().next(), None, "network"),
        _ => return,
    };
    let Some(owner) = owner else { return };
    let Some(cluster) = review.get::<ProxmoxCluster>().or_else(|| infrastructure_of(estate, &owner).map(Arc::as_ref))
    else {
        return;
    };

    let named = estate.get::<Cluster>(&owner).and_then(|it| it.spec.control_plane_ref.to(Kind::KubeadmControlPlane));
    let control_plane = named
        .and_then(|name| estate.get(&owner.sibling(name)))
        .or_else(|| estate.linked(Relation::Cluster, &owner).next());
    let stored = estate
        .linked(Relation::Cluster, &owner)
        .map(|it| Group::of_deployment(it))
        .chain(control_plane.map(|it| Group::of_control_plane(it)));
    let is_judged = |group: &Group| group.kind == review.kind() && group.meta.name == meta.name;

    // By pool: the machines, the largest surge, and whether the judged object has a part in it.
    let mut demand: BTreeMap<Key, (i64, i64, bool)> = BTreeMap::new();
    for group in stored.filter(|group| !is_judged(group)).chain(judged) {
        let Some(name) = group.template.to(Kind::ProxmoxMachineTemplate) else { continue };
        let own = review.get::<ProxmoxMachineTemplate>().filter(|template| template.metadata.name == name);
        let Some(template) = own.or_else(|| estate.get(&owner.sibling(name)).map(Arc::as_ref)) else { continue };
        for pool in group.pools(&template.spec.template.spec, cluster) {
            let sums = demand.entry(pool).or_default();
            *sums = (
                sums.0.saturating_add(group.replicas),
                sums.1.max(group.surge),
                sums.2 || is_judged(&group) || own.is_some(),
            );
        }
    }
    for (key, (machines, surge, is_involved)) in demand {
        let declared =
            cluster.spec.pools().find(|it| !key.namespace.is_empty() && it.name(&cluster.metadata.name) == key.name);
        let addresses = match declared.map(|it| it.read()) {
            // A broken pool has rules of its own, and its size means nothing yet.
            Some(pool) if pool.allocatable.is_empty() || pool.entries.iter().any(Result::is_err) => continue,
            Some(pool) => Some(pool.allocatable),
            None => estate.get::<IpPool>(&key).and_then(|pool| pool.allocatable()),
        };
        let Some(size) = addresses.map(|set| set.count()) else { continue };
        let field = match declared {
            Some(declared) if field.is_empty() => format!("{}.addresses", declared.field()),
            _ if is_involved => field.to_owned(),
            _ => continue,
        };
        if u128::try_from(machines.saturating_add(surge)).is_ok_and(|needed| needed > size) {
            let message = format!(
                "the pool {} has {size} addresses, for {machines} machines and {surge} more in a rollout",
                quoted(&key.name)
            );
            let finding = report.fault(field, &key, message).hint("add addresses to the pool, or lower the replicas");
            if let Some(declared) = declared.filter(|_| review.kind() != Kind::ProxmoxCluster) {
                finding.related(
                    Kind::ProxmoxCluster,
                    &cluster.metadata.key(),
                    format!("spec.{}.addresses", declared.field()),
                );
            }
        }
    }
}

const IN_CLUSTER_NETWORK: Rule = Rule {
    name: "pool-in-cluster-network",
    level: Level::Warn,
    scope: Scope::Neighbours,
    summary: "The Cluster's pod or service network covers node addresses.",
    about: "Traffic for a node would be routed to a pod or a service instead. Calico's default of 192.168.0.0/16 does this \
            to most home networks.",
    bad: "
kind: Cluster
spec: {clusterNetwork: {pods: {cidrBlocks: [192.168.0.0/16]}}}
---
kind: ProxmoxCluster
spec: {ipv4Config: {addresses: [192.168.1.20-192.168.1.60], prefix: 24}}",
    good: "
kind: Cluster
spec: {clusterNetwork: {pods: {cidrBlocks: [10.244.0.0/16]}}}
---
kind: ProxmoxCluster
spec: {ipv4Config: {addresses: [192.168.1.20-192.168.1.60], prefix: 24}}",
    check: in_cluster_network,
};

fn in_cluster_network(review: &Review, report: &mut Report) {
    let owner =
        review.get::<ProxmoxCluster>().and_then(|it| review.estate.cluster_of(Kind::ProxmoxCluster, &it.metadata));
    let Some(owner) = owner.and_then(|key| review.estate.get::<Cluster>(&key)) else { return };
    let network = &owner.spec.cluster_network;
    for (name, ranges) in [("pods", &network.pods), ("services", &network.services)] {
        for (index, block) in ranges.cidr_blocks.iter().enumerate() {
            let Ok(span) = block.parse::<Span>() else { continue };
            for (declared, _) in
                review.pools().iter().filter(|(_, pool)| pool.allocatable.within(span).next().is_some())
            {
                report
                    .fault(
                        format_args!("{}.addresses", declared.field()),
                        block,
                        format!("the network for {name}, {block}, covers these node addresses"),
                    )
                    .related(
                        Kind::Cluster,
                        &owner.metadata.key(),
                        format!("spec.clusterNetwork.{name}.cidrBlocks[{index}]"),
                    )
                    .hint(format!("give clusterNetwork.{name} a range that your network does not use"));
            }
        }
    }
}

const REF_MISSING: Rule = Rule {
    name: "pool-ref-missing",
    level: Level::Warn,
    scope: Scope::Neighbours,
    summary: "A NIC names a pool that does not exist.",
    about: "The machine waits for its address until the pool is there. It is only a warning, as the pool may come later in \
            the same file.",
    bad: "
kind: ProxmoxMachine
spec:
  network:
    networkDevices: [{name: net0, ipPoolRef: [{kind: InClusterIPPool, name: storage}]}]",
    good: "
kind: InClusterIPPool
metadata: {name: storage}
---
kind: ProxmoxMachine
spec:
  network:
    networkDevices: [{name: net0, ipPoolRef: [{kind: InClusterIPPool, name: storage}]}]",
    check: ref_missing,
};

fn ref_missing(review: &Review, report: &mut Report) {
    let (estate, namespace) = (review.estate, &review.meta().namespace);
    for (index, nic) in
        super::network::nics(review).filter(|_| !review.machine().is_some_and(MachineSpec::is_built)).take(MAX_NICS)
    {
        for (place, reference) in nic.ip_pool_ref.iter().enumerate().take(MAX_FAULTS) {
            let Some((kind, key)) = reference.resolve(namespace).filter(|(kind, key)| review.lacks(*kind, key)) else {
                continue;
            };
            let mut clusters = review.targets().iter().filter_map(|target| target.cluster);
            if clusters.any(|it| it.spec.pools().any(|pool| pool.name(&it.metadata.name) == key.name)) {
                continue;
            }
            let others =
                listed(estate.keys(kind).filter(|it| it.namespace == key.namespace).map(|it| it.name.as_str()));
            let hint =
                if others.is_empty() { "create it".to_owned() } else { format!("create it, or use one of {others}") };
            let field = format_args!("network.networkDevices[{index}].ipPoolRef[{place}].name");
            report.fault(field, &key, format!("there is no {kind} {}", quoted(&key.name))).hint(hint);
        }
    }
}

const DEFAULT_ROUTE_CONFLICT: Rule = Rule {
    name: "default-route-conflict",
    level: Level::Warn,
    scope: Scope::Neighbours,
    summary: "Two of a machine's pools give default routes of one family and metric.",
    about: "Every pool with a gateway gives a default route. Between two of equal metric, chance decides which way traffic \
            leaves. NICs in different VRFs do not conflict.",
    bad: "
kind: ProxmoxCluster
spec: {ipv4Config: {addresses: [10.0.0.20-10.0.0.60], prefix: 24, gateway: 10.0.0.1, metric: 100}}
---
kind: InClusterIPPool
metadata: {name: second, annotations: {metric: '100'}}
spec: {addresses: [10.1.0.0/24], prefix: 24, gateway: 10.1.0.1}
---
kind: ProxmoxMachine
spec:
  network:
    networkDevices: [{name: net0}, {name: net1, ipPoolRef: [{kind: InClusterIPPool, name: second}]}]",
    good: "
kind: ProxmoxCluster
spec: {ipv4Config: {addresses: [10.0.0.20-10.0.0.60], prefix: 24, gateway: 10.0.0.1, metric: 100}}
---
kind: InClusterIPPool
metadata: {name: second, annotations: {metric: '200'}}
spec: {addresses: [10.1.0.0/24], prefix: 24, gateway: 10.1.0.1}
---
kind: ProxmoxMachine
spec:
  network:
    networkDevices: [{name: net0}, {name: net1, ipPoolRef: [{kind: InClusterIPPool, name: second}]}]",
    check: default_route_conflict,
};

fn default_route_conflict(review: &Review, report: &mut Report) {
    let Some(network) = review.machine().filter(|it| !it.is_built()).map(|machine| &machine.network) else { return };
    if network.devices.iter().all(|nic| nic.ip_pool_ref.is_empty()) {
        return;
    }
    let table = |nic: &str| {
        network.vrfs.iter().find(|vrf| vrf.interfaces.iter().any(|member| member == nic)).map(|vrf| vrf.table)
    };
    // By table, family and metric: the pool that gave the first such route.
    let mut routes = BTreeMap::new();
    for target in review.targets() {
        for family in Family::BOTH {
            let pool = target.cluster.and_then(|cluster| cluster.spec.default_pool(target.zone_name(), family));
            if let Some((pool, nic)) =
                pool.filter(|pool| !pool.config.gateway.is_empty()).zip(network.default_nic(family))
            {
                routes.insert(
                    (table(nic), family, pool.config.metric.or(Some(DEFAULT_METRIC))),
                    format!("the cluster's {}", pool.field()),
                );
            }
        }
    }
    for (index, nic) in network.devices.iter().enumerate().take(MAX_NICS) {
        let table = table(&nic.name);
        for (place, reference) in nic.ip_pool_ref.iter().enumerate() {
            let Some((kind, key)) = reference.resolve(&review.meta().namespace) else { continue };
            let Some(pool) = review.estate.get::<IpPool>(&key) else { continue };
            let Ok(gateway) = pool.spec.gateway.parse() else { continue };
            let Some(first) =
                routes.insert((table, Family::of(gateway), pool.metric()), format!("the pool {}", quoted(&key.name)))
            else {
                continue;
            };
            report
                .fault(
                    format_args!("network.networkDevices[{index}].ipPoolRef[{place}]"),
                    &key,
                    format!("this pool gives a default route with the same metric as {first}"),
                )
                .related(kind, &key, "spec.gateway")
                .hint("annotate it with another `metric`, such as \"200\", or remove its gateway");
        }
    }
}

const IPAM_MISSING: Rule = Rule {
    name: "ipam-missing",
    level: Level::Warn,
    scope: Scope::Neighbours,
    summary: "The in-cluster IPAM provider is not installed.",
    about: "It serves the cluster's pools. The cluster waits until it is there.",
    bad: "
kind: ProxmoxCluster
metadata:
  annotations: {example/not-installed: InClusterIPPool}",
    good: "
kind: ProxmoxCluster",
    check: ipam_missing,
};

fn ipam_missing(review: &Review, report: &mut Report) {
    if review.kind() == Kind::ProxmoxCluster && review.estate.coverage(Kind::InClusterIPPool) == Coverage::NotInstalled
    {
        let field = review.pools().first().map(|(declared, _)| declared.field()).unwrap_or_default();
        report
            .fault(field, "", "nothing would serve this pool: there is no kind InClusterIPPool")
            .hint("run `clusterctl init --ipam in-cluster`");
    }
}

#[cfg(test)]
mod tests {
    use super::TOO_SMALL;
    use crate::rules::examples::found;

    #[test]
    fn a_pool_that_cannot_be_read_is_not_also_too_small() {
        assert_eq!(found(TOO_SMALL.name, TOO_SMALL.bad), ["warn spec.replicas"]);
        assert_eq!(found(TOO_SMALL.name, &TOO_SMALL.bad.replace("-10.0.0.22", "-99, 10.0.0.5")), [""; 0]);
    }
}
