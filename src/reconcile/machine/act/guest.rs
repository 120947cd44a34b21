//! Waiting until a guest is up.

use std::time::{Duration, Instant};

use super::upload::bootstrap_data;
use crate::api::Reason;
use crate::proxmox::{Client, Error, Exit, OwnedVm};
use crate::reconcile::machine::decide::cloud_init::{self, BOOT_PAUSE};
use crate::reconcile::machine::outcome::{NotReady, StepError};
use crate::reconcile::machine::state::{AgentState, GuestCheck, PassState, SharedState};

/// How long one pass waits for its guest. The next one sees whether the machine was deleted or paused meanwhile.
const PATIENCE: Duration = Duration::from_secs(13);
/// A command that has not ended by then is taken to hang, and another is started.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(300);
/// The pauses before each poll of `cloud-init status`. They grow, because starting Python in a busy guest is slow.
const EXIT_POLLS_MS: [u64; 6] = [10, 400, 800, 1600, 3200, 6400];

/// Succeeds once the checks that can apply to this guest have passed.
pub async fn wait(
    shared: &SharedState,
    state: &mut PassState<'_>,
    client: &Client,
    vm: &OwnedVm,
) -> Result<(), StepError> {
    let (scope, check) = (&state.scope, &mut state.retry.guest);
    let checks = &scope.machine.spec.checks;
    let has_agent = vm.config.properties("agent").and_then(|agent| agent.main("enabled")) == Some("1");
    if checks.skip_qemu_guest_agent || !has_agent {
        return Ok(());
    }
    let flavor = bootstrap_data(&shared.context, scope, &mut state.known).await?.flavor();
    if !flavor.has_guest_agent() {
        return Ok(());
    }
    let deadline = Instant::now() + PATIENCE;
    if checks.skip_cloud_init_status || !flavor.runs_cloud_init() {
        return call_agent(shared, check, client, vm, deadline, client.ping_agent(vm.address())).await;
    }
    let exit = cloud_init_status(shared, check, client, vm, deadline).await?;
    Ok(cloud_init::read_status(&exit, &vm.config.uuid().unwrap_or_default())?)
}

async fn cloud_init_status(
    shared: &SharedState,
    check: &mut GuestCheck,
    client: &Client,
    vm: &OwnedVm,
    deadline: Instant,
) -> Result<Exit, StepError> {
    let pid = match check.command.filter(|(_, started)| started.elapsed() < COMMAND_TIMEOUT) {
        Some((pid, _)) => pid,
        None => {
            let start = vm.agent_exec(client, &cloud_init::STATUS);
            let pid = call_agent(shared, check, client, vm, deadline, start).await?;
            check.command = Some((pid, Instant::now()));
            pid
        }
    };
    for pause in EXIT_POLLS_MS {
        tokio::time::sleep(Duration::from_millis(pause)).await;
        if let Some(exit) =
            call_agent(shared, check, client, vm, deadline, client.agent_exit(vm.address(), pid)).await?
        {
            check.command = None;
            return Ok(exit);
        }
    }
    Err(cloud_init::running().into())
}

/// Every call to an agent goes through here, and so through its node's queue.
async fn call_agent<T>(
    shared: &SharedState,
    check: &mut GuestCheck,
    client: &Client,
    vm: &OwnedVm,
    deadline: Instant,
    call: impl Future<Output = Result<T, Error>>,
) -> Result<T, StepError> {
    let rank = *check.rank.get_or_insert(check.agent.rank(Instant::now()));
    let admission = shared.agents.acquire(client.access().url(), &vm.node, rank);
    let Ok(_permit) = tokio::time::timeout_at(deadline.into(), admission).await else {
        return Err(if check.agent == AgentState::Answers { cloud_init::running() } else { no_answer() }.into());
    };
    check.rank = None;
    let outcome = call.await;
    note(check, outcome.as_ref().err());
    outcome.map_err(explain)
}

fn note(check: &mut GuestCheck, error: Option<&Error>) {
    match error {
        None => check.agent = AgentState::Answers,
        // The agent forgets a process when the guest restarts, and once it has reported its exit, even in a lost reply.
        Some(error) if is_unknown_process(error) => (check.agent, check.command) = (AgentState::Answers, None),
        Some(_) => check.agent = check.agent.after_silence(),
    }
}

/// Versions of the agent word this differently.
fn is_unknown_process(error: &Error) -> bool {
    error.says("'pid'") || error.says("PID ")
}

fn no_answer() -> NotReady {
    let message = "The QEMU guest agent does not answer yet. If the image has none, set checks.skipQemuGuestAgent.";
    NotReady::working(Reason::WaitingForGuestAgent, message).pausing(BOOT_PAUSE)
}

fn explain(error: Error) -> StepError {
    let is_barred =
        matches!(error, Error::Forbidden(_)) || error.says("has been disabled") || error.says("not allowed");
    let why = match error {
        _ if is_barred => {
            let message = format!("The guest cannot be asked: {error}. Allow it, or skip the check in spec.checks.");
            NotReady::failed(Reason::GuestCheckFailed, message)
        }
        _ if is_unknown_process(&error) => cloud_init::running(),
        // A guest without a shell gives a 596, or this text if Proxmox can pass the agent's error on.
        _ if matches!(error, Error::OutcomeUnknown(_)) || error.says("No such file or directory") => {
            let message = format!(
                "Asking the guest failed, and will be tried again: {error}. If it has no /bin/sh, set \
                 checks.skipCloudInitStatus."
            );
            NotReady::failed(Reason::GuestCheckFailed, message)
        }
        Error::Refused(_) => no_answer(),
        _ => return error.into(),
    };
    why.into()
}
