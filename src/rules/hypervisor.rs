//! ProxmoxStorage and ProxmoxMaintenance.

use super::text::{listed, quoted, suggest};
use super::{Level, Reporter, Review, Rule, Scope, waivers};
use crate::api::{
    ALL_CONTENT, Key, Kind, MaintenanceSpec, ProxmoxMachine, ProxmoxMaintenance, ProxmoxStorage, Strategy, field,
};
use crate::facts::inventory::Inventory;
use crate::facts::{CredentialSource, InventoryState};
use crate::maintenance::{self, DrainAction, DrainPlan, MachineMove, Progress};

pub const RULES: &[Rule] = &[STORAGE_TYPE_CONTENT, MAINTENANCE_UNSAFE, MAINTENANCE_PLAN];

/// The API server cuts warnings short once they add up to 4096 characters.
const MAX_MOVES_SHOWN: usize = 15;
/// A review has 2 s for Proxmox. Any further VM is taken to be what its spec and its template make.
const MAX_VMS_READ: usize = 64;

const STORAGE_TYPE_CONTENT: Rule = Rule {
    name: "storage-type-content",
    level: Level::Deny,
    scope: Scope::Object,
    summary: "A ProxmoxStorage asks for content that its type cannot hold.",
    about: "Proxmox would drop that content without a word. `lvmThin`, `zfsPool` and `rbd` hold disks only; ISOs, \
            snippets and backups are files, and need `dir` or `nfs`.",
    bad: "
kind: ProxmoxStorage
spec:
  content: [images, iso]
  zfsPool: {pool: tank}",
    good: "
kind: ProxmoxStorage
spec:
  content: [images, iso]
  dir: {path: /mnt/tank}",
    check: storage_type_content,
};

fn storage_type_content(review: &Review, report: &mut Reporter) {
    let Some(spec) = review.get::<ProxmoxStorage>().map(|storage| &storage.spec) else { return };
    let possible = spec.possible_content();
    for (index, content) in spec.content.iter().enumerate().filter(|(_, it)| !possible.contains(&it.as_str())) {
        let mut hint = suggest(content, possible.iter().copied()).unwrap_or_default();
        if ALL_CONTENT.contains(&content.as_str()) {
            hint += "; files need a dir or nfs storage";
        }
        let message = format!("a storage of this type cannot hold {}", quoted(content));
        report.fault(field!(content[index]), content, message).hint(hint);
    }
}

const MAINTENANCE_UNSAFE: Rule = Rule {
    name: "maintenance-unsafe",
    level: Level::Deny,
    scope: Scope::Inventory,
    summary: "A ProxmoxMaintenance could not finish, or would do harm.",
    about: "`Migrate` and `Replace` are refused if a machine cannot move, or a control plane would lose its quorum. \
            `Abandon` is refused for hardware that answers. So is a node that does not exist, which would be reported as \
            drained at once. With a waiver, the machines that can move do, and the others stay.",
    bad: "
kind: ProxmoxRegion
---
kind: ProxmoxMaintenance
spec: {region: demo, nodes: [pve1], strategy: Abandon}",
    good: "
kind: ProxmoxRegion
---
kind: ProxmoxMaintenance
spec: {region: demo, nodes: [pve1], strategy: Migrate}",
    check: maintenance_unsafe,
};

fn maintenance_unsafe(review: &Review, report: &mut Reporter) {
    let Some(object) = review.get::<ProxmoxMaintenance>() else { return };
    let spec = &object.spec;
    match review.inventory_state(&CredentialSource::Region(spec.region.clone())) {
        InventoryState::Seen(inventory) => check_nodes(spec, &inventory, report),
        InventoryState::Unreachable(why) if spec.strategy != Strategy::Abandon => {
            report
                .fault("region", &spec.region, format!("it could not be checked against Proxmox: {why}"))
                .hint("if the region is lost, use Abandon")
                .warn_if(true);
        }
        _ => {}
    }
    if matches!(spec.strategy, Strategy::Cordon | Strategy::Abandon) {
        return;
    }
    let plan = plan(review, object);
    for MachineMove { resident, step, .. } in &plan.moves {
        let (obstacle, is_certain) = match (step, plan.doubts.get(&resident.record.key)) {
            (DrainAction::Stuck(obstacle), _) => (obstacle, true),
            (_, Some(doubt)) => (doubt, false),
            _ => continue,
        };
        let value = format!("{:?} {}", spec.strategy, resident.record.key);
        report
            .fault("strategy", value, format!("a machine on {} {}", resident.node.escape_debug(), obstacle.problem))
            .related(Kind::ProxmoxMachine, &resident.record.key, "spec")
            .hint(obstacle.remedy)
            .warn_if(!is_certain);
    }
}

fn plan(review: &Review, object: &ProxmoxMaintenance) -> DrainPlan {
    let (facts, region) = (review.facts, CredentialSource::Region(object.spec.region.clone()));
    let vms = maintenance::vms_to_read(&object.spec, facts).into_iter().take(MAX_VMS_READ);
    let vms = vms.filter_map(|vmid| Some((vmid, facts.remote.vm(&region, vmid)?))).collect();
    let waivers_of = |machine: &ProxmoxMachine| waivers::scheduler_waivers(machine, facts, review.policy);
    maintenance::plan(object, facts, &Progress { vms, ..Progress::default() }, &waivers_of)
}

fn check_nodes(spec: &MaintenanceSpec, inventory: &Inventory, report: &mut Reporter) {
    let nodes = inventory.nodes.keys().map(String::as_str);
    for (index, node) in maintenance::unknown_nodes(spec, inventory) {
        report
            .fault(field!(nodes[index]), node, format!("the region has no node {}", quoted(node)))
            .hint(suggest(node, nodes.clone()).unwrap_or_default());
    }
    let answering: Vec<_> =
        nodes.filter(|node| spec.covers(node) && !maintenance::is_silent(Some(inventory), node)).collect();
    if spec.strategy == Strategy::Abandon && !answering.is_empty() {
        let answering = listed(answering);
        report
            .fault(
                "strategy",
                &answering,
                format!("Abandon is for hardware that does not answer, and this does: {answering}"),
            )
            .hint("list only the dead nodes in nodes, or use Migrate or Replace");
    }
}

const MAINTENANCE_PLAN: Rule = Rule {
    name: "maintenance-plan",
    level: Level::Warn,
    scope: Scope::Inventory,
    summary: "Not a fault: what a ProxmoxMaintenance would do, in a server-side dry run.",
    about: "A dry run can answer only with warnings, so its plan has this name. What makes a plan unsafe is reported as \
            `maintenance-unsafe`. There is no plan for a region that does not exist, or has not been read.",
    bad: "
kind: ProxmoxRegion
---
kind: ProxmoxMaintenance
metadata: {annotations: {example/dry-run: ''}}
spec: {region: mistyped, nodes: [pve1], strategy: Migrate}",
    good: "
kind: ProxmoxRegion
---
kind: ProxmoxMaintenance
spec: {region: demo, nodes: [pve1], strategy: Migrate}",
    check: maintenance_plan,
};

fn maintenance_plan(review: &Review, report: &mut Reporter) {
    let Some(object) = review.get::<ProxmoxMaintenance>().filter(|_| review.is_dry_run()) else { return };
    let spec = &object.spec;
    // Without Proxmox, the nodes would look empty. Only `Abandon` expects none.
    let is_known = review.store.entry(Kind::ProxmoxRegion, &Key::global(&spec.region)).is_some();
    let is_read =
        matches!(review.inventory_state(&CredentialSource::Region(spec.region.clone())), InventoryState::Seen(_));
    if !(is_read || is_known && spec.strategy == Strategy::Abandon) {
        let (why, hint) = match is_known {
            true => ("has not been read", "see the ProxmoxRegion's Ready condition"),
            false => ("does not exist", "use a name from `kubectl get proxmoxregions`"),
        };
        report
            .fault("region", &spec.region, format!("no plan: the region {} {why}", quoted(&spec.region)))
            .hint(hint)
            .warn_if(true);
        return;
    }
    let plan = plan(review, object);
    let mut summary = format!("plan: machines on these nodes: {}", plan.moves.len());
    if matches!(spec.strategy, Strategy::Migrate | Strategy::Replace) {
        summary += &format!(", to be moved {} at a time", spec.max_unavailable.unwrap_or(1));
    }
    if spec.returns() {
        summary += ", and moved back once it is deleted";
    }
    report.fault("strategy", "plan", summary).warn_if(true);
    for MachineMove { resident, step, .. } in plan.moves.iter().take(MAX_MOVES_SHOWN) {
        let node = resident.node.escape_debug();
        let action = match step {
            DrainAction::Migrate(targets) => {
                format!("migrate from {node} to {}", listed(targets.first().map(String::as_str)))
            }
            DrainAction::Replace(..) => format!("drain on {node}, and replace elsewhere"),
            DrainAction::Underway => format!("is leaving {node} already"),
            DrainAction::Stay if spec.strategy == Strategy::Abandon => {
                format!("leave its VM on {node} when it is deleted")
            }
            DrainAction::Stay => format!("stays on {node}"),
            DrainAction::Stuck(_) => continue,
        };
        let key = &resident.record.key;
        report
            .fault("strategy", key, format!("plan: {action}"))
            .related(Kind::ProxmoxMachine, key, "spec")
            .warn_if(true);
    }
}
