//! Nothing is reconciled while a CAPMOX runs, or might.

use lab::{merged, named, wait_until};
use serde_json::json;

use super::applies::Applies;
use crate::support;

#[test]
fn a_running_capmox_stops_the_reconcilers_but_not_the_reviews() {
    let site = support::exclusive_site(&[]);
    let (kube, workload, applicant) = (&site.plane.kube, site.workload(), site.workload());
    let held_back = || site.gate.metric("proxgate_held_back", &[]) == 1.0;

    kube.namespace("anywhere");
    wait_until("the reconcilers to start", || site.gate.logs().contains(": reconciling"));
    let claim = json!({"holderIdentity": "capmox", "leaseDurationSeconds": 3600});
    let lease = merged(&named("Lease", "anywhere", "controller-leader-elect-capmox"), json!({"spec": claim}));
    kube.create(&lease).ok();
    wait_until("the Lease to be noticed", held_back);
    let reason = "stopping the reconcilers, because CAPMOX holds the Lease anywhere/controller-leader-elect-capmox";
    assert!(site.gate.logs().contains(reason));
    let cluster = workload.create_cluster(json!({}));
    kube.wait(&cluster, "an owner", |cluster| cluster["metadata"]["ownerReferences"].is_array());
    Applies::start(&applicant).assert_undisturbed();

    // The Lease goes, but so does the right to look for it.
    let role = kube.get(&named("ClusterRole", "", "proxgate"));
    let others: Vec<_> =
        role["rules"].as_array().unwrap().iter().filter(|rule| rule["resources"] != json!(["leases"])).collect();
    kube.patch(&role, json!({"rules": others})).ok();
    wait_until("the refusal to be noticed", || site.gate.logs().contains("cannot tell whether CAPMOX runs"));
    kube.delete(&lease).ok();
    site.gate.restart();
    wait_until("the new process to hold back", held_back);
    assert!(kube.get(&cluster)["metadata"]["finalizers"].is_null());
    assert_eq!(workload.list("InClusterIPPool").len(), 0);

    kube.patch(&role, json!({"rules": role["rules"]})).ok();
    kube.wait_provisioned(&cluster);
    assert!(!held_back());
}
