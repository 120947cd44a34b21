//! The next step for a machine that has its VM.

use super::cdrom::{self, IsoRemoval};
use super::situation::{Power, Situation};
use super::step::{Step, unlocked};
use super::{hardware, volumes};
use crate::api::{Reason, given};
use crate::proxmox::{Mark, OwnedVm};
use crate::reconcile::machine::outcome::{NotReady, Outcome};

pub fn with_vm<'a>(situation: &Situation<'a>, vm: &'a OwnedVm, power: Power) -> Result<Step<'a>, NotReady> {
    let machine = situation.machine;
    let (Some(mark), Some(placement)) = (Mark::of(machine), &machine.spec.placement) else {
        unreachable!("a VM is ours only by the mark of a placement")
    };
    let removal = || cdrom::removal(&vm.config, &mark, given(&placement.iso_storage));
    if machine.metadata.is_deleting() {
        unlocked(vm)?;
        return Ok(destroy(situation, vm, removal()));
    }
    if !machine.spec.has_provider_id() {
        unlocked(vm)?;
        return Ok(match given(&placement.node).filter(|&node| node != vm.node) {
            _ if situation.has_booted => Step::Record(vm),
            // Somebody started it before it had its bootstrap data.
            _ if power != Power::Off => Step::Stop(vm),
            Some(to) if situation.destination_is_open => Step::Migrate { vm, to },
            Some(_) => destroy(situation, vm, IsoRemoval::default()),
            None => Step::Record(vm),
        });
    }
    Ok(match power {
        _ if situation.should_remove_iso => Step::RemoveIso { vm, removal: removal() },
        Power::Off if situation.has_booted => Step::Stay(stopped(vm.id).into()),
        _ if situation.has_booted => Step::Stay(Outcome::Ready),
        Power::On => Step::AwaitGuest(vm),
        Power::Suspended => unlocked(vm).map(|()| Step::Resume(vm))?,
        Power::Off => prepare(situation, vm, &mark)?,
    })
}

/// Protection is lifted only from a VM without an ISO yet, which inherited it. On any other, a person set it.
fn destroy<'a>(situation: &Situation, vm: &'a OwnedVm, removal: IsoRemoval) -> Step<'a> {
    match hardware::unprotect(&vm.config).filter(|_| !situation.has_booted && removal.eject.is_empty()) {
        Some(change) => Step::Configure { vm, changes: vec![change] },
        None => Step::Destroy { vm, removal },
    }
}

fn stopped(vmid: u32) -> NotReady {
    NotReady::blocked(
        Reason::VMStopped,
        format!("VM {vmid} is not running. Start it, or delete the Machine to have it replaced."),
    )
}

/// For a VM that has never run.
fn prepare<'a>(situation: &Situation<'a>, vm: &'a OwnedVm, mark: &Mark) -> Result<Step<'a>, NotReady> {
    let spec = situation.spec;
    unlocked(vm)?;
    let Some(addresses) = situation.addresses else { return Ok(Step::ClaimAddresses) };
    if let Some((disk, gib)) = hardware::growth(&vm.config, spec)?.filter(|_| !situation.just_grown) {
        return Ok(Step::Resize { vm, disk, gib });
    }
    let mut changes = hardware::changes(&vm.config, spec, if situation.may_tag_address { addresses } else { &[] })?;
    // Before the ISO, which takes the first slot that is free.
    let volumes = volumes::missing(&vm.config, spec)?;
    if !volumes.is_empty() {
        return Ok(Step::Allocate { vm, volumes });
    }
    // The ISO names NICs by their MAC addresses, and a new NIC gets one only when Proxmox has added it.
    let macs = hardware::macs(&vm.config, spec);
    if spec.network.devices.iter().any(|nic| !macs.contains_key(&nic.name)) {
        // A node that reboots must not start a VM that has no ISO yet.
        changes.retain(|(key, _)| key != "onboot");
        return Ok(Step::Configure { vm, changes });
    }
    if situation.just_loaded && changes.is_empty() && !cdrom::loaded(&vm.config, mark).is_empty() {
        return Ok(Step::Start(vm));
    }
    let storage = situation.machine.spec.placement.as_ref().and_then(|placement| given(&placement.iso_storage));
    let (Some(slot), Some(storage)) = (cdrom::slot(&vm.config, mark), storage) else {
        let message = "The VM has no free drive, or its node no storage for ISOs. Delete the Machine to start anew.";
        return Err(NotReady::blocked(Reason::BootstrapDataFailed, message));
    };
    changes.push((slot, cdrom::holding(storage, mark)));
    Ok(Step::Load { vm, changes })
}
