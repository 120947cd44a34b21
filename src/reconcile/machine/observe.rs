//! One turn: what is there, and so what to do.

use std::time::Instant;

use super::addresses;
use super::adoption;
use super::decide::{Power, Sighting, Situation, decide};
use super::health::{self, Glance};
use super::mark::Mark;
use super::memory::{Attempt, Check};
use super::owned::{self, Holder};
use super::pass::Pass;
use super::reach::Reach;
use super::report::{NODE_OFFLINE, NOT_FOUND, Report, State};
use super::restore::{self, Restored};
use super::scene::Scene;
use crate::api::{BOOTSTRAP_DATA_REMOVED, Condition, Kind, READY, names, seconds};
use crate::facts::inventory::Inventory;
use crate::proxmox::Error;
use crate::scheduler::{Reservation, Size};

fn not_visible(error: Error) -> Report {
    Report::refused("VMNotVisible", "Finding the VM", &error)
}

impl Pass<'_> {
    /// An error ends the pass, and need not be bad news.
    pub async fn turn(&mut self) -> Result<(), Report> {
        let scene = self.scene.clone();
        let (machine, means) = (&scene.machine, self.machines.means());
        self.machines.users.note(scene.sources(), scene.cluster_key());
        if scene.is_deleting() {
            self.before_deleting().await?;
        } else if scene.cluster.is_none() {
            // A restore brings the Cluster last, and it may be paused.
            return Err(Scene::no_cluster());
        } else if Mark::of(machine).is_some() {
            self.context.set_finalizer(Kind::ProxmoxMachine, &machine.metadata, names::MACHINE_FINALIZER, true).await?;
            self.own_claims(&scene).await?;
        }

        let Some(vmid) = scene.vmid().filter(|&vmid| self.memory.attempt != Attempt::Unsent(vmid)) else {
            return self.decide_and_act(&scene, None, Sighting::Nothing).await;
        };
        let reached = means.reach(&scene).await.and_then(|reach| match reach.site.latest() {
            Ok(snapshot) => Ok((reach, snapshot.inventory)),
            Err(error) => Err(Report::outage(&error)),
        });
        let (reach, inventory) = match reached {
            // Nothing of ours is there, so the machine is free to go elsewhere. A built one may have left its ISO.
            Err(_) if self.memory.is_clean(vmid) && !machine.spec.is_built() => {
                return self.decide_and_act(&scene, None, Sighting::Nothing).await;
            }
            reached => reached?,
        };
        self.keep_reservation(&scene, &reach, vmid);
        if self.machines.clone_slots.lock().is_presumed_at(reach.url(), &scene.key()) {
            self.memory.cloning_at.get_or_insert_with(Instant::now);
        }
        self.follow_task(&reach).await?;
        self.judge_by_inventory(&scene, &inventory, vmid)?;

        let sighting = match self.sighting.take() {
            Some(sighting) => sighting,
            None => self.look(&scene, &reach, vmid).await.map_err(not_visible)?,
        };
        self.count_clone(&reach, &sighting);
        let outcome = self.decide_and_act(&scene, Some(&reach), sighting).await;
        if let (Err(report), Some(snapshot)) = (&outcome, reach.site.snapshot())
            && (report.state == State::Ready || (report.state == State::Blocked && scene.has_booted()))
            && !scene.is_deleting()
        {
            let glance = Glance::of(&snapshot.inventory, vmid, &machine.metadata.name);
            let generation = machine.metadata.generation;
            self.memory.check = Some(Check { glance, generation, at: Instant::now(), report: report.clone() });
            self.memory.progressed();
        }
        outcome
    }

    /// After a restart, the machines that are half built have to reserve their room again.
    fn keep_reservation(&self, scene: &Scene, reach: &Reach, vmid: u32) {
        let Some(node) = scene.placed_node().filter(|_| !scene.machine.spec.is_built() && !scene.is_deleting()) else {
            return;
        };
        self.context.reservations.lock().builds.entry(scene.key()).or_insert_with(|| Reservation {
            source: reach.source.clone(),
            zone: scene.zone_name().map(Into::into),
            node: node.into(),
            size: Size::of(&scene.machine.spec, None),
            vmid: Some(vmid),
        });
    }

    fn should_unload(&self, scene: &Scene) -> bool {
        scene.has_joined()
            && !self.status.conditions.holds(BOOTSTRAP_DATA_REMOVED)
            && self.memory.unload_at.is_none_or(|at| at <= Instant::now())
    }

    /// Ends the pass, without a call, for a provisioned machine about which the inventory has no news.
    fn judge_by_inventory(&mut self, scene: &Scene, inventory: &Inventory, vmid: u32) -> Result<(), Report> {
        if !self.status.initialization.is_done() || scene.is_deleting() || self.sighting.is_some() {
            return Ok(());
        }
        // We write this condition only about a VM on which we have seen the mark.
        let is_marked =
            self.status.conditions.get(BOOTSTRAP_DATA_REMOVED).is_some() && Mark::of(&scene.machine).is_some();
        let glance = Glance::of(inventory, vmid, &scene.machine.metadata.name);
        let ready = self.status.conditions.get(READY).filter(|ready| is_marked && ready.holds());
        let has_restarted = ready.is_some_and(|ready| glance.booted_after(seconds(&ready.last_transition_time)));
        let was_ready = ready.is_some() && !has_restarted;
        let generation = scene.machine.metadata.generation;
        let check = self.memory.check.as_ref().filter(|it| it.report.is_verdict() && it.generation == generation);
        // The inventory's row of the old VMID says nothing about the one that was asked for.
        let check =
            check.filter(|it| it.report.state == State::Ready || restore::requested_vmid(&scene.machine).is_none());
        let Some(report) = health::judge(&glance, was_ready, check) else { return Ok(()) };
        // A quick node joins before any inventory lists its VM.
        if self.should_unload(scene) && ![NODE_OFFLINE, NOT_FOUND].contains(&report.reason) {
            return Ok(());
        }
        if !glance.contradicts(&report) {
            self.context.reservations.lock().builds.remove(&scene.key());
        }
        if report.state == State::Ready && glance.is_well() {
            self.status.proxmox_node = glance.node().map(Into::into);
            // Only the check remembers that the VM has been looked at since its restart.
            self.memory.check.take_if(|_| !has_restarted);
            self.memory.node = None;
            self.is_settled = self.memory.unload_at.is_none() && !has_restarted;
        }
        self.memory.unload_at.take_if(|at| *at <= Instant::now());
        Err(report)
    }

    async fn look(&mut self, scene: &Scene, reach: &Reach, vmid: u32) -> Result<Sighting, Error> {
        let is_clean = self.memory.is_clean(vmid);
        let vm = match owned::look(&reach.site, vmid, self.memory.node.take().as_deref()).await {
            Ok(Holder::Nobody) => return Ok(Sighting::Nothing),
            Ok(Holder::Vm(vm)) if vm.is_nameless_clone() && !is_clean => return Ok(Sighting::Nameless(vmid)),
            Ok(Holder::Vm(vm)) if vm.is_stub() && !is_clean => return Ok(Sighting::Stub(vm)),
            Ok(Holder::Vm(vm)) => vm,
            Ok(Holder::Container) => return Ok(Sighting::Taken),
            Err(Error::Forbidden(_)) if is_clean => return Ok(Sighting::Taken),
            Err(error) => return Err(error),
        };
        let owned = match Mark::of(&scene.machine) {
            Some(mark) => vm.owned_by(&mark),
            None => Err(vm),
        };
        let vm = match owned {
            Ok(vm) => vm,
            Err(vm) => {
                let verdict = adoption::verdict(&scene.machine, &vm, reach, &self.context.kube.estate).await?;
                return Ok(Sighting::Unmarked(vm, verdict));
            }
        };
        if is_clean {
            self.memory.attempt = Attempt::Sent(Instant::now());
        }
        (self.memory.node, self.memory.seen_at) = (Some(vm.node.clone()), Some(reach.url().clone()));
        self.status.proxmox_node = Some(vm.node.clone());
        self.status.failure_domain = scene.zone().filter(|zone| zone.is_failure_domain()).map(|zone| zone.zone.clone());
        (self.status.task_ref, self.status.retry_after) = (None, None);
        if self.status.conditions.get(BOOTSTRAP_DATA_REMOVED).is_none() {
            let condition =
                Condition::new(BOOTSTRAP_DATA_REMOVED, false, "WaitingForNode", "The node has not joined yet.");
            self.status.conditions.set(condition, scene.machine.metadata.generation);
        }
        let power = match self.power {
            Some(power) => power,
            // `owned::destroy` asks for itself.
            None if scene.is_deleting() => Power::On,
            None => match reach.site.client().status(vm.address()).await? {
                status if status.paused => Power::Suspended,
                status if status.running => Power::On,
                _ => Power::Off,
            },
        };
        self.power = Some(power);
        Ok(Sighting::Ours(vm, power))
    }

    async fn look_for_restored(&self, scene: &Scene, reach: &Reach) -> Result<Option<Restored>, Error> {
        let Some(mark) = Mark::of(&scene.machine).filter(|_| scene.machine.spec.is_built()) else { return Ok(None) };
        // Unless we destroyed the VM ourselves, it may have gone in the same minute as its backup came back.
        if !self.memory.is_clean(mark.vmid) {
            reach.site.refresh_light().await?;
        }
        restore::find(&reach.site, &mark, restore::requested_vmid(&scene.machine)).await
    }

    async fn decide_and_act(&mut self, scene: &Scene, reach: Option<&Reach>, sighting: Sighting) -> Result<(), Report> {
        let (machine, target, means) = (&scene.machine, scene.target(), self.machines.means());
        let is_known_here = |reach: &&Reach| self.memory.seen_at.as_ref() == Some(reach.url());
        let elsewhere = match reach.filter(|reach| !is_known_here(reach)) {
            Some(reach) if !scene.vmid().is_some_and(|vmid| self.memory.is_clean(vmid)) => {
                means.is_home(scene, reach).await.err()
            }
            _ => None,
        };
        let destination_is_open = match (&sighting, reach.zip(scene.placed_node())) {
            (Sighting::Ours(vm, _), Some((reach, node))) if !machine.spec.is_built() && vm.node != node => {
                let is_up = |inventory: &Inventory| {
                    inventory.nodes.get(node).is_some_and(|it| it.is_online() && !it.maintenance)
                };
                reach.site.snapshot().is_some_and(|snapshot| is_up(&snapshot.inventory))
                    && means.cordon(&reach.source).await.closing(node).is_none()
            }
            _ => true,
        };
        let restored = match reach.filter(|_| elsewhere.is_none() && !matches!(sighting, Sighting::Ours(..))) {
            Some(reach) => self.look_for_restored(scene, reach).await.map_err(not_visible)?,
            None => None,
        };
        let survey = addresses::survey(&self.context.kube.estate.read(), scene);
        let step = decide(&Situation {
            machine,
            spec: &target.spec,
            sighting: &sighting,
            elsewhere: elsewhere.as_ref(),
            restored: restored.as_ref(),
            clone_may_land: reach.is_some() && self.memory.clone_may_land(),
            has_booted: scene.has_booted(),
            should_unload: self.should_unload(scene),
            destination_is_open,
            addresses: survey.waiting.is_none().then_some(&survey.addresses),
            holds_claims: !survey.addresses.is_empty() || !survey.surplus.is_empty(),
            may_tag_address: self.memory.may_tag_address,
            just_grown: self.just_grown,
            just_loaded: self.just_loaded,
        });
        self.act(scene, reach, step, &survey.addresses).await
    }
}
