//! How long `proxgate plan` takes from process start to exit, for 1,000 machines on 100 nodes.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use lab::Proxmox;
use lab::proxmox::{Node, SECRET, TOKEN};
use serde_json::Value;

use crate::BINARY;
use crate::samples::Samples;

const CLUSTER: &str = include_str!("../../tests/e2e/check/cluster.yaml");
const NODES: usize = 100;
const MACHINES: usize = 1_000;

pub fn run() {
    let folder = tempfile::tempdir().expect("a temporary folder");
    fs::write(folder.path().join("inventory.json"), inventory()).expect("a writable folder");
    for clusters in [1, 10, 100] {
        let text: Vec<_> = (0..clusters).map(|number| cluster(number, MACHINES / clusters)).collect();
        fs::write(folder.path().join("clusters.yaml"), text.join("---\n")).expect("a writable folder");
        let times = Samples((0..5).map(|_| time(folder.path())).collect());
        println!("{MACHINES} machines of {clusters:>3} clusters on {NODES} nodes: median {:.1?}", times.median());
    }
}

fn inventory() -> Vec<u8> {
    let pve = Proxmox::start("plan");
    pve.state().nodes.extend((4..=NODES).map(|n| (format!("pve{n}"), Node::new(&format!("192.0.2.{}", 100 + n)))));
    let mut command = Command::new(BINARY);
    command.args(["inventory", "--output", "json"]).env("PROXMOX_INSECURE", "true");
    command.env("PROXMOX_URL", &pve.url).env("PROXMOX_TOKEN", TOKEN).env("PROXMOX_SECRET", SECRET);
    let output = command.output().expect("proxgate runs");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// Three control plane machines and the rest workers, on any node.
fn cluster(number: usize, machines: usize) -> String {
    let nodes: Vec<_> = (1..=NODES).map(|n| format!("pve{n}")).collect();
    CLUSTER
        .replace("SUBNET.20-SUBNET.60", &format!("SUBNET.20-10.{number}.7.250"))
        .replace("prefix: 24", "prefix: 16")
        .replace("SUBNET", &format!("10.{number}.0"))
        .replace("pve1, pve2, pve3", &nodes.join(", "))
        .replace("replicas: 3\n  selector", &format!("replicas: {}\n  selector", machines - 3))
        .replace("NAME", &format!("team-{number}"))
}

fn time(folder: &Path) -> Duration {
    let arguments = ["plan", "--inventory", "inventory.json", "--output", "json", "clusters.yaml"];
    let start = Instant::now();
    let output = Command::new(BINARY).args(arguments).current_dir(folder).output().expect("proxgate runs");
    let took = start.elapsed();
    let plan: Value = serde_json::from_slice(&output.stdout).expect("a plan");
    let placed = lab::items(&plan["machines"]).iter().filter(|it| it["node"].is_string()).count();
    assert!(output.status.success() && placed == MACHINES, "{placed} placed: {:.2000}", plan["findings"].to_string());
    took
}
