//! Whose verdict a piece of news may change.

use std::collections::BTreeSet;

use crate::api::foreign::{KubeadmControlPlane, MachineDeployment};
use crate::api::{Key, Kind, ProxmoxCluster, ProxmoxClusterTemplate, ProxmoxMachineTemplate};
use crate::facts::inventory::Inventory;
use crate::facts::{Change, Entry, Estate, Relation, Source, infrastructure_of};
use crate::sources::News;

/// The objects of a kind to judge again. Machines that have a VM are left out: no fact outside them bears on them.
pub fn woken_by(kind: Kind, news: &News, estate: &Estate) -> Vec<Key> {
    let keys = match (kind, news) {
        (Kind::ProxmoxMachine | Kind::ProxmoxMachineTemplate, _) => machines_after(kind, news, estate),
        (_, News::Proxmox { before: Some(before), after: Some(after), .. }) if same_hypervisors(before, after) => {
            BTreeSet::new()
        }
        (Kind::ProxmoxCluster, News::Object(change)) => clusters_after(change, estate),
        (Kind::ProxmoxCluster, News::Proxmox { sources, .. }) => clusters_using(sources, estate),
        (Kind::ProxmoxClusterTemplate, _) => cluster_templates_after(news, estate),
        _ => BTreeSet::new(),
    };
    keys.into_iter().collect()
}

/// The ProxmoxClusters that use any of these credentials.
fn clusters_using(sources: &[Source], estate: &Estate) -> BTreeSet<Key> {
    let linked =
        |relation, to: &Key| estate.keys_linked(Kind::ProxmoxCluster, relation, to).cloned().collect::<Vec<_>>();
    let users = |source: &Source| match source {
        Source::Region(name) => linked(Relation::Region, &Key::global(name)),
        Source::Secret(key) => linked(Relation::Secret, key),
        Source::Process => {
            let uses_process = |it: &ProxmoxCluster| Source::of_cluster("", &it.spec, None) == Source::Process;
            estate.all::<ProxmoxCluster>().filter(|it| uses_process(it)).map(|it| it.metadata.key()).collect()
        }
    };
    sources.iter().flat_map(users).collect()
}

/// Guests come and go all day, and no rule on a cluster looks at them.
fn same_hypervisors<'a>(before: &'a Inventory, after: &'a Inventory) -> bool {
    fn nodes(inventory: &Inventory) -> impl Iterator<Item = impl PartialEq> {
        inventory.nodes.iter().map(|(name, node)| {
            let network = (&node.addresses, &node.bridges, &node.bridge_settings);
            (name, node.status, node.maintenance, network, &node.inactive_storages)
        })
    }
    // A zone's overrides name storages, templates and pools.
    (&before.storages, &before.templates, &before.pools) == (&after.storages, &after.templates, &after.pools)
        && (before.quorate, &before.permissions) == (after.quorate, &after.permissions)
        && nodes(before).eq(nodes(after))
}

fn is_relevant(change: &Change) -> bool {
    let kinds = [
        Kind::ProxmoxCluster,
        Kind::ProxmoxClusterTemplate,
        Kind::ProxmoxMachineTemplate,
        Kind::ProxmoxRegion,
        Kind::ProxmoxStorage,
        Kind::Cluster,
        Kind::MachineDeployment,
        Kind::KubeadmControlPlane,
        Kind::InClusterIPPool,
        Kind::GlobalInClusterIPPool,
        Kind::Namespace,
    ];
    kinds.contains(&change.kind) && change.is_edit()
}

fn clusters_in(namespace: &str, estate: &Estate) -> BTreeSet<Key> {
    estate.in_namespace::<ProxmoxCluster>(namespace).map(|it| it.metadata.key()).collect()
}

fn clusters_after(change: &Change, estate: &Estate) -> BTreeSet<Key> {
    if !is_relevant(change) {
        return BTreeSet::new();
    }
    match change.kind {
        Kind::ProxmoxCluster | Kind::InClusterIPPool | Kind::GlobalInClusterIPPool => {
            let holders = change.sides().flat_map(Entry::holdings).flat_map(|span| estate.holders(span));
            holders.filter(|(kind, _)| *kind == Kind::ProxmoxCluster).map(|(_, key)| key.clone()).collect()
        }
        Kind::Cluster => change.linked(Relation::Infrastructure),
        Kind::MachineDeployment | Kind::KubeadmControlPlane => {
            let owners = change.linked(Relation::Cluster);
            owners.iter().filter_map(|key| infrastructure_of(estate, key)).map(|it| it.metadata.key()).collect()
        }
        Kind::ProxmoxRegion => clusters_using(&[Source::Region(change.key.name.clone())], estate),
        Kind::ProxmoxClusterTemplate => clusters_in(&change.key.namespace, estate),
        Kind::Namespace => clusters_in(&change.key.name, estate),
        _ => BTreeSet::new(),
    }
}

/// There is one for each ClusterClass, so they need no index.
fn cluster_templates_after(news: &News, estate: &Estate) -> BTreeSet<Key> {
    let using = |sources: &[Source]| {
        let uses = |template: &ProxmoxClusterTemplate| {
            let own = Source::all_of_cluster(&template.metadata.namespace, &template.spec.template.spec);
            own.iter().any(|(source, _)| sources.contains(source))
        };
        estate.all::<ProxmoxClusterTemplate>().filter(|it| uses(it)).map(|it| it.metadata.key()).collect()
    };
    match news {
        News::Proxmox { sources, .. } => using(sources),
        News::Object(change) if change.kind == Kind::ProxmoxRegion && change.is_edit() => {
            using(&[Source::Region(change.key.name.clone())])
        }
        News::Object(change) if change.kind == Kind::Namespace && change.is_edit() => {
            estate.in_namespace::<ProxmoxClusterTemplate>(&change.key.name).map(|it| it.metadata.key()).collect()
        }
        _ => BTreeSet::new(),
    }
}

fn machines_after(kind: Kind, news: &News, estate: &Estate) -> BTreeSet<Key> {
    let owner = |key: &Key| estate.cluster_of(Kind::ProxmoxCluster, &estate.get::<ProxmoxCluster>(key)?.metadata);
    let of_cluster = |cluster: Key| members(kind, &cluster, estate);
    let of_sources = |sources: &[Source]| {
        let mut keys: BTreeSet<Key> =
            clusters_using(sources, estate).iter().filter_map(owner).flat_map(of_cluster).collect();
        for region in sources.iter().filter_map(Source::region) {
            keys.extend(estate.keys_linked(kind, Relation::Region, &Key::global(region)).cloned());
        }
        keys
    };
    let change = match news {
        News::Proxmox { sources, .. } => return of_sources(sources),
        News::Object(change) if is_relevant(change) => change,
        _ => return BTreeSet::new(),
    };
    let of_namespace = |namespace: &str| {
        let here = |key: &&Key| namespace.is_empty() || key.namespace == namespace;
        let unbuilt = |key: &&Key| estate.machine(key).is_none_or(|machine| !machine.built);
        estate.keys(kind).filter(here).filter(unbuilt).cloned().collect()
    };
    match change.kind {
        Kind::Cluster => of_cluster(change.key.clone()),
        Kind::ProxmoxCluster => {
            change.linked(Relation::Cluster).into_iter().chain(owner(&change.key)).flat_map(of_cluster).collect()
        }
        Kind::MachineDeployment | Kind::KubeadmControlPlane if kind.is_template() => {
            change.linked(Relation::Infrastructure)
        }
        // For its waivers.
        Kind::ProxmoxMachineTemplate if !kind.is_template() => {
            let template = estate.get::<ProxmoxMachineTemplate>(&change.key);
            template.into_iter().flat_map(|it| estate.clusters_using(&it.metadata)).flat_map(of_cluster).collect()
        }
        Kind::ProxmoxRegion => of_sources(&[Source::Region(change.key.name.clone())]),
        Kind::ProxmoxStorage => of_sources(
            &change.linked(Relation::Region).into_iter().map(|key| Source::Region(key.name)).collect::<Vec<_>>(),
        ),
        Kind::InClusterIPPool | Kind::GlobalInClusterIPPool => match change.linked(Relation::Owner) {
            owners if owners.is_empty() => of_namespace(&change.key.namespace),
            owners => owners.iter().filter_map(owner).flat_map(of_cluster).collect(),
        },
        Kind::Namespace => {
            clusters_in(&change.key.name, estate).iter().filter_map(owner).flat_map(of_cluster).collect()
        }
        _ => BTreeSet::new(),
    }
}

/// A Cluster's templates, or its machines that are not built.
fn members(kind: Kind, cluster: &Key, estate: &Estate) -> BTreeSet<Key> {
    if !kind.is_template() {
        return estate
            .machines_of(cluster)
            .filter(|machine| !machine.built)
            .map(|machine| machine.key.clone())
            .collect();
    }
    let deployments = estate
        .linked::<MachineDeployment>(Relation::Cluster, cluster)
        .map(|it| &it.spec.template.spec.infrastructure_ref);
    let control_planes =
        estate.linked::<KubeadmControlPlane>(Relation::Cluster, cluster).map(|it| it.spec.infrastructure_ref());
    let used =
        deployments.chain(control_planes).filter_map(|reference| reference.to(kind)).map(|name| cluster.sibling(name));
    used.chain(estate.keys_linked(kind, Relation::Cluster, cluster).cloned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::facts::inventory::fixture;

    #[test]
    fn a_storage_that_goes_concerns_clusters_and_a_guest_does_not() {
        let (before, mut after) = (fixture::inventory(), fixture::inventory());
        after.guests.remove(&100).unwrap();
        assert!(same_hypervisors(&before, &after));
        after.storages.remove("ceph").unwrap();
        assert!(!same_hypervisors(&before, &after));
    }
}
