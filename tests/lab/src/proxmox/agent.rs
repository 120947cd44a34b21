//! The QEMU guest agent.

use serde_json::json;

use super::request::{Answer, Error, Request, fail};
use super::state::State;
use super::vm::{Vm, property};

impl Vm {
    pub(super) fn has_agent_device(&self) -> bool {
        property(self.get("agent"), "enabled").or(self.get("agent").split(',').next()) == Some("1")
    }
}

fn reach<'a>(state: &'a mut State, request: &Request, privileges: &[&str]) -> Result<&'a mut Vm, Error> {
    state.need(request, &request.vm_path(), if state.is_before_9() { &["VM.Monitor"] } else { privileges })?;
    match state.vm_on(request.node(), request.vmid())? {
        vm if !vm.has_agent_device() => fail("No QEMU guest agent configured"),
        vm if !vm.running => fail(format!("VM {} is not running", request.vmid())),
        vm if !vm.guest.boots || !vm.guest.agent => fail("QEMU guest agent is not running"),
        vm => Ok(vm),
    }
}

pub(super) fn ping(state: &mut State, request: &Request) -> Answer {
    reach(state, request, &["VM.GuestAgent.Audit", "VM.GuestAgent.Unrestricted"])?;
    Ok(json!({"result": {}}))
}

/// The guest knows one program, `cloud-init`.
pub(super) fn exec(state: &mut State, request: &Request) -> Answer {
    let vm = reach(state, request, &["VM.GuestAgent.Unrestricted"])?;
    let command: Vec<_> = request.all("command").map(String::from).collect();
    let Some(status) = vm.guest.cloud_init.as_ref().filter(|_| command[0].ends_with("cloud-init")) else {
        let program = &command[0];
        return fail(format!("Agent error: Failed to execute child process \"{program}\" (No such file or directory)"));
    };
    let wants_json = command.iter().any(|argument| argument.ends_with("json"));
    let output =
        if wants_json { json!({"status": status, "errors": []}).to_string() } else { format!("status: {status}") };
    vm.executed.push((command, output + "\n"));
    Ok(json!({"pid": vm.executed.len()}))
}

pub(super) fn exec_status(state: &mut State, request: &Request) -> Answer {
    let vm = reach(state, request, &["VM.GuestAgent.Unrestricted"])?;
    let index = request.number("pid").and_then(|pid| pid.checked_sub(1));
    let Some((_, output)) = index.and_then(|index| vm.executed.get(index as usize)) else {
        return fail("Agent error: Invalid parameter 'pid'");
    };
    let failed = vm.guest.cloud_init.as_deref() == Some("error");
    Ok(json!({"exited": 1, "exitcode": u8::from(failed), "out-data": output}))
}
