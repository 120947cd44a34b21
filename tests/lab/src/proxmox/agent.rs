//! The QEMU guest agent.

use std::time::Instant;

use serde_json::json;

use super::hypervisor::for_agent;
use super::interfaces::report;
use super::request::{Answer, Error, Request, fail, refuse};
use super::state::State;
use super::vm::{Vm, property};

/// What Proxmox says after it has waited in vain for an agent.
pub(super) const SILENT: &str = "QEMU guest agent is not running";

/// A command that the agent has started.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Process {
    pub command: Vec<String>,
    output: String,
    code: u8,
    ends: Instant,
    /// The agent forgets a process once it has told how it ended, and when the guest restarts.
    pub is_forgotten: bool,
}

impl Vm {
    pub(super) fn has_agent_device(&self) -> bool {
        property(self.get("agent"), "enabled").or(self.get("agent").split(',').next()) == Some("1")
    }

    /// The output and exit code of a program, if the guest has it.
    fn run(&self, command: &[&str]) -> Option<(String, u8)> {
        let status = self.guest.cloud_init.as_deref();
        let instance = status.and_then(|status| match self.guest.reads_iso {
            true => Some(self.uuid()),
            false => (status != "disabled").then_some("iid-datasource-none"),
        });
        let print = |line: Option<String>| line.map_or((String::new(), 1), |line| (line + "\n", 0));
        Some(match command {
            ["cloud-init", "status"] => (format!("status: {}\n", status?), u8::from(status == Some("error"))),
            ["readlink", "/var/lib/cloud/instance"] => {
                print(instance.map(|id| format!("/var/lib/cloud/instances/{id}")))
            }
            ["ls", path @ "/var/lib/cloud/instance/boot-finished"] => {
                print((instance.is_some() && status != Some("running")).then(|| (*path).into()))
            }
            ["sh" | "/bin/sh", "-c", script] => script.split(';').fold((String::new(), 0), |(so_far, _), line| {
                let (output, code) =
                    self.run(&line.split_whitespace().collect::<Vec<_>>()).unwrap_or((String::new(), 127));
                (so_far + &output, code)
            }),
            _ => return None,
        })
    }
}

fn reach<'a>(state: &'a mut State, request: &Request, privileges: &[&str]) -> Result<&'a mut Vm, Error> {
    state.need(request, &request.vm_path(), if state.is_before_9() { &["VM.Monitor"] } else { privileges })?;
    match state.vm_on(request.node(), request.vmid())? {
        vm if !vm.has_agent_device() => fail("No QEMU guest agent configured"),
        vm if !vm.running => fail(format!("VM {} is not running", request.vmid())),
        vm if !vm.guest.boots || !vm.guest.agent => fail(SILENT),
        vm => Ok(vm),
    }
}

pub(super) fn ping(state: &mut State, request: &Request) -> Answer {
    reach(state, request, &["VM.GuestAgent.Audit", "VM.GuestAgent.Unrestricted"])?;
    if state.hypervisor.is_some() {
        return for_agent(request.vmid(), "guest-ping", json!({}));
    }
    Ok(json!({"result": {}}))
}

pub(super) fn interfaces(state: &mut State, request: &Request) -> Answer {
    let is_real = state.hypervisor.is_some();
    let vm = reach(state, request, &["VM.GuestAgent.Audit", "VM.GuestAgent.Unrestricted"])?;
    if is_real {
        return for_agent(request.vmid(), "guest-network-get-interfaces", json!({}));
    }
    Ok(json!({"result": vm.guest.interfaces.clone().unwrap_or_else(|| report(request.vmid(), vm))}))
}

pub(super) fn exec(state: &mut State, request: &Request) -> Answer {
    let is_real = state.hypervisor.is_some();
    let vm = reach(state, request, &["VM.GuestAgent.Unrestricted"])?;
    let command: Vec<_> = request.all("command").collect();
    if is_real {
        let arguments = json!({"path": command[0], "arg": command[1..], "capture-output": true});
        return for_agent(request.vmid(), "guest-exec", arguments);
    }
    // The agent's complaint about a missing program has curly quotes, on which pvedaemon fails.
    let Some((output, code)) = vm.run(&command) else { return refuse(596, "Broken pipe") };
    let (command, ends) = (command.into_iter().map(String::from).collect(), Instant::now() + vm.guest.command_time);
    vm.executed.push(Process { command, output, code, ends, is_forgotten: false });
    Ok(json!({"pid": vm.executed.len()}))
}

pub(super) fn exec_status(state: &mut State, request: &Request) -> Answer {
    let is_real = state.hypervisor.is_some();
    let vm = reach(state, request, &["VM.GuestAgent.Unrestricted"])?;
    if is_real {
        return for_agent(request.vmid(), "guest-exec-status", json!({"pid": request.number("pid")}));
    }
    let index = request.number("pid").and_then(|pid| pid.checked_sub(1));
    let process = index.and_then(|index| vm.executed.get_mut(index as usize));
    let Some(process) = process.filter(|process| !process.is_forgotten) else {
        return fail("Agent error: Invalid parameter 'pid'");
    };
    if Instant::now() < process.ends {
        return Ok(json!({"exited": 0}));
    }
    process.is_forgotten = true;
    Ok(json!({"exited": 1, "exitcode": process.code, "out-data": process.output}))
}
