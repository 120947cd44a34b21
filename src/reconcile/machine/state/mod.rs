//! What is kept in memory: for one pass, for one machine, and for all. Losing it costs time and calls, never safety.

mod agent_queue;
mod clone_slots;
mod hidden_vmids;
mod pass;
mod retry;
mod shared;
mod uploads;

pub use self::agent_queue::AgentState;
pub use self::clone_slots::CloneResult;
pub use self::pass::{PassCache, PassState};
pub use self::retry::{CloneAttempt, GuestCheck, LeaseCheck, RetryState, RunningTask};
pub use self::shared::SharedState;
pub use self::uploads::{IsoInputs, Uploads};
