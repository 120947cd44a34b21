//! What makes proxgate a well-behaved process: TLS, limits, probes, metrics, leader election and shutdown.
//!
//! Nothing here knows what is being served or reconciled.

mod capmox;
mod connections;
pub mod health;
mod http;
mod issue;
mod leader;
mod limits;
mod listen;
mod logs;
pub mod metrics;
mod register;
mod server;
mod tls;

pub use capmox::{capmox_lease, while_no_capmox};
pub use issue::{Issued, issue, with_previous};
pub use leader::while_leader;
pub use listen::ListenAddress;
pub use logs::{LogFormat, init_logs};
pub use register::{WebhookUrl, issue_for, register};
pub use server::Server;
pub use tls::Certificate;
