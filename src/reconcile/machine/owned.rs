//! Finding the VM behind a mark, and the only calls that change a VM.
//!
//! An [`OwnedVm`] can be had only by reading a VM's configuration and finding the mark on it. Use it at once: Proxmox
//! can tie a configuration write to what was read, but not a start, stop or destruction.

use std::time::Duration;

use super::mark::Mark;
use crate::facts::inventory::GuestKind;
use crate::proxmox::{Client, Error, Migration, TaskState, Upid, Vm, VmConfig};
use crate::sources::proxmox::{InventoryCache, Snapshot};

pub const FIRST_POLL: Duration = Duration::from_millis(30);
const SHORT_TASK: Duration = Duration::from_secs(30);

/// What holds a VMID.
#[derive(Debug)]
pub enum Holder {
    Nobody,
    Container,
    Vm(SeenVm),
}

/// Anybody's VM.
#[derive(Clone, Debug, PartialEq)]
pub struct SeenVm {
    pub id: u32,
    pub node: String,
    pub config: VmConfig,
}

/// A VM on which its mark has just been seen.
#[derive(Clone, Debug, PartialEq)]
pub struct OwnedVm(SeenVm);

impl std::ops::Deref for OwnedVm {
    type Target = SeenVm;

    fn deref(&self) -> &SeenVm {
        &self.0
    }
}

impl SeenVm {
    pub fn address(&self) -> Vm<'_> {
        Vm { node: &self.node, id: self.id }
    }

    pub fn lock(&self) -> Option<&str> {
        self.config.get("lock")
    }

    /// A clone has neither name nor description until its first disk is copied, so it may be anybody's.
    pub fn is_nameless_clone(&self) -> bool {
        self.lock() == Some("clone") && self.config.get("name").is_none()
    }

    /// What is left when a destroy task stops halfway: a configuration with nothing but this lock, so without the mark.
    pub fn is_stub(&self) -> bool {
        self.lock() == Some("destroyed")
    }

    /// Only root can lift a lock.
    pub fn stub_remedy(&self) -> String {
        let SeenVm { id, node, .. } = self;
        format!(
            "VM {id} is half destroyed. If no task is at it, run `qm unlock {id} && qm destroy {id} --purge` on {node}"
        )
    }

    pub fn owned_by(self, mark: &Mark) -> Result<OwnedVm, SeenVm> {
        if self.id == mark.vmid && mark.is_on(&self.config) { Ok(OwnedVm(self)) } else { Err(self) }
    }

    /// Fails if the VM has changed, or been replaced, since it was read.
    async fn configure(&self, client: &Client, mut changes: Vec<(String, String)>) -> Result<(), Error> {
        changes.extend(self.config.get("digest").map(|digest| ("digest".into(), digest.into())));
        client.set_config(self.address(), &changes).await
    }

    /// The one write to a VM that is not ours yet. It takes the verdict of `adoption` or `restore`.
    pub(super) async fn put_mark(&self, client: &Client, mark: &Mark) -> Result<(), Error> {
        let description = mark.describe(self.config.get("description").unwrap_or_default());
        self.configure(client, vec![("description".into(), description)]).await
    }
}

impl OwnedVm {
    pub async fn configure(&self, client: &Client, changes: Vec<(String, String)>) -> Result<(), Error> {
        self.0.configure(client, changes).await
    }

    pub async fn resize(&self, client: &Client, disk: &str, gib: u64) -> Result<Option<Upid>, Error> {
        client.resize(self.address(), disk, gib, self.config.get("digest")).await
    }

    pub async fn start(&self, client: &Client) -> Result<Upid, Error> {
        client.start(self.address()).await
    }

    pub async fn resume(&self, client: &Client) -> Result<Upid, Error> {
        client.resume(self.address()).await
    }

    pub async fn stop(&self, client: &Client) -> Result<Upid, Error> {
        client.stop(self.address()).await
    }

    pub async fn destroy(&self, client: &Client) -> Result<Upid, Error> {
        client.destroy(self.address()).await
    }

    pub async fn migrate(&self, client: &Client, migration: &Migration<'_>) -> Result<Upid, Error> {
        client.migrate(self.address(), migration).await
    }
}

/// Asks Proxmox itself, first on `node` or else where the inventory has it. An error means that nothing is known.
pub async fn look(cache: &InventoryCache, vmid: u32, node: Option<&str>) -> Result<Holder, Error> {
    let client = cache.client();
    let read = async |node: &str| {
        let config = client.config(Vm { node, id: vmid }).await?;
        Ok(Holder::Vm(SeenVm { id: vmid, node: node.into(), config }))
    };
    let listed = cache.snapshot().and_then(|snapshot| Some(snapshot.inventory.guests.get(&vmid)?.node.clone()));
    if let Some(node) = node.or(listed.as_deref()) {
        match read(node).await {
            Err(error @ (Error::Unreachable(_) | Error::Tls(_) | Error::Unauthorized)) => return Err(error),
            // "Does not exist" may mean that it moved, and a destroyed VM can be answered with 403.
            Err(_) => {}
            found => return found,
        }
    }
    if client.id_is_free(vmid).await? {
        let is_split = |snapshot: Snapshot| snapshot.inventory.quorate == Some(false);
        if cache.snapshot().is_some_and(is_split) && is_split(cache.refresh_full().await?) {
            return Err(Error::Refused(format!("Proxmox has no quorum, so it may not know of VM {vmid}")));
        }
        return Ok(Holder::Nobody);
    }
    match cache.refresh_light().await?.inventory.guests.get(&vmid) {
        Some(guest) if guest.kind == GuestKind::Container => Ok(Holder::Container),
        Some(guest) => read(&guest.node).await,
        None => Err(Error::Forbidden(format!("VM.Audit on /vms/{vmid}, which exists"))),
    }
}

/// The marked VM. `None` if it is certainly gone: its VMID is free, or somebody else's.
pub async fn find(cache: &InventoryCache, mark: &Mark, node: Option<&str>) -> Result<Option<OwnedVm>, Error> {
    match look(cache, mark.vmid, node).await? {
        Holder::Vm(vm) if vm.is_nameless_clone() => Err(Error::Refused(format!("VM {} is being cloned", vm.id))),
        Holder::Vm(vm) if vm.is_stub() => Err(Error::Refused(vm.stub_remedy())),
        Holder::Vm(vm) => Ok(vm.owned_by(mark).ok()),
        Holder::Nobody | Holder::Container => Ok(None),
    }
}

/// Deletes `STORAGE:iso/NAME` as `node` sees it. It counts as deleted if its storage or its node no longer exists, and
/// not if they are merely out of reach.
pub async fn remove_iso(cache: &InventoryCache, node: &str, storage: &str, name: &str) -> Result<(), Error> {
    let inventory = cache.latest()?.inventory;
    let mut others = inventory.nodes.keys().filter(|other| inventory.shares_on(storage, other));
    let stand_in = others.next().filter(|_| !inventory.shares_on(storage, node));
    let node = stand_in.map_or(node, String::as_str);
    if !inventory.nodes.contains_key(node) {
        let is_shared = inventory.storages.get(storage).is_some_and(|storage| storage.shared);
        return if is_shared {
            Err(Error::Refused(format!("storage '{storage}' is not available on any node")))
        } else {
            Ok(())
        };
    }
    let (client, volume) = (cache.client(), format!("{storage}:iso/{name}"));
    let deletion = async { finish(client, client.delete_volume(node, &volume).await?).await };
    let is_gone = |error: &Error| error.says(&format!("storage '{storage}' does not exist")) || error.says(name);
    match deletion.await {
        Err(error @ Error::DoesNotExist(_)) if is_gone(&error) => Ok(()),
        outcome => outcome,
    }
}

/// Waits for a task that should take moments.
pub async fn finish(client: &Client, task: Option<Upid>) -> Result<(), Error> {
    let Some(task) = task else { return Ok(()) };
    task_result(client.wait_for_task(&task, FIRST_POLL, SHORT_TASK).await)
}

pub fn task_result(last_poll: Result<TaskState, Error>) -> Result<(), Error> {
    match last_poll {
        Ok(TaskState::Succeeded) => Ok(()),
        Ok(TaskState::Failed(error)) => Err(error),
        Ok(TaskState::Running) => Err(Error::OutcomeUnknown("its task is still running")),
        Err(Error::DoesNotExist(_)) => Err(Error::OutcomeUnknown("its task is forgotten")),
        Err(error) => Err(error),
    }
}
