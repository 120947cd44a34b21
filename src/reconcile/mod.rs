//! The reconcilers, one folder per kind.
//!
//! Each pass observes, decides and acts on what Kubernetes and Proxmox show now. Every object has one writer of its
//! status, which is its reconciler; the audit's verdict goes out with the same write.

mod abandoned;
mod audit;
mod claim;
mod cluster;
mod context;
mod events;
mod machine;
mod machine_template;
mod maintenance;
mod pause;
mod queue;
mod region;
mod secret;
mod status;
mod storage;
mod unreadable;

use std::sync::Arc;

use futures::future::BoxFuture;
use tokio::task::JoinSet;
use tracing::info;

use self::context::Context;
pub use self::context::Settings;
pub use self::machine::{Connector, preflight};
use self::queue::Next;
use crate::api::{AnyObject, Key, Kind};
use crate::facts::Store;
use crate::rules::Mode;
use crate::sources::Proxmoxes;
use crate::sources::{self, Kube, Listener, Trigger, Validator};

trait Reconciler: Send + Sync {
    fn kind(&self) -> Kind;

    /// The objects to look at again because of this news. An object that changed itself is woken in any case.
    fn woken_by(&self, trigger: &Trigger, store: &Store) -> Vec<Key>;

    /// One pass. There is never more than one at a time for a key. `object` is none if it is gone, or not for this
    /// process to reconcile. An error is logged and retried with backoff.
    fn reconcile<'a>(&'a self, key: &'a Key, object: Option<AnyObject>) -> BoxFuture<'a, anyhow::Result<Next>>;
}

fn reconcilers(context: &Arc<Context>) -> Vec<Arc<dyn Reconciler>> {
    let auditor = |kind| Arc::new(audit::Auditor::new(context.clone(), kind)) as Arc<dyn Reconciler>;
    match context.policy().mode {
        Mode::Guard => Kind::SHARED.map(auditor).into(),
        Mode::Provider => vec![
            Arc::new(cluster::ClusterReconciler::new(context.clone())),
            auditor(Kind::ProxmoxClusterTemplate),
            Arc::new(machine::MachineReconciler::new(context.clone())),
            Arc::new(machine_template::TemplateReconciler::new(context.clone())),
            Arc::new(claim::ClaimReconciler::new(context.clone())),
            Arc::new(claim::AddressReconciler::new(context.clone())),
            Arc::new(region::RegionReconciler::new(context.clone())),
            Arc::new(storage::StorageReconciler::new(context.clone())),
            Arc::new(maintenance::MaintenanceReconciler::new(context.clone())),
            Arc::new(abandoned::AbandonedReconciler::new(context.clone())),
        ],
    }
}

/// Reconciles until the future is dropped, which stops every pass wherever it is.
pub async fn run(kube: Kube, proxmoxes: Arc<Proxmoxes>, validator: Arc<Validator>, settings: Settings) {
    // With half a picture, what is not yet listed would look absent.
    sources::synced(&kube).await;
    info!("reconciling");
    let context = Arc::new(Context::new(kube.in_own_lane(), proxmoxes, validator, settings));
    let reconcilers = reconcilers(&context);

    let listener: Arc<Listener> = Arc::new({
        let (context, reconcilers) = (context.clone(), reconcilers.clone());
        move |trigger| {
            let store = context.kube.store.read();
            for reconciler in &reconcilers {
                let kind = reconciler.kind();
                match trigger {
                    Trigger::Coverage => store.all_keys(kind).for_each(|key| context.wake(kind, key)),
                    Trigger::Object(change) if change.kind == kind => context.wake(kind, &change.key),
                    _ => {}
                }
                reconciler.woken_by(trigger, &store).iter().for_each(|key| context.wake(kind, key));
            }
        }
    });
    kube.store.listeners.listen(&listener);

    let workers = reconcilers.into_iter().map(|reconciler| queue::work(context.clone(), reconciler));
    workers.collect::<JoinSet<()>>().join_all().await;
}
