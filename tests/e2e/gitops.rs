//! A manifest that is applied again and again, as Argo CD and Flux do, is always allowed and changes nothing.

use lab::{Workload, merged};
use serde_json::{Value, json};

use crate::support::{V1ALPHA1, site, workload};

const CLIENT_SIDE: &str = "--server-side=false";
const SERVER_SIDE: &str = "--server-side=true";

/// One object of each kind, leaving to defaulting whatever it can.
fn manifest(w: &Workload, is_old: bool) -> Vec<Value> {
    let pool = json!({"apiGroup": "ipam.cluster.x-k8s.io", "kind": "InClusterIPPool", "name": "storage"});
    let network = if is_old {
        let second = json!({"name": "net1", "bridge": "vmbr1", "ipv4PoolRef": pool});
        json!({"networkDevices": null, "default": {"bridge": "vmbr0"}, "additionalDevices": [second]})
    } else {
        json!({"networkDevices": [{"name": "net0", "bridge": "vmbr0"}, {"name": "net1", "bridge": "vmbr1", "ipPoolRef": [pool]}]})
    };
    let cluster = json!({"externalManagedControlPlane": true, "controlPlaneEndpoint": null});
    let snippets = (!is_old).then(|| json!({"name": "seeds"}));
    let machine = json!({"network": network, "numCores": 2, "snippetStorage": snippets});
    let objects = [
        w.cluster(cluster.clone()),
        w.cluster_template(cluster),
        w.machine("m", machine.clone()),
        w.template("t", machine),
    ];
    objects
        .iter()
        .map(|object| if is_old { merged(object, json!({"apiVersion": V1ALPHA1})) } else { object.clone() })
        .collect()
}

fn apply(side: &str, objects: &[Value]) -> String {
    let stream: String = objects.iter().map(|object| format!("---\n{object}\n")).collect();
    site().plane.kubectl(&["apply", side, "-f", "-"], &stream).ok()
}

/// What is stored. A generation counts every change to a spec, even one that was undone.
fn stored(w: &Workload) -> Vec<Value> {
    let objects = manifest(w, false).into_iter().map(|object| w.kube.get(&object));
    objects.map(|object| json!([object["kind"], object["metadata"]["generation"], object["spec"]])).collect()
}

fn applying_again_changes_nothing(side: &str, is_old: bool) {
    let w = workload();
    let (objects, cluster) = (manifest(&w, is_old), w.named("ProxmoxCluster", Workload::CLUSTER));
    w.kube.create(&w.capi_cluster(json!({}))).ok();
    apply(side, &objects);
    w.kube.wait_condition(&cluster, "Ready", "MissingControlPlaneEndpoint");
    let before = stored(&w);
    apply(side, &objects);
    assert_eq!(stored(&w), before);

    // Kamaji patches through the version that the Cluster refers to.
    let endpoint = json!({"host": w.ip(10), "port": 6443});
    w.kube.patch(&objects[0], json!({"spec": {"controlPlaneEndpoint": endpoint}})).ok();
    w.kube.wait_provisioned(&cluster);
    let before = stored(&w);
    let output = apply(side, &objects);
    assert_eq!(stored(&w), before);
    assert_eq!(before[0][2]["controlPlaneEndpoint"], endpoint);
    if side == CLIENT_SIDE {
        assert!(output.contains("proxmoxcluster.infrastructure.cluster.x-k8s.io/demo unchanged"), "{output}");
    }
}

#[test]
fn client_side_in_v1alpha2() {
    applying_again_changes_nothing(CLIENT_SIDE, false);
}

#[test]
fn client_side_in_v1alpha1() {
    applying_again_changes_nothing(CLIENT_SIDE, true);
}

#[test]
fn server_side_in_v1alpha2() {
    applying_again_changes_nothing(SERVER_SIDE, false);
}

#[test]
fn server_side_in_v1alpha1() {
    applying_again_changes_nothing(SERVER_SIDE, true);
}
