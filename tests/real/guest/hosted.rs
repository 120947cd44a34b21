//! A stand-in for Kamaji: a real API server that kubeadm can join, and what Cluster API must be told of it.

use std::fs;
use std::net::SocketAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use lab::{ControlPlane, Crds, Kube, Setup, Workload, merged, named};
use serde_json::{Value, json};

use crate::management::KUBERNETES;

const GROUP: &str = "controlplane.cluster.x-k8s.io";
const BOOTSTRAPPERS: &str = "system:bootstrappers:kubeadm:default-node-token";

pub fn crd() -> Value {
    let version = json!({
        "name": "v1alpha2", "served": true, "storage": true, "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
    });
    let names = json!({"kind": "KamajiControlPlane", "plural": "kamajicontrolplanes"});
    let crd = json!({
        "metadata": {"labels": {"cluster.x-k8s.io/v1beta2": "v1alpha2"}},
        "spec": {"group": GROUP, "names": names, "scope": "Namespaced", "versions": [version]},
    });
    merged(&named("CustomResourceDefinition", "", &format!("kamajicontrolplanes.{GROUP}")), crd)
}

/// Serves the workload's KamajiControlPlane, which must exist.
pub fn start(w: &Workload, address: SocketAddr) -> ControlPlane {
    let arguments = ["--client-ca-file=ca.crt", "--enable-bootstrap-token-auth", "--authorization-mode=Node"];
    let plane = ControlPlane::set_up(Setup {
        address,
        arguments: arguments.map(String::from).into(),
        ..Setup::new(Crds::Absent)
    });
    plane.start_controller_manager_with(&[
        "--controllers=bootstrapsigner,csrapproving,csrsigning",
        "--cluster-signing-cert-file=ca.crt",
        "--cluster-signing-key-file=ca.key",
    ]);
    let file = |name| fs::read_to_string(plane.folder().join(name)).unwrap();
    prepare_for_kubeadm(&plane.kube, address, &file("ca.crt"));

    for (purpose, data) in [
        ("ca", json!({"tls.crt": file("ca.crt"), "tls.key": file("ca.key")})),
        ("kubeconfig", json!({"value": file("kubeconfig")})),
    ] {
        let secret = w.object("Secret", &format!("{}-{purpose}", Workload::CLUSTER), Value::Null);
        w.kube.create(&merged(&secret, json!({"type": "cluster.x-k8s.io/secret", "stringData": data}))).ok();
    }
    let endpoint = json!({"spec": {"controlPlaneEndpoint": {"host": address.ip(), "port": address.port()}}});
    w.kube.patch(&w.named("ProxmoxCluster", Workload::CLUSTER), endpoint).ok();
    let metadata = json!({"namespace": w.namespace, "name": Workload::CLUSTER});
    let object = json!({"apiVersion": format!("{GROUP}/v1alpha2"), "kind": "KamajiControlPlane", "metadata": metadata});
    let initialization = json!({"controlPlaneInitialized": true});
    let status = json!({"initialization": initialization, "externalManagedControlPlane": true, "version": KUBERNETES});
    w.kube.patch_status(&object, status).ok();
    plane
}

/// What `kubeadm init` leaves for the nodes that come later.
fn prepare_for_kubeadm(kube: &Kube, address: SocketAddr, ca: &str) {
    let cluster =
        json!({"server": format!("https://{address}"), "certificate-authority-data": BASE64_STANDARD.encode(ca)});
    let info = json!({"apiVersion": "v1", "kind": "Config", "clusters": [{"name": "", "cluster": cluster}]});
    let kubeadm = json!({
        "apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "ClusterConfiguration",
        "kubernetesVersion": KUBERNETES, "controlPlaneEndpoint": address,
    });
    let kubelet = json!({"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"});
    for (namespace, name, key, content) in [
        ("kube-public", "cluster-info", "kubeconfig", info),
        ("kube-system", "kubeadm-config", "ClusterConfiguration", kubeadm),
        ("kube-system", "kubelet-config", "kubelet", kubelet),
    ] {
        kube.create(&merged(&named("ConfigMap", namespace, name), json!({"data": {key: content.to_string()}}))).ok();
    }

    for (role, resource, names) in [
        ("get-cluster-info", "configmaps", json!(["cluster-info"])),
        ("get-kubeadm-config", "configmaps", json!(["kubeadm-config", "kubelet-config"])),
        ("get-nodes", "nodes", json!([])),
    ] {
        let rule = json!({"apiGroups": [""], "verbs": ["get"], "resources": [resource], "resourceNames": names});
        kube.create(&merged(&named("ClusterRole", "", role), json!({"rules": [rule]}))).ok();
    }
    for (role, group) in [
        ("get-cluster-info", "system:unauthenticated"),
        ("get-kubeadm-config", BOOTSTRAPPERS),
        ("get-nodes", BOOTSTRAPPERS),
        ("system:node-bootstrapper", BOOTSTRAPPERS),
        ("system:certificates.k8s.io:certificatesigningrequests:nodeclient", BOOTSTRAPPERS),
    ] {
        let binding =
            json!({"roleRef": {"kind": "ClusterRole", "name": role}, "subjects": [{"kind": "Group", "name": group}]});
        kube.create(&merged(&named("ClusterRoleBinding", "", &format!("kubeadm:{role}")), binding)).ok();
    }
}
