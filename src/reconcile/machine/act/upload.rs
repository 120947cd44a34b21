//! Uploading the bootstrap ISO.
//!
//! Proxmox copies the file in a task, which goes on whatever becomes of us. While one may be running, the VM is neither
//! started nor deleted, or the ISO would appear after it was removed.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::iso::create_snippet_storage;
use crate::api::{BOOTSTRAP_DATA_REMOVED, Kind, Reason, given};
use crate::bootstrap::{self, Address, Data};
use crate::proxmox::{Error, OwnedVm, TaskState};
use crate::reconcile::Context;
use crate::reconcile::machine::connection::Connection;
use crate::reconcile::machine::decide::cloud_init::BOOT_PAUSE;
use crate::reconcile::machine::decide::{dhcp, hardware};
use crate::reconcile::machine::outcome::{NotReady, StepError};
use crate::reconcile::machine::scope::MachineScope;
use crate::reconcile::machine::state::{IsoInputs, PassCache, PassState, Uploads};
use crate::reconcile::machine::vm::FIRST_POLL;
use crate::text::shell_word;

const WAIT_IN_PASS: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_secs(1);

pub async fn bootstrap_data(
    context: &Context,
    scope: &MachineScope,
    known: &mut PassCache,
) -> Result<Arc<Data>, NotReady> {
    if let Some(data) = &known.bootstrap_data {
        return Ok(data.clone());
    }
    let key = scope.bootstrap_secret()?;
    let Some(secret) = context.kube.get(Kind::Secret, &key).await? else {
        let message = format!("The bootstrap Secret {} does not exist yet.", key.name);
        return Err(NotReady::working(Reason::WaitingForBootstrapData, message).pausing(BOOT_PAUSE));
    };
    let read = |name: &str| BASE64_STANDARD.decode(secret["data"][name].as_str()?).ok();
    let format = read("format").map(|format| String::from_utf8_lossy(&format).into_owned());
    let data = Data::new(read("value").unwrap_or_default(), format.as_deref());
    let data = data.map_err(|error| NotReady::failed(Reason::BootstrapDataInvalid, error.to_string()))?;
    Ok(known.bootstrap_data.insert(Arc::new(data)).clone())
}

/// Succeeds once the storage has the ISO for these addresses.
pub async fn upload(
    context: &Context,
    state: &mut PassState<'_>,
    connection: &Connection,
    vm: &OwnedVm,
    addresses: &[Address],
) -> Result<(), StepError> {
    let PassState { scope, retry, status, known, .. } = state;
    let (machine, target, cluster) = (&scope.machine, scope.target(), scope.infrastructure()?);
    let (mark, placement) = scope.marked();
    let inputs = IsoInputs {
        generation: machine.metadata.generation,
        node: vm.node.clone(),
        macs: hardware::macs(&vm.config, &target.spec),
        addresses: addresses.to_vec(),
        dhcp: dhcp::wanted(scope),
    };
    await_uploads(scope, connection, &mut retry.uploads).await?;
    if retry.uploads.inputs.as_ref() == Some(&inputs) {
        return Ok(());
    }
    let data = bootstrap_data(context, scope, known).await?;
    let guest = bootstrap::InstanceData {
        hostname: &machine.metadata.name,
        uuid: &vm.config.uuid().unwrap_or_default(),
        provider_id: given(&machine.spec.provider_id).unwrap_or_default(),
        kubernetes_version: scope.owner.as_ref().and_then(|owner| given(&owner.spec.version)),
        region: given(&placement.region),
        zone: scope.zone_name(),
        proxmox_node: &vm.node,
        spec: &target.spec,
        dns_servers: scope
            .zone()
            .map(|zone| &zone.dns_servers)
            .filter(|it| !it.is_empty())
            .unwrap_or(&cluster.spec.dns_servers),
        macs: &inputs.macs,
        addresses,
        dhcp: &inputs.dhcp,
        control_plane: scope.endpoints().next(),
    };
    let image = bootstrap::iso(&guest, &data)
        .map_err(|error| NotReady::failed(Reason::BootstrapDataInvalid, error.to_string()))?;
    create_snippet_storage(context, &target.spec, connection).await?;
    status.conditions.0.retain(|it| it.kind != BOOTSTRAP_DATA_REMOVED || !it.holds());

    let (client, storage) = (connection.client(), given(&placement.iso_storage).unwrap_or_default());
    let node = receiving_node(connection, storage, &vm.node).await?;
    retry.uploads = Uploads::default();
    match client.upload_iso(&node, storage, &mark.iso_name(), &image).await {
        Ok(task) => retry.uploads = Uploads { tasks: Some(vec![task]), inputs: Some(inputs) },
        Err(error @ Error::OutcomeUnknown(_)) if !client.confirmed_endpoint_nodes().await.contains(&node) => {
            return Err(dropped(&error, &node, storage).into());
        }
        Err(error) => return Err(error.into()),
    }
    await_uploads(scope, connection, &mut retry.uploads).await
}

/// Succeeds once no upload for this machine is running.
pub async fn await_uploads(
    scope: &MachineScope,
    connection: &Connection,
    uploads: &mut Uploads,
) -> Result<(), StepError> {
    // The first comes after the provider ID, and the last has ended before the VM starts.
    if !scope.machine.spec.has_provider_id() || scope.has_booted() {
        return Ok(());
    }
    let client = connection.client();
    let tasks = match &mut uploads.tasks {
        Some(tasks) => tasks,
        // A task does not name its file, so any of the user's may be this machine's.
        unknown => unknown.insert(client.running_uploads().await?),
    };
    while let Some(task) = tasks.last() {
        let state = match connection.inventory()?.is_online(&task.node) {
            true => client.wait_for_task(task, FIRST_POLL, WAIT_IN_PASS).await,
            false => Ok(TaskState::Failed(Error::NodeUnreachable)),
        };
        let failure = match state {
            Ok(TaskState::Running) => {
                let message = format!("Proxmox is still copying an ISO. See the task on {}.", task.node);
                return Err(NotReady::working(Reason::UploadingBootstrapData, message).pausing(PAUSE).into());
            }
            Ok(TaskState::Succeeded) => None,
            Ok(TaskState::Failed(error)) | Err(error @ (Error::DoesNotExist(_) | Error::Forbidden(_))) => Some(error),
            Err(error) => return Err(error.into()),
        };
        tasks.pop();
        if let Some(error) = failure
            && uploads.inputs.take().is_some()
            && !scope.is_deleting()
        {
            return Err(error.into());
        }
    }
    Ok(())
}

/// The VM's node, unless a node that we talk to directly has the same storage.
async fn receiving_node(connection: &Connection, storage: &str, own: &str) -> Result<String, Error> {
    let inventory = connection.inventory()?;
    let mut direct = if inventory.shares_on(storage, own) {
        connection.client().confirmed_endpoint_nodes().await
    } else {
        Vec::new()
    };
    direct.retain(|node| inventory.shares_on(storage, node));
    Ok(direct.into_iter().min_by_key(|node| node != own).unwrap_or_else(|| own.into()))
}

fn dropped(error: &Error, node: &str, storage: &str) -> NotReady {
    let storage = shell_word(storage);
    let message = format!(
        "Uploading the bootstrap ISO failed, and will be tried again: {error}. Proxmox drops an upload for another node \
         if that needs over 5 s to answer over SSH. Run `time pvesm status --storage {storage}` on {node} to see. Add \
         that node to the endpoints of a ProxmoxRegion, or let a shared storage take the ISOs of new machines."
    );
    NotReady::failed(Reason::BootstrapDataFailed, message)
}
