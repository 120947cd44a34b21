//! The `Drained` condition of a plan.

use std::fmt::Write;

use crate::api::{MaintenanceSpec, Reason, Strategy};
use crate::facts::inventory::Inventory;
use crate::maintenance::{self, DrainAction, DrainPlan, MachineMove, Progress};
use crate::text::listed;

pub const DRAINED: &str = "Drained";
pub const MAX_NAMED: usize = 5;

/// Whether someone has to act, as opposed to this being the normal course.
pub fn is_trouble(reason: Reason) -> bool {
    use Reason::{AwaitingDeletion, Cordoned, Drained, Migrating, Replacing};
    !matches!(reason, Drained | Cordoned | Migrating | Replacing | AwaitingDeletion)
}

/// Its reason and its message.
pub fn drained(
    spec: &MaintenanceSpec,
    inventory: Result<&Inventory, &str>,
    plan: &DrainPlan,
    progress: &Progress,
    was_drained: bool,
) -> (Reason, String) {
    let unknown = inventory.map(|inventory| maintenance::unknown_nodes(spec, inventory)).unwrap_or_default();
    // Without Proxmox, a misspelt node would look empty. But hardware that has been emptied may be switched off.
    let needs_proxmox = spec.strategy != Strategy::Abandon && !(was_drained && plan.moves.is_empty());
    match inventory {
        Err(why) if needs_proxmox => return (Reason::ProxmoxUnreachable, why.to_owned()),
        _ if !unknown.is_empty() => {
            return (Reason::NodeUnknown, format!("Proxmox has no node {}.", listed(unknown.iter().map(|it| it.1))));
        }
        _ if plan.moves.is_empty() && !plan.replacing.is_empty() => {
            let lacks = plan.lacks[..plan.lacks.len().min(MAX_NAMED)].join(" ");
            let message = format!(
                "No VM of ours is left there, but each group that gave up a Machine must be at full strength. {lacks} \
                 If that lasts, `clusterctl describe cluster` tells why: repair or delete an unhealthy Machine, make \
                 room for a missing one, or lower the group's replicas."
            );
            return (Reason::Replacing, message);
        }
        _ if plan.moves.is_empty() => {
            return (Reason::Drained, "No machine of ours is left there.".into());
        }
        _ => {}
    }

    let has_failed = |it: &MachineMove| it.wait.is_some() && progress.failed.contains_key(&it.resident.record.key);
    let stuck = |it: &MachineMove| if let DrainAction::Stuck(blocker) = &it.step { Some(blocker.reason) } else { None };
    let failure = if spec.strategy == Strategy::Replace { Reason::DeletionRefused } else { Reason::MigrationFailed };
    let trouble = plan.moves.iter().find_map(stuck).or(plan.moves.iter().any(has_failed).then_some(failure));
    let reason = trouble.unwrap_or(match spec.strategy {
        Strategy::Cordon => Reason::Cordoned,
        Strategy::Migrate => Reason::Migrating,
        Strategy::Replace => Reason::Replacing,
        Strategy::Abandon => Reason::AwaitingDeletion,
    });

    let mut moves: Vec<_> = plan.moves.iter().collect();
    moves.sort_by_key(|it| (stuck(it).is_none(), !has_failed(it), it.wait.is_some()));
    let mut message = String::new();
    for it in moves.iter().take(MAX_NAMED) {
        _ = write!(message, "{} on {} {}. ", it.resident.record.key, it.resident.node, doing(spec, inventory.ok(), it));
    }
    if moves.len() > MAX_NAMED {
        _ = write!(message, "{} more remain.", moves.len() - MAX_NAMED);
    }
    (reason, message.trim_end().to_owned())
}

fn doing(
    spec: &MaintenanceSpec,
    inventory: Option<&Inventory>,
    MachineMove { resident, step, wait }: &MachineMove,
) -> String {
    match (step, wait, spec.strategy) {
        (DrainAction::Stuck(blocker), ..) => format!("{}; {}", blocker.problem, blocker.remedy),
        (_, Some(wait), _) => format!("waits {wait}"),
        _ if resident.record.deleting => "is being deleted".into(),
        (DrainAction::Stay, _, Strategy::Abandon) if maintenance::is_silent(inventory, &resident.node) => {
            "waits for its Machine to be deleted".into()
        }
        (DrainAction::Stay, _, Strategy::Abandon) => "is on hardware that answers, so it is not abandoned".into(),
        (DrainAction::Stay, ..) => "stays".into(),
        (.., Strategy::Migrate) => "is migrating".into(),
        _ => "is being drained by Cluster API".into(),
    }
}
