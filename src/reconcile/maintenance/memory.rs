//! What was done a moment ago. All maintenances share it, so that two of them cannot take the same turn. Losing it is
//! harmless: by the time a new process has listed Kubernetes and Proxmox, they show the same.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::api::Key;
use crate::maintenance::Progress;

/// How long a note counts: time for a watch to show a deletion, and the pause before another try at a step.
pub const NOTE_TIME: Duration = Duration::from_secs(30);
/// Only to bound the memory: a VM that has gone does not come back.
const VANISHED_TIME: Duration = Duration::from_secs(24 * 3600);

#[derive(Default)]
pub struct Memory {
    /// By the Machine's UID.
    pub deleted: BTreeMap<String, Instant>,
    pub migrating: BTreeMap<Key, String>,
    pub failed: BTreeMap<Key, (Instant, String)>,
    /// With the token of its mark.
    pub vanished: BTreeMap<(Key, String), Instant>,
}

impl Memory {
    pub fn progress(&mut self) -> Progress {
        self.deleted.retain(|_, when| when.elapsed() < NOTE_TIME);
        self.failed.retain(|_, (when, _)| when.elapsed() < NOTE_TIME);
        self.vanished.retain(|_, when| when.elapsed() < VANISHED_TIME);
        Progress {
            deleted: self.deleted.keys().cloned().collect(),
            migrating: self.migrating.clone(),
            failed: self.failed.iter().map(|(key, (_, why))| (key.clone(), why.clone())).collect(),
            vanished: self.vanished.keys().cloned().collect(),
        }
    }
}
