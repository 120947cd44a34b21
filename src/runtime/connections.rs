//! The table of open connections, which makes room for a new one instead of refusing it.
//!
//! Connections that have had a 2xx response and those that have not are two groups, each with its own limit. A full group
//! closes its least recently used member. So a flood of unfinished handshakes cannot close the API server's connection,
//! and many idle connections cannot close one that is still in its handshake.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::time::Instant;

use super::metrics;

pub(super) struct Connections {
    /// For each of the two groups.
    capacity: usize,
    next_id: AtomicU64,
    groups: Mutex<Groups>,
}

#[derive(Default)]
struct Groups {
    new: BTreeMap<u64, Arc<OpenConnection>>,
    proven: BTreeMap<u64, Arc<OpenConnection>>,
}

pub(super) struct OpenConnection {
    id: u64,
    proven: AtomicBool,
    last_used: Mutex<Instant>,
    displaced: Notify,
    /// Bytes that its requests may hold without drawing on the server's shared budget.
    pub allowance: Arc<Semaphore>,
}

impl Connections {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, next_id: AtomicU64::new(0), groups: Mutex::default() }
    }

    pub fn open(&self, allowance: usize) -> Arc<OpenConnection> {
        let connection = Arc::new(OpenConnection {
            id: self.next_id.fetch_add(1, Relaxed),
            proven: AtomicBool::new(false),
            last_used: Mutex::new(Instant::now()),
            displaced: Notify::new(),
            allowance: Arc::new(Semaphore::new(allowance)),
        });
        self.insert(&mut self.groups.lock().new, connection.clone());
        connection
    }

    /// Moves the connection to the group of those that have had a 2xx response.
    pub fn prove(&self, connection: &OpenConnection) {
        if connection.proven.swap(true, Relaxed) {
            return;
        }
        let mut groups = self.groups.lock();
        if let Some(connection) = groups.new.remove(&connection.id) {
            self.insert(&mut groups.proven, connection);
        }
    }

    pub fn close(&self, connection: &OpenConnection) {
        let mut groups = self.groups.lock();
        groups.new.remove(&connection.id);
        groups.proven.remove(&connection.id);
    }

    fn insert(&self, group: &mut BTreeMap<u64, Arc<OpenConnection>>, connection: Arc<OpenConnection>) {
        if group.len() >= self.capacity
            && let Some(stalest) = group.values().min_by_key(|other| *other.last_used.lock()).cloned()
        {
            group.remove(&stalest.id);
            stalest.displaced.notify_one();
            metrics::refusal("displaced");
        }
        group.insert(connection.id, connection);
    }
}

impl OpenConnection {
    /// Notes that a request has begun.
    pub fn touch(&self) {
        *self.last_used.lock() = Instant::now();
    }

    /// Ends when the connection has been displaced by another, or no request has begun on it for `idle`.
    pub async fn expired(&self, idle: Duration) {
        loop {
            let deadline = *self.last_used.lock() + idle;
            if deadline <= Instant::now() || tokio::time::timeout_at(deadline, self.displaced.notified()).await.is_ok()
            {
                return;
            }
        }
    }
}
