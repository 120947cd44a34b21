//! The reconciler that only audits.

use std::sync::Arc;

use futures::future::BoxFuture;

use super::woken_by;
use crate::api::{AnyObject, Key, Kind, VALIDATED};
use crate::facts::Store;
use crate::reconcile::{Context, Next, Reconciler};
use crate::rules::Mode;
use crate::sources::Trigger;

/// The reconciler of objects that are only audited: cluster templates, and in guard mode all.
pub struct Auditor {
    context: Arc<Context>,
    kind: Kind,
}

impl Auditor {
    pub fn new(context: Arc<Context>, kind: Kind) -> Auditor {
        Auditor { context, kind }
    }

    async fn pass(&self, key: &Key, object: Option<AnyObject>) -> anyhow::Result<Next> {
        let context = &self.context;
        match object.filter(|object| !object.meta().is_deleting()) {
            None => context.forget_audit(self.kind, key),
            Some(ref object @ AnyObject::ProxmoxClusterTemplate(ref template))
                if context.policy().mode == Mode::Provider =>
            {
                let verdict = context.audit(object, template.status.conditions.get(VALIDATED)).await;
                let mut status = template.status.clone();
                status.conditions.set(verdict.condition(), template.metadata.generation);
                context.write_status(self.kind, &template.metadata, &template.status, &status).await?;
            }
            Some(object) => drop(context.audit(&object, None).await),
        }
        Ok(Next::OnChange)
    }
}

impl Reconciler for Auditor {
    fn kind(&self) -> Kind {
        self.kind
    }

    fn woken_by(&self, trigger: &Trigger, store: &Store) -> Vec<Key> {
        woken_by(self.kind, trigger, store)
    }

    fn reconcile<'a>(&'a self, key: &'a Key, object: Option<AnyObject>) -> BoxFuture<'a, anyhow::Result<Next>> {
        Box::pin(self.pass(key, object))
    }
}
