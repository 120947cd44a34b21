//! TLS, leader election, probes, metrics and shutdown.

pub mod metrics;
