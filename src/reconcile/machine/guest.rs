//! The guest's side of a build: its bootstrap data, and waiting until it is up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::act::Halt;
use super::agent_queue::Agent;
use super::cloud_init::{self, BOOT_PAUSE};
use super::owned::OwnedVm;
use super::pass::Pass;
use super::report::Report;
use super::scope::MachineScope;
use crate::api::{Kind, Reason};
use crate::bootstrap::Data;
use crate::proxmox::{Client, Error, Exit};

/// How long one pass waits for its guest. The next one sees whether the machine was deleted or paused meanwhile.
const PATIENCE: Duration = Duration::from_secs(13);
/// A command that has not ended by then is taken to hang, and another is started.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(300);
/// Before each look at whether `cloud-init status` has ended. It starts Python, in a guest that is busy.
const EXIT_POLLS_MS: [u64; 6] = [10, 400, 800, 1600, 3200, 6400];

/// What one pass leaves to the next about asking a guest.
#[derive(Default)]
pub struct GuestCheck {
    agent: Agent,
    /// Of a call that was not admitted in time, which thereby keeps its place in the queue.
    rank: Option<Instant>,
    /// The `cloud-init status` that is running: its process ID, and when it was started.
    command: Option<(u64, Instant)>,
}

impl Pass<'_> {
    pub async fn bootstrap_data(&mut self, scope: &MachineScope) -> Result<Arc<Data>, Report> {
        if let Some(data) = &self.data {
            return Ok(data.clone());
        }
        let key = scope.bootstrap_secret()?;
        let Some(secret) = self.context.kube.get(Kind::Secret, &key).await? else {
            let message = format!("The bootstrap Secret {} does not exist yet.", key.name);
            return Err(Report::working(Reason::WaitingForBootstrapData, message).pausing(BOOT_PAUSE));
        };
        let read = |name: &str| BASE64_STANDARD.decode(secret["data"][name].as_str()?).ok();
        let format = read("format").map(|format| String::from_utf8_lossy(&format).into_owned());
        let data = Data::new(read("value").unwrap_or_default(), format.as_deref());
        let data = data.map_err(|error| Report::failed(Reason::BootstrapDataInvalid, error.to_string()))?;
        Ok(self.data.insert(Arc::new(data)).clone())
    }

    /// Succeeds once the checks that can apply to this guest have passed.
    pub async fn await_guest(&mut self, scope: &MachineScope, client: &Client, vm: &OwnedVm) -> Result<(), Halt> {
        let checks = &scope.machine.spec.checks;
        let has_agent = vm.config.properties("agent").and_then(|agent| agent.main("enabled")) == Some("1");
        if checks.skip_qemu_guest_agent || !has_agent {
            return Ok(());
        }
        let flavor = self.bootstrap_data(scope).await?.flavor();
        if !flavor.has_guest_agent() {
            return Ok(());
        }
        let deadline = Instant::now() + PATIENCE;
        if checks.skip_cloud_init_status || !flavor.runs_cloud_init() {
            return self.call_agent(client, vm, deadline, client.ping_agent(vm.address())).await;
        }
        let exit = self.cloud_init_status(client, vm, deadline).await?;
        Ok(cloud_init::read_status(&exit, &vm.config.uuid().unwrap_or_default())?)
    }

    async fn cloud_init_status(&mut self, client: &Client, vm: &OwnedVm, deadline: Instant) -> Result<Exit, Halt> {
        let pid = match self.memory.guest.command.filter(|(_, started)| started.elapsed() < COMMAND_TIMEOUT) {
            Some((pid, _)) => pid,
            None => {
                let start = client.agent_exec(vm.address(), &cloud_init::STATUS);
                let pid = self.call_agent(client, vm, deadline, start).await?;
                self.memory.guest.command = Some((pid, Instant::now()));
                pid
            }
        };
        for pause in EXIT_POLLS_MS {
            tokio::time::sleep(Duration::from_millis(pause)).await;
            if let Some(exit) = self.call_agent(client, vm, deadline, client.agent_exit(vm.address(), pid)).await? {
                self.memory.guest.command = None;
                return Ok(exit);
            }
        }
        Err(cloud_init::running().into())
    }

    /// Every call to an agent goes through here, and so through its node's queue.
    async fn call_agent<T>(
        &mut self,
        client: &Client,
        vm: &OwnedVm,
        deadline: Instant,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Halt> {
        let check = &mut self.memory.guest;
        let rank = *check.rank.get_or_insert(check.agent.rank(Instant::now()));
        let admission = self.machines.agents.acquire(client.access().url(), &vm.node, rank);
        let Ok(_permit) = tokio::time::timeout_at(deadline.into(), admission).await else {
            return Err(if check.agent == Agent::Answers { cloud_init::running() } else { no_answer() }.into());
        };
        check.rank = None;
        let outcome = call.await;
        check.note(outcome.as_ref().err());
        outcome.map_err(explain)
    }
}

impl GuestCheck {
    fn note(&mut self, error: Option<&Error>) {
        match error {
            None => self.agent = Agent::Answers,
            // The agent forgets a process when the guest restarts, and once it has told its end, even in a lost reply.
            Some(error) if is_unknown_process(error) => (self.agent, self.command) = (Agent::Answers, None),
            Some(_) if matches!(self.agent, Agent::SilentSince(_)) => {}
            Some(_) => self.agent = Agent::SilentSince(Instant::now()),
        }
    }
}

/// Versions of the agent word this differently.
fn is_unknown_process(error: &Error) -> bool {
    error.says("'pid'") || error.says("PID ")
}

fn no_answer() -> Report {
    let message = "The QEMU guest agent does not answer yet. If the image has none, set checks.skipQemuGuestAgent.";
    Report::working(Reason::WaitingForGuestAgent, message).pausing(BOOT_PAUSE)
}

fn explain(error: Error) -> Halt {
    let is_barred =
        matches!(error, Error::Forbidden(_)) || error.says("has been disabled") || error.says("not allowed");
    let report = match error {
        _ if is_barred => {
            let message = format!("The guest cannot be asked: {error}. Allow it, or skip the check in spec.checks.");
            Report::failed(Reason::GuestCheckFailed, message)
        }
        _ if is_unknown_process(&error) => cloud_init::running(),
        // A guest without a shell gives the former, or the latter if Proxmox can pass the agent's words on.
        _ if matches!(error, Error::OutcomeUnknown(_)) || error.says("No such file or directory") => {
            let message = format!(
                "Asking the guest failed, and will be tried again: {error}. If it has no /bin/sh, set \
                 checks.skipCloudInitStatus."
            );
            Report::failed(Reason::GuestCheckFailed, message)
        }
        Error::Refused(_) => no_answer(),
        _ => return error.into(),
    };
    report.into()
}
