//! The reconciler of ProxmoxMachines, and of their templates.
//!
//! A pass takes turns. Each looks at the machine (`scope`) and at its VMID in Proxmox (`observe`), chooses one step
//! (`decide`, which is pure) and takes it (`act`). Before any clone, the Proxmox, the VMID and the ownership mark are in
//! `spec.placement`, so a process that is killed anywhere leaves all that the next one needs.

mod act;
mod addresses;
mod adoption;
mod agent_queue;
mod cdrom;
mod claims;
mod cloud_init;
mod connection;
mod decide;
pub mod destroy;
mod guest;
mod hardware;
mod health;
mod hidden_vmids;
pub mod iso;
mod launch;
pub mod mark;
mod memory;
mod observe;
pub mod owned;
mod pass;
mod plan;
mod preflight;
mod release;
mod report;
pub mod restore;
mod scope;
mod slots;
mod template;
mod upload;
mod wake;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use futures::future::BoxFuture;
use parking_lot::Mutex;

use self::agent_queue::AgentQueue;
pub use self::connection::Connector;
use self::hidden_vmids::HiddenVmids;
use self::memory::Memory;
use self::pass::Pass;
pub use self::preflight::preflight;
use self::slots::{CloneSlots, Outcome};
pub use self::template::TemplateReconciler;
use self::wake::Users;
use super::{Context, Next, Reconciler};
use crate::api::{AnyObject, Key, Kind};
use crate::facts::{MachineRecord, Store};
use crate::sources::Trigger;

pub struct MachineReconciler {
    context: Arc<Context>,
    started: Instant,
    /// A settled machine has no entry. A pass takes its machine's out.
    memories: Mutex<HashMap<Key, Box<Memory>>>,
    hidden_vmids: Mutex<HiddenVmids>,
    clone_slots: Mutex<CloneSlots>,
    users: Users,
    agents: AgentQueue,
}

impl MachineReconciler {
    pub fn new(context: Arc<Context>) -> MachineReconciler {
        let placed = |it: &Arc<MachineRecord>| Some((it.key.clone(), it.placement.as_ref()?.proxmox.as_str().into()));
        let unbuilt: Vec<_> =
            context.kube.store.read().machines().filter(|it| !it.has_provider_id).filter_map(placed).collect();
        let clone_slots = Mutex::new(CloneSlots::new(context.settings.max_clones, unbuilt));
        MachineReconciler {
            context,
            started: Instant::now(),
            memories: Mutex::default(),
            hidden_vmids: Mutex::default(),
            clone_slots,
            users: Users::default(),
            agents: AgentQueue::default(),
        }
    }

    async fn pass(&self, key: &Key, object: Option<AnyObject>) -> anyhow::Result<Next> {
        let mut memory = self.memories.lock().remove(key);
        let uid = object.as_ref().map(|object| &object.meta().uid);
        if memory.take_if(|memory| Some(&memory.uid) != uid).is_some() || uid.is_none() {
            self.with_slots(|slots| slots.leave(key, Outcome::Other));
            self.context.reservations.lock().builds.remove(key);
        }
        let Some(AnyObject::ProxmoxMachine(machine)) = object else {
            self.context.forget_audit(Kind::ProxmoxMachine, key);
            return Ok(Next::OnChange);
        };
        let mut memory = memory.unwrap_or_else(|| Box::new(Memory::new(&machine.metadata.uid, self.started)));
        let mut pass = Pass::new(self, Arc::unwrap_or_clone(machine), &mut memory);
        let outcome = pass.run().await;
        if !pass.is_settled {
            self.memories.lock().insert(key.clone(), memory);
        }
        outcome
    }

    fn connector(&self) -> Connector<'_> {
        Connector::of(&self.context)
    }

    fn leave_slot(&self, key: &Key, memory: &mut Memory, outcome: Outcome) {
        memory.cloning_at = None;
        self.with_slots(|slots| slots.leave(key, outcome));
    }

    /// Makes a change, and wakes the machines that it has given a slot.
    fn with_slots(&self, change: impl FnOnce(&mut CloneSlots) -> Vec<Key>) {
        let admitted = change(&mut self.clone_slots.lock());
        admitted.iter().for_each(|next| self.context.wake(Kind::ProxmoxMachine, next));
    }
}

impl Reconciler for MachineReconciler {
    fn kind(&self) -> Kind {
        Kind::ProxmoxMachine
    }

    fn woken_by(&self, trigger: &Trigger, store: &Store) -> Vec<Key> {
        let mut keys = wake::woken_by(trigger, store, &self.users);
        keys.extend(super::audit::woken_by(Kind::ProxmoxMachine, trigger, store));
        keys
    }

    fn reconcile<'a>(&'a self, key: &'a Key, object: Option<AnyObject>) -> BoxFuture<'a, anyhow::Result<Next>> {
        Box::pin(self.pass(key, object))
    }
}
