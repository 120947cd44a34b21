//! What in a namespace would make `clusterctl move` stop halfway, or lose something.

use std::collections::BTreeSet;

use crate::api::foreign::{IpAddress, IpAddressClaim, IpPool, Machine};
use crate::api::{Kind, Meta, OwnerReference, Reason, names};
use crate::facts::{Relation, Store};
use crate::text::quoted;

/// Those that [`find`] looks at.
pub const KINDS: [Kind; 6] =
    [Kind::Cluster, Kind::ProxmoxCluster, Kind::Machine, Kind::ProxmoxMachine, Kind::IPAddressClaim, Kind::IPAddress];

#[derive(Clone, Debug)]
pub struct MoveBlocker {
    pub reason: Reason,
    /// The cause and its remedy, as one clause.
    pub message: String,
}

fn blocker(reason: Reason, message: String) -> Option<MoveBlocker> {
    Some(MoveBlocker { reason, message })
}

/// `store` holds one namespace. What needs a person comes before what passes by itself.
pub fn find(store: &Store, namespace: &str) -> Option<MoveBlocker> {
    let addresses = || store.in_namespace::<IpAddress>(namespace);
    (store.in_namespace::<IpAddressClaim>(namespace).find_map(|claim| abandoned(&claim.metadata)))
        .or_else(|| deleting(store))
        .or_else(|| store.in_namespace::<Machine>(namespace).find_map(|machine| joining(machine)))
        .or_else(|| addresses().find_map(|address| left_behind(address, store)))
}

/// clusterctl copies a global pool with the addresses of one namespace, so both sides would allocate from its range.
/// `store` holds all namespaces.
pub fn shared_pool(store: &Store, namespace: &str) -> Option<MoveBlocker> {
    let key = store.keys(Kind::GlobalInClusterIPPool).find(|key| {
        let users = |kind| store.keys_linked(kind, Relation::Pool, key);
        [Kind::IPAddressClaim, Kind::ProxmoxMachineTemplate, Kind::ProxmoxCluster]
            .into_iter()
            .flat_map(users)
            .any(|it| it.namespace == namespace)
            && users(Kind::IPAddressClaim).any(|it| it.namespace != namespace)
            && store.get::<IpPool>(key).is_some_and(|pool| pool.metadata.annotation(names::PAUSED).is_none())
    })?;
    let (name, paused) = (&key.name, names::PAUSED);
    let message = format!(
        "the GlobalInClusterIPPool {name} has claims in other namespaces, so both sides would hand out the same \
         addresses. Pause it with `kubectl annotate globalinclusterippool {name} {paused}=`, move every namespace that \
         uses it, and then unpause it on the target with `kubectl annotate globalinclusterippool {name} {paused}-`"
    );
    blocker(Reason::PoolShared, message)
}

/// clusterctl leaves in place whatever a cluster-scoped object owns.
fn abandoned(claim: &Meta) -> Option<MoveBlocker> {
    let record = &claim.owner(Kind::ProxmoxAbandonedVM)?.name;
    let message = format!(
        "the ProxmoxAbandonedVM {record} keeps an address, which clusterctl cannot take away. Wait for its hardware to \
         return, or if the VM is gone for good, run `kubectl delete proxmoxabandonedvm {record}`"
    );
    blocker(Reason::Abandoned, message)
}

/// A copy is not being deleted, so the object would come back.
fn deleting(store: &Store) -> Option<MoveBlocker> {
    let kinds = [Kind::Cluster, Kind::ProxmoxCluster, Kind::Machine, Kind::ProxmoxMachine];
    let mut entries = kinds.into_iter().flat_map(|kind| store.keys(kind).filter_map(move |key| store.entry(kind, key)));
    let entry = entries.find(|entry| entry.object().meta().is_deleting())?;
    blocker(Reason::Deleting, format!("the {} {} is being deleted. Let that finish", entry.kind(), entry.key().name))
}

/// clusterctl checks this too, but before the pause. A Machine that has come since is not on its list.
fn joining(machine: &Machine) -> Option<MoveBlocker> {
    machine.spec.infrastructure_ref.to(Kind::ProxmoxMachine).filter(|_| machine.status.node_ref.is_none())?;
    blocker(Reason::WaitingForNode, format!("the Machine {} has no Node yet. Let it join", machine.metadata.name))
}

/// An address moves only if its claim does. IPAM refuses to delete a pool that still has one, and frees none while the
/// Cluster is paused.
fn left_behind(address: &IpAddress, store: &Store) -> Option<MoveBlocker> {
    let (meta, spec) = (&address.metadata, &address.spec);
    spec.pool_ref.resolve(&meta.namespace).filter(|(kind, _)| *kind == Kind::InClusterIPPool)?;
    let (ip, name, namespace) = (&spec.address, &spec.claim_ref.name, &meta.namespace);
    let claim = store.get::<IpAddressClaim>(&meta.sibling(name)).map(|claim| &claim.metadata);
    let machine = claim.and_then(|claim| claim.owner(Kind::ProxmoxMachine));
    let is_orphan = machine.is_some_and(|it| store.machine(&meta.sibling(&it.name)).is_none());
    let cluster = claim.and_then(|claim| claim.owner(Kind::ProxmoxCluster));
    match claim {
        // A deleted claim of an endpoint is kept while its cluster lives, and its copy is whole again.
        Some(_) if cluster.is_some_and(|it| store.entry(Kind::ProxmoxCluster, &meta.sibling(&it.name)).is_some()) => {
            None
        }
        Some(claim) if claim.is_deleting() && machine.is_some() && !is_orphan => blocker(
            Reason::AddressKept,
            format!("the IPAddressClaim {name} was deleted, but its machine still uses {ip}. Replace that Machine"),
        ),
        Some(claim) if claim.is_deleting() || is_orphan => blocker(
            Reason::AddressNotReleased,
            format!("IPAM has yet to release {ip}. That takes the pool's reuse grace, by default 60 s, and no pause"),
        ),
        Some(claim) if claim.owner_references.is_empty() && !is_labelled(claim) => blocker(
            Reason::AddressNotMovable,
            format!(
                "the IPAddressClaim {name} has no owner, so {ip} would stay behind. Run `kubectl label -n {namespace} \
                 ipaddressclaim {name} {}=`",
                names::MOVE_HIERARCHY
            ),
        ),
        Some(claim) => {
            let owner = staying_owner(claim, store)?;
            let message = format!(
                "the IPAddressClaim {name} depends on the {} {}, which belongs to no Cluster, so {ip} would stay \
                 behind. Delete the claim, or remove its ownerReferences and run `kubectl label -n {namespace} \
                 ipaddressclaim {name} {}=`",
                owner.kind,
                quoted(&owner.name),
                names::MOVE_HIERARCHY
            );
            blocker(Reason::AddressNotMovable, message)
        }
        None if !meta.owner_references.iter().all(|owner| owner.is(Kind::InClusterIPPool)) => blocker(
            Reason::AddressNotMovable,
            format!("the IPAddress {} has lost its claim, so {ip} would stay behind. Delete it", meta.name),
        ),
        None => None,
    }
}

fn is_labelled(meta: &Meta) -> bool {
    [names::MOVE, names::MOVE_HIERARCHY].iter().any(|it| meta.label(it).is_some())
}

/// An owner, direct or not, that leads to no Cluster. clusterctl takes an object only after all its owners. One of a
/// kind that we do not read is taken to move if it is Cluster API's or a provider's.
fn staying_owner(claim: &Meta, store: &Store) -> Option<OwnerReference> {
    let (mut left, mut seen) = (claim.owner_references.clone(), BTreeSet::new());
    while let Some(owner) = left.pop() {
        let Some(kind) = KINDS.into_iter().find(|kind| owner.is(*kind)) else {
            if !owner.api_version.contains("cluster.x-k8s.io/") {
                return Some(owner);
            }
            continue;
        };
        if kind == Kind::Cluster || !seen.insert((kind.name(), owner.name.clone())) {
            continue;
        }
        let object = store.entry(kind, &claim.sibling(&owner.name)).map(|entry| entry.object());
        match object.as_ref().map(|it| it.meta()).filter(|it| !it.owner_references.is_empty() || is_labelled(it)) {
            Some(meta) => left.extend(meta.owner_references.iter().cloned()),
            None => return Some(owner),
        }
    }
    None
}

/// clusterctl undoes nothing when it gives up, and refuses to start while a Cluster or a ClusterClass is paused.
pub fn how_to_unpause<'a>(namespace: &str, clusters: impl Iterator<Item = &'a str>) -> String {
    let clusters = Vec::from_iter(clusters).join(" ");
    format!(
        "To unpause, stop clusterctl and run `kubectl patch -n {namespace} clusters.cluster.x-k8s.io {clusters} \
         --type=merge -p '{{\"spec\":{{\"paused\":null}}}}'`, and with ClusterClasses also `kubectl annotate -n \
         {namespace} clusterclasses --all {}-`. Then move again.",
        names::PAUSED
    )
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::facts::Entry;

    fn owned_by(kind: Kind) -> Value {
        json!({"ownerReferences": [{"apiVersion": kind.api_version(kind.versions()[0]), "kind": kind.name(), "name": "a"}]})
    }

    /// For one joined machine with its address, after these merge patches. A null removes the object.
    fn reason(patches: &[(Kind, Value)]) -> Option<Reason> {
        let pool = json!({"apiGroup": names::IPAM_GROUP, "kind": "InClusterIPPool", "name": "pool"});
        let infrastructure = json!({"infrastructureRef": {"kind": "ProxmoxMachine", "name": "a"}});
        let address = json!({"address": "10.0.0.5", "claimRef": {"name": "a"}, "poolRef": pool});
        let objects = [
            (
                Kind::Machine,
                json!({"metadata": owned_by(Kind::Cluster), "spec": infrastructure, "status": {"nodeRef": {"name": "a"}}}),
            ),
            (Kind::ProxmoxMachine, json!({"metadata": owned_by(Kind::Machine)})),
            (Kind::IPAddressClaim, json!({"metadata": owned_by(Kind::ProxmoxMachine)})),
            (Kind::IPAddress, json!({"metadata": owned_by(Kind::IPAddressClaim), "spec": address})),
        ];
        let mut store = Store::default();
        for (kind, mut object) in objects {
            json_patch::merge(&mut object, &json!({"metadata": {"namespace": "n", "name": "a"}}));
            patches.iter().filter(|it| it.0 == kind).for_each(|it| json_patch::merge(&mut object, &it.1));
            if !object.is_null() {
                store.put(Entry::read(kind, object).unwrap());
            }
        }
        find(&store, "n").map(|blocker| blocker.reason)
    }

    #[test]
    fn whatever_would_stay_behind_or_come_back_holds_a_move() {
        let (claim, machine) = (Kind::IPAddressClaim, Kind::ProxmoxMachine);
        let deleting = json!({"metadata": {"deletionTimestamp": "now"}});
        let ownerless = (claim, json!({"metadata": {"ownerReferences": null}}));
        let labelled = (claim, json!({"metadata": {"labels": {names::MOVE_HIERARCHY: ""}}}));
        let global = (Kind::IPAddress, json!({"spec": {"poolRef": {"kind": "GlobalInClusterIPPool"}}}));
        let owner = |version: &str, kind: &str| json!({"metadata": {"ownerReferences": [{"apiVersion": version, "kind": kind, "name": "a"}]}});
        let cases = [
            (vec![(claim, owner("v1", "Service"))], Some(Reason::AddressNotMovable)),
            (vec![(claim, owner("v1", "Service")), labelled.clone()], Some(Reason::AddressNotMovable)),
            (vec![(machine, ownerless.1.clone())], Some(Reason::AddressNotMovable)),
            (vec![(Kind::Machine, owner("cluster.x-k8s.io/v1beta2", "MachineSet"))], None),
            (vec![], None),
            (vec![(Kind::Machine, deleting.clone())], Some(Reason::Deleting)),
            (vec![(machine, deleting.clone())], Some(Reason::Deleting)),
            (vec![(Kind::Machine, json!({"status": null}))], Some(Reason::WaitingForNode)),
            (vec![(claim, json!({"metadata": owned_by(Kind::ProxmoxAbandonedVM)}))], Some(Reason::Abandoned)),
            (vec![(claim, deleting.clone())], Some(Reason::AddressKept)),
            (vec![(claim, deleting), (machine, Value::Null)], Some(Reason::AddressNotReleased)),
            (vec![(machine, Value::Null)], Some(Reason::AddressNotReleased)),
            (vec![(machine, Value::Null), global], None),
            (vec![(claim, Value::Null)], Some(Reason::AddressNotMovable)),
            (vec![ownerless.clone()], Some(Reason::AddressNotMovable)),
            (vec![ownerless, labelled], None),
        ];
        for (patches, expected) in cases {
            assert_eq!(reason(&patches), expected, "{patches:?}");
        }
    }

    #[test]
    fn a_global_pool_holds_a_move_while_it_is_shared_and_not_paused() {
        let reason = |namespaces: &[&str], annotations: Value| {
            let mut store = Store::default();
            let pool = json!({"metadata": {"name": "all", "annotations": annotations}});
            store.put(Entry::read(Kind::GlobalInClusterIPPool, pool).unwrap());
            for namespace in namespaces {
                let pool = json!({"apiGroup": names::IPAM_GROUP, "kind": "GlobalInClusterIPPool", "name": "all"});
                let claim = json!({"metadata": {"namespace": namespace, "name": "a"}, "spec": {"poolRef": pool}});
                store.put(Entry::read(Kind::IPAddressClaim, claim).unwrap());
            }
            shared_pool(&store, "n").map(|blocker| blocker.reason)
        };
        assert_eq!(reason(&["n", "other"], json!({})), Some(Reason::PoolShared));
        assert_eq!(reason(&["n", "other"], json!({names::PAUSED: ""})), None);
        assert_eq!(reason(&["n"], json!({})), None);
        assert_eq!(reason(&["other"], json!({})), None);
    }
}
