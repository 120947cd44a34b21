//! Work that ends later. Nothing runs on a timer: whatever is due is done whenever anybody looks at the state.

use std::time::{Duration, Instant, SystemTime};

use serde_json::{Value, json};

use super::faults::Effect;
use super::request::{Answer, Error, Request, fail, invalid, row};
use super::state::State;

#[derive(Clone, Debug)]
pub struct Task {
    pub upid: String,
    pub node: String,
    /// Such as `qmclone`.
    pub kind: String,
    /// The VM, which for a clone is the source.
    pub id: String,
    pub token: String,
    pub started: u64,
    /// None while it runs.
    pub exit_status: Option<String>,
    pub log: Vec<String>,
    /// The storage that a clone writes to.
    pub(super) storage: Option<String>,
    pub(super) warnings: usize,
    ends: Instant,
}

pub(super) struct Job {
    due: Instant,
    work: Box<dyn FnOnce(&mut State) + Send>,
}

/// A task about to start.
pub(super) struct Spec<'a> {
    pub(super) kind: &'a str,
    pub(super) node: &'a str,
    pub(super) id: &'a str,
    pub(super) time: Duration,
}

impl State {
    pub(super) fn settle(&mut self) {
        let now = Instant::now();
        while !self.hold_tasks && self.jobs.first().is_some_and(|job| job.due <= now) {
            (self.jobs.remove(0).work)(self);
        }
    }

    pub(super) fn later(&mut self, delay: Duration, work: impl FnOnce(&mut State) + Send + 'static) {
        let due = Instant::now() + delay;
        let place = self.jobs.partition_point(|job| job.due <= due);
        self.jobs.insert(place, Job { due, work: Box::new(work) });
    }

    /// When the tasks that have a VM's configuration file, or wait for it, will be done. No `lock` key shows them.
    pub(super) fn config_held_until(&self, id: &str) -> Option<Instant> {
        let running = self.tasks.iter().filter(|task| task.exit_status.is_none() && task.id == id);
        running.filter(|task| matches!(task.kind.as_str(), "qmconfig" | "qmtemplate")).map(|task| task.ends).max()
    }

    /// Starts a task on the request's node and VM. It first waits for the VM's configuration file.
    pub(super) fn task(
        &mut self,
        request: &Request,
        kind: &str,
        work: impl FnOnce(&mut State, &Request) -> Result<(), Error> + Send + 'static,
    ) -> Answer {
        let (node, id) = (request.node(), request.text("vmid"));
        let wait =
            self.config_held_until(id).map_or(Duration::ZERO, |end| end.saturating_duration_since(Instant::now()));
        if wait > self.lock_timeout {
            let message = lock_timed_out(id);
            return self.start_task(request, Spec { kind, node, id, time: self.lock_timeout }, |_, _| fail(message));
        }
        let spec = Spec { kind, node, id, time: wait + self.task_time };
        self.start_task(request, spec, |state, request| sabotaged(request).and_then(|()| work(state, request)))
    }

    /// Starts any task. `work` runs at its end; an error's last line is the exit status, and the others go to the log.
    pub(super) fn start_task(
        &mut self,
        request: &Request,
        Spec { kind, node, id, time }: Spec,
        work: impl FnOnce(&mut State, &Request) -> Result<(), Error> + Send + 'static,
    ) -> Answer {
        let (index, token) = (self.tasks.len(), request.token.clone());
        let started = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let upid = format!("UPID:{node}:{:08X}:{:09X}:{started:08X}:{kind}:{id}:{token}:", 4096 + index, 1u64 << 32);
        let (node, kind, id) = (node.into(), kind.into(), id.into());
        let time = if let Some(Effect::TaskTakes(time)) = request.sabotage { time } else { time };
        let task = Task {
            upid: upid.clone(),
            node,
            kind,
            id,
            token,
            started,
            exit_status: None,
            log: Vec::new(),
            storage: None,
            warnings: 0,
            ends: Instant::now() + time,
        };
        self.tasks.push(task);
        let request = request.clone();
        self.later(time, move |state| {
            let outcome = work(state, &request);
            let Some(task) = state.tasks.get_mut(index) else { return };
            let (status, last_line) = match (outcome, &request.sabotage) {
                (Err(error), _) => {
                    task.log.extend(error.message.lines().map(String::from));
                    let status = task.log.pop().unwrap_or_default();
                    (status.clone(), Some(format!("TASK ERROR: {status}")))
                }
                (Ok(()), sabotage) if task.warnings > 0 || matches!(sabotage, Some(Effect::TaskWarns)) => {
                    let status = format!("WARNINGS: {}", task.warnings.max(1));
                    (status.clone(), Some(format!("TASK {status}")))
                }
                (Ok(()), Some(Effect::TaskEndsUnknown)) => ("unexpected status".into(), None),
                (Ok(()), _) => ("OK".into(), Some("TASK OK".into())),
            };
            task.log.extend(last_line);
            task.exit_status = Some(status);
        });
        Ok(upid.into())
    }

    fn may_read(&self, request: &Request, task: &Task) -> Result<(), Error> {
        if task.token == request.token {
            Ok(())
        } else {
            self.need(request, &format!("/nodes/{}", task.node), &["Sys.Audit"])
        }
    }

    fn find_task(&self, request: &Request) -> Result<&Task, Error> {
        match self.tasks.iter().find(|task| task.upid == request.text("upid") && task.node == request.node()) {
            Some(task) => self.may_read(request, task).map(|()| task),
            None => invalid("upid", "no such task"),
        }
    }
}

pub(super) fn lock_timed_out(id: &str) -> String {
    format!("can't lock file '/var/lock/qemu-server/lock-{id}.conf' - got timeout")
}

pub(super) fn sabotaged(request: &Request) -> Result<(), Error> {
    if let Some(Effect::TaskFails(message)) = &request.sabotage { fail(message) } else { Ok(()) }
}

fn describe(task: &Task) -> Value {
    let (user, token) = task.token.split_once('!').unwrap_or_default();
    json!({
        "upid": task.upid, "node": task.node, "type": task.kind, "id": task.id, "user": user, "tokenid": token,
        "starttime": task.started, "pid": 4096, "pstart": 1,
    })
}

pub(super) fn status(state: &mut State, request: &Request) -> Answer {
    let task = state.find_task(request)?;
    let mut status = describe(task);
    status["status"] = if task.exit_status.is_some() { "stopped" } else { "running" }.into();
    status["exitstatus"] = json!(task.exit_status);
    Ok(row(status))
}

pub(super) fn log(state: &mut State, request: &Request) -> Answer {
    let lines = state.find_task(request)?.log.iter().zip(1..).map(|(line, number)| json!({"n": number, "t": line}));
    Ok(page(request, lines))
}

pub(super) fn list(state: &mut State, request: &Request) -> Answer {
    let wanted = state.tasks.iter().rev().filter(|task| {
        let in_source = match request.get("source") {
            Some("all") => true,
            Some("active") => task.exit_status.is_none(),
            _ => task.exit_status.is_some(),
        };
        in_source
            && task.node == request.node()
            && request.get("vmid").is_none_or(|id| id == task.id)
            && request.get("typefilter").is_none_or(|kind| kind == task.kind)
            && state.may_read(request, task).is_ok()
    });
    let rows = wanted.map(|task| {
        let mut entry = describe(task);
        entry["status"] = task.exit_status.as_deref().unwrap_or("RUNNING").into();
        entry["endtime"] = json!(task.exit_status.as_ref().map(|_| task.started));
        row(entry)
    });
    Ok(page(request, rows))
}

/// The tasks of all nodes. One that runs has neither a status nor an end.
pub(super) fn recent(state: &mut State, request: &Request) -> Answer {
    let sees_all = state.may(request, "/", &["Sys.Audit"]);
    let rows = state.tasks.iter().rev().filter(|task| sees_all || task.token == request.token).map(|task| {
        let mut entry = describe(task);
        entry["status"] = json!(task.exit_status);
        entry["endtime"] = json!(task.exit_status.as_ref().map(|_| task.started));
        row(entry)
    });
    Ok(rows.collect())
}

fn page(request: &Request, rows: impl Iterator<Item = Value>) -> Value {
    let limit = Some(request.number("limit").unwrap_or(50)).filter(|limit| *limit > 0).unwrap_or(u32::MAX);
    rows.skip(request.number("start").unwrap_or(0) as usize).take(limit as usize).collect()
}
