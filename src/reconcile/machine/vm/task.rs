//! Waiting for the tasks that calls on a VM start.

use std::time::Duration;

use crate::proxmox::{Client, Error, TaskState, Upid};

pub const FIRST_POLL: Duration = Duration::from_millis(30);
const SHORT_TASK: Duration = Duration::from_secs(30);

/// Waits for a task that should take moments.
pub async fn finish(client: &Client, task: Option<Upid>) -> Result<(), Error> {
    let Some(task) = task else { return Ok(()) };
    task_result(client.wait_for_task(&task, FIRST_POLL, SHORT_TASK).await)
}

pub fn task_result(last_poll: Result<TaskState, Error>) -> Result<(), Error> {
    match last_poll {
        Ok(TaskState::Succeeded) => Ok(()),
        Ok(TaskState::Failed(error)) => Err(error),
        Ok(TaskState::Running) => Err(Error::OutcomeUnknown("its task is still running")),
        Err(Error::DoesNotExist(_)) => Err(Error::OutcomeUnknown("its task is forgotten")),
        Err(error) => Err(error),
    }
}
