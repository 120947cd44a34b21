//! The Kubernetes versions of a cluster's groups.

use crate::api::given;
use crate::definition::{Origin, Version};
use crate::rules::{Level, Reporter, Review, Rule, Scope};

pub const RULES: &[Rule] = &[SKEW];

/// How many minor versions Kubernetes lets a kubelet lag behind the API server.
const MAX_LAG: u32 = 3;

const SKEW: Rule = Rule {
    name: "version-skew",
    level: Level::Warn,
    scope: Scope::Definition,
    summary: "Workers are newer than the control plane, or more than three minor versions older.",
    about: "Kubernetes supports neither, and Cluster API holds new machines back until the versions agree. Patch \
            versions are not compared. In an upgrade, raise the control plane's version first.",
    bad: "
kind: KubeadmControlPlane
spec: {version: v1.33.7}
---
kind: MachineDeployment
spec: {clusterName: demo, template: {spec: {version: v1.34.3}}}",
    good: "
kind: KubeadmControlPlane
spec: {version: v1.34.3}
---
kind: MachineDeployment
spec: {clusterName: demo, template: {spec: {version: v1.33.7}}}",
    check: skew,
};

fn skew(review: &Review, report: &mut Reporter) {
    for definition in review.definitions() {
        let Some(plane) = definition.control_plane else { continue };
        let Some(theirs) = given(&plane.spec.version).and_then(Version::parse) else { continue };
        for group in definition.groups.iter().filter(|group| !group.is_control_plane()) {
            let Some(ours) = group.version.filter(|it| it.major == theirs.major) else { continue };
            let (how, hint) = match theirs.minor.checked_sub(ours.minor) {
                None => ("newer than", "upgrade the control plane first, or give the workers its version"),
                Some(lag) if lag > MAX_LAG => ("more than three minor versions behind", "upgrade the workers first"),
                Some(_) => continue,
            };
            let origins = [group.version_origin(), Origin::new(plane.spec.kind, &plane.metadata, "spec.version")];
            let message = format!("{group} has {ours}, which is {how} the control plane's {theirs}");
            report.fault_between(origins, format_args!("{} {ours} {theirs}", group.meta.name), message).hint(hint);
        }
    }
}
