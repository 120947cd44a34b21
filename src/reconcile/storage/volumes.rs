//! Whether volumes are in the way. Proxmox never asks, and lists only what a definition's content and nodes cover, so
//! narrowing either would hide volumes from their VMs and from a later check.

use std::collections::BTreeSet;

use super::decide::{nodes_dropped, owner_of};
use crate::facts::inventory::{Inventory, Privilege, Storage};
use crate::proxmox::{Client, Error};
use crate::text::listed;

pub struct Volumes<'a> {
    pub client: &'a Client,
    pub inventory: &'a Inventory,
    pub id: &'a str,
    pub found: &'a Storage,
}

/// What is in the way, as a clause.
type Objection = Result<Option<String>, Error>;

impl Volumes<'_> {
    pub async fn against_removal(&self) -> Objection {
        if self.found.disabled {
            return Ok(Some("it is disabled, so its volumes cannot be listed".into()));
        }
        self.find_volumes(self.nodes_to_list(), None, &|_| true).await
    }

    pub async fn against_update(&self, wanted: &Storage) -> Objection {
        for content in self.found.content.difference(&wanted.content) {
            if let Some(objection) = self.find_volumes(self.nodes_to_list(), Some(content), &|_| true).await? {
                return Ok(Some(objection));
            }
        }
        let dropped = nodes_dropped(wanted, self.found, self.inventory);
        if !self.found.shared || dropped.is_empty() {
            return self.find_volumes(dropped, None, &|_| true).await;
        }
        let is_used_there = |volume: &str| {
            let guest = owner_of(volume).and_then(|vmid| self.inventory.guests.get(&vmid));
            guest.is_some_and(|guest| dropped.contains(&*guest.node))
        };
        self.find_volumes(self.nodes_to_list(), None, &is_used_there).await
    }

    /// The nodes that together see all of the storage.
    fn nodes_to_list(&self) -> BTreeSet<&str> {
        let serving = self.inventory.nodes.iter().filter(|(name, _)| self.found.serves(name));
        match serving.clone().find(|(_, node)| self.found.shared && node.is_online()) {
            Some((name, _)) => [name.as_str()].into(),
            None => serving.map(|(name, _)| name.as_str()).collect(),
        }
    }

    async fn find_volumes(
        &self,
        nodes: BTreeSet<&str>,
        content: Option<&str>,
        counts: &(dyn Fn(&str) -> bool + Sync),
    ) -> Objection {
        let path = format!("/storage/{}", self.id);
        for node in nodes {
            if !self.inventory.permissions.holds(&path, Privilege::DatastoreAllocate) {
                return Ok(Some(format!("without Datastore.Allocate on {path}, not all of its volumes can be seen")));
            }
            if !self.inventory.nodes.get(node).is_some_and(|node| node.is_online()) {
                return Ok(Some(format!("{node} is offline, and may hold volumes")));
            }
            let mut volumes = self.client.volumes(node, self.id, content).await?;
            volumes.retain(|volume| counts(volume));
            if !volumes.is_empty() {
                return Ok(Some(format!("it holds {} on {node}", listed(volumes.iter().map(String::as_str)))));
            }
        }
        Ok(None)
    }
}
