//! Which storages, maintenances and abandoned VMs go along with a namespace, and taking them over on arrival.
//!
//! clusterctl does not update a cluster-scoped object that the target has already, as it does after a move back. So
//! what the target needs to know travels on the ProxmoxCluster.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::blockers::MoveBlocker;
use crate::api::foreign::IpAddressClaim;
use crate::api::{
    self, Key, Kind, MachineGroup, Meta, ProxmoxAbandonedVm, ProxmoxCluster, ProxmoxMaintenance, ProxmoxStorage,
    Reason, names,
};
use crate::facts::{Facts, Relation};
use crate::maintenance;
use crate::reconcile::{Context, handover};

/// The value of [`names::TAKES_ALONG`].
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct TakesAlong {
    /// The ProxmoxCluster's, which tells it from its copy.
    uid: String,
    objects: Vec<Taken>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Taken {
    kind: String,
    name: String,
    /// From a maintenance's status.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    replacing: Vec<MachineGroup>,
}

/// The objects that this process acts on, each with whether it goes along.
pub struct Division(Vec<(Kind, Meta, bool)>);

pub fn divide(context: &Context, namespace: &str) -> Result<Division, MoveBlocker> {
    let store = &*context.kube.store.read();
    let is_active = |meta: &Meta| context.is_mine(meta) && !handover::is_elsewhere(meta, store);
    let is_last =
        store.all::<ProxmoxCluster>().all(|it| it.metadata.namespace == namespace || !context.is_mine(&it.metadata));
    // What no machine ties to a namespace goes with the last one that uses its region, or else with the last of all.
    let goes_with_region = |region: &str| {
        let key = Key::global(region);
        let clusters = store.keys_linked(Kind::ProxmoxCluster, Relation::Region, &key);
        let machines = store.machines().filter(|it| it.placed_region() == Some(region)).map(|it| &it.key);
        let mut users = clusters.chain(machines).peekable();
        if users.peek().is_none() { is_last } else { users.all(|it| it.namespace == namespace) }
    };

    let mut all = Vec::new();
    for it in store.all::<ProxmoxStorage>().filter(|it| is_active(&it.metadata)) {
        // A copy is not being deleted, and would define the storage again.
        let goes = !it.metadata.is_deleting() && goes_with_region(&it.spec.region);
        all.push((Kind::ProxmoxStorage, it.metadata.clone(), goes));
    }
    for it in store.all::<ProxmoxAbandonedVm>().filter(|it| is_active(&it.metadata)) {
        let home = &it.spec.machine_namespace;
        let may_have_claims = store.in_namespace::<IpAddressClaim>(home).next().is_some();
        let goes = home == namespace || (!may_have_claims && goes_with_region(&it.spec.region));
        all.push((Kind::ProxmoxAbandonedVM, it.metadata.clone(), goes));
    }
    for it in store.all::<ProxmoxMaintenance>().filter(|it| is_active(&it.metadata)) {
        let concerned = maintenance::namespaces(it, Facts { store, remote: &*context.proxmoxes });
        if concerned.at_work.len() > 1 && concerned.at_work.contains(namespace) {
            let message = format!(
                "the ProxmoxMaintenance {} has machines to move here and in another namespace, and can go on in only \
                 one management cluster. Let it finish, or delete it",
                it.metadata.name
            );
            return Err(MoveBlocker { reason: Reason::MaintenanceUnderway, message });
        }
        let ties = [concerned.at_work, concerned.resident].into_iter().find(|it| !it.is_empty());
        let goes =
            ties.map_or_else(|| goes_with_region(&it.spec.region), |it| it == BTreeSet::from([namespace.into()]));
        all.push((Kind::ProxmoxMaintenance, it.metadata.clone(), goes));
    }
    Ok(Division(all))
}

/// The cluster is annotated first, so that a crash cannot leave an annotation that nobody takes back.
pub async fn prepare(context: &Context, cluster: &Meta, Division(all): Division) -> Result<()> {
    let taken = |(kind, meta, _): &(Kind, Meta, bool)| {
        let store = context.kube.store.read();
        let maintenance = store.get::<ProxmoxMaintenance>(&meta.key()).filter(|_| *kind == Kind::ProxmoxMaintenance);
        let replacing = maintenance.map(|it| it.status.replacing.clone()).unwrap_or_default();
        Taken { kind: kind.name().into(), name: meta.name.clone(), replacing }
    };
    let list = TakesAlong { uid: cluster.uid.clone(), objects: all.iter().filter(|it| it.2).map(taken).collect() };
    context
        .annotate(Kind::ProxmoxCluster, cluster, json!({names::TAKES_ALONG: api::json::encode(&list).to_string()}))
        .await?;
    for (kind, meta, goes) in &all {
        // An earlier attempt may have decided otherwise.
        let mut annotations = handover::going_with(meta, cluster, *goes);
        if !goes {
            annotations[names::STAYS] = handover::staying(meta).into();
        }
        context.annotate(*kind, meta, annotations).await?;
    }
    Ok(())
}

/// For a cluster that is not paused. The copy takes over what came along; the original was not moved after all, and
/// takes back its annotations. Tells whether the cluster's own list has now served.
pub async fn settle(context: &Context, cluster: &Meta, has_owner: bool) -> Result<bool> {
    let Some(list) = cluster.annotation(names::TAKES_ALONG) else { return Ok(false) };
    let list: TakesAlong = api::json::parse(list).unwrap_or_default();
    let has_arrived = list.uid != cluster.uid;
    // Only its Cluster tells that the source has let go.
    if has_arrived && !has_owner {
        return Ok(false);
    }
    for kind in handover::KINDS {
        // Straight from the API server, since nothing would make up for one that the watch has yet to show.
        for object in context.kube.list(kind, "", "", super::ALL).await? {
            let meta: Meta = api::json::decode(&object["metadata"])?;
            let taken = list.objects.iter().find(|it| it.kind == kind.name() && it.name == meta.name);
            if !has_arrived {
                context.annotate(kind, &meta, handover::going_with(&meta, cluster, false)).await?;
            } else if let Some(taken) = taken {
                take_over(context, kind, meta, taken, &cluster.namespace).await?;
            }
        }
    }
    Ok(true)
}

async fn take_over(context: &Context, kind: Kind, mut meta: Meta, taken: &Taken, namespace: &str) -> Result<()> {
    if !handover::is_elsewhere(&meta, &context.kube.store.read()) {
        return Ok(());
    }
    if kind == Kind::ProxmoxMaintenance {
        // Whoever may edit the cluster may edit its list, so that speaks for its own namespace only.
        let replacing: Vec<_> = taken.replacing.iter().filter(|it| it.namespace == namespace).collect();
        let patch = json!({"metadata": {"uid": meta.uid}, "status": {"replacing": replacing}});
        meta = api::json::decode(&context.kube.patch_status(kind, &meta.key(), &patch).await?["metadata"])?;
    }
    Ok(context.annotate(kind, &meta, handover::taken_over()).await?)
}
