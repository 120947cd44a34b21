//! From a machine without a VM to a finished clone.

use std::time::{Duration, Instant};

use serde_json::json;
use tracing::info;

use super::act::Halt;
use super::connection::Connection;
use super::decide::{ObservedVm, Power};
use super::hardware;
use super::memory::{Attempt, Task};
use super::pass::Pass;
use super::plan::Plan;
use super::report::Report;
use super::scope::MachineScope;
use super::slots::Outcome;
use crate::api::{Reason, given};
use crate::proxmox::{CloneRequest, Error, TaskState, Vm};

/// A task is polled after a third of its age, within these bounds. That finds its end soon, in few calls.
const POLL_AT_LEAST: Duration = Duration::from_millis(550);
const POLL_AT_MOST: Duration = Duration::from_secs(3);

impl Pass<'_> {
    pub async fn launch(&mut self, scope: &MachineScope, vmid_is_free: bool) -> Result<(), Halt> {
        let (key, machine) = (scope.key(), &scope.machine);
        let queued = || {
            Report::working(
                Reason::WaitingForCloneSlot,
                "Too many clones are under way on this Proxmox; see --max-clones.",
            )
        };
        scope.bootstrap_secret()?;
        hardware::check(&machine.spec)?;
        if self.machines.clone_slots.lock().is_waiting(&key) {
            return Err(queued().into());
        }
        if let Some((placement, vmid)) = machine.spec.placement.as_ref().zip(scope.vmid()) {
            if vmid_is_free {
                self.memory.saw_free(vmid);
            } else {
                self.machines.hidden_vmids.lock().note(&placement.proxmox.as_str().into(), vmid);
            }
        }

        // The plan comes first because its obstacles say more than the audit's denial of the same fault.
        let plan = self.plan(scope, vmid_is_free).await?;
        if let Some(denial) = &self.denial {
            self.context.reservations.lock().builds.remove(&key);
            return Err(Report::blocked(Reason::ValidationFailed, denial).into());
        }
        hardware::check(&plan.spec)?;
        if machine.spec.placement.as_ref() != Some(&plan.placement) || machine.spec.vmid.is_some() {
            self.write(json!({"spec": {"placement": plan.placement, "virtualMachineID": null}})).await?;
        }
        // Planning takes calls, and the zone in the placement says which pools to draw on.
        let is_current = self.look_again() && self.scope.machine.spec.placement.as_ref() == Some(&plan.placement);
        let scope = self.scope.clone();
        if !is_current || scope.is_deleting() {
            return Ok(());
        }
        self.claim_addresses(&scope).await?;

        self.machines.with_slots(|slots| slots.ask(plan.connection.url(), &key));
        if self.machines.clone_slots.lock().is_waiting(&key) {
            return Err(queued().into());
        }
        self.bootstrap_data(&scope).await?;
        self.create_snippet_storage(&plan.spec, &plan.connection).await?;
        match source_is_as_listed(&plan).await {
            Ok(true) => self.start_clone(&plan).await,
            Ok(false) => {
                let _ = plan.connection.cache.refresh_light().await;
                let message = format!("VM {} is no longer the template that was chosen.", plan.choice.template);
                Err(Report::failed(Reason::TemplateNotFound, message).into())
            }
            Err(error) => Ok(self.clone_failed(&plan.connection, &error, self.memory.attempt).await?),
        }
    }

    async fn start_clone(&mut self, plan: &Plan) -> Result<(), Halt> {
        let Plan { connection, spec, choice, mark, .. } = plan;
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
        match connection
            .cache
            .client()
            .clone_vm(Vm { node: &choice.template_node, id: choice.template }, &request)
            .await
        {
            Ok(upid) => {
                info!(vmid = mark.vmid, template = choice.template, node = choice.node, "cloning");
                self.memory.node = Some(if choice.migrates { &choice.template_node } else { &choice.node }.clone());
                let task =
                    self.memory.task.insert(Task { upid, began: Instant::now(), after_failure: Some(after_failure) });
                Err(task.report().into())
            }
            Err(error) => Ok(self.clone_failed(connection, &error, after_failure).await?),
        }
    }

    /// Succeeds if the next turn can do better at once.
    async fn clone_failed(
        &mut self,
        connection: &Connection,
        error: &Error,
        after_failure: Attempt,
    ) -> Result<(), Report> {
        let outcome = if matches!(error, Error::LockTimeout(_)) { Outcome::LockTimeout } else { Outcome::Other };
        self.memory.node = None;
        if matches!(error, Error::OutcomeUnknown(_)) {
            self.memory.attempt = Attempt::Sent(Instant::now());
        } else {
            self.memory.attempt = after_failure;
            self.machines.leave_slot(&self.scope.key(), self.memory, outcome);
        }
        match error {
            // Proxmox says the same of a stray disk or folder, which the next try would meet again.
            Error::AlreadyExists(_) if self.vmid_is_taken(connection).await => return Ok(()),
            Error::LockTimeout(_) | Error::OutcomeUnknown(_) => {}
            Error::Unreachable(_) | Error::Tls(_) | Error::Unauthorized => {
                self.memory.shun_zone(self.scope.zone_name())
            }
            _ => {
                self.memory.shun_node(self.scope.placed_node());
                self.memory.shun_zone(self.scope.zone_name());
                // The choice may have rested on an inventory that was out of date.
                let _ = connection.cache.refresh_light().await;
            }
        }
        Err(Report::refused(Reason::CloningFailed, "Cloning", error))
    }

    /// Holds or frees the machine's slot, by what has just been seen at its VMID.
    pub fn count_clone(&mut self, connection: &Connection, observed: &ObservedVm) {
        let key = self.scope.key();
        let is_locked = match observed {
            ObservedVm::Nameless(_) => true,
            ObservedVm::Ours(vm, _) => vm.lock() == Some("clone"),
            _ => false,
        };
        let may_land = matches!((observed, self.memory.attempt), (ObservedVm::Nothing, Attempt::Sent(_)))
            && self.memory.clone_may_land();
        if is_locked && !self.scope.machine.spec.has_provider_id() {
            if self.memory.saw_clone_lock() {
                self.machines.with_slots(|slots| slots.occupy(connection.url(), &key));
            }
        } else if self.memory.cloning_at.is_some() && !may_land {
            self.machines.leave_slot(&key, self.memory, Outcome::Other);
        }
    }

    async fn vmid_is_taken(&self, connection: &Connection) -> bool {
        let Some(vmid) = self.scope.vmid() else { return false };
        connection.cache.client().id_is_free(vmid).await == Ok(false)
    }

    /// Succeeds once no clone or migration of ours is known to be running. The VM itself then tells what came of it.
    pub async fn follow_task(&mut self, connection: &Connection) -> Result<(), Report> {
        let Some(task) = self.memory.task.take() else { return Ok(()) };
        let state = match task.began.elapsed() < POLL_AT_LEAST {
            true => Ok(TaskState::Running),
            false => connection.cache.client().task_state(&task.upid).await,
        };
        match (state, task.after_failure) {
            (Ok(TaskState::Running), is_clone) => {
                self.memory.cloning_at = is_clone.map(|_| Instant::now());
                Err(self.memory.task.insert(task).report())
            }
            (Ok(TaskState::Succeeded), is_clone) => {
                self.machines.leave_slot(&self.scope.key(), self.memory, Outcome::Cloned);
                if is_clone.is_none() {
                    self.memory.node = self.scope.placed_node().map(Into::into);
                }
                self.power = Some(Power::Off);
                Ok(())
            }
            // The task may still run, as after a token was rotated. The VM's lock tells, and until then the slot is kept.
            (Err(_) | Ok(TaskState::Failed(Error::OutcomeUnknown(_))), _) => Ok(()),
            (Ok(TaskState::Failed(error)), Some(after_failure)) => {
                self.clone_failed(connection, &error, after_failure).await
            }
            (Ok(TaskState::Failed(error)), None) => {
                let _ = connection.cache.refresh_light().await;
                Err(Report::refused(Reason::MigrationFailed, "Moving the clone to its node", &error))
            }
        }
    }
}

/// Proxmox clones whatever has the ID, and the inventory may be seconds old. That matters where the source was chosen
/// for being a template: by its tags, or with a region's token, which must not copy anybody's VM.
async fn source_is_as_listed(plan: &Plan) -> Result<bool, Error> {
    let Plan { connection, spec, choice, .. } = plan;
    if connection.source.region().is_none() && spec.template_selector.is_none() {
        return Ok(true);
    }
    let config = match connection.cache.client().config(Vm { node: &choice.template_node, id: choice.template }).await {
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
            Some(_) => Report::working(Reason::Cloning, "Proxmox is cloning the template."),
            None => {
                Report::working(Reason::Migrating, "Proxmox is moving the clone from its template's node to its own.")
            }
        };
        report.pausing((self.began.elapsed() / 3).clamp(POLL_AT_LEAST, POLL_AT_MOST))
    }
}
