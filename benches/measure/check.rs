//! How long `proxgate check` takes from process start to exit, and its peak memory, which needs GNU time.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::BINARY;

const CLUSTER: &str = include_str!("../../tests/e2e/check/cluster.yaml");

pub fn run() {
    println!("{:>8} {:>9} {:>11} {:>11} {:>11}", "clusters", "input", "median", "slowest", "peak memory");
    for clusters in [1, 100, 1_000, 10_000] {
        let folder = tempfile::tempdir().expect("a temporary folder");
        let bytes: usize = (0..clusters).map(|number| write_cluster(folder.path(), number)).sum();
        let runs = if clusters > 100 { 3 } else { 21 };
        let mut times: Vec<_> = (0..runs).map(|_| time(folder.path(), clusters)).collect();
        times.sort();
        let memory = peak_kib(folder.path()).map_or("unknown".into(), |kib| format!("{} MiB", kib / 1024));
        let (input, median, slowest) = (bytes / 1024, times[runs / 2], times[runs - 1]);
        println!("{clusters:>8} {input:>5} KiB {median:>11.1?} {slowest:>11.1?} {memory:>11}");
    }
}

/// A file for each cluster, with a subnet of its own on one Proxmox. Returns its size.
fn write_cluster(folder: &Path, number: usize) -> usize {
    let subnet = format!("10.{}.{}", number / 256, number % 256);
    let text = CLUSTER.replace("NAME", &format!("team-{number}")).replace("SUBNET", &subnet);
    fs::write(folder.join(format!("{number}.yaml")), &text).expect("a writable folder");
    text.len()
}

fn time(folder: &Path, clusters: usize) -> Duration {
    let start = Instant::now();
    let output = Command::new(BINARY).args(["check", "--strict"]).arg(folder).output().expect("proxgate runs");
    let took = start.elapsed();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains(&format!("Checked {} ", 3 * clusters)), "{report:.2000}");
    took
}

fn peak_kib(folder: &Path) -> Option<u64> {
    let output = Command::new("time").args(["-f", "%M", BINARY, "check"]).arg(folder).output().ok()?;
    String::from_utf8(output.stderr).ok()?.lines().last()?.parse().ok()
}
