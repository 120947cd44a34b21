//! One node, with the VM as it would be there.

use super::request::{Action, CloneSource, Request};
use super::reservations::NodeLoad;
use super::{DeviceClaim, Size, Unfit};
use crate::facts::inventory::{Hardware, Node};

#[derive(Clone, Debug)]
pub struct Candidate<'a> {
    pub name: &'a str,
    /// None if Proxmox has no such node.
    pub node: Option<&'a Node>,
    /// The copy of the template that a VM here would come from.
    pub source: Option<CloneSource<'a>>,
    /// That of the VM if it exists and has been read, else the template's.
    pub hardware: Option<&'a Hardware>,
    pub size: Size,
    pub devices: Vec<DeviceClaim>,
    pub load: NodeLoad,
    /// One clone call cannot reach the node, so the VM is cloned beside its template and then migrated.
    pub migrates: bool,
    /// Waived reasons are listed too.
    pub unfit: Vec<Unfit<'a>>,
}

impl<'a> Candidate<'a> {
    pub(super) fn new(request: &Request<'a>, name: &'a str, source: Option<CloneSource<'a>>, load: NodeLoad) -> Self {
        let hardware = request.vm().map(|vm| &vm.hardware).or_else(|| source?.hardware());
        let (size, migrates) = match request.action {
            Action::Clone => {
                let migrates = source.is_some_and(|source| source.node != name && stays_local(request, source));
                (Size::of(request.spec(), hardware), migrates)
            }
            Action::Migrate { size, .. } if size.memory_mib > 0 => (size, false),
            Action::Migrate { .. } => (Size::of(request.spec(), hardware), false),
        };
        let node = request.inventory.nodes.get(name);
        let devices = DeviceClaim::of(&request.spec().pci_devices, hardware);
        Candidate { name, node, source, hardware, size, devices, load, migrates, unfit: Vec::new() }
    }

    /// What is left of that many vCPUs.
    pub(super) fn free_cpus(&self, allocatable: u64) -> u64 {
        allocatable.saturating_sub(self.node.map_or(0, |it| it.committed_cpus)).saturating_sub(self.load.reserved.cpus)
    }
}

/// Whether a clone has to be made on the template's node. In doubt it is: that way works for shared storage too.
pub(super) fn stays_local(request: &Request, source: CloneSource) -> bool {
    let inventory = request.inventory;
    let target = request.target.disk_storage().and_then(|id| inventory.storages.get(id));
    request.spec().is_full_clone()
        && (target.is_some_and(|storage| !storage.shared)
            || source.template.is_none_or(|template| !inventory.local_storage_of(template).is_absent()))
}
