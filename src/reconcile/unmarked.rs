//! Tells a machine's VM that lacks its mark from one that is gone.

use super::machine::mark::Mark;
use super::machine::owned::{self, Holder};
use crate::proxmox::Error;
use crate::sources::InventoryCache;

/// Whether the VM is there but unmarked: it was never adopted, or its notes or uuid were edited. It must not be touched,
/// yet it runs the machine's Node and uses its addresses.
pub async fn is_unmarked(cache: &InventoryCache, mark: &Mark) -> Result<bool, Error> {
    let Holder::Vm(vm) = owned::look(cache, mark.vmid, None).await? else { return Ok(false) };
    Ok(mark.is_half_on(&vm.config))
}
