//! Control planes. Each provider keeps the same few things in places of its own, which [`LAYOUTS`] lists.

use serde_json::Value;

use super::deployment::RolloutStrategy;
use super::{BootstrapConfig, BootstrapProvider, Reference};
use crate::api::json::{self, DecodeError};
use crate::api::{FieldPath, Kind, Object};

pub type ControlPlane = Object<ControlPlaneSpec>;
/// Only a ClusterClass reads its spec, from a copy that is kept apart.
pub type ControlPlaneTemplate = Object<ControlPlaneTemplateSpec>;

#[derive(Clone, Debug, PartialEq)]
pub struct ControlPlaneSpec {
    pub kind: Kind,
    pub replicas: Option<i64>,
    /// How many extra machines a rollout makes.
    pub surge: i64,
    pub version: Option<String>,
    /// None for a hosted control plane, which has no machines.
    pub provider: Option<BootstrapProvider>,
    pub infrastructure_ref: Reference,
    /// Where it stands, from the object's root.
    pub infrastructure_field: &'static str,
    pub config: Option<BootstrapConfig>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ControlPlaneTemplateSpec {
    pub kind: Kind,
}

/// Where a kind keeps things, from the object's root. A list has the newest version's place first.
struct Layout {
    kind: Kind,
    provider: BootstrapProvider,
    infrastructure_ref: &'static [&'static str],
    config: &'static str,
    rollout: &'static [&'static str],
}

const V1BETA2_REF: &str = "spec.machineTemplate.spec.infrastructureRef";
const V1BETA1_REF: &str = "spec.machineTemplate.infrastructureRef";

const LAYOUTS: [Layout; 5] = [
    Layout {
        kind: Kind::KubeadmControlPlane,
        provider: BootstrapProvider::Kubeadm,
        infrastructure_ref: &[V1BETA2_REF, V1BETA1_REF],
        config: "spec.kubeadmConfigSpec",
        rollout: &["spec.rollout.strategy", "spec.rolloutStrategy"],
    },
    Layout {
        kind: Kind::TalosControlPlane,
        provider: BootstrapProvider::Talos,
        infrastructure_ref: &["spec.infrastructureTemplate"],
        config: "spec.controlPlaneConfig",
        rollout: &["spec.rolloutStrategy"],
    },
    Layout {
        kind: Kind::RKE2ControlPlane,
        provider: BootstrapProvider::Rke2,
        infrastructure_ref: &[V1BETA2_REF, V1BETA1_REF, "spec.infrastructureRef"],
        config: "spec",
        rollout: &["spec.rolloutStrategy"],
    },
    Layout {
        kind: Kind::KThreesControlPlane,
        provider: BootstrapProvider::K3s,
        infrastructure_ref: &[V1BETA1_REF, "spec.infrastructureTemplate"],
        config: "spec.kthreesConfigSpec",
        rollout: &[],
    },
    Layout {
        kind: Kind::K0sControlPlane,
        provider: BootstrapProvider::K0s,
        infrastructure_ref: &[V1BETA1_REF],
        config: "spec.k0sConfigSpec",
        rollout: &["spec.updateStrategy"],
    },
];

/// The kinds of control plane that have machines.
pub fn control_plane_kinds() -> impl Iterator<Item = Kind> {
    LAYOUTS.iter().map(|layout| layout.kind)
}

/// The fields that are read of any control plane, from its root.
pub fn control_plane_fields() -> Vec<&'static str> {
    let places = LAYOUTS.iter().flat_map(|it| it.infrastructure_ref.iter().chain(it.rollout).chain([&it.config]));
    // RKE2's configuration is spread over its spec.
    let more = [
        "spec.replicas",
        "spec.version",
        "spec.files",
        "spec.preRKE2Commands",
        "spec.postRKE2Commands",
        "spec.agentConfig",
        "spec.serverConfig",
    ];
    let mut fields: Vec<_> = places.copied().filter(|field| *field != "spec").chain(more).collect();
    fields.sort_unstable();
    fields.dedup();
    fields
}

impl BootstrapProvider {
    /// That of the machines of a kind of control plane.
    pub fn of_control_plane(kind: &str) -> Option<BootstrapProvider> {
        LAYOUTS.iter().find(|layout| layout.kind.name() == kind).map(|layout| layout.provider)
    }
}

impl ControlPlaneSpec {
    pub(in crate::api) fn read(kind: Kind, spec: &Value) -> Result<ControlPlaneSpec, DecodeError> {
        let at = |field: &str| field.split('.').skip(1).fold(spec, |value, name| &value[name]);
        let layout = LAYOUTS.iter().find(|layout| layout.kind == kind);
        let references = layout.map_or(&[V1BETA2_REF][..], |layout| layout.infrastructure_ref);
        let infrastructure_field = references.iter().find(|field| at(field).is_object()).unwrap_or(&references[0]);
        let replicas: Option<i64> = decode(spec, "spec.replicas")?;
        let rollout = layout.iter().flat_map(|layout| layout.rollout).find(|field| !at(field).is_null());
        let surge = match rollout {
            // k0s updates its machines in place, unless it is told otherwise.
            _ if kind == Kind::K0sControlPlane => i64::from(spec["updateStrategy"] == "Recreate"),
            Some(field) => decode::<RolloutStrategy>(spec, field)?.surge(replicas.unwrap_or(1)),
            None => RolloutStrategy::default().surge(replicas.unwrap_or(1)),
        };
        Ok(ControlPlaneSpec {
            kind,
            replicas,
            surge,
            version: decode(spec, "spec.version")?,
            provider: layout.map(|layout| layout.provider),
            infrastructure_ref: decode(spec, infrastructure_field)?,
            infrastructure_field,
            config: layout.and_then(|it| BootstrapConfig::read(it.provider, at(it.config), it.config.into())),
        })
    }
}

fn decode<T: serde::de::DeserializeOwned + Default>(spec: &Value, field: &'static str) -> Result<T, DecodeError> {
    let value = json::encode(field.split('.').skip(1).fold(spec, |value, name| &value[name]));
    if value.is_null() {
        return Ok(T::default());
    }
    json::decode(&value).map_err(|error| DecodeError { field: FieldPath::from(field), ..error })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_kind_and_version_gives_its_template_and_its_surge() {
        let it = json!({"kind": "ProxmoxMachineTemplate", "name": "nodes"});
        let surge = |most| json!({"rollingUpdate": {"maxSurge": most}});
        for (kind, spec, extra) in [
            (Kind::KubeadmControlPlane, json!({"machineTemplate": {"spec": {"infrastructureRef": it}}}), 1),
            (
                Kind::KubeadmControlPlane,
                json!({"machineTemplate": {"infrastructureRef": it}, "rolloutStrategy": surge(0)}),
                0,
            ),
            (
                Kind::TalosControlPlane,
                json!({"infrastructureTemplate": it, "rolloutStrategy": {"type": "OnDelete"}}),
                0,
            ),
            (
                Kind::RKE2ControlPlane,
                json!({"infrastructureRef": it, "machineTemplate": {}, "rolloutStrategy": surge(1)}),
                1,
            ),
            (Kind::RKE2ControlPlane, json!({"machineTemplate": {"spec": {"infrastructureRef": it}}}), 1),
            (Kind::KThreesControlPlane, json!({"infrastructureTemplate": it}), 1),
            (Kind::KThreesControlPlane, json!({"machineTemplate": {"infrastructureRef": it}}), 1),
            (Kind::K0sControlPlane, json!({"machineTemplate": {"infrastructureRef": it}}), 0),
            (
                Kind::K0sControlPlane,
                json!({"machineTemplate": {"infrastructureRef": it}, "updateStrategy": "Recreate"}),
                1,
            ),
        ] {
            let read = ControlPlaneSpec::read(kind, &spec).unwrap();
            assert_eq!((read.infrastructure_ref.name.as_str(), read.surge), ("nodes", extra), "{kind} {spec}");
        }
        let hosted = ControlPlaneSpec::read(Kind::KamajiControlPlane, &json!({"version": "1.34.0"})).unwrap();
        assert_eq!((hosted.provider, hosted.version.as_deref()), (None, Some("1.34.0")));
    }
}
