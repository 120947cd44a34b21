//! Asking Proxmox itself what has a VMID, and whether it is the marked VM.

use crate::facts::inventory::GuestKind;
use crate::proxmox::{Error, Mark, OwnedVm, UnverifiedVm, Vm};
use crate::sources::InventoryCache;

#[derive(Debug)]
pub enum VmidHolder {
    Nobody,
    Container,
    Vm(UnverifiedVm),
}

/// Asks Proxmox itself, first on `node` or else where the inventory has it. An error means that nothing is known.
pub async fn lookup(cache: &InventoryCache, vmid: u32, node: Option<&str>) -> Result<VmidHolder, Error> {
    let client = cache.client();
    let read = async |node: &str| client.fetch_vm(Vm { node, id: vmid }).await.map(VmidHolder::Vm);
    let listed = cache.snapshot().and_then(|snapshot| Some(snapshot.inventory.guests.get(&vmid)?.node.clone()));
    if let Some(node) = node.or(listed.as_deref()) {
        match read(node).await {
            Err(error @ (Error::Unreachable(_) | Error::Tls(_) | Error::Unauthorized)) => return Err(error),
            // "Does not exist" may mean that it moved, and a destroyed VM can be answered with 403.
            Err(_) => {}
            found => return found,
        }
    }
    // The inventory may not show yet that the quorum is lost. It has none for a single node, or without `Sys.Audit`.
    // It is asked for before and after, since the client may turn to another endpoint between two calls.
    let is_clustered = cache.snapshot().is_some_and(|it| it.inventory.quorate.is_some());
    let was_cut_off = is_clustered && !client.has_quorum().await?;
    if client.id_is_free(vmid).await? {
        if was_cut_off || (is_clustered && !client.has_quorum().await?) {
            // This turns the client to an endpoint that has the quorum, if there is one.
            cache.refresh_full().await?;
            return Err(Error::Refused(format!("Proxmox has no quorum, so it may not know of VM {vmid}")));
        }
        return Ok(VmidHolder::Nobody);
    }
    match cache.refresh_light().await?.inventory.guests.get(&vmid) {
        Some(guest) if guest.kind == GuestKind::Container => Ok(VmidHolder::Container),
        Some(guest) => read(&guest.node).await,
        None => Err(Error::Forbidden(format!("VM.Audit on /vms/{vmid}, which exists"))),
    }
}

/// The marked VM. `None` if it is certainly gone: its VMID is free, or somebody else's.
pub async fn find(cache: &InventoryCache, mark: &Mark, node: Option<&str>) -> Result<Option<OwnedVm>, Error> {
    match lookup(cache, mark.vmid, node).await? {
        VmidHolder::Vm(vm) if vm.is_nameless_clone() => Err(Error::Refused(format!("VM {} is being cloned", vm.id))),
        VmidHolder::Vm(vm) if vm.is_stub() => Err(Error::Refused(vm.stub_remedy())),
        VmidHolder::Vm(vm) => Ok(vm.owned_by(mark).ok()),
        VmidHolder::Nobody | VmidHolder::Container => Ok(None),
    }
}

/// Whether the VM is there but unmarked: it was never adopted, or its notes or uuid were edited. It must not be touched,
/// yet it runs the machine's Node and uses its addresses.
pub async fn is_unmarked(cache: &InventoryCache, mark: &Mark) -> Result<bool, Error> {
    let VmidHolder::Vm(vm) = lookup(cache, mark.vmid, None).await? else { return Ok(false) };
    Ok(mark.is_half_on(&vm.config))
}
