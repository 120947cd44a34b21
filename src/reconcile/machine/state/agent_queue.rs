//! One guest agent call on a Proxmox node at a time.
//!
//! A call to an agent that does not answer holds one of the node's three API workers for 3 s, so a few booting guests
//! would stall every other call to that node.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// How long a guest that may keep the node waiting gives way to those whose agent answers.
const GIVES_WAY_FOR: Duration = Duration::from_secs(60);
/// It gives way for as long again as it has been silent, up to this.
const LONGEST_SILENCE: Duration = Duration::from_secs(600);

/// How a guest's agent has behaved.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum AgentState {
    #[default]
    NotAsked,
    Answers,
    SilentSince(Instant),
}

impl AgentState {
    pub fn after_silence(self) -> AgentState {
        if matches!(self, AgentState::SilentSince(_)) { self } else { AgentState::SilentSince(Instant::now()) }
    }

    /// The rank of a call that is wanted `now`; the earliest goes first. As it is a time, every call gets to the front.
    pub fn rank(self, now: Instant) -> Instant {
        match self {
            AgentState::Answers => now,
            AgentState::NotAsked => now + GIVES_WAY_FOR,
            AgentState::SilentSince(since) => now + GIVES_WAY_FOR + now.duration_since(since).min(LONGEST_SILENCE),
        }
    }
}

/// The URL of a Proxmox, and the name of a node.
type NodeKey = (Arc<str>, String);
/// A call's rank, and a number that tells equal ranks apart.
type QueuePosition = (Instant, u64);

#[derive(Default)]
pub struct AgentQueue {
    /// Only the nodes with a call under way or waiting.
    nodes: Mutex<HashMap<NodeKey, NodeCalls>>,
}

#[derive(Default)]
struct NodeCalls {
    calling: Option<QueuePosition>,
    waiting: BTreeMap<QueuePosition, Arc<Notify>>,
    arrivals: u64,
}

impl NodeCalls {
    fn admit_next(&mut self) {
        if self.calling.is_none()
            && let Some((position, admitted)) = self.waiting.pop_first()
        {
            self.calling = Some(position);
            admitted.notify_one();
        }
    }
}

/// The right to call an agent on a node, until it is dropped.
pub struct Permit<'a> {
    queue: &'a AgentQueue,
    node: NodeKey,
    position: QueuePosition,
}

impl AgentQueue {
    /// Dropping the future leaves the queue.
    pub async fn acquire(&self, proxmox: &Arc<str>, node: &str, rank: Instant) -> Permit<'_> {
        let (key, admitted) = ((proxmox.clone(), node.to_owned()), Arc::new(Notify::new()));
        let permit = {
            let mut nodes = self.nodes.lock();
            let node = nodes.entry(key.clone()).or_default();
            node.arrivals += 1;
            let position = (rank, node.arrivals);
            node.waiting.insert(position, admitted.clone());
            node.admit_next();
            Permit { queue: self, node: key, position }
        };
        admitted.notified().await;
        permit
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let mut nodes = self.queue.nodes.lock();
        let Some(node) = nodes.get_mut(&self.node) else { return };
        node.waiting.remove(&self.position);
        node.calling.take_if(|calling| *calling == self.position);
        node.admit_next();
        if node.calling.is_none() {
            nodes.remove(&self.node);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn calls_go_one_at_a_time_and_those_likely_to_be_answered_first() {
        let (queue, url, start) = (AgentQueue::default(), Arc::from("https://pve"), Instant::now());
        let now = start + LONGEST_SILENCE;
        let calls = [
            ("long silent", AgentState::SilentSince(start).rank(now)),
            ("booting", AgentState::SilentSince(now - Duration::from_secs(5)).rank(now)),
            ("new", AgentState::NotAsked.rank(now)),
            ("answering", AgentState::Answers.rank(now)),
            ("passed over for long", AgentState::NotAsked.rank(start)),
        ];
        let mut permit = queue.acquire(&url, "pve1", now).now_or_never();
        let mut waiting = Vec::from(calls.map(|(name, rank)| (name, queue.acquire(&url, "pve1", rank).boxed())));
        assert!(permit.is_some() && waiting.iter_mut().all(|(_, call)| call.now_or_never().is_none()));

        for next in ["passed over for long", "answering", "new", "booting", "long silent"] {
            drop(permit.take());
            let mut admitted = Vec::new();
            waiting.retain_mut(|(name, call)| call.now_or_never().map(|it| admitted.push((*name, it))).is_none());
            assert_eq!(admitted.iter().map(|(name, _)| *name).collect::<Vec<_>>(), [next]);
            permit = admitted.pop().map(|(_, permit)| permit);
        }
        drop(permit);
        assert!(queue.nodes.lock().is_empty());
    }

    #[test]
    fn other_nodes_do_not_wait_and_a_call_that_gave_up_blocks_nobody() {
        let (queue, now) = (AgentQueue::default(), Instant::now());
        let [east, west] = ["https://east", "https://west"].map(Arc::from);
        let is_free = |url, node| queue.acquire(url, node, now).now_or_never().is_some();
        let permit = queue.acquire(&east, "pve1", now).now_or_never();
        assert_eq!([is_free(&east, "pve1"), is_free(&east, "pve2"), is_free(&west, "pve1")], [false, true, true]);

        let mut admitted_too_late = queue.acquire(&east, "pve1", now).boxed();
        assert!((&mut admitted_too_late).now_or_never().is_none());
        drop((permit, admitted_too_late));
        assert!(is_free(&east, "pve1"));
    }
}
