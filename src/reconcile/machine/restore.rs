//! A machine's VM that was restored from a backup under another VMID.
//!
//! Only a person can say that it is the machine's now, by a waived edit of `virtualMachineID`.

use super::mark::Mark;
use super::owned::{self, Holder, SeenVm};
use crate::api::{ProxmoxMachine, names};
use crate::facts::inventory::GuestKind;
use crate::proxmox::Error;
use crate::sources::InventoryCache;

/// Names repeat between namespaces, and each VM costs a call.
const MAX_NAMESAKES: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub struct Restored {
    pub vm: SeenVm,
    pub is_running: bool,
}

/// The VMID in the spec, if somebody has changed it to another than the placement's.
pub fn requested_vmid(machine: &ProxmoxMachine) -> Option<u32> {
    let recorded = Mark::of(machine).filter(|_| machine.spec.has_provider_id())?.vmid;
    machine.spec.vmid?.try_into().ok().filter(|&vmid| vmid != recorded)
}

/// Looks at the `requested` VMID, and then at the VMs that have the machine's name. Offline nodes are not asked.
pub async fn find(cache: &InventoryCache, mark: &Mark, requested: Option<u32>) -> Result<Option<Restored>, Error> {
    let inventory = cache.latest()?.inventory;
    let namesakes = inventory.guests.iter().filter(|&(&vmid, guest)| {
        vmid != mark.vmid && guest.kind == GuestKind::Vm && *guest.name == *mark.machine.name
    });
    let namesakes = namesakes.map(|(&vmid, _)| vmid).take(MAX_NAMESAKES);
    let candidates: Vec<_> = requested.into_iter().chain(namesakes).collect();
    for vmid in candidates {
        let listed = inventory.guests.get(&vmid);
        if listed.is_some_and(|guest| !inventory.is_online(&guest.node)) {
            continue;
        }
        match owned::look(cache, vmid, None).await {
            Ok(Holder::Vm(vm)) if mark.is_restored_as(&vm.config) => {
                let is_running = cache.client().status(vm.address()).await?.running;
                return Ok(Some(Restored { vm, is_running }));
            }
            Ok(_) | Err(Error::Forbidden(_)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(None)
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
