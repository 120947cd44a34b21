//! Which node each of a client's URLs leads to. That matters for uploads alone, which no node forwards.

use std::time::{Duration, Instant};

use futures::future::join_all;

use super::{CONNECT_TIMEOUT, Client};
use crate::proxmox::call::Call;
use crate::proxmox::wire::{Envelope, Row};

/// For how long the answers are kept when all URLs gave one, and when some did not.
const KEPT_COMPLETE: Duration = Duration::from_secs(3600);
const KEPT_PARTIAL: Duration = Duration::from_secs(60);

impl Client {
    /// The nodes that the URLs lead to. It lacks those that do not answer, and all without `Sys.Audit` on `/`.
    pub async fn confirmed_endpoint_nodes(&self) -> Vec<String> {
        self.nodes_by_url().await.into_iter().flatten().collect()
    }

    /// The index of the URL that leads to `node`, if there is a choice.
    pub(in crate::proxmox) async fn url_on(&self, node: &str) -> Option<usize> {
        if self.shared.access.urls.len() == 1 {
            return None;
        }
        self.nodes_by_url().await.iter().position(|known| known.as_deref() == Some(node))
    }

    async fn nodes_by_url(&self) -> Vec<Option<String>> {
        let mut known = self.shared.endpoints.lock().await;
        if known.good_until.is_none_or(|until| until <= Instant::now()) {
            known.nodes = join_all((0..self.shared.access.urls.len()).map(|index| self.node_at(index))).await;
            let kept = if known.nodes.contains(&None) { KEPT_PARTIAL } else { KEPT_COMPLETE };
            known.good_until = Some(Instant::now() + kept);
        }
        known.nodes.clone()
    }

    async fn node_at(&self, index: usize) -> Option<String> {
        let call = Call::cluster_status();
        let attempt = self.attempt(index, &call, call.path.as_deref()?);
        let body = tokio::time::timeout(CONNECT_TIMEOUT, attempt).await.ok()?.ok()?;
        let rows = serde_json::from_slice::<Envelope<Vec<Row>>>(&body).ok()?.data;
        rows.iter().find(|row| row["local"].flag())?["name"].some_text()
    }
}
