//! Whether a Node will get the ID by which Cluster API matches it to its Machine. The two are compared as text.

use crate::api::foreign::{BootstrapConfig, BootstrapProvider};
use crate::api::{ProviderIdFormat, field};
use crate::definition::{Definition, Group, Origin};
use crate::rules::text::quoted;
use crate::rules::{Level, Mode, Reporter, Review, Rule, Scope};

pub const RULES: &[Rule] = &[MISSING, MISMATCH];

const MISSING: Rule = Rule {
    name: "provider-id-missing",
    level: Level::Warn,
    scope: Scope::Definition,
    summary: "Nothing gives a group's Nodes a provider ID.",
    about: "The node would join, but its Machine would never find it. A kubeadm configuration must name a provider ID or \
            a cloud provider somewhere. One that takes a file from a Secret is not judged. Under CAPMOX, Talos needs \
            `metadataSettings.providerIDInjection`.",
    bad: r#"
kind: KubeadmControlPlane
spec:
  kubeadmConfigSpec:
    initConfiguration: {}"#,
    good: r#"
kind: KubeadmControlPlane
spec:
  kubeadmConfigSpec:
    initConfiguration: &kubelet
      nodeRegistration:
        kubeletExtraArgs: [{name: provider-id, value: "proxmox://'{{ ds.meta_data.instance_id }}'"}]
    joinConfiguration: *kubelet"#,
    check: missing,
};

fn missing(review: &Review, report: &mut Reporter) {
    for definition in review.definitions() {
        for group in &definition.groups {
            match group.provider {
                Some(BootstrapProvider::Kubeadm) => missing_in_kubeadm(review, definition, group, report),
                Some(BootstrapProvider::Talos) if review.policy.mode == Mode::Guard => missing_in_talos(group, report),
                _ => {}
            }
        }
    }
}

fn missing_in_kubeadm(review: &Review, definition: &Definition, group: &Group, report: &mut Reporter) {
    let Some(config) = group.config.filter(|it| !it.is_partial && !it.mentions_provider_id) else { return };
    let will_init = group.is_control_plane() && !review.store.has_nodes(&definition.key);
    let runs = |name| name == BootstrapConfig::JOIN || will_init;
    let lacking = config.phases().into_iter().filter(|(name, phase)| runs(*name) && !phase.mentions_provider_id);
    let lacking: Vec<_> = lacking.map(|(name, _)| name).collect();
    let Some(first) = lacking.first() else { return };
    let argument = right_argument(definition.infrastructure.map(|it| it.spec.provider_id_format).unwrap_or_default());
    let whose = match (group.is_control_plane(), &lacking[..]) {
        (true, [BootstrapConfig::JOIN]) => "the Nodes that join the control plane, as in an upgrade,".into(),
        (true, [BootstrapConfig::INIT]) => "the control plane's first Node".into(),
        _ => format!("the Nodes of {group}"),
    };
    report
        .fault_between(
            group.config_origins(config.field.clone().child(first)),
            &group.meta.name,
            format!("nothing gives {whose} a provider ID, by which a Machine finds its Node"),
        )
        .hint(format!(
            "in {}, give the kubelet the argument provider-id: \"{argument}\", or cloud-provider: external if a cloud \
             controller manager sets it",
            lacking.join(" and ")
        ));
}

fn missing_in_talos(group: &Group, report: &mut Reporter) {
    if injects(group) == Some(false) {
        let message =
            format!("CAPMOX gives the Talos Nodes of {group} no provider ID, so their Machines would never find them");
        report
            .fault_between(group.machine_origins("metadataSettings.providerIDInjection"), &group.meta.name, message)
            .hint("set metadataSettings.providerIDInjection: true in the machine template");
    }
}

/// Whether `meta-data` has `provider-id` whatever the format. None if the machine template is not known.
fn injects(group: &Group) -> Option<bool> {
    Some(group.machine()?.metadata_settings.as_ref().is_some_and(|it| it.provider_id_injection))
}

fn right_argument(format: ProviderIdFormat) -> &'static str {
    match format {
        ProviderIdFormat::Region => "{{ ds.meta_data.provider_id }}",
        ProviderIdFormat::Uuid => "proxmox://'{{ ds.meta_data.instance_id }}'",
    }
}

const MISMATCH: Rule = Rule {
    name: "provider-id-mismatch",
    level: Level::Warn,
    scope: Scope::Definition,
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
    for definition in review.definitions() {
        let Some(cluster) = definition.infrastructure else { continue };
        let format = cluster.spec.provider_id_format;
        for group in &definition.groups {
            let Some(config) = group.config else { continue };
            // A configuration that is wrong in both phases is one mistake.
            let wrong = config.phases().into_iter().rev().find_map(|(name, phase)| {
                let argument = phase.provider_id.as_deref()?;
                Some((name, argument, fault(argument, format, injects(group))?))
            });
            let Some((phase, argument, why)) = wrong else { continue };
            let field = config.field.clone().child(phase).join(field!(nodeRegistration.kubeletExtraArgs));
            let mut origins = group.config_origins(field);
            origins.push(Origin::in_infrastructure(cluster, "providerIDFormat"));
            if fault(argument, format, Some(true)).is_none() {
                origins.extend(group.machine_origins("metadataSettings.providerIDInjection"));
            }
            let right =
                if argument.contains("COREOS_") { "${COREOS_CUSTOM_PROVIDER_ID}" } else { right_argument(format) };
            let message = format!("the kubelet's provider-id {} {why}", quoted(argument));
            report.fault_between(origins, argument, message).hint(format!("use {right}"));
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
