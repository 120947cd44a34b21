//! One pass over one machine: its turns, and the status that it leaves.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::MachineReconciler;
use super::addresses;
use super::decide::{ObservedVm, Power};
use super::health;
use super::mark::Mark;
use super::memory::Memory;
use super::report::{self, Report, State};
use super::restore;
use super::scope::MachineScope;
use super::slots::Outcome;
use crate::api::{AnyObject, Kind, MachineStatus, ProxmoxMachine, READY, Reason, VALIDATED, names};
use crate::bootstrap::Data;
use crate::reconcile::{Context, Next};
use crate::sources::KubeError;

/// More than a build takes. A step that Proxmox accepts to no effect would otherwise be taken for ever.
const MAX_TURNS: usize = 12;
/// Progress is written at most this often, so a quick build costs few writes.
const PROGRESS_EVERY: Duration = Duration::from_secs(3);
/// For a machine that waits on something which we do not watch.
const RECHECK: Duration = Duration::from_secs(60);

pub struct Pass<'a> {
    pub machines: &'a MachineReconciler,
    pub context: &'a Context,
    pub scope: Arc<MachineScope>,
    pub memory: &'a mut Memory,
    /// As it is to be written.
    pub status: MachineStatus,
    /// The audit's, which holds back a clone and nothing else.
    pub denial: Option<String>,
    /// The last look, unless a step has changed the VM since.
    pub observed: Option<ObservedVm>,
    /// What this pass has learned, which saves asking again.
    pub power: Option<Power>,
    pub just_grown: bool,
    pub just_loaded: bool,
    pub data: Option<Arc<Data>>,
    /// Nothing need be remembered.
    pub is_settled: bool,
}

impl<'a> Pass<'a> {
    pub fn new(machines: &'a MachineReconciler, machine: ProxmoxMachine, memory: &'a mut Memory) -> Pass<'a> {
        let (context, status) = (&*machines.context, machine.status.clone());
        let scope = Arc::new(MachineScope::of(&context.kube.store.read(), machine));
        let (denial, observed, power, data) = (None, None, None, None);
        Pass {
            machines,
            context,
            scope,
            memory,
            status,
            denial,
            observed,
            power,
            data,
            just_grown: false,
            just_loaded: false,
            is_settled: false,
        }
    }

    pub async fn run(&mut self) -> anyhow::Result<Next> {
        let scope = self.scope.clone();
        let (key, meta, stored) = (scope.key(), &scope.machine.metadata, &scope.machine.status);
        self.status.conditions.set(scope.paused(), meta.generation);
        if scope.is_off_limits() || (meta.is_deleting() && !meta.has_finalizer(names::MACHINE_FINALIZER)) {
            self.machines.leave_slot(&key, self.memory, Outcome::Other);
            self.context.write_status(Kind::ProxmoxMachine, meta, stored, &self.status).await?;
            return Ok(Next::OnChange);
        }
        let validated = if meta.is_deleting() { None } else { Some(self.audit().await) };

        let report = match self.memory.held(meta) {
            // Abandoning its hardware ends the wait for it.
            Some(report) if meta.is_deleting() => self.before_deleting().await.err().unwrap_or(report),
            Some(report) => report,
            None => {
                let report = self.take_turns().await;
                self.memory.rest(&report, &self.scope.machine.metadata);
                report
            }
        };
        if !self.memory.is_cloning() && report.reason != Reason::WaitingForCloneSlot {
            self.machines.with_slots(|slots| slots.leave(&key, Outcome::Other));
        }
        let generation = self.scope.machine.metadata.generation;
        for condition in validated.into_iter().chain([self.scope.paused()]) {
            self.status.conditions.set(condition, generation);
        }
        Ok(self.finish(&report, stored).await?)
    }

    async fn audit(&mut self) -> crate::api::Condition {
        let mut machine = self.scope.machine.clone();
        // Its zone can still change, so a fault of that one zone is no denial.
        machine
            .spec
            .placement
            .take_if(|_| machine.spec.provider_id.is_none() && !machine.spec.allowed_zones.is_empty());
        let object = AnyObject::ProxmoxMachine(Arc::new(machine));
        let verdict = self.context.audit(&object, self.status.conditions.get(VALIDATED)).await;
        self.denial = verdict.denial();
        verdict.condition()
    }

    async fn take_turns(&mut self) -> Report {
        for _ in 0..MAX_TURNS {
            // A turn can take seconds, in which the machine may be paused or deleted.
            if !self.look_again() {
                return Report::working(Reason::Paused, "");
            }
            if let Err(report) = self.turn().await {
                return report;
            }
        }
        Report::failed(Reason::NoProgress, "Proxmox accepts each change, but the VM stays as it was. See its task log.")
    }

    /// Whether there is still a machine to work on.
    pub fn look_again(&mut self) -> bool {
        let store = self.context.kube.store.read();
        let machine = store.machine(&self.scope.key()).map(|record| record.object());
        let Some(machine) = machine.filter(|machine| machine.metadata.uid == self.memory.uid) else { return false };
        if Mark::of(&machine).map(|mark| (mark.vmid, mark.token))
            != Mark::of(&self.scope.machine).map(|mark| (mark.vmid, mark.token))
        {
            (self.observed, self.power) = (None, None);
        }
        self.scope = Arc::new(MachineScope::of(&store, machine));
        !self.scope.is_off_limits()
    }

    /// Writes the spec and metadata of the machine as this turn saw it, with our finalizer.
    pub async fn write(&mut self, mut patch: serde_json::Value) -> Result<(), KubeError> {
        let meta = &self.scope.machine.metadata;
        patch["metadata"]["resourceVersion"] = meta.resource_version.clone().into();
        if !meta.has_finalizer(names::MACHINE_FINALIZER) {
            patch["metadata"]["finalizers"] = meta.finalizers_with(names::MACHINE_FINALIZER, true).into();
        }
        self.context.kube.patch(Kind::ProxmoxMachine, &meta.key(), &patch).await.map(drop)
    }

    /// `stored` is the status with which the pass began.
    async fn finish(&mut self, report: &Report, stored: &MachineStatus) -> Result<Next, KubeError> {
        let scope = self.scope.clone();
        let meta = &scope.machine.metadata;
        if scope.has_booted() && scope.machine.spec.has_provider_id() && self.memory.check.is_some() {
            self.status.initialization = crate::api::Initialization::DONE;
        }
        match restore::requested_vmid(&scope.machine).filter(|_| report.state == State::Ready) {
            Some(vmid) => {
                let message =
                    format!("virtualMachineID {vmid} is ignored, since the machine still has its VM. Set it back.");
                Report { message, ..report.clone() }.show_in(&mut self.status, meta);
            }
            None => report.show_in(&mut self.status, meta),
        }
        // `Ready` keeps quiet about these, so the Event is all that tells.
        let is_hidden = report.is_failed_write() && self.status.conditions.holds(READY);
        if is_hidden && self.memory.announced.replace(report.reason) != Some(report.reason) {
            self.context.event(Kind::ProxmoxMachine, meta, true, report.reason, &report.message).await;
        }
        let addresses = addresses::held(&self.context.kube.store.read(), &scope);
        if scope.machine.spec.has_provider_id() && (!addresses.is_empty() || self.status.addresses.is_empty()) {
            report::show_addresses(&mut self.status, &meta.name, &addresses);
        }

        // The wait for a Machine is ended by a watch, so it needs neither a timer nor a memory.
        if scope.owner.is_none() && scope.vmid().is_none() && !meta.is_deleting() && self.status == *stored {
            self.is_settled = true;
            return Ok(Next::OnChange);
        }

        let now = Instant::now();
        let lagging = self.memory.check.as_ref().filter(|check| check.listed.contradicts(&check.report));
        let mut due = vec![
            self.memory.hold.as_ref().map(|hold| hold.until),
            self.memory.unload_at,
            lagging.map(|check| check.at + health::LAG).filter(|&at| at > now),
            (report.state != State::Ready && (!scope.has_booted() || meta.is_deleting())).then(|| now + RECHECK),
        ];
        let progress_at = self.memory.reported_at + PROGRESS_EVERY;
        let is_mere_progress =
            report.state == State::Working && !stored.conditions.holds(crate::api::PAUSED) && !scope.has_booted();
        if is_mere_progress && now < progress_at {
            due.push(Some(progress_at));
        } else if self.status != *stored && report.reason != Reason::Released {
            self.context.write_status(Kind::ProxmoxMachine, meta, stored, &self.status).await?;
            self.memory.reported_at = now;
            let reason = |status: &MachineStatus| status.conditions.get(READY).map(|it| it.reason.clone());
            if matches!(report.state, State::Blocked | State::Failed) && reason(&self.status) != reason(stored) {
                self.context.event(Kind::ProxmoxMachine, meta, true, report.reason, &report.message).await;
            }
        }
        let next = due.into_iter().flatten().min();
        Ok(next.map_or(Next::OnChange, |at| Next::After(at.saturating_duration_since(Instant::now()))))
    }
}
