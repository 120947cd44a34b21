//! From a machine without a VM to a finished clone.

use std::time::{Duration, Instant};

use serde_json::json;
use tracing::info;

use super::act::Halt;
use super::decide::{Power, Sighting};
use super::hardware;
use super::memory::{Attempt, Task};
use super::pass::Pass;
use super::plan::Plan;
use super::reach::Reach;
use super::report::Report;
use super::scene::Scene;
use super::slots::Outcome;
use crate::api::given;
use crate::proxmox::{CloneRequest, Error, TaskState, Vm};

/// The reason of a machine that waits for its turn to clone.
pub const QUEUED: &str = "WaitingForCloneSlot";

/// A task is polled after a third of its age, within these bounds. That finds its end soon, in few calls.
const POLL_AT_LEAST: Duration = Duration::from_millis(550);
const POLL_AT_MOST: Duration = Duration::from_secs(3);

impl Pass<'_> {
    pub async fn launch(&mut self, scene: &Scene, vmid_is_free: bool) -> Result<(), Halt> {
        let (key, machine) = (scene.key(), &scene.machine);
        let queued = || Report::working(QUEUED, "Too many clones are under way on this Proxmox; see --max-clones.");
        scene.bootstrap_secret()?;
        hardware::check(&machine.spec)?;
        if self.machines.clone_slots.lock().is_waiting(&key) {
            return Err(queued().into());
        }
        if let Some((placement, vmid)) = machine.spec.placement.as_ref().zip(scene.vmid()) {
            if vmid_is_free {
                self.memory.saw_free(vmid);
            } else {
                self.machines.hidden_vmids.lock().note(&placement.proxmox.as_str().into(), vmid);
            }
        }

        // The plan comes first because its obstacles say more than the audit's denial of the same fault.
        let plan = self.plan(scene, vmid_is_free).await?;
        if let Some(denial) = &self.denial {
            self.context.reservations.lock().builds.remove(&key);
            return Err(Report::blocked("ValidationFailed", denial).into());
        }
        hardware::check(&plan.spec)?;
        if machine.spec.placement.as_ref() != Some(&plan.placement) || machine.spec.vmid.is_some() {
            self.write(json!({"spec": {"placement": plan.placement, "virtualMachineID": null}})).await?;
        }
        // Planning takes calls, and the zone in the placement says which pools to draw on.
        let is_current = self.look_again() && self.scene.machine.spec.placement.as_ref() == Some(&plan.placement);
        let scene = self.scene.clone();
        if !is_current || scene.is_deleting() {
            return Ok(());
        }
        self.claim_addresses(&scene).await?;

        self.machines.with_slots(|slots| slots.ask(plan.reach.url(), &key));
        if self.machines.clone_slots.lock().is_waiting(&key) {
            return Err(queued().into());
        }
        self.bootstrap_data(&scene).await?;
        self.create_snippet_storage(&plan.spec, &plan.reach).await?;
        match source_is_as_listed(&plan).await {
            Ok(true) => self.start_clone(&plan).await,
            Ok(false) => {
                let _ = plan.reach.site.refresh_light().await;
                let message = format!("VM {} is no longer the template that was chosen.", plan.choice.template);
                Err(Report::failed("TemplateNotFound", message).into())
            }
            Err(error) => Ok(self.clone_failed(&plan.reach, &error, self.memory.attempt).await?),
        }
    }

    async fn start_clone(&mut self, plan: &Plan) -> Result<(), Halt> {
        let Plan { reach, spec, choice, mark, .. } = plan;
        let request = CloneRequest {
            new_id: mark.vmid,
            name: &mark.machine.name,
            description: Some(&mark.describe(given(&spec.description).unwrap_or_default())),
            pool: given(&spec.pool),
            snapshot: given(&spec.snap_name),
            full: spec.is_full_clone(),
            storage: given(&spec.storage),
            format: spec.format.map(|format| format.as_str()),
            target: (!choice.migrates).then_some(&choice.node),
        };
        let after_failure = self.memory.sending(mark.vmid);
        match reach.site.client().clone_vm(Vm { node: &choice.template_node, id: choice.template }, &request).await {
            Ok(upid) => {
                info!(vmid = mark.vmid, template = choice.template, node = choice.node, "cloning");
                self.memory.node = Some(if choice.migrates { &choice.template_node } else { &choice.node }.clone());
                let task =
                    self.memory.task.insert(Task { upid, began: Instant::now(), after_failure: Some(after_failure) });
                Err(task.report().into())
            }
            Err(error) => Ok(self.clone_failed(reach, &error, after_failure).await?),
        }
    }

    /// Succeeds if the next turn can do better at once.
    async fn clone_failed(&mut self, reach: &Reach, error: &Error, after_failure: Attempt) -> Result<(), Report> {
        let outcome = if matches!(error, Error::LockTimeout(_)) { Outcome::LockTimeout } else { Outcome::Other };
        self.memory.node = None;
        if matches!(error, Error::OutcomeUnknown(_)) {
            self.memory.attempt = Attempt::Sent(Instant::now());
        } else {
            self.memory.attempt = after_failure;
            self.machines.leave_slot(&self.scene.key(), self.memory, outcome);
        }
        match error {
            // Proxmox says the same of a stray disk or folder, which the next try would meet again.
            Error::AlreadyExists(_) if self.vmid_is_taken(reach).await => return Ok(()),
            Error::LockTimeout(_) | Error::OutcomeUnknown(_) => {}
            Error::Unreachable(_) | Error::Tls(_) | Error::Unauthorized => {
                self.memory.shun_zone(self.scene.zone_name())
            }
            _ => {
                self.memory.shun_node(self.scene.placed_node());
                self.memory.shun_zone(self.scene.zone_name());
                // The choice may have rested on an inventory that was out of date.
                let _ = reach.site.refresh_light().await;
            }
        }
        Err(Report::refused("CloningFailed", "Cloning", error))
    }

    /// Holds or frees the machine's slot, by what has just been seen at its VMID.
    pub fn count_clone(&mut self, reach: &Reach, sighting: &Sighting) {
        let key = self.scene.key();
        let is_locked = match sighting {
            Sighting::Nameless(_) => true,
            Sighting::Ours(vm, _) => vm.lock() == Some("clone"),
            _ => false,
        };
        let may_land = matches!((sighting, self.memory.attempt), (Sighting::Nothing, Attempt::Sent(_)))
            && self.memory.clone_may_land();
        if is_locked && !self.scene.machine.spec.is_built() {
            if self.memory.saw_clone_lock() {
                self.machines.with_slots(|slots| slots.occupy(reach.url(), &key));
            }
        } else if self.memory.cloning_at.is_some() && !may_land {
            self.machines.leave_slot(&key, self.memory, Outcome::Other);
        }
    }

    async fn vmid_is_taken(&self, reach: &Reach) -> bool {
        let Some(vmid) = self.scene.vmid() else { return false };
        reach.site.client().id_is_free(vmid).await == Ok(false)
    }

    /// Succeeds once no clone or migration of ours is known to be running. The VM itself then tells what came of it.
    pub async fn follow_task(&mut self, reach: &Reach) -> Result<(), Report> {
        let Some(task) = self.memory.task.take() else { return Ok(()) };
        let state = match task.began.elapsed() < POLL_AT_LEAST {
            true => Ok(TaskState::Running),
            false => reach.site.client().task_state(&task.upid).await,
        };
        match (state, task.after_failure) {
            (Ok(TaskState::Running), is_clone) => {
                self.memory.cloning_at = is_clone.map(|_| Instant::now());
                Err(self.memory.task.insert(task).report())
            }
            (Ok(TaskState::Succeeded), is_clone) => {
                self.machines.leave_slot(&self.scene.key(), self.memory, Outcome::Cloned);
                if is_clone.is_none() {
                    self.memory.node = self.scene.placed_node().map(Into::into);
                }
                self.power = Some(Power::Off);
                Ok(())
            }
            // The task may still run, as after a token was rotated. The VM's lock tells, and until then the slot is kept.
            (Err(_) | Ok(TaskState::Failed(Error::OutcomeUnknown(_))), _) => Ok(()),
            (Ok(TaskState::Failed(error)), Some(after_failure)) => {
                self.clone_failed(reach, &error, after_failure).await
            }
            (Ok(TaskState::Failed(error)), None) => {
                let _ = reach.site.refresh_light().await;
                Err(Report::refused("MigrationFailed", "Moving the clone to its node", &error))
            }
        }
    }
}

/// Proxmox clones whatever has the ID, and the inventory may be seconds old. That matters where the source was chosen
/// for being a template: by its tags, or with a region's token, which must not copy anybody's VM.
async fn source_is_as_listed(plan: &Plan) -> Result<bool, Error> {
    let Plan { reach, spec, choice, .. } = plan;
    if reach.source.region().is_none() && spec.template_selector.is_none() {
        return Ok(true);
    }
    let config = match reach.site.client().config(Vm { node: &choice.template_node, id: choice.template }).await {
        Err(Error::DoesNotExist(_)) => return Ok(false),
        config => config?,
    };
    let tags = hardware::tags(&config);
    let mut wanted = spec.template_selector.iter().flat_map(|selector| &selector.match_tags);
    let is_selected = wanted.all(|wanted| tags.iter().any(|tag| tag.eq_ignore_ascii_case(wanted)));
    Ok(config.is_template() && is_selected)
}

impl Task {
    fn report(&self) -> Report {
        let report = match self.after_failure {
            Some(_) => Report::working("Cloning", "Proxmox is cloning the template."),
            None => Report::working("Migrating", "Proxmox is moving the clone from its template's node to its own."),
        };
        report.pausing((self.began.elapsed() / 3).clamp(POLL_AT_LEAST, POLL_AT_MOST))
    }
}
