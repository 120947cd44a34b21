//! How a pass ended, and the status that follows from it.

use std::time::Duration;

use crate::api::{
    Condition, Initialization, MachineAddress, MachineStatus, Meta, NicAddresses, READY, Reason, VM_PROVISIONED,
};
use crate::bootstrap::{self, Address};
use crate::proxmox::Error;
use crate::scheduler::Obstacle;
use crate::sources::KubeError;

/// CAPMOX 0.7's name for [`VM_PROVISIONED`].
const OLD_VM_PROVISIONED: &str = "VMProvisioned";

#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub state: State,
    pub reason: Reason,
    pub message: String,
    /// How long to leave Proxmox alone, if the machine waits for something that no event tells of.
    pub pause: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Ready,
    /// The normal course. Not worth a write if it passes quickly.
    Working,
    /// Nothing can be done until an object or the inventory changes.
    Blocked,
    /// To be tried again, after a pause that grows.
    Failed,
}

impl Report {
    fn new(state: State, reason: Reason, message: impl Into<String>) -> Report {
        Report { state, reason, message: message.into(), pause: None }
    }

    pub fn ready() -> Report {
        Report::new(State::Ready, Reason::Provisioned, "")
    }

    pub fn working(reason: Reason, message: impl Into<String>) -> Report {
        Report::new(State::Working, reason, message)
    }

    pub fn blocked(reason: Reason, message: impl Into<String>) -> Report {
        Report::new(State::Blocked, reason, message)
    }

    pub fn failed(reason: Reason, message: impl Into<String>) -> Report {
        Report::new(State::Failed, reason, message)
    }

    /// `doing` begins the message, as in "Cloning".
    pub fn refused(reason: Reason, doing: &str, error: &Error) -> Report {
        match error {
            _ if error.is_outage() => Report::failed(Reason::ProxmoxUnreachable, error.to_string()),
            _ => Report::failed(reason, format!("{doing} failed, and will be tried again: {error}")),
        }
    }

    /// The inventory cannot be read. The end of that is news, so there is nothing to retry.
    pub fn outage(error: &dyn std::fmt::Display) -> Report {
        Report::blocked(Reason::ProxmoxUnreachable, error.to_string())
    }

    pub fn pausing(self, pause: Duration) -> Report {
        Report { pause: Some(pause), ..self }
    }

    /// Whether it says how a provisioned VM is, rather than why that cannot be told.
    pub fn is_verdict(&self) -> bool {
        self.state == State::Ready
            || [Reason::VMStopped, Reason::VMNotFound, Reason::NodeOffline].contains(&self.reason)
    }

    /// Whether it is about a write of ours that failed, which says nothing about the VM's health.
    pub fn is_failed_write(&self) -> bool {
        [Reason::KubernetesError, Reason::AdoptionFailed].contains(&self.reason)
    }

    pub fn show_in(&self, status: &mut MachineStatus, meta: &Meta) {
        let is_ready = self.state == State::Ready;
        if is_ready {
            status.initialization = Initialization::DONE;
            status.bootstrap_data_provided = Some(true);
        }
        let is_provisioned = status.initialization.is_done();
        let mut ready = Condition::new(READY, is_ready, self.reason, &self.message);
        // CAPMOX takes this one's reason for the step that it is at, so it stays as CAPMOX would leave it.
        let shown = if is_provisioned { &Report::ready() } else { self };
        let provisioned = Condition::new(VM_PROVISIONED, is_provisioned, shown.reason, &shown.message);
        status.conditions.set(provisioned, meta.generation);
        status.conditions.remove(OLD_VM_PROVISIONED);
        status.vm_status = Some(if is_provisioned { "ready" } else { "pending" }.into());

        // Not seen is not gone, and a health check may delete a machine whose `Ready` is false.
        if is_provisioned && !meta.is_deleting() && !self.is_verdict() {
            if (self.reason == Reason::ProxmoxUnreachable || self.state == State::Working)
                && status.conditions.get(READY).is_some()
            {
                return;
            }
            if self.is_failed_write() && status.conditions.holds(READY) {
                return;
            }
            ready.status = "Unknown".into();
        }
        status.conditions.set(ready, meta.generation);
    }
}

impl From<KubeError> for Report {
    fn from(error: KubeError) -> Report {
        if error.is_conflict() {
            return Report::working(Reason::Updating, "An object changed meanwhile.")
                .pausing(Duration::from_millis(50));
        }
        Report::failed(Reason::KubernetesError, error.to_string())
    }
}

impl From<Obstacle> for Report {
    fn from(obstacle: Obstacle) -> Report {
        Report::blocked(obstacle.reason, obstacle.message)
    }
}

/// In CAPMOX's shape.
pub fn show_addresses(status: &mut MachineStatus, hostname: &str, addresses: &[Address]) {
    let entry = |net: &str, addresses: &mut dyn Iterator<Item = &Address>| {
        let mut entry = NicAddresses { net: net.into(), ..NicAddresses::default() };
        for Address { address, .. } in addresses {
            let list = if address.is_ipv4() { &mut entry.ipv4 } else { &mut entry.ipv6 };
            list.extend(Some(address.to_string()).filter(|address| !list.contains(address)));
        }
        entry
    };
    let mut nics: Vec<_> = addresses.iter().map(|address| address.nic.as_str()).collect();
    nics.sort_unstable();
    nics.dedup();
    let mut entries: Vec<_> =
        nics.iter().map(|&nic| entry(nic, &mut addresses.iter().filter(|address| address.nic == nic))).collect();
    if addresses.iter().any(|address| address.is_default) {
        entries.insert(0, entry("default", &mut addresses.iter().filter(|address| address.is_default)));
    }

    // A machine that draws on none of the cluster's pools is known by its first NIC.
    let mut internal: Vec<_> =
        entries.iter().take(1).flat_map(|entry| entry.ipv4.iter().chain(&entry.ipv6)).cloned().collect();
    for address in bootstrap::node_addresses(addresses).map(|own| own.address.to_string()) {
        internal.extend(Some(address).filter(|address| !internal.contains(address)));
    }
    internal.sort_by_key(|address| address.contains(':'));
    let listed =
        std::iter::once(("Hostname", hostname.to_owned())).chain(internal.into_iter().map(|it| ("InternalIP", it)));
    status.addresses = listed.map(|(kind, address)| MachineAddress { kind: kind.into(), address }).collect();
    status.ip_addresses = entries;
}
