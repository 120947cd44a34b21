//! A machine's VM that was restored from a backup under another VMID.
//!
//! Only a person can say that it is the machine's now, by a waived edit of `virtualMachineID`.

use crate::api::{ProxmoxMachine, names};
use crate::proxmox::{Mark, UnverifiedVm};

#[derive(Clone, Debug, PartialEq)]
pub struct Restored {
    pub vm: UnverifiedVm,
    pub is_running: bool,
}

/// The VMID in the spec, if somebody has changed it to another than the placement's.
pub fn requested_vmid(machine: &ProxmoxMachine) -> Option<u32> {
    let recorded = Mark::of(machine).filter(|_| machine.spec.has_provider_id())?.vmid;
    machine.spec.vmid?.try_into().ok().filter(|&vmid| vmid != recorded)
}

/// The command that gives a machine the VM with this ID.
pub fn command(machine: &ProxmoxMachine, vmid: &dyn std::fmt::Display) -> String {
    let (meta, waive) = (&machine.metadata, names::WAIVE);
    let patch = format!(
        r#"{{"metadata":{{"annotations":{{"{waive}":"{}"}}}},"spec":{{"virtualMachineID":{vmid}}}}}"#,
        "machine-identity-changed"
    );
    format!("kubectl -n {} patch proxmoxmachine {} --type merge -p '{patch}'", meta.namespace, meta.name)
}
