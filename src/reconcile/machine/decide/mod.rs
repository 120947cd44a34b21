//! The next step for a machine, as a pure function of what Kubernetes and Proxmox show now. Nothing here does I/O.

pub mod addresses;
pub mod adoption;
pub mod cdrom;
pub mod cloud_init;
mod devices;
pub mod dhcp;
pub mod hardware;
pub mod health;
mod missing;
mod present;
pub mod restore;
mod situation;
mod step;
#[cfg(test)]
mod tests;
pub mod volumes;

use self::adoption::Adoption;
use self::missing::without_vm;
use self::present::with_vm;
pub use self::situation::{ObservedVm, Power, Situation};
pub use self::step::Step;
use self::step::{LOCK_PAUSE, unlocked};
use super::outcome::NotReady;
use crate::api::Reason;

pub fn decide<'a>(situation: &Situation<'a>) -> Step<'a> {
    let &Situation { machine, observed, proxmox_changed, .. } = situation;
    let step = match observed {
        ObservedVm::Ours(vm, power) => with_vm(situation, vm, *power),
        ObservedVm::Unmarked(vm, Adoption::Adopt { token })
            if machine.spec.placement.is_none() || proxmox_changed.is_none() =>
        {
            unlocked(vm).map(|()| Step::Adopt { vm, token: token.as_deref() })
        }
        ObservedVm::Nameless(vmid) if !machine.spec.has_provider_id() => {
            let message = format!("VM {vmid} is being cloned. If Proxmox shows no such task, run `qm unlock {vmid}`.");
            Err(NotReady::working(Reason::Cloning, message).pausing(LOCK_PAUSE))
        }
        ObservedVm::Stub(vm) => {
            let reason = if machine.spec.has_provider_id() && !machine.metadata.is_deleting() {
                Reason::VMNotFound
            } else {
                Reason::VMHalfDestroyed
            };
            Err(NotReady::blocked(reason, vm.stub_remedy() + ".").pausing(LOCK_PAUSE))
        }
        _ => without_vm(situation),
    };
    step.unwrap_or_else(|why| Step::Stay(why.into()))
}
