//! Destroying a VM together with its disks.
//!
//! A destroy task that cannot free a disk still ends well, and only its log says so.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use super::lookup::find;
use super::task::{FIRST_POLL, finish, task_result};
use crate::facts::inventory::Privilege;
use crate::proxmox::{Client, Error, Mark, OwnedVm, Upid, Vm};
use crate::sources::InventoryCache;
use crate::text::shell_word;

/// Short, so that a pause or an abandonment is not overlooked for long.
const QUEUE_PATIENCE: Duration = Duration::from_secs(20);
const TASK_PATIENCE: Duration = Duration::from_secs(120);
const POLL_AGAIN: Duration = Duration::from_secs(1);

pub enum Destruction {
    /// The VM has been seen to be gone.
    Done(Vec<LeftVolume>),
    /// It is stopped, and too many other VMs are being destroyed.
    Queued,
}

/// A disk that outlived its VM.
pub struct LeftVolume {
    node: String,
    volume: String,
    cause: String,
}

impl fmt::Display for LeftVolume {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (LeftVolume { node, cause, .. }, volume) = (self, shell_word(&self.volume));
        write!(f, "Proxmox left a disk behind ({cause}). If no VM uses it, run `pvesm free {volume}` on {node}.")
    }
}

/// Stops and destroys the marked VM, last seen on `node`. `since` is when that was first wanted, in seconds since 1970.
/// After an error, try again later.
pub async fn destroy(cache: &InventoryCache, mark: &Mark, node: &str, since: i64) -> Result<Destruction, Error> {
    let client = cache.client();
    let gone = async |node: &str| Ok(Destruction::Done(left_volumes(cache, Vm { node, id: mark.vmid }, since).await?));
    let Some(vm) = find(cache, mark, Some(node)).await? else { return gone(node).await };
    if client.status(vm.address()).await?.running {
        finish(client, Some(vm.stop(client).await?)).await?;
    }
    let Some(_permit) = client.destroy_permit(QUEUE_PATIENCE).await else { return Ok(Destruction::Queued) };
    let Some(vm) = find(cache, mark, Some(&vm.node)).await? else { return gone(&vm.node).await };
    let task = vm.destroy(client).await?;
    follow(client, &task).await?;
    if find(cache, mark, Some(&vm.node)).await?.is_some() {
        return Err(Error::Refused(format!("VM {} is still there", vm.id)));
    }
    let mut left = Vec::new();
    for volume in in_logs(cache, &[task]).await? {
        if !free(cache, &vm, &volume).await {
            left.push(volume);
        }
    }
    Ok(Destruction::Done(left))
}

/// A poll that fails does not end the task, so the permit is kept and the poll repeated.
async fn follow(client: &Client, task: &Upid) -> Result<(), Error> {
    let deadline = Instant::now() + TASK_PATIENCE;
    loop {
        let left = deadline.saturating_duration_since(Instant::now());
        match client.wait_for_task(task, FIRST_POLL, left).await {
            Err(Error::Refused(_) | Error::NodeUnreachable | Error::Unreachable(_)) if left > POLL_AGAIN => {
                tokio::time::sleep(POLL_AGAIN).await;
            }
            state => return task_result(state),
        }
    }
}

/// Tells whether the volume is gone now. Only one that the VM itself had is touched, and only while no other VM can
/// have been given its name.
async fn free(cache: &InventoryCache, vm: &OwnedVm, left: &LeftVolume) -> bool {
    let client = cache.client();
    let was_its_own = vm.config.hardware().disks.values().any(|disk| disk.volume == left.volume);
    let deletion = async { finish(client, client.delete_volume(&vm.node, &left.volume).await?).await };
    was_its_own && client.id_is_free(vm.id).await == Ok(true) && deletion.await.is_ok()
}

/// What destroy tasks left of a VM that is gone, for a caller that did not see them end. These volumes are never
/// freed, because nothing is left to prove whose they were.
pub async fn left_volumes(cache: &InventoryCache, vm: Vm<'_>, since: i64) -> Result<Vec<LeftVolume>, Error> {
    // A node that is dead, or has left its cluster, must not hold a deletion for good.
    if !cache.latest()?.inventory.is_online(vm.node) {
        return Ok(Vec::new());
    }
    let search = async {
        let mut tasks = cache.client().destroy_tasks(vm.node, vm.id).await?;
        tasks.retain(|task| task.began_since(since));
        in_logs(cache, &tasks).await
    };
    let logged = match search.await {
        Err(error) if error.is_outage() => return Err(error),
        logged => logged.unwrap_or_default(),
    };
    let mut left = Vec::new();
    for volume in logged {
        if !is_freed(cache, &volume).await {
            left.push(volume);
        }
    }
    Ok(left)
}

/// Only a token with `Datastore.Allocate` is shown every volume.
async fn is_freed(cache: &InventoryCache, left: &LeftVolume) -> bool {
    let storage = left.volume.split(':').next().unwrap_or_default();
    let path = format!("/storage/{storage}");
    cache.latest().is_ok_and(|it| it.inventory.permissions.holds(&path, Privilege::DatastoreAllocate))
        && cache.client().volumes(&left.node, storage, None).await.is_ok_and(|all| !all.contains(&left.volume))
}

async fn in_logs(cache: &InventoryCache, tasks: &[Upid]) -> Result<Vec<LeftVolume>, Error> {
    let mut left = BTreeMap::new();
    for task in tasks {
        for line in cache.client().task_log(task).await? {
            let complaint = line.split_once("Could not remove disk '").map(|(_, rest)| rest);
            if let Some((volume, cause)) = complaint.and_then(|rest| rest.split_once("', check manually: ")) {
                let found = LeftVolume { node: task.node.clone(), volume: volume.into(), cause: cause.into() };
                left.entry(volume.to_owned()).or_insert(found);
            }
        }
    }
    Ok(left.into_values().collect())
}
