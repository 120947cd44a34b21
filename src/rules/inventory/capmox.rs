//! What proxgate can build and CAPMOX cannot. These run in guard mode only.

use std::sync::Arc;

use super::{Faults, Place, report};
use crate::api::foreign::{BootstrapProvider, Cluster, Machine, MachineDeployment};
use crate::api::{AnyObject, Checks, Kind, field, names};
use crate::definition::Group;
use crate::facts::inventory::Lookup;
use crate::facts::{Relation, Store};
use crate::net::Family;
use crate::rules::network::default_flag_name;
use crate::rules::text::{listed, quoted};
use crate::rules::{Level, Reporter, Review, Rule, Scope};
use crate::scheduler::Field;

pub const RULES: &[Rule] = &[LOCAL_CLONE, TALOS_CHECK, DEFAULT_FLAG];

pub(super) const LOCAL_CLONE: Rule = Rule {
    name: "capmox-local-clone",
    level: Level::Deny,
    scope: Scope::Guard,
    summary: "The template or `storage` is node-local and the machine may land elsewhere; or a selector matches copies.",
    about: "CAPMOX clones straight to the node that it picks, which Proxmox allows only between shared storages. And its \
            selector must match exactly one template in the whole Proxmox cluster, so a copy on each node does not help.",
    bad: "
kind: ProxmoxMachine
spec: {sourceNode: pve1, templateID: 9001, allowedNodes: [pve1, pve2]}",
    good: "
kind: ProxmoxMachine
spec: {sourceNode: pve1, templateID: 9001, allowedNodes: [pve1]}",
    check: report,
};

pub(super) fn examine(place: &Place, faults: &mut Faults) {
    let (true, [template, others @ ..]) = (place.is_guard, place.templates()) else { return };
    if others.iter().any(|other| other.node != template.node) {
        let ids: Vec<_> = place.templates().iter().map(|template| template.id.to_string()).collect();
        let message =
            format!("templates {} all match, and CAPMOX needs exactly one", listed(ids.iter().map(String::as_str)));
        let hint = "keep one template on shared storage, or use one machine template for each node, by templateID";
        faults.note(&LOCAL_CLONE, Field::MatchTags, ids.join(","), message).hint(hint).blocks_all();
        return;
    }

    let elsewhere: Vec<_> = place.nodes.iter().copied().filter(|&node| node != template.node).collect();
    if elsewhere.is_empty() {
        return;
    }
    let mut note = |field, subject: String, storage: &str| {
        let nodes = listed(elsewhere.iter().copied());
        let message =
            format!("{subject} the node-local storage {}, so CAPMOX cannot clone to {nodes}", quoted(storage));
        let hint = format!("use shared storage, or set allowedNodes to [{}]", listed([&*template.node]));
        faults.note(&LOCAL_CLONE, field, storage, message).hint(hint).blocks_all();
    };
    if let Lookup::Present(storage) = place.inventory.local_storage_of(template) {
        note(Field::source(place.spec), format!("template {} uses", template.id), storage);
    }
    if let Some(id) =
        place.target.disk_storage().filter(|&id| place.inventory.storages.get(id).is_some_and(|it| !it.shared))
    {
        note(Field::Storage, "the disks go to".into(), id);
    }
}

const TALOS_CHECK: Rule = Rule {
    name: "capmox-talos-check",
    level: Level::Warn,
    scope: Scope::Guard,
    summary: "A Talos machine without `skipCloudInitStatus` waits for ever.",
    about: "CAPMOX runs `cloud-init status` in the guest before it calls a machine ready, and Talos has no cloud-init. \
            Unless the image has the guest agent extension, `skipQemuGuestAgent` is needed too.",
    bad: "
kind: MachineDeployment
spec:
  clusterName: demo
  template:
    spec:
      bootstrap: {configRef: {kind: TalosConfigTemplate, name: demo}}
      infrastructureRef: {kind: ProxmoxMachineTemplate, name: demo}
---
kind: ProxmoxMachineTemplate
spec: {template: {spec: {}}}",
    good: "
kind: MachineDeployment
spec:
  clusterName: demo
  template:
    spec:
      bootstrap: {configRef: {kind: TalosConfigTemplate, name: demo}}
      infrastructureRef: {kind: ProxmoxMachineTemplate, name: demo}
---
kind: ProxmoxMachineTemplate
spec: {template: {spec: {checks: {skipCloudInitStatus: true}}}}",
    check: talos_check,
};

fn talos_check(review: &Review, report: &mut Reporter) {
    const MESSAGE: &str = "CAPMOX will wait for ever for cloud-init, which Talos lacks";
    let waits = |checks: &Checks| !checks.skip_cloud_init_status && !checks.skip_qemu_guest_agent;
    if review.machine().is_some_and(|spec| waits(&spec.checks) && !spec.has_provider_id())
        && runs_talos(review.object, review.siblings)
    {
        report.fault("checks.skipCloudInitStatus", false, MESSAGE).hint("set it to true");
    }
    // At apply the template usually comes first, before anything shows what it is for.
    if !review.sees_all()
        && let Some(group) = Group::of(review.object, review.objects())
        && group.provider == Some(BootstrapProvider::Talos)
        && let Some(template) = group.template.filter(|it| waits(&it.spec.template.spec.checks))
    {
        let hint = "use a machine template with checks.skipCloudInitStatus: true";
        let finding =
            report.fault_from_root(group.template_origin().field, &template.metadata.name, MESSAGE).hint(hint);
        finding.related(Kind::ProxmoxMachineTemplate, &template.metadata.key(), "spec.template.spec.checks");
    }
}

/// Whether the machine, or one from the template, is bootstrapped by Talos: as its users say, or else its control plane.
pub(in crate::rules) fn runs_talos(object: &AnyObject, store: &Store) -> bool {
    let (meta, key) = (object.meta(), object.meta().key());
    let of_deployment =
        |it: &Arc<MachineDeployment>| BootstrapProvider::of_config(&it.spec.template.spec.bootstrap.config_ref.kind);
    let users: Vec<_> = if object.kind().is_template() {
        let planes = store.control_planes_linked(Relation::Infrastructure, &key).map(|it| it.spec.provider);
        planes.chain(store.linked(Relation::Infrastructure, &key).map(of_deployment)).collect()
    } else {
        let deployment = meta.label(names::DEPLOYMENT_NAME).and_then(|name| store.get(&meta.sibling(name)));
        let owners = store.linked::<Machine>(Relation::Infrastructure, &key);
        let owners = owners.map(|it| BootstrapProvider::of_config(&it.spec.bootstrap.config_ref.kind));
        owners.chain(deployment.map(of_deployment)).collect()
    };
    let of_cluster = || {
        let cluster = store.get::<Cluster>(&meta.cluster_key()?)?;
        BootstrapProvider::of_control_plane(&cluster.spec.control_plane_ref.kind)
    };
    let talos = Some(BootstrapProvider::Talos);
    if users.is_empty() { of_cluster() == talos } else { users.contains(&talos) }
}

const DEFAULT_FLAG: Rule = Rule {
    name: "capmox-default-flag",
    level: Level::Warn,
    scope: Scope::Guard,
    summary: "CAPMOX will overwrite an explicit `defaultIPv4: false` or `defaultIPv6: false`.",
    about: "If no NIC is the default for a family, CAPMOX makes the first one so, even against `false`. That NIC then gets \
            an address from the cluster's pool, beside those from its `ipPoolRef`. In v1alpha1, a pool on \
            `network.default` stands for that `false`.",
    bad: "
kind: ProxmoxMachine
spec:
  network:
    networkDevices: [{name: net0, bridge: vmbr0, defaultIPv4: false}]",
    good: "
kind: ProxmoxMachine
spec:
  network:
    networkDevices: [{name: net0, bridge: vmbr0, defaultIPv4: false}, {name: net1, bridge: vmbr1, defaultIPv4: true}]",
    check: default_flag,
};

fn default_flag(review: &Review, report: &mut Reporter) {
    let Some(nics) = review.machine().map(|spec| &spec.network.devices) else { return };
    for family in Family::BOTH {
        let is_overwritten = nics.first().is_some_and(|first| first.default_flag(family) == Some(false))
            && nics.iter().all(|nic| nic.default_flag(family) != Some(true));
        // The flag does nothing where the cluster has pools, but none of this family.
        let is_idle = || {
            let mut pools =
                review.targets().iter().filter_map(|target| target.cluster).flat_map(|it| it.spec.pools()).peekable();
            pools.peek().is_some() && pools.all(|pool| pool.family != family)
        };
        if is_overwritten && !is_idle() {
            let flag = default_flag_name(family);
            let message = format!(
                "CAPMOX 0.8 and later will give this NIC an address from the cluster's {family} pool all the same"
            );
            let hint = format!("expect that address, or in v1alpha2 set {flag}: true on the NIC that should get it");
            report.fault(field!(network.networkDevices[0]).child(flag), false, message).hint(hint);
        }
    }
}
