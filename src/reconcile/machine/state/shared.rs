//! What the passes of all machines share.

use std::sync::Arc;

use parking_lot::Mutex;

use super::agent_queue::AgentQueue;
use super::clone_slots::{CloneResult, CloneSlots};
use super::hidden_vmids::HiddenVmids;
use super::retry::RetryState;
use crate::api::{Key, Kind};
use crate::facts::MachineRecord;
use crate::reconcile::Context;
use crate::reconcile::machine::connection::Connector;
use crate::reconcile::machine::triggers::CredentialUsers;

pub struct SharedState {
    pub context: Arc<Context>,
    pub hidden_vmids: Mutex<HiddenVmids>,
    pub clone_slots: Mutex<CloneSlots>,
    pub agents: AgentQueue,
    pub credential_users: CredentialUsers,
}

impl SharedState {
    pub fn new(context: Arc<Context>) -> SharedState {
        let placed = |it: &Arc<MachineRecord>| Some((it.key.clone(), it.placement.as_ref()?.proxmox.as_str().into()));
        let unbuilt: Vec<_> =
            context.kube.store.read().machines().filter(|it| !it.has_provider_id).filter_map(placed).collect();
        SharedState {
            clone_slots: Mutex::new(CloneSlots::new(context.settings.max_clones, unbuilt)),
            hidden_vmids: Mutex::default(),
            agents: AgentQueue::default(),
            credential_users: CredentialUsers::default(),
            context,
        }
    }

    pub fn connector(&self) -> Connector<'_> {
        Connector::of(&self.context)
    }

    /// For a machine whose clone has ended, or is no longer followed.
    pub fn leave_slot(&self, key: &Key, retry: &mut RetryState, result: CloneResult) {
        retry.cloning_at = None;
        self.with_slots(|slots| slots.leave(key, result));
    }

    /// Makes a change, and wakes the machines that it has given a slot.
    pub fn with_slots(&self, change: impl FnOnce(&mut CloneSlots) -> Vec<Key>) {
        let admitted = change(&mut self.clone_slots.lock());
        admitted.iter().for_each(|next| self.context.wake(Kind::ProxmoxMachine, next));
    }

    pub fn drop_reservation(&self, key: &Key) {
        let mut reservations = self.context.reservations.lock();
        reservations.builds.remove(key);
        reservations.quotas.remove(key);
    }
}
