//! Clients that hold on to connections and memory, beside an API server that must still be answered.

use std::io::{BufRead, BufReader, Write};
use std::process::Command;

use base64::prelude::*;
use lab::{Site, named, wait_until};
use serde_json::Value;

use super::applies::Applies;
use super::{TlsStream, dial, handshake};
use crate::support;

const LIMIT: usize = 7 << 20;

fn registered_ca(site: &Site) -> Vec<u8> {
    let configuration = site.plane.kube.get(&named("ValidatingWebhookConfiguration", "", "proxgate"));
    BASE64_STANDARD.decode(configuration["webhooks"][0]["clientConfig"]["caBundle"].as_str().unwrap()).unwrap()
}

/// Begins a review of `declared` bytes, none of them JSON, and sends `sent` of them.
fn post(site: &Site, ca: &[u8], declared: usize, sent: usize) -> TlsStream {
    let mut stream = handshake(&site.gate, ca, "127.0.0.1").unwrap();
    let head = format!(
        "POST /validate HTTP/1.1\r\nhost: test\r\ncontent-type: application/json\r\ncontent-length: {declared}"
    );
    stream.write_all(format!("{head}\r\n\r\n{}", "x".repeat(sent)).as_bytes()).unwrap();
    stream
}

fn status(stream: TlsStream) -> u16 {
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line).unwrap();
    line.split(' ').nth(1).and_then(|code| code.parse().ok()).unwrap_or_else(|| panic!("no status in {line:?}"))
}

#[test]
fn slow_and_greedy_clients_do_not_starve_the_api_server() {
    rlimit::increase_nofile_limit(8192).unwrap();
    let site = support::exclusive_site(&[]);
    let (ca, workload) = (registered_ca(&site), site.workload());
    let applies = Applies::start(&workload);
    let refusals = |reason: &str| site.gate.metric("proxgate_server_refusals_total", &[reason]);
    assert_eq!(status(post(&site, &ca, LIMIT + 1, 0)), 413);

    let mut silent = Vec::new();
    wait_until("unfinished handshakes to fill their table", || {
        silent.extend((0..300).map(|_| dial(&site.gate).unwrap()));
        silent.drain(..silent.len().saturating_sub(1500));
        refusals("displaced") > 0.0
    });
    assert_eq!(status(post(&site, &ca, 1, 1)), 400, "a new connection is still answered");
    applies.assert_undisturbed();

    let mut stalled = Vec::new();
    wait_until("unfinished bodies to use up the shared memory", || {
        stalled.push(post(&site, &ca, LIMIT, LIMIT - 1));
        refusals("overloaded") > 0.0
    });
    applies.assert_undisturbed();

    drop((silent, stalled));
    wait_until("a large body to be read again", || status(post(&site, &ca, LIMIT, LIMIT)) == 400);
}

#[test]
fn a_restart_brings_a_new_ca_and_a_second_signal_ends_the_wait() {
    let site = support::exclusive_site(&["--log-format", "json"]);
    let old_ca = registered_ca(&site);
    // This returns once an apply in v1alpha1 is judged, which takes every webhook.
    site.gate.restart();
    assert!(handshake(&site.gate, &old_ca, "127.0.0.1").is_err());

    let _unfinished = post(&site, &registered_ca(&site), 2, 1);
    assert!(Command::new("sh").args(["-c", &format!("kill -TERM {}", site.gate.pid())]).status().unwrap().success());
    wait_until("it to be unready", || site.gate.probe("/readyz").0 == 503);
    let logged: Vec<Value> = site.gate.logs().lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    assert!(logged.iter().any(|line| line["message"] == "shutting down" && line["level"] == "INFO"));

    assert!(!site.gate.terminate().success());
    assert!(site.gate.logs().contains("second signal"));
}
