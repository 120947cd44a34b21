//! What [`super::decide`] is given.

use super::adoption::Adoption;
use super::restore::Restored;
use crate::api::{MachineSpec, ProxmoxMachine};
use crate::bootstrap::Address;
use crate::proxmox::{OwnedVm, UnverifiedVm};
use crate::reconcile::machine::outcome::NotReady;

/// What Proxmox has at the machine's VMID.
#[derive(Clone, Debug, PartialEq)]
pub enum ObservedVm {
    /// The machine has no VMID, or that is free.
    Nothing,
    /// A clone that has no name yet, and may be ours.
    Nameless(u32),
    /// A container has it, or a guest that the token cannot see and that cannot be a clone of ours.
    Taken,
    /// What a destroy task left, which may be ours.
    Stub(UnverifiedVm),
    Unmarked(UnverifiedVm, Adoption),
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
    /// Set if the credentials may lead to another Proxmox than the VM's, so that its absence proves nothing.
    pub proxmox_changed: Option<&'a NotReady>,
    /// The machine's VM at another VMID. It is looked for only when the recorded VMID does not hold it.
    pub restored: Option<&'a Restored>,
    /// A clone call went unanswered so recently that its VM may yet appear.
    pub clone_may_land: bool,
    pub has_booted: bool,
    /// The node has joined, and the bootstrap data is not known to be gone.
    pub should_remove_iso: bool,
    /// The node in the placement can still take the VM.
    pub destination_is_open: bool,
    /// None until every claim is answered.
    pub addresses: Option<&'a [Address]>,
    pub holds_claims: bool,
    /// False once the datacenter has refused the tag that shows the address.
    pub may_tag_address: bool,
    /// A resize has just succeeded. If the disk had that size already, the configuration still shows the old one.
    pub just_grown: bool,
    /// The ISO in the drive was made from these very addresses a moment ago.
    pub just_loaded: bool,
}
