//! Finding a machine's VM under another VMID than its own.

use super::lookup::{VmidHolder, lookup};
use crate::facts::inventory::GuestKind;
use crate::proxmox::{Error, Mark};
use crate::reconcile::machine::decide::restore::Restored;
use crate::sources::InventoryCache;

/// Names repeat between namespaces, and each VM costs a call.
const MAX_NAMESAKES: usize = 8;

/// Looks at the `requested` VMID, and then at the VMs that have the machine's name. Offline nodes are not asked.
pub async fn find_restored(
    cache: &InventoryCache,
    mark: &Mark,
    requested: Option<u32>,
) -> Result<Option<Restored>, Error> {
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
        match lookup(cache, vmid, None).await {
            Ok(VmidHolder::Vm(vm)) if mark.is_restored_as(&vm.config) => {
                let is_running = cache.client().status(vm.address()).await?.running;
                return Ok(Some(Restored { vm, is_running }));
            }
            Ok(_) | Err(Error::Forbidden(_)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(None)
}
