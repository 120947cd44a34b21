//! Recording which VM is a machine's, in its spec and in the VM's mark.

use serde_json::{Value, json};

use crate::api::{Kind, Placement, ProviderIdFormat, Reason, names};
use crate::proxmox::{Client, Mark, OwnedVm, UnverifiedVm, new_token};
use crate::reconcile::Context;
use crate::reconcile::machine::connection::Connection;
use crate::reconcile::machine::decide::cdrom;
use crate::reconcile::machine::outcome::{NotReady, StepError};
use crate::reconcile::machine::scope::MachineScope;
use crate::scheduler;
use crate::sources::KubeError;

/// Writes the spec and metadata of the machine as this turn saw it, with our finalizer.
pub async fn write(context: &Context, scope: &MachineScope, mut patch: Value) -> Result<(), KubeError> {
    let meta = &scope.machine.metadata;
    patch["metadata"]["resourceVersion"] = meta.resource_version.clone().into();
    if !meta.has_finalizer(names::MACHINE_FINALIZER) {
        patch["metadata"]["finalizers"] = meta.finalizers_with(names::MACHINE_FINALIZER, true).into();
    }
    context.kube.patch(Kind::ProxmoxMachine, &meta.key(), &patch).await.map(drop)
}

/// The mark goes first: until the placement follows, the VM still counts as restored, and this is done again.
pub async fn rebind(
    context: &Context,
    scope: &MachineScope,
    client: &Client,
    vm: &UnverifiedVm,
) -> Result<(), StepError> {
    let (old, _) = scope.marked();
    vm.put_mark(client, &Mark { vmid: vm.id, ..old }).await?;
    write(context, scope, json!({"spec": {"placement": {"vmID": vm.id, "uuid": vm.config.uuid()}}})).await?;
    let message = format!("VM {}, which was restored from a backup, is the machine's now.", vm.id);
    context.event(Kind::ProxmoxMachine, &scope.machine.metadata, false, Reason::Adopted, &message).await;
    Ok(())
}

/// The placement goes first: a mark whose token is recorded nowhere would lock everybody out.
pub async fn adopt(
    context: &Context,
    scope: &MachineScope,
    connection: &Connection,
    vm: &UnverifiedVm,
    token: Option<&str>,
) -> Result<(), StepError> {
    let Some(mark) = Mark::of(&scope.machine) else {
        let mark =
            Mark { machine: scope.key(), vmid: vm.id, token: token.map_or_else(new_token, Into::into), uuid: None };
        let loaded = cdrom::loaded(&vm.config, &mark).into_iter().next().map(|(_, storage, _)| storage);
        let inventory = connection.inventory()?;
        let placement = Placement {
            proxmox: connection.url().to_string(),
            region: None,
            zone: scope.zone_name().map(Into::into),
            token: mark.token,
            vmid: Some(vm.id.into()),
            node: Some(vm.node.clone()),
            iso_storage: loaded
                .or_else(|| scheduler::iso_storage(&inventory, &scope.machine.spec, &vm.node).map(Into::into)),
            uuid: vm.config.uuid(),
        };
        let patch = json!({"metadata": {"labels": zone_label(scope)}, "spec": {"placement": placement}});
        return Ok(write(context, scope, patch).await?);
    };
    vm.put_mark(connection.client(), &mark).await?;
    let message = format!("Put the ownership mark on VM {}.", vm.id);
    context.event(Kind::ProxmoxMachine, &scope.machine.metadata, false, Reason::Adopted, &message).await;
    Ok(())
}

pub async fn record(context: &Context, scope: &MachineScope, vm: &OwnedVm) -> Result<(), StepError> {
    let uuid =
        vm.config.uuid().ok_or_else(|| NotReady::failed(Reason::ConfigurationFailed, "The VM has no SMBIOS uuid."))?;
    let region = scope.machine.spec.placed_region();
    let id = match (scope.infrastructure()?.spec.provider_id_format, region) {
        (ProviderIdFormat::Region, Some(region)) => format!("proxmox://{region}/{}", vm.id),
        _ => format!("proxmox://{uuid}"),
    };
    let spec = json!({"virtualMachineID": vm.id, "providerID": id, "placement": {"uuid": uuid}});
    write(context, scope, json!({"metadata": {"labels": zone_label(scope)}, "spec": spec})).await?;
    Ok(())
}

fn zone_label(scope: &MachineScope) -> Value {
    json!({names::ZONE_LABEL: scope.zone_name().unwrap_or(names::DEFAULT_ZONE)})
}
