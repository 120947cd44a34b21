//! Deleting a bootstrap ISO from its storage.

use super::task::finish;
use crate::facts::inventory::Privilege;
use crate::proxmox::Error;
use crate::sources::InventoryCache;
use crate::text::shell_word;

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

/// For a deletion, which an ISO that is out of reach for good must not hold up. If it is left, this says what to do.
pub async fn discard_iso(
    cache: &InventoryCache,
    node: &str,
    storage: &str,
    name: &str,
    was_used: bool,
) -> Result<Option<String>, Error> {
    let Err(error) = remove_iso(cache, node, storage, name).await else { return Ok(None) };
    let is_lasting = match &error {
        Error::NodeUnreachable => !cache.refresh_light().await?.inventory.is_online(node),
        // Most likely the upload was refused too, and that is why the machine is being replaced.
        Error::Forbidden(_) if !was_used => {
            let permissions = &cache.latest()?.inventory.permissions;
            !permissions.holds(&format!("/storage/{storage}"), Privilege::DatastoreAllocateTemplate)
        }
        _ => error.says("is disabled") || error.says("is not available"),
    };
    if is_lasting {
        let volume = shell_word(&format!("{storage}:iso/{name}"));
        return Ok(Some(format!("The bootstrap ISO may be left: {error}. Run `pvesm free {volume}` on {node}.")));
    }
    if error.says("unable to activate") || error.says("is not online") {
        let storage = shell_word(storage);
        let remedy = format!(
            "Bring it back. To leave the ISO and its join secrets there, run `pvesm set {storage} --disable 1`."
        );
        return Err(Error::Refused(format!("{error}. {remedy}")));
    }
    Err(error)
}
