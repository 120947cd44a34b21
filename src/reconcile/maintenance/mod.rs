//! The ProxmoxMaintenance reconciler: starts those steps of the plan that need not wait, and reports on the rest.

mod memory;
mod migration;
mod report;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::task::JoinSet;

use self::memory::{Memory, NOTE_TIME};
use self::migration::Outcome;
use self::report::DRAINED;
use super::{Context, Next, Reconciler};
use crate::api::foreign::Machine;
use crate::api::{AnyObject, Key, Kind, ProxmoxMaintenance, Strategy};
use crate::facts::inventory::Inventory;
use crate::facts::{Estate, Facts, Source};
use crate::maintenance::{self, Move, Plan, Progress, Resident, Step};
use crate::sources::News;

const KIND: Kind = Kind::ProxmoxMaintenance;
/// Every machine's change wakes every maintenance, and a plan looks at all machines. So a pass ends with a rest of
/// at least this, and planning takes at most a tenth of the time.
const SPACING: Duration = Duration::from_millis(100);
/// How old a picture of Proxmox a plan may rest on.
const FRESH: Duration = Duration::from_secs(2);

pub struct MaintenanceReconciler {
    context: Arc<Context>,
    memory: Arc<Mutex<Memory>>,
    migrations: Mutex<JoinSet<()>>,
}

impl Reconciler for MaintenanceReconciler {
    fn kind(&self) -> Kind {
        KIND
    }

    fn woken_by(&self, news: &News, estate: &Estate) -> Vec<Key> {
        match news {
            News::Object(change) if matches!(change.kind, Kind::IPAddress | Kind::IPAddressClaim) => Vec::new(),
            _ => estate.keys(KIND).cloned().collect(),
        }
    }

    fn reconcile<'a>(&'a self, _: &'a Key, object: Option<AnyObject>) -> BoxFuture<'a, Result<Next>> {
        Box::pin(async move {
            let Some(AnyObject::ProxmoxMaintenance(object)) = object.filter(|it| !it.meta().is_deleting()) else {
                return Ok(Next::OnChange);
            };
            self.pass(&object).await
        })
    }
}

impl MaintenanceReconciler {
    pub fn new(context: Arc<Context>) -> MaintenanceReconciler {
        MaintenanceReconciler { context, memory: Arc::default(), migrations: Mutex::default() }
    }

    async fn pass(&self, object: &Arc<ProxmoxMaintenance>) -> Result<Next> {
        let (context, meta, spec) = (&self.context, &object.metadata, &object.spec);
        let judged = object.status.conditions.get(DRAINED).filter(|it| it.observed_generation == Some(meta.generation));
        let was_drained = judged.is_some_and(|it| it.holds());
        let inventory = self.inventory(&spec.region, !was_drained && spec.strategy == Strategy::Migrate).await;
        let began = Instant::now();
        let Some((plan, progress)) = self.take_turns(object) else { return Ok(Next::OnChange) };
        let rest = SPACING.max(began.elapsed() * 10);

        let drained =
            report::drained(spec, inventory.as_deref().map_err(String::as_str), &plan, &progress, was_drained);
        let mut status = object.status.clone();
        status.conditions.set(drained.clone(), meta.generation);
        status.remaining = i32::try_from(plan.moves.len()).ok();
        status.replacing = plan.replacing;
        let is_migrating =
            spec.strategy == Strategy::Migrate && plan.moves.iter().any(|it| matches!(it.step, Step::Underway));

        let mut doomed = Vec::new();
        for Move { resident, step, .. } in plan.moves.into_iter().filter(|it| it.wait.is_none()) {
            match step {
                Step::Migrate(targets) => self.start_migration(object.clone(), resident, targets),
                Step::Replace(machine, group) => {
                    status.replacing.extend((!status.replacing.contains(&group)).then_some(group));
                    doomed.push(machine);
                }
                Step::Underway if spec.strategy == Strategy::Abandon => {
                    context.wake(Kind::ProxmoxMachine, &resident.record.key)
                }
                _ => {}
            }
        }
        // First, so that a restart finds out whose replacements to wait for.
        context.write_status(KIND, meta, &object.status, &status).await?;
        for machine in doomed {
            self.delete(object, &machine).await?;
        }
        context.announce(KIND, meta, &object.status.conditions, &drained, report::is_trouble(&drained)).await;
        tokio::time::sleep(rest).await;
        Ok(match drained.holds() {
            true => Next::OnChange,
            // One that was begun before a restart ends without a word to us.
            false if is_migrating => Next::After(FRESH),
            false => Next::After(NOTE_TIME),
        })
    }

    async fn inventory(&self, region: &str, must_be_fresh: bool) -> Result<Arc<Inventory>, String> {
        let site =
            self.context.proxmoxes.site(&Source::Region(region.to_owned())).await.map_err(|why| why.to_string())?;
        let snapshot = match site.latest() {
            Ok(old) if must_be_fresh && old.read_at.elapsed() > FRESH => site.refresh_light().await,
            latest => latest,
        };
        snapshot.map(|snapshot| snapshot.inventory).map_err(|error| error.to_string())
    }

    /// Plans, and notes the steps that start now, in one go. None if the object has changed while Proxmox was read.
    fn take_turns(&self, object: &ProxmoxMaintenance) -> Option<(Plan, Progress)> {
        let mut memory = self.memory.lock();
        let (progress, estate) = (memory.progress(), self.context.kube.estate.read());
        estate.get::<ProxmoxMaintenance>(&object.metadata.key()).filter(|now| now.metadata == object.metadata)?;
        let plan = maintenance::plan(object, Facts { estate: &estate, remote: &*self.context.proxmoxes }, &progress);
        for Move { resident, step, .. } in plan.moves.iter().filter(|it| it.wait.is_none()) {
            match step {
                Step::Migrate(targets) => {
                    drop(memory.migrating.insert(resident.record.key.clone(), targets[0].clone()))
                }
                Step::Replace(machine, _) => drop(memory.deleted.insert(machine.metadata.uid.clone(), Instant::now())),
                _ => {}
            }
        }
        Some((plan, progress))
    }

    async fn delete(&self, object: &ProxmoxMaintenance, machine: &Machine) -> Result<()> {
        let meta = &machine.metadata;
        self.context.kube.delete(Kind::Machine, &meta.key(), &meta.uid).await?;
        let message = format!("Deleted for the ProxmoxMaintenance {}, to be replaced elsewhere.", object.metadata.name);
        self.context.event(Kind::Machine, meta, false, "Replacing", &message).await;
        Ok(())
    }

    fn start_migration(&self, object: Arc<ProxmoxMaintenance>, resident: Resident, targets: Vec<String>) {
        let (context, memory) = (self.context.clone(), self.memory.clone());
        let mut migrations = self.migrations.lock();
        while migrations.try_join_next().is_some() {}
        migrations.spawn(async move {
            let outcome = migration::migrate(&context, &object.spec, &resident, &targets).await;
            let (key, mut memory) = (&resident.record.key, memory.lock());
            memory.migrating.remove(key);
            match outcome {
                Ok(Outcome::Left) => tracing::info!(machine = %key, node = resident.node, "its VM has left the node"),
                Ok(Outcome::Vanished(token)) => drop(memory.vanished.insert((key.clone(), token), Instant::now())),
                Err(error) => drop(memory.failed.insert(key.clone(), (Instant::now(), error.to_string()))),
            }
            context.wake(KIND, &object.metadata.key());
        });
    }
}
