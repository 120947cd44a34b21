//! What the audit of a ProxmoxCluster says about its cluster's other objects, which have no condition of ours.

use std::collections::HashSet;
use std::sync::Arc;

use super::{Finding, Occasion, Review, Scope, engine, generated};
use crate::api::foreign::{Cluster, MachineDeployment};
use crate::api::{AnyObject, Kind, ProxmoxCluster};
use crate::definition::Definition;
use crate::facts::Entry;

pub(super) fn add_findings(review: &Review, findings: &mut Vec<Finding>) {
    if findings.iter().any(|it| it.denies() && it.rule.scope == Scope::Access) {
        return;
    }
    let mut said: HashSet<_> = findings.iter().map(|it| (it.rule.name, it.value.clone())).collect();
    for member in members(review) {
        let review = Review::new(&member, Occasion::Audit, review.facts, review.policy);
        // What a topology has made is audited itself. Only what would be refused is never made.
        let refused = generated::findings(&review).into_iter().filter(Finding::denies);
        let found: Vec<_> = engine::judge(&review, Vec::new()).into_iter().chain(refused).collect();
        let new = found.into_iter().filter(|it| said.insert((it.rule.name, it.value.clone())));
        findings.extend(new.map(|finding| finding.relayed_from(member.kind(), &member.meta().name)));
    }
}

fn members(review: &Review) -> Vec<AnyObject> {
    let (store, meta) = (review.store, review.meta());
    let mut ids = Vec::new();
    for Definition { key, cluster, control_plane, deployments, .. } in review.definitions() {
        ids.push((Kind::Cluster, key.clone()));
        let class = cluster.and_then(|it| it.class_key()).filter(|class| class.namespace == meta.namespace);
        ids.extend(class.map(|class| (Kind::ClusterClass, class)));
        ids.extend(control_plane.map(|it| (it.spec.kind, it.metadata.key())));
        ids.extend(deployments.iter().map(|it| (Kind::MachineDeployment, it.metadata.key())));
    }
    // Objects that a broken reference ties to no cluster can only be meant for the namespace's only one.
    if store.in_namespace::<ProxmoxCluster>(&meta.namespace).nth(1).is_none() {
        let is_stray =
            |it: &&Arc<MachineDeployment>| store.is_absent(Kind::Cluster, &meta.sibling(&it.spec.cluster_name));
        let strays = store.in_namespace::<MachineDeployment>(&meta.namespace).filter(is_stray);
        ids.extend(strays.map(|it| (Kind::MachineDeployment, it.metadata.key())));
        if review.definitions().is_empty() {
            let clusters = store.in_namespace::<Cluster>(&meta.namespace);
            ids.extend(clusters.map(|it| (Kind::Cluster, it.metadata.key())));
        }
    }
    let stored = ids.into_iter().filter_map(|(kind, key)| store.entry(kind, &key)).map(Entry::object);
    stored.filter(|member| !member.meta().is_deleting()).collect()
}
