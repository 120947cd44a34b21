//! The next step for a machine, as a pure function of what Kubernetes and Proxmox show now.

mod missing;

use std::time::Duration;

use self::missing::without_vm;
use super::adoption::Verdict;
use super::cdrom::{self, Unloading};
use super::hardware::{self, Changes};
use super::mark::Mark;
use super::owned::{OwnedVm, SeenVm};
use super::report::Report;
use super::restore::Restored;
use crate::api::{MachineSpec, ProxmoxMachine, Reason, given};
use crate::bootstrap::Address;

/// Between looks at a VM that another task has locked.
const LOCK_PAUSE: Duration = Duration::from_secs(1);

/// What Proxmox has at the machine's VMID.
#[derive(Clone, Debug, PartialEq)]
pub enum ObservedVm {
    /// The machine has no VMID, or that is free.
    Nothing,
    /// A clone that has no name yet, and may be ours.
    Nameless(u32),
    /// By a container, or by a guest that the token cannot see and that no clone of ours can be.
    Taken,
    /// What a destroy task left, which may be ours.
    Stub(SeenVm),
    Unmarked(SeenVm, Verdict),
    Ours(OwnedVm, Power),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    Off,
    On,
    Suspended,
}

#[derive(Clone)]
pub struct Situation<'a> {
    pub machine: &'a ProxmoxMachine,
    /// With the zone's overrides.
    pub spec: &'a MachineSpec,
    pub observed: &'a ObservedVm,
    /// Why a VM that this Proxmox lacks need not be gone.
    pub elsewhere: Option<&'a Report>,
    /// The machine's VM at another VMID. It is looked for only when its own lacks it.
    pub restored: Option<&'a Restored>,
    /// A clone call went unanswered so recently that its VM may yet appear.
    pub clone_may_land: bool,
    pub has_booted: bool,
    /// The node has joined, and the bootstrap data is not known to be gone.
    pub should_unload: bool,
    /// The node in the placement can still take the VM.
    pub destination_is_open: bool,
    /// None until every claim is answered.
    pub addresses: Option<&'a [Address]>,
    pub holds_claims: bool,
    /// False once the datacenter has refused the tag that shows the address.
    pub may_tag_address: bool,
    /// Proxmox has just called the disk grown. If it had that size already, the configuration still tells the old one.
    pub just_grown: bool,
    /// The ISO in the drive was made from these very addresses a moment ago.
    pub just_loaded: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step<'a> {
    /// Choose a place, claim addresses and clone. With `vmid_is_free`, the recorded VMID can be used again.
    Launch {
        vmid_is_free: bool,
    },
    Adopt {
        vm: &'a SeenVm,
        token: Option<&'a str>,
    },
    /// Make a restored VM the machine's, in its mark and in the placement.
    Rebind(&'a SeenVm),
    Migrate {
        vm: &'a OwnedVm,
        to: &'a str,
    },
    /// Write the VM's identity into the spec. From then on it is never replaced.
    Record(&'a OwnedVm),
    ClaimAddresses,
    Resize {
        vm: &'a OwnedVm,
        disk: &'a str,
        gib: u64,
    },
    Configure {
        vm: &'a OwnedVm,
        changes: Changes,
    },
    /// Upload the ISO, and put it in its drive together with the other changes.
    Load {
        vm: &'a OwnedVm,
        changes: Changes,
    },
    Start(&'a OwnedVm),
    Resume(&'a OwnedVm),
    Stop(&'a OwnedVm),
    AwaitGuest(&'a OwnedVm),
    Unload {
        vm: &'a OwnedVm,
        unloading: Unloading,
    },
    Destroy {
        vm: &'a OwnedVm,
        unloading: Unloading,
    },
    /// Free the addresses and let the machine go. `spared` is somebody's VM at its VMID.
    Release {
        spared: Option<u32>,
    },
    Stay(Report),
}

pub fn decide<'a>(situation: &Situation<'a>) -> Step<'a> {
    let &Situation { machine, observed, elsewhere, .. } = situation;
    let step = match observed {
        ObservedVm::Ours(vm, power) => with_vm(situation, vm, *power),
        ObservedVm::Unmarked(vm, Verdict::Adopt { token })
            if machine.spec.placement.is_none() || elsewhere.is_none() =>
        {
            unlocked(vm).map(|()| Step::Adopt { vm, token: token.as_deref() })
        }
        ObservedVm::Nameless(vmid) if !machine.spec.has_provider_id() => {
            let message = format!("VM {vmid} is being cloned. If Proxmox shows no such task, run `qm unlock {vmid}`.");
            Err(Report::working(Reason::Cloning, message).pausing(LOCK_PAUSE))
        }
        ObservedVm::Stub(vm) => {
            let reason = if machine.spec.has_provider_id() && !machine.metadata.is_deleting() {
                Reason::VMNotFound
            } else {
                Reason::VMHalfDestroyed
            };
            Err(Report::blocked(reason, vm.stub_remedy() + ".").pausing(LOCK_PAUSE))
        }
        _ => without_vm(situation),
    };
    step.unwrap_or_else(Step::Stay)
}

fn unlocked(vm: &SeenVm) -> Result<(), Report> {
    let Some(lock) = vm.lock() else { return Ok(()) };
    let message = format!("VM {0} is locked ({lock}). If Proxmox shows no such task, run `qm unlock {0}`.", vm.id);
    Err(Report::working(Reason::VMLocked, message).pausing(LOCK_PAUSE))
}

fn with_vm<'a>(situation: &Situation<'a>, vm: &'a OwnedVm, power: Power) -> Result<Step<'a>, Report> {
    let machine = situation.machine;
    let (Some(mark), Some(placement)) = (Mark::of(machine), &machine.spec.placement) else {
        unreachable!("a VM is ours only by the mark of a placement")
    };
    let unloading = || cdrom::unloading(&vm.config, &mark, given(&placement.iso_storage));
    if machine.metadata.is_deleting() {
        unlocked(vm)?;
        return Ok(destroy(situation, vm, unloading()));
    }
    if !machine.spec.has_provider_id() {
        unlocked(vm)?;
        return Ok(match given(&placement.node).filter(|&node| node != vm.node) {
            _ if situation.has_booted => Step::Record(vm),
            // Somebody started it before it had its bootstrap data.
            _ if power != Power::Off => Step::Stop(vm),
            Some(to) if situation.destination_is_open => Step::Migrate { vm, to },
            Some(_) => destroy(situation, vm, Unloading::default()),
            None => Step::Record(vm),
        });
    }
    Ok(match power {
        _ if situation.should_unload => Step::Unload { vm, unloading: unloading() },
        Power::Off if situation.has_booted => Step::Stay(stopped(vm.id)),
        _ if situation.has_booted => Step::Stay(Report::ready()),
        Power::On => Step::AwaitGuest(vm),
        Power::Suspended => unlocked(vm).map(|()| Step::Resume(vm))?,
        Power::Off => prepare(situation, vm, &mark)?,
    })
}

/// Protection on a VM that has yet to get its ISO came with the template. On any other, somebody meant it.
fn destroy<'a>(situation: &Situation, vm: &'a OwnedVm, unloading: Unloading) -> Step<'a> {
    match hardware::unprotect(&vm.config).filter(|_| !situation.has_booted && unloading.eject.is_empty()) {
        Some(change) => Step::Configure { vm, changes: vec![change] },
        None => Step::Destroy { vm, unloading },
    }
}

fn stopped(vmid: u32) -> Report {
    Report::blocked(
        Reason::VMStopped,
        format!("VM {vmid} is not running. Start it, or delete the Machine to have it replaced."),
    )
}

/// For a VM that has never run.
fn prepare<'a>(situation: &Situation<'a>, vm: &'a OwnedVm, mark: &Mark) -> Result<Step<'a>, Report> {
    let spec = situation.spec;
    unlocked(vm)?;
    let Some(addresses) = situation.addresses else { return Ok(Step::ClaimAddresses) };
    if let Some((disk, gib)) = hardware::growth(&vm.config, spec)?.filter(|_| !situation.just_grown) {
        return Ok(Step::Resize { vm, disk, gib });
    }
    let mut changes = hardware::changes(&vm.config, spec, if situation.may_tag_address { addresses } else { &[] })?;
    // The ISO names NICs by their MAC addresses, and a new NIC gets one only when Proxmox has added it.
    let macs = hardware::macs(&vm.config, spec);
    if spec.network.devices.iter().any(|nic| !macs.contains_key(&nic.name)) {
        return Ok(Step::Configure { vm, changes });
    }
    if situation.just_loaded && changes.is_empty() && !cdrom::loaded(&vm.config, mark).is_empty() {
        return Ok(Step::Start(vm));
    }
    let storage = situation.machine.spec.placement.as_ref().and_then(|placement| given(&placement.iso_storage));
    let (Some(slot), Some(storage)) = (cdrom::slot(&vm.config, mark), storage) else {
        let message = "The VM has no free drive, or its node no storage for ISOs. Delete the Machine to start anew.";
        return Err(Report::blocked(Reason::BootstrapDataFailed, message));
    };
    changes.push((slot, cdrom::holding(storage, mark)));
    Ok(Step::Load { vm, changes })
}

impl Step<'_> {
    /// The reason and the subject of a condition, for when Proxmox refuses the step.
    pub fn failure(&self) -> (Reason, &'static str) {
        match self {
            Step::Launch { .. } | Step::Record(_) | Step::ClaimAddresses | Step::Stay(_) => {
                (Reason::CloningFailed, "Cloning")
            }
            Step::Adopt { .. } | Step::Rebind(_) => (Reason::AdoptionFailed, "Marking the VM"),
            Step::Migrate { .. } => (Reason::MigrationFailed, "Moving the clone to its node"),
            Step::Resize { .. } => (Reason::ConfigurationFailed, "Growing the disk"),
            Step::Configure { .. } | Step::Stop(_) => (Reason::ConfigurationFailed, "Configuring the VM"),
            Step::Load { .. } => (Reason::BootstrapDataFailed, "Loading the bootstrap ISO"),
            Step::Start(_) | Step::Resume(_) => (Reason::PoweringOnFailed, "Starting the VM"),
            Step::AwaitGuest(_) => (Reason::GuestCheckFailed, "Asking the guest"),
            Step::Unload { .. } => (Reason::RemovalFailed, "Removing the bootstrap ISO"),
            Step::Destroy { .. } | Step::Release { .. } => (Reason::DeletionFailed, "Deleting the VM or its ISO"),
        }
    }
}

#[cfg(test)]
mod tests;
