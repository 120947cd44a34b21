//! TLS, leader election, probes, metrics and shutdown.
