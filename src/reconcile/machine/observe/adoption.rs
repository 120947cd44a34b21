//! Gathering the evidence on whether a VM without our mark may be adopted.

use crate::api::{ProxmoxMachine, given, seconds};
use crate::facts::Store;
use crate::proxmox::{Client, Error, UnverifiedVm, Upid};
use crate::reconcile::machine::connection::Connection;
use crate::reconcile::machine::decide::adoption::{Adoption, Evidence, weigh};
use crate::sources::SharedStore;

pub async fn check(
    machine: &ProxmoxMachine,
    vm: &UnverifiedVm,
    connection: &Connection,
    store: &SharedStore,
) -> Result<Adoption, Error> {
    if weigh(machine, vm, Evidence::default()) == Adoption::Stranger {
        return Ok(Adoption::Stranger);
    }
    let has_rival = has_rival(machine, &store.read());
    let clone_is_logged = !machine.spec.has_provider_id() && clone_is_logged(machine, vm, connection.client()).await?;
    Ok(weigh(
        machine,
        vm,
        Evidence { through_region: connection.source.region().is_some(), has_rival, clone_is_logged },
    ))
}

/// VMIDs repeat between Proxmox clusters and are used again, so the ID alone is no claim.
fn has_rival(machine: &ProxmoxMachine, store: &Store) -> bool {
    let (key, id) = (machine.metadata.key(), given(&machine.spec.provider_id));
    let mut others =
        store.machines().filter(|other| other.vmid == machine.spec.vmid && other.key != key && !other.deleting);
    others.any(|other| match id.zip(given(&other.object().spec.provider_id)) {
        Some((ours, theirs)) => ours.eq_ignore_ascii_case(theirs),
        None => id.is_none() && other.key.name == key.name,
    })
}

/// CAPMOX learns the uuid only after the clone. Until then the one proof is its task: ours, younger than the machine,
/// whose creation time nobody can forge, and about this VMID by Proxmox's own log.
async fn clone_is_logged(machine: &ProxmoxMachine, vm: &UnverifiedVm, client: &Client) -> Result<bool, Error> {
    let created = given(&machine.metadata.creation_timestamp).and_then(seconds);
    let is_fit = |task: &Upid| {
        task.kind == "qmclone"
            && task.user == client.access().token_id()
            && created.is_some_and(|created| task.began_since(created))
    };
    let Some(task) = given(&machine.status.task_ref).and_then(Upid::parse).filter(is_fit) else { return Ok(false) };
    let log = match client.task_log(&task).await {
        Err(Error::DoesNotExist(_) | Error::Forbidden(_) | Error::Refused(_)) => return Ok(false),
        log => log?,
    };
    let (sentence, disk) = (format!(" with ID {}", vm.id), format!("vm-{}-disk-", vm.id));
    let names_it = log.iter().any(|line| line.ends_with(&sentence) || line.contains(&disk));
    Ok(names_it && task.subject != vm.id.to_string() && !log.iter().any(|line| line.starts_with("TASK ERROR")))
}
