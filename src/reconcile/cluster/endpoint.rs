//! The endpoint of a cluster with a `controlPlaneEndpointPoolRef`: claimed once, written to the spec, and never changed.

use std::net::IpAddr;
use std::sync::Arc;

use serde_json::{Value, json};

use super::readiness::Blocker;
use crate::api::foreign::{Cluster, IpAddress, IpAddressClaim, IpPool};
use crate::api::{DEFAULT_API_PORT, Endpoint, Key, Kind, PoolRef, ProxmoxCluster, names};
use crate::definition::claimed_endpoint;
use crate::facts::{Change, Entry, Facts, Store};
use crate::reconcile::Context;
use crate::rules;
use crate::sources::KubeError;

#[derive(Debug)]
enum Step {
    Claim,
    /// A restore brings the claim back without its owner.
    Own(Value),
    /// The claim is for a pool that the cluster no longer names, and its address was never used.
    Release,
    Write(IpAddr),
    Stay(Option<Blocker>),
}

/// Tells what keeps the cluster from its endpoint, or the endpoint from being reserved.
pub async fn ensure(
    context: &Context,
    cluster: &Arc<ProxmoxCluster>,
    owner: &Cluster,
) -> Result<Option<Blocker>, KubeError> {
    let Some(pool) = &cluster.spec.control_plane_endpoint_pool_ref else { return Ok(None) };
    let (kube, meta, owner_name) = (&context.kube, &cluster.metadata, &owner.metadata.name);
    let step = decide(&kube.store.read(), cluster, pool, &owner.spec.control_plane_endpoint);
    // One that Cluster API has copied is in use already.
    if let Step::Write(address) = step
        && owner.spec.control_plane_endpoint.host.is_empty()
    {
        let (store, remote) = (&*kube.store.read(), &*context.proxmoxes);
        if let Some(why) = rules::duplicate_endpoint(cluster, address, Facts { store, remote }, context.policy()) {
            return Ok(Some(Blocker::PoolRefused(why)));
        }
    }
    let written = match step {
        Step::Stay(blocker) => return Ok(blocker),
        Step::Release => release(context, cluster).await.map(|()| Value::Null),
        Step::Claim => kube.create(Kind::IPAddressClaim, manifest(cluster, pool, owner_name)).await,
        Step::Own(patch) => kube.patch(Kind::IPAddressClaim, &cluster.endpoint_claim(), &patch).await,
        Step::Write(host) => {
            let port =
                Some(cluster.spec.control_plane_endpoint.port).filter(|port| *port > 0).unwrap_or(DEFAULT_API_PORT);
            let spec = json!({"controlPlaneEndpoint": {"host": host.to_string(), "port": port}});
            kube.patch(Kind::ProxmoxCluster, &meta.key(), &json!({"metadata": {"uid": meta.uid}, "spec": spec})).await
        }
    };
    match written {
        // The write wakes the cluster again.
        Ok(_) => Ok(cluster.spec.control_plane_endpoint.host.is_empty().then(|| pending(pool))),
        Err(error) if error.is_conflict() => Ok(Some(pending(pool))),
        Err(error @ (KubeError::Refused { .. } | KubeError::NotInstalled(_))) => Ok(Some(Blocker::PoolRefused(
            format!("cannot take the endpoint from the {} {}: {error}", pool.kind, pool.name),
        ))),
        Err(error) => Err(error),
    }
}

/// The claim's finalizer keeps the address for any VM that is left.
pub async fn release(context: &Context, cluster: &ProxmoxCluster) -> Result<(), KubeError> {
    let claim = context.kube.store.read().get::<IpAddressClaim>(&cluster.endpoint_claim()).cloned();
    match claim.filter(|it| it.metadata.is_owned_by(&cluster.metadata.uid) && !it.metadata.is_deleting()) {
        Some(claim) => context.kube.delete(Kind::IPAddressClaim, &claim.metadata.key(), &claim.metadata.uid).await,
        None => Ok(()),
    }
}

/// The cluster whose endpoint a claim or an address may be.
pub fn woken_by(change: &Change, store: &Store) -> Option<Key> {
    let of_address =
        change.sides().find_map(Entry::get::<IpAddress>).map(|it| change.key.sibling(&it.spec.claim_ref.name));
    let cluster = ProxmoxCluster::of_endpoint_claim(of_address.as_ref().unwrap_or(&change.key));
    cluster.filter(|key| store.entry(Kind::ProxmoxCluster, key).is_some())
}

fn pending(pool: &PoolRef) -> Blocker {
    Blocker::EndpointPending(format!(
        "waiting for the IPAM provider to give an endpoint from the {} {}",
        pool.kind, pool.name
    ))
}

/// `in_use` is the Cluster's endpoint.
fn decide(store: &Store, cluster: &ProxmoxCluster, pool: &PoolRef, in_use: &Endpoint) -> Step {
    let (key, endpoint, PoolRef { kind, name, .. }) =
        (cluster.endpoint_claim(), &cluster.spec.control_plane_endpoint, pool);
    let refused = |why: String| Step::Stay(Some(Blocker::PoolRefused(why)));
    let claim = store.get::<IpAddressClaim>(&key);
    if let Some(meta) = claim.map(|it| &it.metadata).filter(|it| !it.is_owned_by(&cluster.metadata.uid)) {
        if meta.is_deleting() || !meta.owner_references.is_empty() || !meta.has_finalizer(names::ADDRESS_FINALIZER) {
            return refused(format!(
                "the IPAddressClaim {} belongs to something else; let it go, or rename this cluster",
                key.name
            ));
        }
        let owner = cluster.metadata.as_controller(Kind::ProxmoxCluster);
        return Step::Own(json!({"metadata": {"resourceVersion": meta.resource_version, "ownerReferences": [owner]}}));
    }
    let address = claim.and_then(|_| claimed_endpoint(cluster, store));
    let known = cluster.endpoint_pool().map(|key| store.get::<IpPool>(&key));

    if !endpoint.host.is_empty() {
        let is_claimed = address.is_some() && address == endpoint.address();
        let is_out_of_reach = || {
            known
                .flatten()
                .and_then(|it| it.allocatable())
                .zip(endpoint.address())
                .is_some_and(|(all, own)| !all.contains(own))
        };
        if is_claimed || is_out_of_reach() {
            return Step::Stay(None);
        }
        return refused(format!(
            "no claim holds the endpoint {}, so the {kind} {name} could hand it out again; restore the IPAddressClaim {} \
             with its IPAddress, or exclude the address from the pool",
            endpoint.host, key.name
        ));
    }
    match (claim, address, known) {
        (_, Some(address), _) if in_use.address() == Some(address) => Step::Write(address),
        _ if !in_use.host.is_empty() => refused(format!(
            "the Cluster has the endpoint {} already, and no claim holds that; write it in controlPlaneEndpoint, in \
             place of controlPlaneEndpointPoolRef",
            in_use.host.escape_debug()
        )),
        (None, ..) => Step::Claim,
        (Some(claim), ..) if claim.metadata.is_deleting() => Step::Stay(Some(pending(pool))),
        (Some(claim), ..) if !claim.spec.pool_ref.names_same_pool(pool) => Step::Release,
        (_, Some(address), _) => Step::Write(address),
        (.., Some(None)) => refused(format!("the {kind} {name} does not exist; create it")),
        (.., Some(Some(found))) if found.is_exhausted() => Step::Stay(Some(Blocker::PoolExhausted(format!(
            "the {kind} {name} has no free address for the endpoint; enlarge it"
        )))),
        _ => Step::Stay(Some(pending(pool))),
    }
}

fn manifest(cluster: &ProxmoxCluster, pool: &PoolRef, owner_name: &str) -> Value {
    let (meta, key) = (&cluster.metadata, cluster.endpoint_claim());
    crate::api::json::encode(&json!({
        "metadata": {
            "namespace": key.namespace,
            "name": key.name,
            "labels": {names::CLUSTER_NAME: owner_name, names::WATCH_FILTER: meta.label(names::WATCH_FILTER)},
            "finalizers": [names::ADDRESS_FINALIZER],
            "ownerReferences": [meta.as_controller(Kind::ProxmoxCluster)],
        },
        "spec": {"clusterName": owner_name, "poolRef": pool},
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For a cluster whose claim has been answered with 10.0.0.10, after these merge patches. A null removes the object.
    fn step(patches: &[(Kind, Value)]) -> String {
        let pool = json!({"apiGroup": names::IPAM_GROUP, "kind": "InClusterIPPool", "name": "all"});
        let owner = json!({"kind": "ProxmoxCluster", "name": "a", "uid": "1"});
        let claim = json!({"name": "a-endpoint", "ownerReferences": [owner], "finalizers": [names::ADDRESS_FINALIZER]});
        let address = json!({"address": "10.0.0.10", "claimRef": {"name": "a-endpoint"}});
        let objects = [
            (
                Kind::ProxmoxCluster,
                json!({"metadata": {"name": "a", "uid": "1"}, "spec": {"controlPlaneEndpointPoolRef": pool}}),
            ),
            (
                Kind::InClusterIPPool,
                json!({"metadata": {"name": "all"}, "spec": {"addresses": ["10.0.0.10-10.0.0.19"], "prefix": 24}}),
            ),
            (Kind::IPAddressClaim, json!({"metadata": claim, "spec": {"poolRef": pool}})),
            (Kind::IPAddress, json!({"metadata": {"name": "a-endpoint"}, "spec": address})),
        ];
        let mut store = Store::default();
        for (kind, mut object) in objects {
            object["metadata"]["namespace"] = "n".into();
            patches.iter().filter(|it| it.0 == kind).for_each(|it| json_patch::merge(&mut object, &it.1));
            if !object.is_null() {
                store.put(Entry::read(kind, object).unwrap());
            }
        }
        let cluster = store.get::<ProxmoxCluster>(&Key::new("n", "a")).unwrap();
        let in_use = patches
            .iter()
            .find(|it| it.0 == Kind::Cluster)
            .map(|it| serde_json::from_value(it.1.clone()).unwrap())
            .unwrap_or_default();
        format!(
            "{:?}",
            decide(&store, cluster, cluster.spec.control_plane_endpoint_pool_ref.as_ref().unwrap(), &in_use)
        )
    }

    #[test]
    fn an_endpoint_is_claimed_once_and_never_changed() {
        let (claim, pool) = (Kind::IPAddressClaim, Kind::InClusterIPPool);
        let host = |host: &str| (Kind::ProxmoxCluster, json!({"spec": {"controlPlaneEndpoint": {"host": host}}}));
        let unanswered = || (Kind::IPAddress, Value::Null);
        let cases = [
            (vec![(claim, Value::Null), unanswered()], "Claim"),
            (vec![unanswered()], "EndpointPending"),
            (vec![unanswered(), (pool, json!({"status": {"ipAddresses": {"free": 0}}}))], "PoolExhausted"),
            (vec![unanswered(), (pool, Value::Null)], "does not exist"),
            (vec![], "Write(10.0.0.10)"),
            (vec![(claim, json!({"metadata": {"deletionTimestamp": "now"}}))], "EndpointPending"),
            (vec![(claim, json!({"metadata": {"ownerReferences": null}}))], "Own"),
            (vec![(claim, json!({"metadata": {"ownerReferences": null, "finalizers": null}}))], "something else"),
            (vec![(claim, json!({"spec": {"poolRef": {"name": "typo"}}}))], "Release"),
            (vec![(Kind::Cluster, json!({"host": "10.0.0.10"}))], "Write"),
            (
                vec![(Kind::Cluster, json!({"host": "10.0.0.9"})), (claim, Value::Null)],
                "has the endpoint 10.0.0.9 already",
            ),
            (vec![host("10.0.0.10")], "Stay(None)"),
            (vec![host("10.0.0.11")], "no claim holds"),
            (vec![host("10.0.0.10"), (claim, Value::Null)], "no claim holds"),
            (
                vec![
                    host("10.0.0.10"),
                    (claim, Value::Null),
                    (pool, json!({"spec": {"excludedAddresses": ["10.0.0.10"]}})),
                ],
                "Stay(None)",
            ),
        ];
        for (patches, expected) in cases {
            let step = step(&patches);
            assert!(step.contains(expected), "{patches:?}: {step}");
        }
    }
}
