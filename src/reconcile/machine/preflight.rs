//! What the reconciler would make of a machine that another provider has been running. It only reads.

use super::connection::Connector;
use super::decide::adoption::Adoption;
use super::observe::adoption;
use super::scope::MachineScope;
use super::vm::{self, VmidHolder};
use crate::api::ProxmoxMachine;
use crate::proxmox::{Mark, UnverifiedVm};

pub struct Prediction {
    /// Whether the machine would carry on without anybody's help.
    pub is_fine: bool,
    pub text: String,
}

pub async fn preflight(connector: Connector<'_>, machine: ProxmoxMachine) -> Prediction {
    let scope = MachineScope::of(&connector.kube.store.read(), machine);
    match predict(connector, &scope).await {
        Ok(text) => Prediction { is_fine: true, text },
        Err(text) => Prediction { is_fine: false, text },
    }
}

async fn predict(connector: Connector<'_>, scope: &MachineScope) -> Result<String, String> {
    let machine = &scope.machine;
    let without_vm = |why: String| match machine.spec.has_provider_id() || scope.has_booted() {
        _ if scope.is_deleting() => Ok(format!("{why}: the machine's deletion would finish")),
        true => Err(format!("{why}: the machine would report VMNotFound")),
        false => Ok(format!("{why}: a new VM would be cloned")),
    };
    let Some(vmid) = scope.vmid() else { return without_vm("it has no VMID".into()) };
    let connection = connector.connect(scope).await.map_err(|report| report.message)?;
    let unknown = |error| format!("VM {vmid} cannot be read: {error}");
    connection.cache.latest().map_err(unknown)?;
    let with_vm = async |vm: &UnverifiedVm, fate: &str| {
        let text = format!("VM {vmid} on {} {fate}", vm.node);
        if scope.is_deleting() {
            return Ok(format!("{text}, and the machine's deletion would destroy it"));
        }
        // Only a VM that has never run is started.
        if scope.has_booted() && !connection.cache.client().status(vm.address()).await.map_err(unknown)?.running {
            return Err(format!("{text}, but it is not running: the machine would report VMStopped"));
        }
        Ok(text)
    };
    let why = match vm::lookup(&connection.cache, vmid, None).await.map_err(unknown)? {
        VmidHolder::Nobody => format!("VM {vmid} does not exist"),
        VmidHolder::Container => format!("{vmid} is a container"),
        VmidHolder::Vm(vm) if vm.is_nameless_clone() => {
            return Err(format!("VM {vmid} is still being cloned: ask again later"));
        }
        VmidHolder::Vm(vm) if vm.is_stub() => return Err(vm.stub_remedy()),
        VmidHolder::Vm(vm) if Mark::of(machine).is_some_and(|mark| mark.is_on(&vm.config)) => {
            return with_vm(&vm, "is marked already").await;
        }
        VmidHolder::Vm(vm) => {
            match adoption::check(machine, &vm, &connection, &connector.kube.store).await.map_err(unknown)? {
                Adoption::Adopt { .. } => match vm.lock() {
                    Some(lock) => return Err(format!("VM {vmid} would not be adopted while it is locked ({lock})")),
                    None => return with_vm(&vm, "would be adopted").await,
                },
                Adoption::Unproven(why) => return Err(format!("VM {vmid} would not be adopted, because {why}")),
                Adoption::Stranger => format!("VM {vmid} is somebody else's"),
            }
        }
    };
    connector.check_url(scope, &connection).await.map_err(|report| report.message)?;
    without_vm(why)
}
