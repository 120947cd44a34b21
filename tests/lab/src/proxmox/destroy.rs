//! Destroying a VM, and the two ways in which that leaves something behind.

use super::faults::Effect;
use super::life::unlocked;
use super::request::{Answer, Error, Request, fail};
use super::state::{File, State};
use super::vm::Vm;

/// ISOs stay. The VM's ACLs and pool membership go, so a token that had its rights from those now gets 403.
pub(super) fn start(state: &mut State, request: &Request) -> Answer {
    state.need(request, &request.vm_path(), &["VM.Allocate"])?;
    check(state, request)?;
    let in_flight = state.tasks.iter().filter(|task| task.kind == "qmdestroy" && task.exit_status.is_none()).count();
    let meets_lock = in_flight >= state.destroys_at_once || matches!(request.sabotage, Some(Effect::DisksStay));
    let task = state.tasks.len();
    state.task(request, "qmdestroy", move |state, request| {
        check(state, request)?;
        if let Some(volume) = state.bases_in_use(&state.vms[&request.vmid()]).first() {
            return fail(format!("base volume '{volume}' is still in use by linked cloned"));
        }
        let Some(vm) = state.vms.remove(&request.vmid()) else { return Ok(()) };
        if meets_lock {
            leave_disks(state, &vm, task);
        }
        if matches!(request.sabotage, Some(Effect::StubStays)) {
            let stub =
                Vm { node: vm.node, pool: vm.pool, cloned_from: vm.cloned_from, created: vm.created, ..Vm::default() };
            state.vms.insert(request.vmid(), stub.with("lock", "destroyed"));
            return fail("access permissions cleanup failed: cfs-lock 'file-user_cfg' error: got lock request timeout");
        }
        state.tokens.values_mut().for_each(|token| drop(token.acl.remove(&request.vm_path())));
        Ok(())
    })
}

fn check(state: &mut State, request: &Request) -> Result<(), Error> {
    let id = request.vmid();
    state.need_quorum()?;
    match unlocked(state, request)? {
        vm if vm.get("protection") == "1" => fail(format!("can't remove VM {id} - protection mode enabled")),
        vm if vm.ha && !request.flag("purge") => {
            fail(format!("unable to remove VM {id} - used in HA resources and purge parameter not set."))
        }
        vm if vm.running => fail(format!("VM {id} is running - destroy failed")),
        _ => Ok(()),
    }
}

fn leave_disks(state: &mut State, vm: &Vm, task: usize) {
    let warns = !state.is_before_9_2();
    for drive in vm.volumes().into_iter().filter(|drive| !drive.is_iso) {
        let (volume, storage, prefix) = (drive.volume, drive.storage, if warns { "WARN: " } else { "" });
        let cause = format!("cfs-lock 'storage-{storage}' error: got lock request timeout");
        state.tasks[task].log.push(format!("{prefix}Could not remove disk '{volume}', check manually: {cause}"));
        state.tasks[task].warnings += usize::from(warns);
        state.files.push(File { volume, node: vm.node.clone(), data: Vec::new() });
    }
}
