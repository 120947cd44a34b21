//! The CRDs of Cluster API and of its in-cluster IPAM provider.

use serde_json::{Value, json};

use crate::json::yaml;
use crate::kube::plural;

/// Which of other projects' CRDs a control plane starts with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Crds {
    /// The real ones where [`crate::upstream`] has them, else as `Schemaless`.
    #[default]
    Upstream,
    /// The same kinds and versions, accepting anything. Quicker to install.
    Schemaless,
    /// As Cluster API before 1.11: schemaless, and without v1beta2.
    V1beta1Only,
    /// Cluster API's, schemaless, but no in-cluster IPAM provider.
    WithoutIpam,
    Absent,
}

const CORE: &str = "cluster.x-k8s.io";
const IPAM: &str = "ipam.cluster.x-k8s.io";
const BOOTSTRAP: &str = "bootstrap.cluster.x-k8s.io";
const CONTROL_PLANE: &str = "controlplane.cluster.x-k8s.io";

const CLUSTER_API: [(&str, &str); 11] = [
    (CORE, "Cluster"),
    (CORE, "ClusterClass"),
    (CORE, "Machine"),
    (CORE, "MachineSet"),
    (CORE, "MachineDeployment"),
    (CORE, "MachineHealthCheck"),
    (BOOTSTRAP, "KubeadmConfigTemplate"),
    (CONTROL_PLANE, "KubeadmControlPlane"),
    (CONTROL_PLANE, "KubeadmControlPlaneTemplate"),
    (IPAM, "IPAddressClaim"),
    (IPAM, "IPAddress"),
];
const POOLS: [&str; 2] = ["InClusterIPPool", "GlobalInClusterIPPool"];

impl Crds {
    pub fn definitions(self) -> Vec<Value> {
        let versions: &[&str] = if self == Self::V1beta1Only { &["v1beta1"] } else { &["v1beta2", "v1beta1"] };
        let core = CLUSTER_API.iter().map(|(group, kind)| self.definition("cluster-api", group, kind, versions));
        let pools = POOLS.iter().map(|kind| self.definition("ipam-in-cluster", IPAM, kind, &["v1alpha2", "v1alpha1"]));
        match self {
            Self::Absent => Vec::new(),
            Self::WithoutIpam => core.collect(),
            _ => core.chain(pools).collect(),
        }
    }

    fn definition(self, project: &str, group: &str, kind: &str, versions: &[&str]) -> Value {
        let folder = crate::upstream().filter(|_| self == Self::Upstream);
        let file = folder.map(|folder| folder.join(project).join(format!("{group}_{}.yaml", plural(kind))));
        match file.and_then(|file| std::fs::read_to_string(file).ok()) {
            Some(text) => without_descriptions(yaml(&text)),
            None => Self::schemaless(group, kind, versions),
        }
    }

    /// A CRD that accepts anything. The first version is stored.
    pub fn schemaless(group: &str, kind: &str, versions: &[&str]) -> Value {
        let version = |name: &&str| {
            json!({
                "name": name, "served": true, "storage": *name == versions[0], "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": schema(kind)},
            })
        };
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{}.{group}", plural(kind))},
            "spec": {
                "group": group,
                "scope": if kind.starts_with("Global") { "Cluster" } else { "Namespaced" },
                "names": {"kind": kind, "plural": plural(kind)},
                "versions": versions.iter().map(version).collect::<Vec<_>>(),
            },
        })
    }
}

/// The API server drops a null only from a field that the schema names, so it names those that a provider writes.
fn schema(kind: &str) -> Value {
    let open =
        |properties| json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": properties});
    let (text, number) = (json!({"type": "string"}), json!({"type": "integer"}));
    let list = json!({"type": "array", "items": text});
    open(match kind {
        "IPAddressClaim" => json!({"spec": open(json!({"clusterName": text}))}),
        _ if POOLS.contains(&kind) => {
            json!({"spec": open(json!({"addresses": list, "excludedAddresses": list, "gateway": text, "prefix": number}))})
        }
        _ => json!({}),
    })
}

/// Descriptions are most of a CRD's bytes, and the API server decodes them again and again.
fn without_descriptions(mut value: Value) -> Value {
    fn strip(value: &mut Value) {
        match value {
            Value::Object(map) => {
                map.retain(|key, child| !(key == "description" && child.is_string()));
                map.values_mut().for_each(strip);
            }
            Value::Array(list) => list.iter_mut().for_each(strip),
            _ => {}
        }
    }
    strip(&mut value);
    value
}
