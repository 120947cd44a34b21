//! The management cluster's etcd is restored from a backup while proxgate runs.

use lab::{named, wait_until};
use serde_json::json;

use crate::support;

#[test]
fn after_an_etcd_restore_a_region_allows_only_the_namespaces_of_the_backup() {
    let site = support::exclusive_site(&[]);
    let w = site.workload();
    let (name, _pve) = w.create_region("east");
    let region = w.kube.wait_condition(&named("ProxmoxRegion", "", &name), "Ready", "True");
    let review = || w.kube.dry_run().create(&w.template("pinned", json!({"region": name})));

    w.kube.patch(&region, json!({"spec": {"allowedNamespaces": {"matchLabels": {"team": "other"}}}})).ok();
    wait_until("the namespace to be shut out", || review().mentions("region-forbidden"));
    site.plane.back_up_etcd();
    // A watch that resumes from beyond the restored revision gets no error, and no events either.
    for count in 0..20 {
        w.kube.patch(&region, json!({"metadata": {"labels": {"count": count.to_string()}}})).ok();
    }
    w.kube.patch(&region, json!({"spec": {"allowedNamespaces": {"matchLabels": null}}})).ok();
    review().ok();

    site.plane.restore_etcd();
    wait_until("the namespace to be shut out again", || review().mentions("region-forbidden"));
    review().denied("region-forbidden", "spec.template.spec.region");
}
