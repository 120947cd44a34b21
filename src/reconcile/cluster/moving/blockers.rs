//! What in a namespace would make `clusterctl move` stop halfway, or lose something.

use crate::api::foreign::{IpAddress, IpAddressClaim, Machine};
use crate::api::{Kind, Meta, Reason, names};
use crate::facts::Store;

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
    let is_labelled = |claim: &Meta| [names::MOVE, names::MOVE_HIERARCHY].iter().any(|it| claim.label(it).is_some());
    match claim {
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
        None if !meta.owner_references.iter().all(|owner| owner.is(Kind::InClusterIPPool)) => blocker(
            Reason::AddressNotMovable,
            format!("the IPAddress {} has lost its claim, so {ip} would stay behind. Delete it", meta.name),
        ),
        _ => None,
    }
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
            (Kind::Machine, json!({"spec": infrastructure, "status": {"nodeRef": {"name": "a"}}})),
            (Kind::ProxmoxMachine, json!({})),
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
        let cases = [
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
}
