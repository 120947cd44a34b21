//! The reconciler of ProxmoxMachines, and of their templates.
//!
//! A pass takes turns. Each looks at the machine (`scene`) and at its VMID in Proxmox (`observe`), chooses one step
//! (`decide`, which is pure) and takes it (`act`). Before any clone, the Proxmox, the VMID and the ownership mark are in
//! `spec.placement`, so a process that is killed anywhere leaves all that the next one needs.

mod act;
mod addresses;
mod adoption;
mod agent_queue;
mod claims;
mod cloud_init;
mod decide;
mod drive;
mod guest;
mod hardware;
mod health;
mod iso;
mod launch;
mod ledger;
pub mod mark;
mod memory;
mod observe;
mod outlook;
pub mod owned;
mod pass;
mod plan;
mod reach;
mod release;
mod report;
mod scene;
mod slots;
mod template;
mod wake;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use futures::future::BoxFuture;
use parking_lot::Mutex;

use self::agent_queue::AgentQueue;
use self::ledger::Ledger;
use self::memory::Memory;
pub use self::outlook::outlook;
use self::pass::Pass;
pub use self::reach::Means;
use self::slots::Outcome;
pub use self::template::TemplateReconciler;
use self::wake::Users;
use super::{Context, Next, Reconciler};
use crate::api::{AnyObject, Key, Kind};
use crate::facts::Estate;
use crate::sources::News;

pub struct MachineReconciler {
    context: Arc<Context>,
    started: Instant,
    /// A settled machine has no entry. A pass takes its machine's out.
    memories: Mutex<HashMap<Key, Box<Memory>>>,
    /// Lock it after the estate, if both are needed.
    ledger: Mutex<Ledger>,
    users: Users,
    agents: AgentQueue,
}

impl MachineReconciler {
    pub fn new(context: Arc<Context>) -> MachineReconciler {
        let ledger = Mutex::new(Ledger::new(context.settings.max_clones));
        MachineReconciler {
            context,
            started: Instant::now(),
            memories: Mutex::default(),
            ledger,
            users: Users::default(),
            agents: AgentQueue::default(),
        }
    }

    async fn pass(&self, key: &Key, object: Option<AnyObject>) -> anyhow::Result<Next> {
        let mut memory = self.memories.lock().remove(key);
        let uid = object.as_ref().map(|object| &object.meta().uid);
        if let Some(mut stale) = memory.take_if(|memory| Some(&memory.uid) != uid) {
            self.leave_slot(key, &mut stale, Outcome::Other);
            self.ledger.lock().promises.remove(key);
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

    fn means(&self) -> Means<'_> {
        Means::of(&self.context)
    }

    fn leave_slot(&self, key: &Key, memory: &mut Memory, outcome: Outcome) {
        if let Some(proxmox) = memory.slot.take() {
            let admitted = self.ledger.lock().leave_slot(&proxmox, key, outcome);
            admitted.iter().for_each(|next| self.context.wake(Kind::ProxmoxMachine, next));
        }
    }
}

impl Reconciler for MachineReconciler {
    fn kind(&self) -> Kind {
        Kind::ProxmoxMachine
    }

    fn woken_by(&self, news: &News, estate: &Estate) -> Vec<Key> {
        let mut keys = wake::woken_by(news, estate, &self.users);
        keys.extend(super::audit::woken_by(Kind::ProxmoxMachine, news, estate));
        keys
    }

    fn reconcile<'a>(&'a self, key: &'a Key, object: Option<AnyObject>) -> BoxFuture<'a, anyhow::Result<Next>> {
        Box::pin(self.pass(key, object))
    }
}
