//! The next step for a machine whose VMID does not hold its VM.

use super::adoption::Adoption;
use super::restore::{self, Restored};
use super::situation::{ObservedVm, Situation};
use super::step::{LOCK_PAUSE, Step, unlocked};
use crate::api::{ProxmoxMachine, Reason, given};
use crate::proxmox::{FetchedVm, Mark, UnverifiedVm};
use crate::reconcile::machine::outcome::NotReady;
use crate::text::shell_word;

pub fn without_vm<'a>(situation: &Situation<'a>) -> Result<Step<'a>, NotReady> {
    let &Situation { machine, observed, restored, .. } = situation;
    if let ObservedVm::Unmarked(vm, Adoption::Unproven(why)) = observed {
        unproven(situation, vm, why)?;
    }
    if let Some(why) = situation.proxmox_changed {
        return Err(why.clone());
    }
    if let Some(Restored { vm, .. }) = restored.filter(|it| restore::requested_vmid(machine) == Some(it.vm.id)) {
        return unlocked(vm).map(|()| Step::Rebind(vm));
    }
    let is_free = *observed == ObservedVm::Nothing;
    if machine.metadata.is_deleting() {
        if is_free && situation.clone_may_land && !machine.spec.has_provider_id() {
            return Err(
                NotReady::working(Reason::Deleting, "Making sure that no clone is under way.").pausing(LOCK_PAUSE)
            );
        }
        if let Some(Restored { vm, is_running: true }) = restored {
            return Err(restored_and_running(machine, vm));
        }
        let stranger = if let ObservedVm::Unmarked(vm, _) = observed { Some(vm) } else { None };
        return Ok(Step::Release { spared: restored.map(|it| &it.vm).or(stranger).map(|vm| vm.id) });
    }
    if machine.spec.has_provider_id() || situation.has_booted {
        return Err(not_found(machine, is_free, restored));
    }
    Ok(Step::Launch { vmid_is_free: is_free })
}

/// Only a deletion may pass a VM by that could be the machine's, and only if it cannot have one of its addresses.
fn unproven(situation: &Situation, vm: &UnverifiedVm, why: &str) -> Result<(), NotReady> {
    let (machine, id) = (situation.machine, vm.id);
    let is_deleting = machine.metadata.is_deleting();
    let mark = Mark::of(machine).filter(|mark| mark.is_half_on(&vm.config));
    if is_deleting && mark.is_none() && !(machine.spec.has_provider_id() && situation.holds_claims) {
        return Ok(());
    }
    let mut message = format!("VM {id} is not adopted, because {why}.");
    match mark {
        Some(mark) if mark.has_uuid_of(&vm.config) => message += &format!(" Its notes had the line `{mark}`."),
        Some(mark) => {
            let uuid = shell_word(&format!("uuid={}", given(&mark.uuid).unwrap_or_default()));
            message += &format!(
                " If it is the machine's VM, run `qm set {id} --smbios1 {uuid}` on {}. If it is a copy, take the line \
                 `proxgate-owner` out of its notes.",
                vm.node
            );
        }
        None => {}
    }
    if is_deleting {
        message += " The deletion waits until it is adopted, or destroyed by hand.";
    }
    Err(NotReady::blocked(Reason::VMNotOwned, message))
}

fn restored_and_running(machine: &ProxmoxMachine, vm: &UnverifiedVm) -> NotReady {
    let (FetchedVm { id, node, .. }, command) = (&**vm, restore::command(machine, &vm.id));
    let message = format!(
        "VM {id} was restored from this machine's, and may be running with its addresses. To have it destroyed with the \
         machine, run `{command}`. To keep it, run `qm stop {id}` on {node}."
    );
    NotReady::blocked(Reason::VMNotOwned, message)
}

fn not_found(machine: &ProxmoxMachine, is_free: bool, restored: Option<&Restored>) -> NotReady {
    let mut message =
        format!("The VM {}.", if is_free { "no longer exists" } else { "is gone, and another has its VMID" });
    if let Some(vmid) = restore::requested_vmid(machine) {
        message += &format!(" VM {vmid} lacks this machine's mark, or has neither its name nor its SMBIOS uuid.");
    }
    message += &match restored {
        Some(Restored { vm, .. }) => {
            format!(
                " VM {} was restored from it. To give that to the machine, run `{}`.",
                vm.id,
                restore::command(machine, &vm.id)
            )
        }
        None => format!(" If you restore it under another VMID, run `{}`.", restore::command(machine, &"VMID")),
    };
    let why = NotReady::blocked(Reason::VMNotFound, message + " Otherwise delete the Machine to have it replaced.");
    // The restore may still be running.
    if restore::requested_vmid(machine).is_some() { why.pausing(LOCK_PAUSE) } else { why }
}
