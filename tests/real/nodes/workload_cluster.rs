//! A workload cluster: a real API server, and the objects that kubeadm and kubelets would write there.

use std::net::SocketAddr;

use lab::{ControlPlane, Crds, Setup, merged, named, text};
use serde_json::{Value, json};

use super::bootstrap::Bootstrap;
use super::etcd::Etcd;
use super::port_forward::PortForward;

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
/// The time of every change, so that no test has to sit out the timeouts of a MachineHealthCheck.
const LONG_AGO: &str = "2020-01-01T00:00:00Z";

pub struct WorkloadCluster {
    pub plane: ControlPlane,
    endpoint: SocketAddr,
    /// The API server does not store its objects there, so that it need not follow the members.
    etcd: Etcd,
    kubelet: PortForward,
}

impl WorkloadCluster {
    /// As `kubeadm init` does, but the API server listens on the endpoint itself.
    pub fn init(first: &Bootstrap) -> Self {
        let config = first.kubeadm("ClusterConfiguration");
        let endpoint = text(&config["controlPlaneEndpoint"]).parse().expect("an address and a port");
        let (authority, arguments) = (first.authority("ca"), vec!["--client-ca-file=ca.crt".into()]);
        let plane = ControlPlane::set_up(Setup { crds: Crds::Absent, authority, address: endpoint, arguments });
        let data = json!({"data": {"ClusterConfiguration": config.to_string()}});
        plane.kube.create(&merged(&named("ConfigMap", "kube-system", "kubeadm-config"), data)).ok();
        Self { plane, endpoint, etcd: Etcd::new(&first.authority("etcd/ca")), kubelet: PortForward::start() }
    }

    pub fn join(&mut self, guest: &Bootstrap) {
        let name = &guest.hostname;
        let status = json!({
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self.kubelet.port}},
            "conditions": conditions("True"),
        });
        let mut node =
            merged(&named("Node", "", name), json!({"spec": {"providerID": guest.provider_id()}, "status": status}));
        if guest.is_control_plane() {
            let member = self.etcd.join(name);
            let ports = [(format!("etcd-{name}"), member), (format!("kube-apiserver-{name}"), self.endpoint)];
            self.kubelet.pods.lock().extend(ports);
            for component in ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
                self.create_static_pod(component, name);
            }
            node["metadata"]["labels"] = json!({CONTROL_PLANE: ""});
            node["spec"]["taints"] = json!([{"key": CONTROL_PLANE, "effect": "NoSchedule"}]);
        }
        self.plane.kube.create(&node).ok();
    }

    /// What becomes of a Node whose VM has stopped.
    pub fn lose(&mut self, name: &str) {
        self.etcd.stop(name);
        let reply =
            self.plane.kube.patch_status(&named("Node", "", name), json!({"conditions": conditions("Unknown")}));
        assert!(reply.is_ok() || reply.code == 404, "{reply}");
    }

    fn create_static_pod(&self, component: &str, node: &str) {
        let metadata = json!({
            "labels": {"component": component, "tier": "control-plane"},
            "annotations": {"kubernetes.io/config.mirror": "lab"},
        });
        let spec = json!({"nodeName": node, "containers": [{"name": component, "image": component}]});
        let pod = merged(
            &named("Pod", "kube-system", &format!("{component}-{node}")),
            json!({"metadata": metadata, "spec": spec}),
        );
        self.plane.kube.create(&pod).ok();
        let running = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        self.plane.kube.patch_status(&pod, running).ok();
    }
}

fn conditions(ready: &str) -> Value {
    let all = [("Ready", ready), ("MemoryPressure", "False"), ("DiskPressure", "False"), ("PIDPressure", "False")];
    all.iter().map(|(kind, status)| json!({"type": kind, "status": status, "lastTransitionTime": LONG_AGO})).collect()
}
