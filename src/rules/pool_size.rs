//! Whether a pool has addresses for all the replicas that draw on it, and for a rollout.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::text::quoted;
use super::{Level, Reporter, Review, Rule, Scope};
use crate::api::foreign::{Cluster, IpPool, KubeadmControlPlane, MachineDeployment, Reference};
use crate::api::{
    AnyObject, FieldPath, Key, Kind, MachineSpec, Meta, ProxmoxCluster, ProxmoxMachineTemplate, field, given,
};
use crate::facts::{Relation, infrastructure_of};
use crate::net::Family;

pub const RULES: &[Rule] = &[TOO_SMALL];

/// A MachineDeployment or a control plane.
struct ScalableResource<'a> {
    kind: Kind,
    meta: &'a Meta,
    replicas: i64,
    surge: i64,
    template: &'a Reference,
    failure_domain: Option<&'a str>,
}

impl<'a> ScalableResource<'a> {
    fn of_deployment(it: &'a MachineDeployment) -> ScalableResource<'a> {
        let machine = &it.spec.template.spec;
        let (replicas, surge) = (it.spec.replicas.unwrap_or(1), it.spec.surge());
        let (template, failure_domain) = (&machine.infrastructure_ref, given(&machine.failure_domain));
        ScalableResource {
            kind: Kind::MachineDeployment,
            meta: &it.metadata,
            replicas,
            surge,
            template,
            failure_domain,
        }
    }

    fn of_control_plane(it: &'a KubeadmControlPlane) -> ScalableResource<'a> {
        let (replicas, surge, template) =
            (it.spec.replicas.unwrap_or(1), it.spec.surge(), it.spec.infrastructure_ref());
        ScalableResource {
            kind: Kind::KubeadmControlPlane,
            meta: &it.metadata,
            replicas,
            surge,
            template,
            failure_domain: None,
        }
    }

    /// The pools that each of its machines takes an address from, as far as that does not depend on where it lands.
    fn pools(&self, machine: &MachineSpec, cluster: &ProxmoxCluster) -> Vec<Key> {
        let spreads = if self.kind == Kind::KubeadmControlPlane {
            cluster.spec.failure_domains().next().is_some() || !machine.allowed_zones.is_empty()
        } else {
            self.failure_domain.is_none() && !machine.allowed_zones.is_empty()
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

fn too_small(review: &Review, report: &mut Reporter) {
    let (store, meta) = (review.store, review.meta());
    let (owner, reviewed, field) = match review.object {
        AnyObject::MachineDeployment(it) => {
            (Some(meta.sibling(&it.spec.cluster_name)), Some(ScalableResource::of_deployment(it)), Some("replicas"))
        }
        AnyObject::KubeadmControlPlane(it) => {
            (store.cluster_of(review.kind(), meta), Some(ScalableResource::of_control_plane(it)), Some("replicas"))
        }
        AnyObject::ProxmoxCluster(_) => (store.cluster_of(review.kind(), meta), None, None),
        // It often comes last in a file, and only then is it known which pools are drawn from.
        AnyObject::ProxmoxMachineTemplate(_) => (store.clusters_using(meta).into_iter().next(), None, Some("network")),
        AnyObject::ProxmoxClusterTemplate(_)
        | AnyObject::ProxmoxMachine(_)
        | AnyObject::ProxmoxRegion(_)
        | AnyObject::ProxmoxStorage(_)
        | AnyObject::ProxmoxMaintenance(_)
        | AnyObject::ProxmoxAbandonedVM(_)
        | AnyObject::Cluster(_)
        | AnyObject::Machine(_)
        | AnyObject::KubeadmConfigTemplate(_)
        | AnyObject::InClusterIPPool(_)
        | AnyObject::IPAddressClaim(_)
        | AnyObject::IPAddress(_)
        | AnyObject::Namespace(_) => return,
    };
    let Some(owner) = owner else { return };
    let Some(cluster) = review.get::<ProxmoxCluster>().or_else(|| infrastructure_of(store, &owner).map(Arc::as_ref))
    else {
        return;
    };

    let named = store.get::<Cluster>(&owner).and_then(|it| it.spec.control_plane_ref.to(Kind::KubeadmControlPlane));
    let control_plane = named
        .and_then(|name| store.get(&owner.sibling(name)))
        .or_else(|| store.linked(Relation::Cluster, &owner).next());
    let stored = store
        .linked(Relation::Cluster, &owner)
        .map(|it| ScalableResource::of_deployment(it))
        .chain(control_plane.map(|it| ScalableResource::of_control_plane(it)));
    let is_reviewed = |group: &ScalableResource| group.kind == review.kind() && group.meta.name == meta.name;

    // By pool: the machines, the largest surge, and whether the reviewed object has a part in it.
    let mut demand: BTreeMap<Key, (i64, i64, bool)> = BTreeMap::new();
    for group in stored.filter(|group| !is_reviewed(group)).chain(reviewed) {
        let Some(name) = group.template.to(Kind::ProxmoxMachineTemplate) else { continue };
        let own = review.get::<ProxmoxMachineTemplate>().filter(|template| template.metadata.name == name);
        let Some(template) = own.or_else(|| store.get(&owner.sibling(name)).map(Arc::as_ref)) else { continue };
        for pool in group.pools(&template.spec.template.spec, cluster) {
            let sums = demand.entry(pool).or_default();
            *sums = (
                sums.0.saturating_add(group.replicas),
                sums.1.max(group.surge),
                sums.2 || is_reviewed(&group) || own.is_some(),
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
            None => store.get::<IpPool>(&key).and_then(|pool| pool.allocatable()),
        };
        let Some(size) = addresses.map(|set| set.count()) else { continue };
        let field = match (field, declared) {
            (None, Some(declared)) => declared.addresses_field(),
            _ if is_involved => field.map(FieldPath::from).unwrap_or_default(),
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
                    field!(spec).join(declared.addresses_field()),
                );
            }
        }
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
