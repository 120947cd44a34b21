//! Tasks: the work that Proxmox goes on with after it has answered.

use std::fmt;
use std::time::Duration;

use tokio::time::Instant;

use super::call::Call;
use super::wire::Row;
use super::{Client, Error};

const MAX_UPID_BYTES: usize = 512;
const POLL_AT_LEAST: Duration = Duration::from_millis(100);
const POLL_AT_MOST: Duration = Duration::from_secs(1);

/// A task's ID: `UPID:node:pid:pstart:starttime:type:id:user:`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Upid {
    text: String,
    /// Where the task runs, which need not be the node that the call named.
    pub node: String,
    /// `qmclone`, `qmstart` and so on.
    pub kind: String,
    /// Usually a VMID; for a clone, the source's.
    pub subject: String,
    /// Who started it, such as `user@realm!token`.
    pub user: String,
    /// When, in seconds since 1970 by the node's clock.
    pub started: i64,
}

impl Upid {
    pub fn parse(text: &str) -> Option<Self> {
        if text.len() > MAX_UPID_BYTES || text.contains(|c: char| c.is_control() || c == '/') {
            return None;
        }
        let ["UPID", node, pid, pstart, started, kind, subject, user, ""] = text.split(':').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let hex = |field: &str| (8..=9).contains(&field.len()) && field.bytes().all(|byte| byte.is_ascii_hexdigit());
        let valid = [pid, pstart, started].into_iter().all(hex) && ![node, kind, user].contains(&"");
        let started = i64::from_str_radix(started, 16).ok().filter(|_| valid)?;
        let [text, node, kind, subject, user] = [text, node, kind, subject, user].map(str::to_owned);
        Some(Self { text, node, kind, subject, user, started })
    }
}

impl fmt::Display for Upid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TaskState {
    Running,
    /// With or without warnings.
    Succeeded,
    /// [`Error::OutcomeUnknown`] if the task was killed, or its node rebooted.
    Failed(Error),
}

impl Client {
    /// Sends a call that starts a task.
    pub(super) async fn start_task(&self, call: Call) -> Result<Upid, Error> {
        self.maybe_start_task(call).await?.ok_or(Error::OutcomeUnknown("the reply named no task"))
    }

    /// For a call that some versions finish before they answer.
    pub(super) async fn maybe_start_task(&self, call: Call) -> Result<Option<Upid>, Error> {
        let Some(text) = self.ask::<Option<String>>(call).await? else { return Ok(None) };
        Upid::parse(&text).map(Some).ok_or(Error::OutcomeUnknown("the reply named no task"))
    }

    /// An error says nothing about the task. [`Error::DoesNotExist`] means that Proxmox has forgotten it.
    pub async fn task_state(&self, task: &Upid) -> Result<TaskState, Error> {
        let row: Row = self.ask(Call::get("task", &["nodes", &task.node, "tasks", &task.text, "status"])).await?;
        Ok(match (&*row["status"].text(), &*row["exitstatus"].text()) {
            ("stopped", "OK") => TaskState::Succeeded,
            ("stopped", exit) if exit.starts_with("WARNINGS: ") => TaskState::Succeeded,
            ("stopped", "" | "unexpected status") => {
                TaskState::Failed(Error::OutcomeUnknown("its task ended without a result"))
            }
            ("stopped", exit) => TaskState::Failed(Error::from_text(exit, self.quote(exit))),
            _ => TaskState::Running,
        })
    }

    /// Polls until the task ends or `within` has passed, and then says [`TaskState::Running`].
    ///
    /// The first poll comes after `expected`, and later ones grow rarer as the task grows older.
    pub async fn wait_for_task(&self, task: &Upid, expected: Duration, within: Duration) -> Result<TaskState, Error> {
        let began = Instant::now();
        let mut pause = expected;
        loop {
            tokio::time::sleep(pause.min(within.saturating_sub(began.elapsed()))).await;
            let state = self.task_state(task).await?;
            if state != TaskState::Running || began.elapsed() >= within {
                return Ok(state);
            }
            pause = (began.elapsed() / 4).clamp(POLL_AT_LEAST, POLL_AT_MOST);
        }
    }

    /// The first 500 lines. A failed migration gives its cause only here.
    pub async fn task_log(&self, task: &Upid) -> Result<Vec<String>, Error> {
        let call = Call::get("task-log", &["nodes", &task.node, "tasks", &task.text, "log"]).with("limit", "500");
        Ok(self.ask::<Vec<Row>>(call).await?.iter().map(|line| self.quote(&line["t"].text())).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_upid_names_its_node_and_subject() {
        let text = "UPID:pve1:0000ABCD:10000ABCD:6543210F:qmclone:9000:capi@pve!t:";
        let upid = Upid::parse(text).unwrap();
        assert_eq!((&*upid.node, &*upid.kind, &*upid.subject), ("pve1", "qmclone", "9000"));
        assert_eq!(upid.to_string(), text);
        assert_eq!(Upid::parse(&text.replace("9000", "")).unwrap().subject, "");
        for broken in [&text[..text.len() - 1], &text.replace("pve1", "../x"), &text.replace("ABCD", "é"), ""] {
            assert_eq!(Upid::parse(broken), None, "{broken}");
        }
    }
}
