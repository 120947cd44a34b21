//! The workers of a node's API daemon. A slow call keeps its worker from all other calls.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::request::Answer;
use super::{Proxmox, agent};

const WORKERS_PER_NODE: usize = 3;
/// How long Proxmox waits for a guest agent to answer its ping.
const AGENT_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Workers {
    nodes: Mutex<HashMap<String, Arc<Node>>>,
    /// The most workers of one node that ever waited for guest agents at once.
    peak_held: AtomicUsize,
}

struct Node {
    workers: Semaphore,
    held: AtomicUsize,
}

impl Proxmox {
    /// The most workers of one node that silent guest agents have held at once.
    pub fn peak_silent_agent_calls(&self) -> usize {
        self.door.workers.peak_held.load(SeqCst)
    }
}

impl Workers {
    /// Runs a handler once a worker of the node is free.
    pub(super) async fn run(&self, node: &str, handler: impl FnOnce() -> Answer) -> Answer {
        let new = || Arc::new(Node { workers: Semaphore::new(WORKERS_PER_NODE), held: 0.into() });
        let node = self.nodes.lock().entry(node.into()).or_insert_with(new).clone();
        let _worker = node.workers.acquire().await.expect("the semaphore is never closed");
        let answer = handler();
        if answer.as_ref().is_err_and(|error| error.message == agent::SILENT) {
            self.peak_held.fetch_max(node.held.fetch_add(1, SeqCst) + 1, SeqCst);
            tokio::time::sleep(AGENT_TIMEOUT).await;
            node.held.fetch_sub(1, SeqCst);
        }
        answer
    }
}
