//! The API server stores JSON that serde_json and k8s-openapi refuse. One such object must not stop its whole kind.

use lab::merged;
use serde_json::{Value, json};

use crate::support::{self, V1ALPHA1};

fn managed(time: &str, fields: Value) -> Value {
    let entry = json!({
        "manager": "odd",
        "operation": "Update",
        "apiVersion": "infrastructure.cluster.x-k8s.io/v1alpha2",
        "time": time,
        "fieldsType": "FieldsV1",
        "fieldsV1": fields,
    });
    json!({"metadata": {"managedFields": [entry]}})
}

#[test]
fn one_odd_object_stops_neither_the_watch_nor_the_conversion_of_its_kind() {
    let site = support::exclusive_site(&[]);
    let w = site.workload();
    let deep = (0..300).fold(json!({}), |inner, _| json!({"f:deep": inner}));
    let still_works = |name: &str| {
        let list = w.kube.request("GET", &format!("/apis/{V1ALPHA1}/proxmoxmachinetemplates"), None);
        assert!(list.is_ok(), "{name}: {list}");
        let next = w.kube.create(&w.template(&format!("after-{name}"), json!({}))).ok();
        w.kube.wait_condition(&next, "Validated", "True")
    };
    w.kube.create(&merged(&w.template("deep", json!({})), managed("2025-01-01T00:00:00Z", deep))).ok();
    still_works("deep");
    let late = managed("9999-12-31T23:59:59Z", json!({"f:late": {}}));
    w.kube.create(&merged(&w.template("late", json!({})), late)).ok();
    still_works("late");

    // No review sees a status, and nothing corrects that of an object which is being deleted.
    let held = merged(&w.template("key", json!({})), json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    w.kube.create(&held).ok();
    w.kube.delete(&held).ok();
    w.kube.patch_status(&held, json!({"capacity": {"$serde_json::private::RawValue": "text"}})).ok();
    still_works("key");
}
