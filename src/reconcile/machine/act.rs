//! Taking the step that was decided on.

use std::time::Instant;

use serde_json::json;
use tracing::info;

use super::cdrom;
use super::connection::Connection;
use super::decide::{ObservedVm, Power, Step};
use super::hardware::{ADDRESS_TAG, Changes};
use super::mark::{self, Mark};
use super::memory::Task;
use super::owned::{OwnedVm, SeenVm, finish};
use super::pass::Pass;
use super::report::Report;
use super::scope::MachineScope;
use super::upload::Uploads;
use crate::api::{BOOTSTRAP_DATA_REMOVED, Condition, Kind, Placement, ProviderIdFormat, Reason, names};
use crate::bootstrap::Address;
use crate::proxmox::{Client, Error, Migration};
use crate::scheduler;

/// Why a step ended the pass.
pub enum Halt {
    Proxmox(Error),
    Report(Report),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Halt {
        Halt::Proxmox(error)
    }
}

impl<T: Into<Report>> From<T> for Halt {
    fn from(report: T) -> Halt {
        Halt::Report(report.into())
    }
}

impl Pass<'_> {
    pub async fn act(
        &mut self,
        scope: &MachineScope,
        connection: Option<&Connection>,
        step: Step<'_>,
        addresses: &[Address],
    ) -> Result<(), Report> {
        let (reason, doing) = step.failure();
        let outcome = match (step, connection) {
            (Step::Stay(report), _) => return Err(report),
            (Step::Launch { vmid_is_free }, _) => Box::pin(self.launch(scope, vmid_is_free)).await,
            (Step::Release { spared }, _) => Box::pin(self.release(scope, connection, spared)).await,
            (step, Some(connection)) => Box::pin(self.act_on_vm(scope, connection, step, addresses)).await,
            (_, None) => unreachable!("a VM is seen only through a Proxmox"),
        };
        outcome.map_err(|halt| match halt {
            Halt::Proxmox(error) => Report::refused(reason, doing, &error),
            Halt::Report(report) => report,
        })
    }

    async fn act_on_vm(
        &mut self,
        scope: &MachineScope,
        connection: &Connection,
        step: Step<'_>,
        addresses: &[Address],
    ) -> Result<(), Halt> {
        let client = connection.cache.client();
        match step {
            Step::Adopt { vm, token } => self.adopt(scope, connection, vm, token).await?,
            Step::Rebind(vm) => self.rebind(scope, client, vm).await?,
            Step::Migrate { vm, to } => {
                let upid = vm.migrate(client, &Migration { target: to, ..Migration::default() }).await?;
                self.memory.task = Some(Task { upid, began: Instant::now(), after_failure: None });
            }
            Step::Record(vm) => {
                self.record(scope, vm).await?;
                self.observed = self.power.map(|power| ObservedVm::Ours(vm.clone(), power));
            }
            Step::ClaimAddresses => self.claim_addresses(scope).await?,
            Step::Resize { vm, disk, gib } => {
                finish(client, vm.resize(client, disk, gib).await?).await?;
                self.just_grown = true;
            }
            Step::Configure { vm, changes } => _ = self.configure(client, vm, changes).await?,
            Step::Load { vm, changes } => {
                self.upload(scope, connection, vm, addresses).await?;
                let outcome = self.configure(client, vm, changes).await;
                // Only a refused tag says nothing about the file, which may be what is wrong.
                if !matches!(outcome, Ok(false) | Err(Halt::Report(_))) {
                    self.memory.uploads = Uploads::none();
                }
                self.just_loaded = outcome?;
            }
            Step::Start(vm) | Step::Resume(vm) => {
                let task = if self.power.take() == Some(Power::Off) {
                    vm.start(client).await
                } else {
                    vm.resume(client).await
                };
                finish(client, Some(task?)).await?;
                (self.power, self.observed) = (Some(Power::On), Some(ObservedVm::Ours(vm.clone(), Power::On)));
            }
            Step::Stop(vm) => {
                self.power = None;
                finish(client, Some(vm.stop(client).await?)).await?;
            }
            Step::AwaitGuest(vm) => {
                self.await_guest(scope, client, vm).await?;
                info!(vmid = vm.id, node = vm.node, "provisioned");
                return Err(Report::ready().into());
            }
            Step::Unload { vm, unloading } => {
                let outcome = self.unload(scope, connection, vm, unloading).await;
                self.memory.unload_at = outcome.is_err().then(|| Instant::now() + self.memory.back_off());
                let condition = match outcome {
                    Ok(()) => Condition::new(BOOTSTRAP_DATA_REMOVED, true, Reason::Removed, ""),
                    Err(error) => {
                        Condition::new(BOOTSTRAP_DATA_REMOVED, false, Reason::RemovalFailed, error.to_string())
                    }
                };
                self.status.conditions.set(condition, scope.machine.metadata.generation);
                self.observed = self.power.map(|power| ObservedVm::Ours(vm.clone(), power));
            }
            Step::Destroy { vm, unloading } => self.destroy(scope, connection, vm, unloading).await?,
            Step::Launch { .. } | Step::Release { .. } | Step::Stay(_) => unreachable!("these need no VM"),
        }
        Ok(())
    }

    /// Tells whether the changes were made. If not, the next turn leaves out the address tag, which is only a convenience.
    async fn configure(&mut self, client: &Client, vm: &OwnedVm, changes: Changes) -> Result<bool, Halt> {
        match vm.configure(client, changes).await {
            Ok(()) => Ok(true),
            Err(error) if error.refuses_tag(ADDRESS_TAG) && self.memory.may_tag_address => {
                self.memory.may_tag_address = false;
                let message = "The datacenter's user-tag-access allows no new tag, so none shows the VM's address.";
                let meta = &self.scope.machine.metadata;
                self.context.event(Kind::ProxmoxMachine, meta, false, Reason::AddressTagRefused, message).await;
                Ok(false)
            }
            Err(error) if error.refuses_tag("") => {
                let message = format!(
                    "The datacenter's user-tag-access refuses a tag: {error}. Add it to user-allow-list there, or take \
                     it out of spec.tags."
                );
                Err(Report::failed(Reason::ConfigurationFailed, message).into())
            }
            Err(error) => Err(error.into()),
        }
    }

    /// The mark goes first: until the placement follows, the VM still counts as restored, and this is done again.
    async fn rebind(&mut self, scope: &MachineScope, client: &Client, vm: &SeenVm) -> Result<(), Halt> {
        let (old, _) = scope.marked();
        vm.put_mark(client, &Mark { vmid: vm.id, ..old }).await?;
        self.write(json!({"spec": {"placement": {"vmID": vm.id, "uuid": vm.config.uuid()}}})).await?;
        let message = format!("VM {}, which was restored from a backup, is the machine's now.", vm.id);
        self.context.event(Kind::ProxmoxMachine, &scope.machine.metadata, false, Reason::Adopted, &message).await;
        self.memory.node = Some(vm.node.clone());
        Ok(())
    }

    /// The placement goes first: a mark whose token is recorded nowhere would lock everybody out.
    async fn adopt(
        &mut self,
        scope: &MachineScope,
        connection: &Connection,
        vm: &SeenVm,
        token: Option<&str>,
    ) -> Result<(), Halt> {
        let Some(mark) = Mark::of(&scope.machine) else {
            let mark = Mark {
                machine: scope.key(),
                vmid: vm.id,
                token: token.map_or_else(mark::new_token, Into::into),
                uuid: None,
            };
            let loaded = cdrom::loaded(&vm.config, &mark).into_iter().next().map(|(_, storage, _)| storage);
            let inventory = connection.cache.latest()?.inventory;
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
            return Ok(self.write(patch).await?);
        };
        vm.put_mark(connection.cache.client(), &mark).await?;
        let message = format!("Put the ownership mark on VM {}.", vm.id);
        self.context.event(Kind::ProxmoxMachine, &scope.machine.metadata, false, Reason::Adopted, &message).await;
        Ok(())
    }

    async fn record(&mut self, scope: &MachineScope, vm: &OwnedVm) -> Result<(), Halt> {
        let uuid = vm
            .config
            .uuid()
            .ok_or_else(|| Report::failed(Reason::ConfigurationFailed, "The VM has no SMBIOS uuid."))?;
        let region = scope.machine.spec.placed_region();
        let id = match (scope.infrastructure()?.spec.provider_id_format, region) {
            (ProviderIdFormat::Region, Some(region)) => format!("proxmox://{region}/{}", vm.id),
            _ => format!("proxmox://{uuid}"),
        };
        let spec = json!({"virtualMachineID": vm.id, "providerID": id, "placement": {"uuid": uuid}});
        self.write(json!({"metadata": {"labels": zone_label(scope)}, "spec": spec})).await?;
        self.memory.uploads = Uploads::none();
        self.memory.progressed();
        Ok(())
    }
}

fn zone_label(scope: &MachineScope) -> serde_json::Value {
    json!({names::ZONE_LABEL: scope.zone_name().unwrap_or(names::DEFAULT_ZONE)})
}
