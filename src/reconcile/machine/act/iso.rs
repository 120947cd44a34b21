//! The storage for a bootstrap ISO, and the ISO's removal once the node has joined.

use std::time::Instant;

use tracing::info;

use crate::api::{BOOTSTRAP_DATA_REMOVED, Condition, MachineSpec, Reason, given, is_safe_path};
use crate::facts::inventory::{Lookup, Storage};
use crate::proxmox::{Error, OwnedVm};
use crate::reconcile::Context;
use crate::reconcile::machine::connection::Connection;
use crate::reconcile::machine::decide::cdrom::{self, IsoRemoval};
use crate::reconcile::machine::outcome::NotReady;
use crate::reconcile::machine::scope::MachineScope;
use crate::reconcile::machine::state::PassState;
use crate::reconcile::machine::vm;

/// Creates the machine's `snippetStorage`, if it is absent. It is never removed with a machine.
pub async fn create_snippet_storage(
    context: &Context,
    spec: &MachineSpec,
    connection: &Connection,
) -> Result<(), NotReady> {
    let Some(wanted) = &spec.snippet_storage else { return Ok(()) };
    let inventory = connection.cache.latest().map_err(|error| NotReady::outage(&error))?.inventory;
    let known = inventory.storage(&wanted.name, &|path| connection.cache.doubt(path));
    if matches!(known, Lookup::Present(_)) {
        return Ok(());
    }
    let root = &context.policy().storage_root;
    let path = wanted.path_below(root);
    if !is_safe_path(&path, root) {
        let message = format!("snippetStorage.path {path:?} is not a clean path below {root}. Leave it out.");
        return Err(NotReady::blocked(Reason::SnippetPathUnsafe, message));
    }
    let (content, backing) = (["iso".into(), "snippets".into()].into(), [("path".into(), path)].into());
    match connection
        .cache
        .client()
        .create_storage(&wanted.name, &Storage { content, backing, ..Storage::of_type("dir") })
        .await
    {
        Ok(()) => info!(storage = wanted.name, "created the snippet storage"),
        Err(Error::AlreadyExists(_)) => {}
        // It may be there, hidden from the token.
        Err(Error::Forbidden(_)) if !known.is_absent() => return Ok(()),
        Err(error) => {
            return Err(NotReady::refused(Reason::SnippetStorageFailed, "Creating the snippet storage", &error));
        }
    }
    let _ = connection.cache.refresh_full().await;
    Ok(())
}

/// A failure has a condition and a retry of its own, since the machine is ready all the same.
pub async fn remove(state: &mut PassState<'_>, connection: &Connection, vm: &OwnedVm, removal: IsoRemoval) {
    let removed = eject_and_delete(&state.scope, connection, vm, removal).await;
    state.retry.remove_iso_at = removed.is_err().then(|| Instant::now() + state.retry.back_off());
    let condition = match removed {
        Ok(()) => Condition::new(BOOTSTRAP_DATA_REMOVED, true, Reason::Removed, ""),
        Err(error) => Condition::new(BOOTSTRAP_DATA_REMOVED, false, Reason::RemovalFailed, error.to_string()),
    };
    state.status.conditions.set(condition, state.scope.machine.metadata.generation);
}

async fn eject_and_delete(
    scope: &MachineScope,
    connection: &Connection,
    vm: &OwnedVm,
    removal: IsoRemoval,
) -> Result<(), Error> {
    let (cache, (mark, placement)) = (&connection.cache, scope.marked());
    if !removal.eject.is_empty() {
        vm.configure(cache.client(), removal.eject).await?;
    }
    // A VM can be moved while it is stopped, and leaves a local ISO behind.
    let built_on = given(&placement.node).filter(|&node| node != vm.node);
    for (storage, name) in &removal.files {
        for node in [Some(vm.node.as_str()), built_on].into_iter().flatten() {
            vm::remove_iso(cache, node, storage, name).await?;
        }
    }
    if !removal.untag.is_empty()
        && let Some(vm) = vm::find(cache, &mark, Some(&vm.node)).await?
    {
        // The file is gone, so a tag that the datacenter protects may stay.
        let untagged = vm.configure(cache.client(), cdrom::removal(&vm.config, &mark, None).untag).await;
        untagged.or_else(|error| if error.refuses_tag("") { Ok(()) } else { Err(error) })?;
    }
    Ok(())
}
