//! The reconciler of ProxmoxMachineTemplates: their audit, and the capacity from which the autoscaler scales from zero.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::BoxFuture;

use crate::api::{AnyObject, Key, Kind, ProxmoxMachineTemplate, VALIDATED};
use crate::facts::inventory::Lookup;
use crate::facts::{Facts, InventoryState, Remote, Store};
use crate::reconcile::{Context, Next, Reconciler, audit};
use crate::scheduler::{self, Size, Target};
use crate::sources::Trigger;

const KIND: Kind = Kind::ProxmoxMachineTemplate;

pub struct TemplateReconciler {
    context: Arc<Context>,
}

impl TemplateReconciler {
    pub fn new(context: Arc<Context>) -> TemplateReconciler {
        TemplateReconciler { context }
    }

    async fn pass(&self, key: &Key, object: Option<AnyObject>) -> anyhow::Result<Next> {
        let context = &self.context;
        let Some(ref object @ AnyObject::ProxmoxMachineTemplate(ref template)) =
            object.filter(|it| !it.meta().is_deleting())
        else {
            context.forget_audit(KIND, key);
            return Ok(Next::OnChange);
        };
        // It also fetches the inventories that the capacity needs.
        let verdict = context.audit(object, template.status.conditions.get(VALIDATED)).await;
        let mut status = template.status.clone();
        status.conditions.set(verdict.condition(), template.metadata.generation);
        status.capacity.extend(self.capacity(template));
        context.write_status(KIND, &template.metadata, &template.status, &status).await?;
        Ok(Next::OnChange)
    }

    /// What is not known now is left out, and so stays as it was. Zones may differ, and the smallest counts.
    fn capacity(&self, template: &ProxmoxMachineTemplate) -> BTreeMap<String, String> {
        let (context, meta, spec) = (&self.context, &template.metadata, &template.spec.template.spec);
        let (store, remote): (_, &dyn Remote) = (context.kube.store.read(), &*context.proxmoxes);
        let size_in = |target: &Target| {
            context.permit(&target.source, &meta.namespace).ok().filter(|()| target.certain)?;
            let InventoryState::Seen(inventory) = remote.inventory_state(&target.source) else { return None };
            let on_doubt = &|path: &str| remote.doubt(&target.source, path);
            let Lookup::Present(templates) = scheduler::matching_templates(&inventory, &target.spec, on_doubt) else {
                return None;
            };
            Some(Size::of(&target.spec, Some(templates.first()?.hardware.as_deref()?)))
        };
        let targets = scheduler::targets(KIND, meta, spec, Facts { store: &store, remote });
        let mut sizes: Vec<_> = targets.iter().filter_map(size_in).collect();
        if sizes.is_empty() {
            // Without the template, its sockets are a guess, which must not replace what was known.
            let is_guess = spec.num_sockets.is_none() && template.status.capacity.contains_key("cpu");
            let size = Size::of(spec, None);
            sizes.push(Size { cpus: if is_guess { 0 } else { size.cpus }, ..size });
        }
        let least = |figure: fn(&Size) -> u64| sizes.iter().map(figure).min().filter(|&figure| figure > 0);
        let cpu = least(|size| size.cpus).map(|cpus| ("cpu".into(), cpus.to_string()));
        cpu.into_iter().chain(least(|size| size.memory_mib).map(|mib| ("memory".into(), format!("{mib}Mi")))).collect()
    }
}

impl Reconciler for TemplateReconciler {
    fn kind(&self) -> Kind {
        KIND
    }

    fn woken_by(&self, trigger: &Trigger, store: &Store) -> Vec<Key> {
        audit::woken_by(KIND, trigger, store)
    }

    fn reconcile<'a>(&'a self, key: &'a Key, object: Option<AnyObject>) -> BoxFuture<'a, anyhow::Result<Next>> {
        Box::pin(self.pass(key, object))
    }
}
