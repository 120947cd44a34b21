//! What [`super::decide`] answers.

use std::time::Duration;

use super::cdrom::IsoRemoval;
use super::volumes::NewVolume;
use crate::api::Reason;
use crate::proxmox::{Changes, FetchedVm, OwnedVm, UnverifiedVm};
use crate::reconcile::machine::outcome::{NotReady, Outcome};

/// The pause before a VM that another task has locked is read again.
pub const LOCK_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq)]
pub enum Step<'a> {
    /// Choose a place, claim addresses and clone. With `vmid_is_free`, the recorded VMID can be used again.
    Launch {
        vmid_is_free: bool,
    },
    Adopt {
        vm: &'a UnverifiedVm,
        token: Option<&'a str>,
    },
    /// Make a restored VM the machine's, in its mark and in the placement.
    Rebind(&'a UnverifiedVm),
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
    Allocate {
        vm: &'a OwnedVm,
        volumes: Vec<NewVolume<'a>>,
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
    RemoveIso {
        vm: &'a OwnedVm,
        removal: IsoRemoval,
    },
    Destroy {
        vm: &'a OwnedVm,
        removal: IsoRemoval,
    },
    /// Free the addresses and let the machine go. `spared` is somebody's VM at its VMID.
    Release {
        spared: Option<u32>,
    },
    /// Nothing is to be done, and the pass ends so.
    Stay(Outcome),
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
            Step::Allocate { .. } => (Reason::ConfigurationFailed, "Allocating the additional volumes"),
            Step::Configure { .. } | Step::Stop(_) => (Reason::ConfigurationFailed, "Configuring the VM"),
            Step::Load { .. } => (Reason::BootstrapDataFailed, "Loading the bootstrap ISO"),
            Step::Start(_) | Step::Resume(_) => (Reason::PoweringOnFailed, "Starting the VM"),
            Step::AwaitGuest(_) => (Reason::GuestCheckFailed, "Asking the guest"),
            Step::RemoveIso { .. } => (Reason::RemovalFailed, "Removing the bootstrap ISO"),
            Step::Destroy { .. } | Step::Release { .. } => (Reason::DeletionFailed, "Deleting the VM or its ISO"),
        }
    }
}

/// No step can be taken on a VM that is locked.
pub fn unlocked(vm: &FetchedVm) -> Result<(), NotReady> {
    let Some(lock) = vm.lock() else { return Ok(()) };
    let message = format!("VM {0} is locked ({lock}). If Proxmox shows no such task, run `qm unlock {0}`.", vm.id);
    Err(NotReady::working(Reason::VMLocked, message).pausing(LOCK_PAUSE))
}
