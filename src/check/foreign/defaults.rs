//! What the mutating webhooks of Cluster API and its providers do before the API server validates, as far as a schema
//! could tell the difference.

use serde_json::{Value, json};

use super::CLUSTER_API;
use super::crd::GroupKind;
use crate::schema::Schema;

/// Cluster API's own kinds that have such a webhook, in one release or another.
const CORE: [&str; 12] = [
    "Cluster",
    "ClusterClass",
    "ClusterResourceSet",
    "KubeadmConfig",
    "KubeadmConfigTemplate",
    "KubeadmControlPlane",
    "KubeadmControlPlaneTemplate",
    "Machine",
    "MachineDeployment",
    "MachineHealthCheck",
    "MachinePool",
    "MachineSet",
];
/// How the names of the providers' begin.
const PROVIDERS: [&str; 4] = ["K0s", "KThrees", "RKE2", "TalosControlPlane"];

pub fn apply(GroupKind { group, kind }: &GroupKind, version: &str, schema: &Schema, object: &mut Value) {
    let is_core = CORE.contains(&kind.as_str());
    if !group.ends_with(CLUSTER_API) || !(is_core || PROVIDERS.iter().any(|start| kind.starts_with(start))) {
        return;
    }
    if let Some(spec) = object.get_mut("spec") {
        fill(spec, defaults(kind, version));
        match (kind.as_str(), spec.pointer_mut("/version")) {
            ("KubeadmControlPlane" | "TalosControlPlane", Some(Value::String(it))) if !it.starts_with('v') => {
                it.insert(0, 'v');
            }
            _ => {}
        }
        // The class may add variables with defaults to an empty list.
        if let Some(Value::Object(topology)) = spec.get_mut("topology") {
            topology.retain(|name, value| name != "variables" || *value != json!([]));
        }
        if let Some(strategy) = spec.pointer_mut("/rollout/strategy/type").filter(|_| kind == "KubeadmControlPlane") {
            *strategy = "RollingUpdate".into();
        }
    }
    // In v1beta2, Cluster API's types neither write a zero value nor drop one.
    if !(is_core && version == "v1beta2") {
        schema.mend_zero_values(object);
    }
}

/// A part of the spec. No schema looks at more than the presence of these values.
fn defaults(kind: &str, version: &str) -> Value {
    let rollout = json!({"strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1}}});
    let template = json!({"metadata": {"labels": {"cluster.x-k8s.io/cluster-name": "any"}}});
    let deletion = json!({"deletion": {"nodeDeletionTimeoutSeconds": 10}});
    match (kind, version) {
        ("MachineDeployment", "v1beta2") => json!({"selector": {}, "template": template, "rollout": rollout}),
        ("MachineSet", "v1beta2") => json!({"selector": {}, "template": template}),
        ("KubeadmControlPlane", "v1beta2") => json!({"rollout": rollout}),
        ("MachineHealthCheck", "v1beta2") => json!({"checks": {"nodeStartupTimeoutSeconds": 600}}),
        ("Machine", "v1beta2") => deletion,
        ("MachinePool", "v1beta2") => json!({"template": {"spec": deletion}}),
        ("RKE2ControlPlane", "v1beta2") => json!({"machineTemplate": {"spec": deletion}}),
        ("ClusterResourceSet", _) => json!({"strategy": "ApplyOnce"}),
        _ => json!({}),
    }
}

/// Gives the value each default that it lacks or has left empty.
fn fill(value: &mut Value, defaults: Value) {
    let (Value::Object(fields), Value::Object(defaults)) = (value, defaults) else { return };
    for (name, default) in defaults {
        match fields.get_mut(&name) {
            Some(field) if *field != "" => fill(field, default),
            _ => drop(fields.insert(name, default)),
        }
    }
}
