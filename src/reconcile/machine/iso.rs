//! The bootstrap ISO in Proxmox: its storage and its removal.

use tracing::info;

use super::cdrom::{self, Unloading};
use super::connection::Connection;
use super::owned::{self, OwnedVm};
use super::pass::Pass;
use super::report::Report;
use super::scope::MachineScope;
use crate::api::{Kind, MachineSpec, Reason, given};
use crate::facts::inventory::{Lookup, Privilege, Storage};
use crate::proxmox::Error;
use crate::rules::access::is_safe_path;
use crate::rules::text::shell_word;
use crate::sources::InventoryCache;

impl Pass<'_> {
    /// Creates the machine's `snippetStorage`, if it is absent. It is never removed with a machine.
    pub async fn create_snippet_storage(&self, spec: &MachineSpec, connection: &Connection) -> Result<(), Report> {
        let Some(wanted) = &spec.snippet_storage else { return Ok(()) };
        let inventory = connection.cache.latest().map_err(|error| Report::outage(&error))?.inventory;
        let known = inventory.storage(&wanted.name);
        if matches!(known, Lookup::Present(_)) {
            return Ok(());
        }
        let root = &self.context.policy().storage_root;
        let path = wanted.path_below(root);
        if !is_safe_path(&path, root) {
            let message = format!("snippetStorage.path {path:?} is not a clean path below {root}. Leave it out.");
            return Err(Report::blocked(Reason::SnippetPathUnsafe, message));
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
                return Err(Report::refused(Reason::SnippetStorageFailed, "Creating the snippet storage", &error));
            }
        }
        let _ = connection.cache.refresh_full().await;
        Ok(())
    }

    pub async fn unload(
        &self,
        scope: &MachineScope,
        connection: &Connection,
        vm: &OwnedVm,
        unloading: Unloading,
    ) -> Result<(), Error> {
        let (cache, (mark, placement)) = (&connection.cache, scope.marked());
        if !unloading.eject.is_empty() {
            vm.configure(cache.client(), unloading.eject).await?;
        }
        // A VM can be moved while it is stopped, and leaves a local ISO behind.
        let built_on = given(&placement.node).filter(|&node| node != vm.node);
        for (storage, name) in &unloading.files {
            for node in [Some(vm.node.as_str()), built_on].into_iter().flatten() {
                owned::remove_iso(cache, node, storage, name).await?;
            }
        }
        if !unloading.untag.is_empty()
            && let Some(vm) = owned::find(cache, &mark, Some(&vm.node)).await?
        {
            // The file is gone, so a tag that the datacenter protects may stay.
            let untagged = vm.configure(cache.client(), cdrom::unloading(&vm.config, &mark, None).untag).await;
            untagged.or_else(|error| if error.refuses_tag("") { Ok(()) } else { Err(error) })?;
        }
        Ok(())
    }

    pub async fn discard_iso(
        &self,
        connection: &Connection,
        node: &str,
        storage: &str,
        name: &str,
    ) -> Result<(), Error> {
        if let Some(message) = discard(&connection.cache, node, storage, name, self.scope.has_booted()).await? {
            self.context
                .event(Kind::ProxmoxMachine, &self.scope.machine.metadata, true, Reason::BootstrapDataLeft, &message)
                .await;
        }
        Ok(())
    }
}

/// For a deletion, which an ISO that is out of reach for good must not hold up. If it is left, this says what to do.
pub async fn discard(
    cache: &InventoryCache,
    node: &str,
    storage: &str,
    name: &str,
    was_used: bool,
) -> Result<Option<String>, Error> {
    let Err(error) = owned::remove_iso(cache, node, storage, name).await else { return Ok(None) };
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
