//! Deleting one Machine, so that Cluster API replaces it.

use std::sync::Arc;

use anyhow::Result;

use crate::api::foreign::Machine;
use crate::api::{Key, Kind, MachineGroup, Reason, json, names};
use crate::maintenance;
use crate::reconcile::Context;
use crate::sources::KubeError;

/// More than any control plane has.
const MAX_MEMBERS: usize = 100;

pub struct Replacement {
    /// The ProxmoxMachine.
    pub key: Key,
    pub machine: Arc<Machine>,
    pub group: MachineGroup,
}

pub enum Deletion {
    Begun,
    /// The control plane has changed since the plan was made.
    Outdated,
    Refused(String),
}

impl Replacement {
    /// After an error the Machine may have been deleted.
    pub async fn begin(&self, context: &Context, maintenance: &str) -> Result<Deletion> {
        let meta = &self.machine.metadata;
        if meta.label(names::CONTROL_PLANE).is_some() && !self.can_be_spared(context).await? {
            return Ok(Deletion::Outdated);
        }
        match context.kube.delete(Kind::Machine, &meta.key(), &meta.uid).await {
            Err(KubeError::Refused { code: 400..500, message }) => return Ok(Deletion::Refused(message)),
            outcome => outcome?,
        }
        let message = format!("Deleted for the ProxmoxMaintenance {maintenance}, to be replaced elsewhere.");
        context.event(Kind::Machine, meta, false, Reason::Replacing, &message).await;
        Ok(Deletion::Begun)
    }

    /// A watch that is reconnecting can be many seconds behind, and etcd's quorum must not rest on that.
    async fn can_be_spared(&self, context: &Context) -> Result<bool> {
        let labels = format!("{}={},{}", names::CLUSTER_NAME, self.group.cluster, names::CONTROL_PLANE);
        let listed = context.kube.list(Kind::Machine, &self.group.namespace, &labels, MAX_MEMBERS).await?;
        let listed = listed.iter().map(json::decode).collect::<Result<_, _>>()?;
        Ok(maintenance::can_spare(&self.group, &self.machine, listed))
    }
}
