//! Uploading the bootstrap ISO.
//!
//! Proxmox copies the file in a task, which goes on whatever becomes of us. While one may be running, the VM is neither
//! started nor deleted, or the ISO would appear after it was removed.

use std::collections::BTreeMap;
use std::time::Duration;

use super::act::Halt;
use super::connection::Connection;
use super::hardware;
use super::owned::{FIRST_POLL, OwnedVm};
use super::pass::Pass;
use super::report::Report;
use super::scope::MachineScope;
use crate::api::{BOOTSTRAP_DATA_REMOVED, Reason, given};
use crate::bootstrap::{self, Address};
use crate::proxmox::{Error, TaskState, Upid};
use crate::rules::text::shell_word;

const WAIT_IN_PASS: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_secs(1);

/// What is known of a machine's uploads.
#[derive(Default)]
pub struct Uploads {
    /// The tasks that may still run. `None` if that is not known, as after a restart or a lost reply.
    tasks: Option<Vec<Upid>>,
    /// What the ISO of the last task was made from, until the VM has been told of it.
    inputs: Option<Inputs>,
}

#[derive(PartialEq)]
struct Inputs {
    generation: i64,
    node: String,
    macs: BTreeMap<String, String>,
    addresses: Vec<Address>,
}

impl Uploads {
    /// For a machine that has certainly had none, or whose ISO is to be uploaded afresh the next time.
    pub fn none() -> Uploads {
        Uploads { tasks: Some(Vec::new()), inputs: None }
    }
}

impl Pass<'_> {
    /// Succeeds once the storage has the ISO for these addresses.
    pub async fn upload(
        &mut self,
        scope: &MachineScope,
        connection: &Connection,
        vm: &OwnedVm,
        addresses: &[Address],
    ) -> Result<(), Halt> {
        let (machine, target, cluster) = (&scope.machine, scope.target(), scope.infrastructure()?);
        let (mark, placement) = scope.marked();
        let inputs = Inputs {
            generation: machine.metadata.generation,
            node: vm.node.clone(),
            macs: hardware::macs(&vm.config, &target.spec),
            addresses: addresses.to_vec(),
        };
        self.await_uploads(scope, connection).await?;
        if self.memory.uploads.inputs.as_ref() == Some(&inputs) {
            return Ok(());
        }
        let data = self.bootstrap_data(scope).await?;
        let guest = bootstrap::Guest {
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
        };
        let image = bootstrap::iso(&guest, &data)
            .map_err(|error| Report::failed(Reason::BootstrapDataInvalid, error.to_string()))?;
        self.create_snippet_storage(&target.spec, connection).await?;
        self.status.conditions.0.retain(|it| it.kind != BOOTSTRAP_DATA_REMOVED || !it.holds());

        let (client, storage) = (connection.cache.client(), given(&placement.iso_storage).unwrap_or_default());
        let node = receiving_node(connection, storage, &vm.node).await?;
        self.memory.uploads = Uploads::default();
        match client.upload_iso(&node, storage, &mark.iso_name(), &image).await {
            Ok(task) => self.memory.uploads = Uploads { tasks: Some(vec![task]), inputs: Some(inputs) },
            Err(error @ Error::OutcomeUnknown(_)) if !client.endpoint_nodes().await.contains(&node) => {
                return Err(dropped(&error, &node, storage).into());
            }
            Err(error) => return Err(error.into()),
        }
        self.await_uploads(scope, connection).await
    }

    /// Succeeds once no upload for this machine is running.
    pub async fn await_uploads(&mut self, scope: &MachineScope, connection: &Connection) -> Result<(), Halt> {
        // The first comes after the provider ID, and the last has ended before the VM starts.
        if !scope.machine.spec.has_provider_id() || scope.has_booted() {
            return Ok(());
        }
        let (client, uploads) = (connection.cache.client(), &mut self.memory.uploads);
        let tasks = match &mut uploads.tasks {
            Some(tasks) => tasks,
            // A task does not name its file, so any of the user's may be this machine's.
            unknown => unknown.insert(client.running_uploads().await?),
        };
        while let Some(task) = tasks.last() {
            let state = match connection.cache.latest()?.inventory.is_online(&task.node) {
                true => client.wait_for_task(task, FIRST_POLL, WAIT_IN_PASS).await,
                false => Ok(TaskState::Failed(Error::NodeUnreachable)),
            };
            let failure = match state {
                Ok(TaskState::Running) => {
                    let message = format!("Proxmox is still copying an ISO. See the task on {}.", task.node);
                    return Err(Report::working(Reason::UploadingBootstrapData, message).pausing(PAUSE).into());
                }
                Ok(TaskState::Succeeded) => None,
                Ok(TaskState::Failed(error)) | Err(error @ (Error::DoesNotExist(_) | Error::Forbidden(_))) => {
                    Some(error)
                }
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
}

/// The VM's node, unless a node that we talk to directly has the same storage.
async fn receiving_node(connection: &Connection, storage: &str, own: &str) -> Result<String, Error> {
    let inventory = connection.cache.latest()?.inventory;
    let mut direct =
        if inventory.shares_on(storage, own) { connection.cache.client().endpoint_nodes().await } else { Vec::new() };
    direct.retain(|node| inventory.shares_on(storage, node));
    Ok(direct.into_iter().min_by_key(|node| node != own).unwrap_or_else(|| own.into()))
}

fn dropped(error: &Error, node: &str, storage: &str) -> Report {
    let storage = shell_word(storage);
    let message = format!(
        "Uploading the bootstrap ISO failed, and will be tried again: {error}. Proxmox drops an upload for another node \
         if that needs over 5 s to answer over SSH. Run `time pvesm status --storage {storage}` on {node} to see. Add \
         that node to the endpoints of a ProxmoxRegion, or let a shared storage take the ISOs of new machines."
    );
    Report::failed(Reason::BootstrapDataFailed, message)
}
