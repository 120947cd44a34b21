//! VMIDs that Proxmox calls taken, by guests that the token cannot see.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// For how long such a VMID is not asked about again.
const TAKEN_FOR: Duration = Duration::from_secs(300);

/// By the URL of the Proxmox.
#[derive(Default)]
pub struct HiddenVmids(BTreeMap<(Arc<str>, u32), Instant>);

impl HiddenVmids {
    pub fn note(&mut self, proxmox: &Arc<str>, vmid: u32) {
        self.0.insert((proxmox.clone(), vmid), Instant::now());
    }

    pub fn on(&mut self, proxmox: &str) -> Vec<u32> {
        self.0.retain(|_, since| since.elapsed() < TAKEN_FOR);
        self.0.keys().filter(|(url, _)| **url == *proxmox).map(|&(_, vmid)| vmid).collect()
    }
}
