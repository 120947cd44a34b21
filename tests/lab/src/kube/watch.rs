//! Following one kind in all namespaces.

use std::sync::mpsc::Sender;
use std::time::Duration;

use serde_json::Value;

use super::Kube;
use super::paths::{api_version, collection};
use crate::background::Task;
use crate::json::text;

pub(crate) enum Change {
    /// A list of all there is, which replaces what was known of the kind.
    Listed(&'static str, Value),
    Written(Value),
    Deleted(Value),
}

impl Kube {
    /// Sends changes until the task is dropped. It outlasts a restart of the API server, and waits for a missing CRD.
    pub(crate) fn watch(&self, kind: &'static str, changes: Sender<Change>) -> Task {
        let kube = self.clone();
        Task::spawn(async move {
            loop {
                kube.list_and_follow(kind, &changes).await;
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        })
    }

    async fn list_and_follow(&self, kind: &'static str, changes: &Sender<Change>) -> Option<()> {
        let path = collection(api_version(kind), kind, "");
        let list: Value = self.prepare("GET", &path).send().await.ok()?.error_for_status().ok()?.json().await.ok()?;
        let watch = format!("{path}?watch=1&resourceVersion={}", text(&list["metadata"]["resourceVersion"]));
        changes.send(Change::Listed(kind, list)).ok()?;

        let mut stream = self.prepare("GET", &watch).send().await.ok()?.error_for_status().ok()?;
        let mut buffer = Vec::new();
        loop {
            buffer.extend_from_slice(&stream.chunk().await.ok()??);
            while let Some(end) = buffer.iter().position(|byte| *byte == b'\n') {
                let mut event: Value = serde_json::from_slice(&buffer[..end]).ok()?;
                buffer.drain(..=end);
                let object = event["object"].take();
                let change = match text(&event["type"]) {
                    "ADDED" | "MODIFIED" => Change::Written(object),
                    "DELETED" => Change::Deleted(object),
                    _ => return None,
                };
                changes.send(change).ok()?;
            }
        }
    }
}
