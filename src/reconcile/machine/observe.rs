//! One turn: what is there, and so what to do.

use std::time::Instant;

use super::addresses;
use super::adoption;
use super::connection::Connection;
use super::decide::{ObservedVm, Power, Situation, decide};
use super::health::{self, ListedVm};
use super::mark::Mark;
use super::memory::{Attempt, Check};
use super::owned::{self, Holder};
use super::pass::Pass;
use super::report::{Report, State};
use super::restore::{self, Restored};
use super::scope::MachineScope;
use crate::api::{BOOTSTRAP_DATA_REMOVED, Condition, Kind, READY, Reason, names, seconds};
use crate::facts::inventory::Inventory;
use crate::proxmox::Error;
use crate::scheduler::{Reservation, Size};

fn not_visible(error: Error) -> Report {
    Report::refused(Reason::VMNotVisible, "Finding the VM", &error)
}

impl Pass<'_> {
    /// An error ends the pass, and need not be bad news.
    pub async fn turn(&mut self) -> Result<(), Report> {
        let scope = self.scope.clone();
        let (machine, connector) = (&scope.machine, self.machines.connector());
        self.machines.users.note(scope.sources(), scope.cluster_key());
        if scope.is_deleting() {
            self.before_deleting().await?;
        } else if scope.cluster.is_none() {
            // A restore brings the Cluster last, and it may be paused.
            return Err(MachineScope::no_cluster());
        } else if Mark::of(machine).is_some() {
            self.context.set_finalizer(Kind::ProxmoxMachine, &machine.metadata, names::MACHINE_FINALIZER, true).await?;
            self.own_claims(&scope).await?;
        }

        let Some(vmid) = scope.vmid().filter(|&vmid| self.memory.attempt != Attempt::Unsent(vmid)) else {
            return self.decide_and_act(&scope, None, ObservedVm::Nothing).await;
        };
        let connected = connector.connect(&scope).await.and_then(|connection| match connection.cache.latest() {
            Ok(snapshot) => Ok((connection, snapshot.inventory)),
            Err(error) => Err(Report::outage(&error)),
        });
        let (connection, inventory) = match connected {
            // Nothing of ours is there, so the machine is free to go elsewhere. A built one may have left its ISO.
            Err(_) if self.memory.is_clean(vmid) && !machine.spec.has_provider_id() => {
                return self.decide_and_act(&scope, None, ObservedVm::Nothing).await;
            }
            connected => connected?,
        };
        self.keep_reservation(&scope, &connection, vmid);
        if self.machines.clone_slots.lock().is_presumed_at(connection.url(), &scope.key()) {
            self.memory.cloning_at.get_or_insert_with(Instant::now);
        }
        self.follow_task(&connection).await?;
        self.health_from_inventory(&scope, &inventory, vmid)?;

        let observed = match self.observed.take() {
            Some(observed) => observed,
            None => self.look(&scope, &connection, vmid).await.map_err(not_visible)?,
        };
        self.count_clone(&connection, &observed);
        let outcome = self.decide_and_act(&scope, Some(&connection), observed).await;
        if let (Err(report), Some(snapshot)) = (&outcome, connection.cache.snapshot())
            && (report.state == State::Ready || (report.state == State::Blocked && scope.has_booted()))
            && !scope.is_deleting()
        {
            let listed = ListedVm::of(&snapshot.inventory, vmid, &machine.metadata.name);
            let generation = machine.metadata.generation;
            self.memory.check = Some(Check { listed, generation, at: Instant::now(), report: report.clone() });
            self.memory.progressed();
        }
        outcome
    }

    /// After a restart, the machines that are half built have to reserve their room again.
    fn keep_reservation(&self, scope: &MachineScope, connection: &Connection, vmid: u32) {
        let Some(node) = scope.placed_node().filter(|_| !scope.machine.spec.has_provider_id() && !scope.is_deleting())
        else {
            return;
        };
        self.context.reservations.lock().builds.entry(scope.key()).or_insert_with(|| Reservation {
            source: connection.source.clone(),
            zone: scope.zone_name().map(Into::into),
            node: node.into(),
            size: Size::of(&scope.machine.spec, None),
            vmid: Some(vmid),
        });
    }

    fn should_unload(&self, scope: &MachineScope) -> bool {
        scope.has_joined()
            && !self.status.conditions.holds(BOOTSTRAP_DATA_REMOVED)
            && self.memory.unload_at.is_none_or(|at| at <= Instant::now())
    }

    /// Ends the pass, without a call, for a provisioned machine about which the inventory has no news.
    fn health_from_inventory(&mut self, scope: &MachineScope, inventory: &Inventory, vmid: u32) -> Result<(), Report> {
        if !self.status.initialization.is_done() || scope.is_deleting() || self.observed.is_some() {
            return Ok(());
        }
        // We write this condition only about a VM on which we have seen the mark.
        let is_marked =
            self.status.conditions.get(BOOTSTRAP_DATA_REMOVED).is_some() && Mark::of(&scope.machine).is_some();
        let listed = ListedVm::of(inventory, vmid, &scope.machine.metadata.name);
        let ready = self.status.conditions.get(READY).filter(|ready| is_marked && ready.holds());
        let has_restarted = ready.is_some_and(|ready| listed.booted_after(seconds(&ready.last_transition_time)));
        let was_ready = ready.is_some() && !has_restarted;
        let generation = scope.machine.metadata.generation;
        let check = self.memory.check.as_ref().filter(|it| it.report.is_verdict() && it.generation == generation);
        // The inventory's row of the old VMID says nothing about the one that was asked for.
        let check =
            check.filter(|it| it.report.state == State::Ready || restore::requested_vmid(&scope.machine).is_none());
        let Some(report) = health::from_inventory(&listed, was_ready, check) else { return Ok(()) };
        // A quick node joins before any inventory lists its VM.
        if self.should_unload(scope) && ![Reason::NodeOffline, Reason::VMNotFound].contains(&report.reason) {
            return Ok(());
        }
        if !listed.contradicts(&report) {
            self.context.reservations.lock().builds.remove(&scope.key());
        }
        if report.state == State::Ready && listed.is_well() {
            self.status.proxmox_node = listed.node().map(Into::into);
            // Only the check remembers that the VM has been looked at since its restart.
            self.memory.check.take_if(|_| !has_restarted);
            self.memory.node = None;
            self.is_settled = self.memory.unload_at.is_none() && !has_restarted;
        }
        self.memory.unload_at.take_if(|at| *at <= Instant::now());
        Err(report)
    }

    async fn look(&mut self, scope: &MachineScope, connection: &Connection, vmid: u32) -> Result<ObservedVm, Error> {
        let is_clean = self.memory.is_clean(vmid);
        let vm = match owned::look(&connection.cache, vmid, self.memory.node.take().as_deref()).await {
            Ok(Holder::Nobody) => return Ok(ObservedVm::Nothing),
            Ok(Holder::Vm(vm)) if vm.is_nameless_clone() && !is_clean => return Ok(ObservedVm::Nameless(vmid)),
            Ok(Holder::Vm(vm)) if vm.is_stub() && !is_clean => return Ok(ObservedVm::Stub(vm)),
            Ok(Holder::Vm(vm)) => vm,
            Ok(Holder::Container) => return Ok(ObservedVm::Taken),
            Err(Error::Forbidden(_)) if is_clean => return Ok(ObservedVm::Taken),
            Err(error) => return Err(error),
        };
        let owned = match Mark::of(&scope.machine) {
            Some(mark) => vm.owned_by(&mark),
            None => Err(vm),
        };
        let vm = match owned {
            Ok(vm) => vm,
            Err(vm) => {
                let verdict = adoption::verdict(&scope.machine, &vm, connection, &self.context.kube.store).await?;
                return Ok(ObservedVm::Unmarked(vm, verdict));
            }
        };
        if is_clean {
            self.memory.attempt = Attempt::Sent(Instant::now());
        }
        (self.memory.node, self.memory.seen_at) = (Some(vm.node.clone()), Some(connection.url().clone()));
        self.status.proxmox_node = Some(vm.node.clone());
        self.status.failure_domain = scope.zone().filter(|zone| zone.is_failure_domain()).map(|zone| zone.zone.clone());
        (self.status.task_ref, self.status.retry_after) = (None, None);
        if self.status.conditions.get(BOOTSTRAP_DATA_REMOVED).is_none() {
            let condition =
                Condition::new(BOOTSTRAP_DATA_REMOVED, false, Reason::WaitingForNode, "The node has not joined yet.");
            self.status.conditions.set(condition, scope.machine.metadata.generation);
        }
        let power = match self.power {
            Some(power) => power,
            // `owned::destroy` asks for itself.
            None if scope.is_deleting() => Power::On,
            None => match connection.cache.client().status(vm.address()).await? {
                status if status.paused => Power::Suspended,
                status if status.running => Power::On,
                _ => Power::Off,
            },
        };
        self.power = Some(power);
        Ok(ObservedVm::Ours(vm, power))
    }

    async fn look_for_restored(
        &self,
        scope: &MachineScope,
        connection: &Connection,
    ) -> Result<Option<Restored>, Error> {
        let Some(mark) = Mark::of(&scope.machine).filter(|_| scope.machine.spec.has_provider_id()) else {
            return Ok(None);
        };
        // Unless we destroyed the VM ourselves, it may have gone in the same minute as its backup came back.
        if !self.memory.is_clean(mark.vmid) {
            connection.cache.refresh_light().await?;
        }
        restore::find(&connection.cache, &mark, restore::requested_vmid(&scope.machine)).await
    }

    async fn decide_and_act(
        &mut self,
        scope: &MachineScope,
        connection: Option<&Connection>,
        observed: ObservedVm,
    ) -> Result<(), Report> {
        let (machine, target, connector) = (&scope.machine, scope.target(), self.machines.connector());
        let is_known_here = |connection: &&Connection| self.memory.seen_at.as_ref() == Some(connection.url());
        let elsewhere = match connection.filter(|connection| !is_known_here(connection)) {
            Some(connection) if !scope.vmid().is_some_and(|vmid| self.memory.is_clean(vmid)) => {
                connector.is_home(scope, connection).await.err()
            }
            _ => None,
        };
        let destination_is_open = match (&observed, connection.zip(scope.placed_node())) {
            (ObservedVm::Ours(vm, _), Some((connection, node)))
                if !machine.spec.has_provider_id() && vm.node != node =>
            {
                let is_up = |inventory: &Inventory| {
                    inventory.nodes.get(node).is_some_and(|it| it.is_online() && !it.maintenance)
                };
                connection.cache.snapshot().is_some_and(|snapshot| is_up(&snapshot.inventory))
                    && connector.cordon(&connection.source).await.closing(node).is_none()
            }
            _ => true,
        };
        let restored = match connection.filter(|_| elsewhere.is_none() && !matches!(observed, ObservedVm::Ours(..))) {
            Some(connection) => self.look_for_restored(scope, connection).await.map_err(not_visible)?,
            None => None,
        };
        let survey = addresses::survey(&self.context.kube.store.read(), scope);
        let step = decide(&Situation {
            machine,
            spec: &target.spec,
            observed: &observed,
            elsewhere: elsewhere.as_ref(),
            restored: restored.as_ref(),
            clone_may_land: connection.is_some() && self.memory.clone_may_land(),
            has_booted: scope.has_booted(),
            should_unload: self.should_unload(scope),
            destination_is_open,
            addresses: survey.waiting.is_none().then_some(&survey.addresses),
            holds_claims: !survey.addresses.is_empty() || !survey.surplus.is_empty(),
            may_tag_address: self.memory.may_tag_address,
            just_grown: self.just_grown,
            just_loaded: self.just_loaded,
        });
        self.act(scope, connection, step, &survey.addresses).await
    }
}
