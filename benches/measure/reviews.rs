//! What a review costs, beside the floor, with one cluster stored and with a thousand.

use std::mem::ManuallyDrop;
use std::time::Duration;

use lab::{Site, Workload, merged};
use serde_json::{Value, json};

use crate::client::{Webhook, review_of};
use crate::samples::Samples;
use crate::{floor, usage};

const CLUSTERS: usize = 1000;
const MACHINES_EACH: usize = 10;
const CONNECTIONS: usize = 32;
/// The servers take many turns, since a shared machine's speed changes from one second to the next.
const ROUNDS: usize = 25;
const TURN: Duration = Duration::from_secs(1);

pub fn run() {
    let (floor, _child) = floor::start();
    let sites = [crate::site(), crate::site()];
    usage::wait_until_quiet(sites[0].gate.pid());
    let idle = usage::resident_mib(sites[0].gate.pid());

    // Dropping one would delete its objects one by one.
    let workloads = ManuallyDrop::new(sites.each_ref().map(Site::workload));
    workloads.iter().for_each(|w| drop(w.provision_cluster(json!({"allowedNodes": ["pve1", "pve2", "pve3"]}))));
    fill(&workloads[1]);
    usage::wait_until_quiet(sites[1].gate.pid());
    println!("resident, idle: {idle:.1} MiB (the floor: {:.1} MiB)", usage::resident_mib(floor.pid));
    let filled = usage::resident_mib(sites[1].gate.pid());
    println!("resident, with {CLUSTERS} clusters and {} machines: {filled:.1} MiB\n", CLUSTERS * MACHINES_EACH);

    let [small, large] = sites.each_ref().map(Webhook::of);
    println!("{:<8} {:<14} {:>10} {:>10} {:>9} {:>9}", "review", "server", "CPU each", "to floor", "median", "p99");
    for (name, request) in [("cluster", cluster_review as fn(_, _) -> _), ("machine", machine_review)] {
        let requests = [request(&workloads[0], &small), request(&workloads[1], &large)];
        let servers = [("floor", &floor, 0), ("no estate", &small, 0), ("large estate", &large, 1)];
        let mut results: [(Duration, Samples); 3] = Default::default();
        for _ in 0..ROUNDS {
            for ((_, server, request), (cpu, latencies)) in servers.iter().zip(&mut results) {
                let before = usage::cpu_time(server.pid);
                latencies.0.extend(server.load(&requests[*request], CONNECTIONS, TURN).0);
                *cpu += usage::cpu_time(server.pid) - before;
            }
        }
        let results = results.map(|(cpu, all)| [cpu / all.0.len() as u32, all.median(), all.percentile(99)]);
        for ((server, ..), [cpu, median, p99]) in servers.iter().zip(results) {
            let ratio = cpu.div_duration_f64(results[0][0]);
            println!("{name:<8} {server:<14} {cpu:>10.1?} {ratio:>10.2} {median:>9.2?} {p99:>9.2?}");
        }
    }
    println!("\nresident, with that estate after the load: {:.1} MiB", usage::resident_mib(large.pid));
}

/// A machine that gives every inventory rule something to look at.
pub fn machine_spec() -> Value {
    let disks = json!({"bootVolume": {"disk": "scsi0", "sizeGb": 50}});
    json!({"storage": "ceph", "pool": "k8s", "numSockets": 1, "numCores": 4, "memoryMiB": 8192, "disks": disks})
}

/// Gives the request, once a faulty twin has shown that the inventory is warm and in use.
pub fn machine_review(w: &Workload, webhook: &Webhook) -> Vec<u8> {
    let machine = w.kube.dry_run().create(&w.machine("new", machine_spec())).clean();
    assert_denies(webhook, &machine, json!({"storage": "chef"}), "storage-not-found");
    review_of(&machine)
}

fn cluster_review(w: &Workload, webhook: &Webhook) -> Vec<u8> {
    let cluster = w.kube.dry_run().create(&cluster(w, CLUSTERS)).clean();
    let pool = json!({"addresses": [w.range(30, 40)], "gateway": w.ip(1)});
    assert_denies(webhook, &cluster, json!({"ipv4Config": pool}), "pool-overlap");
    assert_denies(webhook, &cluster, json!({"allowedNodes": ["pve9"]}), "node-unknown");
    review_of(&cluster)
}

fn assert_denies(webhook: &Webhook, object: &Value, mistake: Value, rule: &str) {
    let answer = webhook.ask(&review_of(&merged(object, json!({"spec": mistake})))).body;
    assert!(answer.contains(r#""allowed":false"#) && answer.contains(rule), "{rule} should deny: {answer}");
}

/// One of many clusters on the workload's Proxmox, each with a subnet of its own.
pub fn cluster(w: &Workload, number: usize) -> Value {
    let subnet = format!("10.{}.{}", number / 256, number % 256);
    let spec = json!({
        "controlPlaneEndpoint": {"host": format!("{subnet}.10")},
        "ipv4Config": {"addresses": [format!("{subnet}.20-{subnet}.60")], "gateway": format!("{subnet}.1")},
        "allowedNodes": ["pve1", "pve2", "pve3"],
    });
    member(&w.cluster(spec), &format!("c{number}"), number)
}

fn member(object: &Value, name: &str, cluster: usize) -> Value {
    let labels = json!({"cluster.x-k8s.io/cluster-name": format!("c{cluster}")});
    merged(object, json!({"metadata": {"name": name, "labels": labels}}))
}

fn fill(w: &Workload) {
    const LANES: usize = 4;
    let store = |number: usize| {
        w.kube.create(&cluster(w, number)).ok();
        for index in 0..MACHINES_EACH {
            w.kube.create(&member(&w.machine("", machine_spec()), &format!("c{number}-{index}"), number)).ok();
        }
    };
    // The stand-ins would only compete for the CPU: no Cluster or Machine owns these objects.
    w.roles(|roles| {
        (roles.cluster_api, roles.ipam, roles.garbage_collector, roles.kubelet) = Default::default();
    });
    std::thread::scope(|scope| {
        for lane in 0..LANES {
            scope.spawn(move || (lane..CLUSTERS).step_by(LANES).for_each(store));
        }
    });
}
