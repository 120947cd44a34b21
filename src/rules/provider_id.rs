//! The ID by which Cluster API matches a Machine to its Node. It compares the two as text.

use super::text::quoted;
use super::{Level, Reporter, Review, Rule, Scope};
use crate::api::foreign::{KubeadmConfig, KubeadmConfigTemplate, KubeadmControlPlane, MachineDeployment, Reference};
use crate::api::{AnyObject, FieldPath, Key, Kind, Meta, ProviderIdFormat, ProxmoxMachineTemplate, field};
use crate::facts::{CredentialSource, Relation, Store, infrastructure_of};

pub const RULES: &[Rule] = &[NEEDS_REGION, MISMATCH];

const NEEDS_REGION: Rule = Rule {
    name: "provider-id-needs-region",
    level: Level::Deny,
    scope: Scope::Object,
    summary: "`providerIDFormat` is `Region`, but the cluster names no region anywhere.",
    about: "The ID is `proxmox://<region>/<VMID>`, where the region is the name of a ProxmoxRegion.",
    bad: "
kind: ProxmoxCluster
spec: {providerIDFormat: Region}",
    good: "
kind: ProxmoxCluster
spec: {providerIDFormat: Region, region: east}",
    check: needs_region,
};

fn needs_region(review: &Review, report: &mut Reporter) {
    let Some(cluster) = review.cluster().filter(|it| it.provider_id_format == ProviderIdFormat::Region) else { return };
    if CredentialSource::all_of_cluster("", cluster).iter().all(|(source, _)| source.region().is_none()) {
        report
            .fault("providerIDFormat", "Region", "the format Region needs a region, and the cluster names none")
            .hint("set region on the cluster or on its zones, or use the format UUID");
    }
}

const MISMATCH: Rule = Rule {
    name: "provider-id-mismatch",
    level: Level::Warn,
    scope: Scope::Neighbours,
    summary: "The kubelet's `provider-id` argument will not equal the machine's `providerID`.",
    about: "The node would join, but its Machine would never find it. `{{ ds.meta_data.provider_id }}` is right with \
            `providerIDFormat: Region`, and with `providerIDInjection`. A kubelet without the argument is left to the \
            cloud controller manager, and not judged.",
    bad: r#"
kind: ProxmoxCluster
spec: {providerIDFormat: Region, region: east}
---
kind: KubeadmControlPlane
spec:
  kubeadmConfigSpec:
    joinConfiguration:
      nodeRegistration:
        kubeletExtraArgs: [{name: provider-id, value: "proxmox://'{{ ds.meta_data.instance_id }}'"}]"#,
    good: r#"
kind: ProxmoxCluster
spec: {providerIDFormat: Region, region: east}
---
kind: KubeadmControlPlane
spec:
  kubeadmConfigSpec:
    joinConfiguration:
      nodeRegistration:
        kubeletExtraArgs: [{name: provider-id, value: "{{ ds.meta_data.provider_id }}"}]"#,
    check: mismatch,
};

/// The kubelets of one control plane or MachineDeployment.
struct Kubelets<'a> {
    config: &'a KubeadmConfig,
    /// The object that holds the config, and the field below its `spec`.
    holder: (Kind, Key, &'static str),
    /// Whether their `meta-data` has `provider-id` whatever the format. None if their template is not known.
    injected: Option<bool>,
}

impl<'a> Kubelets<'a> {
    fn of_control_plane(plane: &'a KubeadmControlPlane, store: &Store) -> Kubelets<'a> {
        let holder = (Kind::KubeadmControlPlane, plane.metadata.key(), "kubeadmConfigSpec");
        let injected = injects(store, &plane.metadata, plane.spec.infrastructure_ref());
        Kubelets { config: &plane.spec.kubeadm_config_spec, holder, injected }
    }

    fn of_deployment(deployment: &MachineDeployment, review: &Review<'a>) -> Option<Kubelets<'a>> {
        let (meta, machine) = (&deployment.metadata, &deployment.spec.template.spec);
        let key = meta.sibling(machine.bootstrap.config_ref.to(Kind::KubeadmConfigTemplate)?);
        review.lacks(Kind::KubeadmConfigTemplate, &key);
        let config = &review.store.get::<KubeadmConfigTemplate>(&key)?.spec.template.spec;
        let injected = injects(review.store, meta, &machine.infrastructure_ref);
        Some(Kubelets { config, holder: (Kind::KubeadmConfigTemplate, key, "template.spec"), injected })
    }

    /// Each phase's name and argument, where that is wrong, and why.
    fn faults(&self, format: ProviderIdFormat) -> impl Iterator<Item = (&'static str, &'a str, &'static str)> {
        let phases = [
            ("initConfiguration", &self.config.init_configuration),
            ("joinConfiguration", &self.config.join_configuration),
        ];
        phases.into_iter().filter_map(move |(name, phase)| {
            let argument = phase.kubelet_argument("provider-id")?;
            Some((name, argument, fault(argument, format, self.injected)?))
        })
    }
}

fn injects(store: &Store, meta: &Meta, template: &Reference) -> Option<bool> {
    let template = store.get::<ProxmoxMachineTemplate>(&meta.sibling(template.to(Kind::ProxmoxMachineTemplate)?))?;
    Some(template.spec.template.spec.metadata_settings.as_ref().is_some_and(|it| it.provider_id_injection))
}

/// Only the spellings that we know are validated: a script may fill in any other.
fn fault(argument: &str, format: ProviderIdFormat, injected: Option<bool>) -> Option<&'static str> {
    let text = argument.replace(['\'', '"', ' '], "").replace('-', "_").to_ascii_lowercase();
    let (has_scheme, is_uuid) = (text.starts_with("proxmox://"), format == ProviderIdFormat::Uuid);
    let from_meta_data = text.contains("meta_data.provider_id") || text.contains("meta_data[provider_id]");
    if from_meta_data || text.contains("coreos_custom_provider_id") {
        let is_missing = from_meta_data && is_uuid && injected == Some(false);
        let missing = is_missing.then_some("is not in meta-data without metadataSettings.providerIDInjection");
        return has_scheme.then_some("would have proxmox:// twice").or(missing);
    }
    let from_uuid = text.contains("instance_id");
    if from_uuid && !is_uuid {
        Some("is made of the VM's uuid, but the cluster's providerIDFormat is Region")
    } else if !has_scheme && (from_uuid || text.contains("://")) {
        Some("does not start with proxmox://")
    } else {
        text.contains("hostname").then_some("is made of the host name")
    }
}

fn mismatch(review: &Review, report: &mut Reporter) {
    let (store, meta) = (review.store, review.meta());
    let format_of = |key: Option<Key>| Some(infrastructure_of(store, &key?)?.spec.provider_id_format);
    let (format, groups): (_, Vec<_>) = match review.object {
        AnyObject::KubeadmControlPlane(plane) => {
            (format_of(store.cluster_of(review.kind(), meta)), vec![Kubelets::of_control_plane(plane, store)])
        }
        AnyObject::MachineDeployment(deployment) => {
            let format = format_of(Some(meta.sibling(&deployment.spec.cluster_name)));
            (format, format.and_then(|_| Kubelets::of_deployment(deployment, review)).into_iter().collect())
        }
        // Choosing this format is what breaks kubelets that were right before.
        AnyObject::ProxmoxCluster(cluster) if cluster.spec.provider_id_format == ProviderIdFormat::Region => {
            let Some(owner) = store.cluster_of(review.kind(), meta) else { return };
            let planes = store.linked(Relation::Cluster, &owner).map(|it| Kubelets::of_control_plane(it, store));
            let workers = store.linked(Relation::Cluster, &owner).filter_map(|it| Kubelets::of_deployment(it, review));
            (Some(ProviderIdFormat::Region), planes.chain(workers).collect())
        }
        AnyObject::ProxmoxCluster(_)
        | AnyObject::ProxmoxClusterTemplate(_)
        | AnyObject::ProxmoxMachine(_)
        | AnyObject::ProxmoxMachineTemplate(_)
        | AnyObject::ProxmoxRegion(_)
        | AnyObject::ProxmoxStorage(_)
        | AnyObject::ProxmoxMaintenance(_)
        | AnyObject::ProxmoxAbandonedVM(_)
        | AnyObject::Cluster(_)
        | AnyObject::Machine(_)
        | AnyObject::KubeadmConfigTemplate(_)
        | AnyObject::InClusterIPPool(_)
        | AnyObject::IPAddressClaim(_)
        | AnyObject::IPAddress(_)
        | AnyObject::Namespace(_) => return,
    };
    let Some(format) = format else { return };
    for kubelets in groups {
        let (kind, key, config_field) = &kubelets.holder;
        // A config that is wrong in both phases is one mistake.
        let Some((phase, argument, why)) = kubelets.faults(format).last() else { continue };
        let arguments = FieldPath::from(*config_field).child(phase).join(field!(nodeRegistration.kubeletExtraArgs));
        let field = if *kind == review.kind() {
            arguments.clone()
        } else if review.cluster().is_some() {
            field!(providerIDFormat)
        } else {
            field!(template.spec.bootstrap.configRef)
        };
        let finding = report.fault(field, argument, format!("the kubelet's provider-id {} {why}", quoted(argument)));
        finding.hint(match format {
            _ if argument.contains("COREOS_") => "use ${COREOS_CUSTOM_PROVIDER_ID}",
            ProviderIdFormat::Region => "use {{ ds.meta_data.provider_id }}",
            ProviderIdFormat::Uuid => "use proxmox://'{{ ds.meta_data.instance_id }}'",
        });
        if *kind != review.kind() {
            finding.related(*kind, key, field!(spec).join(arguments));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_is_judged_under_both_formats() {
        for (argument, right_for_uuid, right_for_region) in [
            ("proxmox://'{{ ds.meta_data.instance_id }}'", true, false),
            ("proxmox://{{ v1.instance_id }}", true, false),
            ("proxmox://'${COREOS_CUSTOM_INSTANCE_ID}'", true, false),
            ("{{ ds.meta_data.instance_id }}", false, false),
            ("{{ ds.meta_data.provider_id }}", false, true),
            ("{{ ds.meta_data['provider-id'] }}", false, true),
            ("proxmox://{{ ds.meta_data.provider_id }}", false, false),
            ("${COREOS_CUSTOM_PROVIDER_ID}", true, true),
            ("proxmox://{{ ds.meta_data.local_hostname }}", false, false),
            ("vsphere://abc", false, false),
            ("FILLED_IN_BY_A_SCRIPT", true, true),
        ] {
            let is_right = |format| fault(argument, format, Some(false)).is_none();
            let verdicts = (is_right(ProviderIdFormat::Uuid), is_right(ProviderIdFormat::Region));
            assert_eq!(verdicts, (right_for_uuid, right_for_region), "{argument}");
        }
        for injected in [Some(true), None] {
            assert_eq!(fault("{{ ds.meta_data.provider_id }}", ProviderIdFormat::Uuid, injected), None);
        }
    }
}
