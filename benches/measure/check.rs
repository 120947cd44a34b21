//! How long `proxgate check` takes from process start to exit, and its peak memory, which needs GNU time.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::BINARY;

const CLUSTER: &str = include_str!("../../tests/e2e/check/cluster.yaml");
const CLASS: &str = include_str!("../../manifests/class/class.yaml");
const CLASS_TEMPLATES: &str = include_str!("../../manifests/class/templates.yaml");

/// Gives the files of so many of its unit.
type Input = fn(usize) -> Vec<String>;

pub fn run() {
    println!("{:>26} {:>10} {:>11} {:>11} {:>11}", "", "input", "median", "slowest", "peak memory");
    let inputs: [(&str, Input, &[usize]); 3] = [
        ("clusters", clusters, &[1, 100, 1_000, 10_000]),
        ("clusters of a class", topologies, &[1, 100, 1_000]),
        ("deployments in one", deployments, &[100, 1_000]),
    ];
    for (unit, input, count) in
        inputs.into_iter().flat_map(|(unit, input, counts)| counts.iter().map(move |it| (unit, input, *it)))
    {
        let (folder, files) = (tempfile::tempdir().expect("a temporary folder"), input(count));
        for (number, text) in files.iter().enumerate() {
            fs::write(folder.path().join(format!("{number}.yaml")), text).expect("a writable folder");
        }
        let runs = if count > 100 { 3 } else { 21 };
        let mut times: Vec<_> = (0..runs).map(|_| time(folder.path(), files.len())).collect();
        times.sort();
        let memory = peak_kib(folder.path()).map_or("unknown".into(), |kib| format!("{} MiB", kib / 1024));
        let (size, median, slowest) = (files.concat().len() / 1024, times[runs / 2], times[runs - 1]);
        println!("{count:>6} {unit:19} {size:>6} KiB {median:>11.1?} {slowest:>11.1?} {memory:>11}");
    }
}

fn subnet(number: usize) -> String {
    format!("10.{}.{}", number / 256, number % 256)
}

/// A file for each cluster, with a subnet of its own on one Proxmox.
fn clusters(count: usize) -> Vec<String> {
    (0..count)
        .map(|number| CLUSTER.replace("NAME", &format!("team-{number}")).replace("SUBNET", &subnet(number)))
        .collect()
}

/// The same with the shipped class.
fn topologies(count: usize) -> Vec<String> {
    let topology = |number| {
        let subnet = subnet(number);
        format!(
            "apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {{name: team-{number}}}
spec:
  topology:
    classRef: {{name: proxgate-v1}}
    version: v1.34.3
    controlPlane: {{replicas: 3}}
    workers: {{machineDeployments: [{{class: worker, name: workers, replicas: 3}}]}}
    variables:
      - {{name: credentialsSecret, value: proxmox}}
      - {{name: sshAuthorizedKeys, value: [ssh-ed25519 AAAA]}}
      - {{name: controlPlaneEndpoint, value: {{host: {subnet}.10}}}}
      - {{name: ipv4Config, value: {{addresses: [{subnet}.20-{subnet}.60], prefix: 24, gateway: {subnet}.1}}}}
      - {{name: dnsServers, value: [{subnet}.2]}}
      - {{name: machine, value: {{sourceNode: pve1, templateID: 9000}}}}
"
        )
    };
    (0..count).map(topology).chain([CLASS, CLASS_TEMPLATES].map(String::from)).collect()
}

/// One cluster with more MachineDeployments, each with a machine template of its own.
fn deployments(count: usize) -> Vec<String> {
    let deployment = |number| {
        format!(
            "apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata: {{name: more-{number}, namespace: team-0}}
spec:
  clusterName: team-0
  replicas: 0
  template:
    spec:
      infrastructureRef: {{apiGroup: infrastructure.cluster.x-k8s.io, kind: ProxmoxMachineTemplate, name: more-{number}}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxMachineTemplate
metadata: {{name: more-{number}, namespace: team-0}}
spec: {{template: {{spec: {{sourceNode: pve1, templateID: 9000, network: {{networkDevices: [{{name: net0, bridge: vmbr0}}]}}}}}}}}
"
        )
    };
    (0..count).map(deployment).chain(clusters(1)).collect()
}

fn time(folder: &Path, files: usize) -> Duration {
    let start = Instant::now();
    let output = Command::new(BINARY).args(["check", "--strict"]).arg(folder).output().expect("proxgate runs");
    let took = start.elapsed();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains(&format!(" in {files} file")), "{report:.2000}");
    took
}

fn peak_kib(folder: &Path) -> Option<u64> {
    let output = Command::new("time").args(["-f", "%M", BINARY, "check"]).arg(folder).output().ok()?;
    String::from_utf8(output.stderr).ok()?.lines().last()?.parse().ok()
}
