//! What decides where one VM can be migrated to.

use crate::facts::inventory::VmDetails;
use crate::proxmox::{Client, Error, Vm};

pub async fn read_vm(client: &Client, vm: Vm<'_>) -> Result<VmDetails, Error> {
    let hardware = client.config(vm).await?.hardware();
    if hardware.devices.is_empty() {
        return Ok(VmDetails { hardware, ..VmDetails::default() });
    }
    // A mapped device can move while the VM is stopped, and some can move live. Only Proxmox knows which.
    let check = client.check_migration(vm).await?;
    let local_devices = hardware.devices.keys().filter(|slot| check.blockers.contains(slot)).cloned().collect();
    Ok(VmDetails { hardware, local_devices, barred_nodes: check.barred_nodes.into_iter().collect() })
}
