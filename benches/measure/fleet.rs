//! How fast machines are built and deleted, what that does to reviews, and what a settled fleet costs.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use lab::{Site, Workload, condition, wait_until};
use serde_json::json;

use crate::apply::round_trips;
use crate::client::{Webhook, block_on};
use crate::reviews::{machine_review, machine_spec};
use crate::{floor, usage};

const CLONE_TIME: Duration = Duration::from_millis(500);
/// Long enough for a full read of the inventory.
const SETTLED_TIME: Duration = Duration::from_secs(60);
const REVIEW_PAUSE: Duration = Duration::from_millis(10);

pub fn run() {
    for machines in [1, 200] {
        let site = crate::site();
        let w = site.workload();
        w.pve.state().clone_time = CLONE_TIME;
        w.pve.state().nodes.values_mut().for_each(|node| node.memory *= 4);
        w.provision_cluster(json!({"allowedNodes": ["pve1", "pve2", "pve3"]}));
        println!("{machines} to build");
        build(&site, &w, machines);
        rest(&w);

        let start = Instant::now();
        w.kube.patch(&w.named("MachineDeployment", "workers"), json!({"spec": {"replicas": 0}})).ok();
        wait_until("every VM to go", || w.pve.state().clones().is_empty());
        w.wait_machines(0);
        println!("  deleted in {:.2?}", start.elapsed());
    }
}

fn build(site: &Site, w: &Workload, machines: usize) {
    let (gate, (floor, _child)) = (Webhook::of(site), floor::start());
    let request = machine_review(w, &gate);
    let (calls, trips, cpu) = (w.pve.calls().len(), round_trips(&w.kube), usage::cpu_time(gate.pid));

    // The floor is asked at the same moments, so it shows how much of a delay is just the lack of cores.
    let building = AtomicBool::new(true);
    let watch = |server: &Webhook| block_on(server.repeat(&request, REVIEW_PAUSE, || building.load(Relaxed)));
    let (took, [ours, bare]) = scope(|scope| {
        let watchers = [&gate, &floor].map(|server| scope.spawn(|| watch(server)));
        let builder = scope.spawn(|| {
            let start = Instant::now();
            w.create_deployment("workers", machines as u32, machine_spec());
            // Listing hundreds of machines again and again would take the CPU from their making.
            wait_until("every VM to run", || w.pve.calls_to("POST /start").len() >= machines);
            w.wait_machines(machines);
            start.elapsed()
        });
        let took = builder.join();
        building.store(false, Relaxed);
        (took.expect("a fleet"), watchers.map(|watcher| watcher.join().expect("clean answers")))
    });
    let each = |total: f64| total / machines as f64;
    println!("  provisioned in {took:.2?}, with {:.1} Proxmox calls each", each((w.pve.calls().len() - calls) as f64));

    w.wait_all("ProxmoxMachine", machines, &|machine| condition(machine, "BootstrapDataRemoved")["status"] == "True");
    let (admissions, conversions) = round_trips(&w.kube);
    println!(
        "  each, until joined and its ISO deleted: {:.1} Proxmox calls, {:.1} admission calls, {:.1} conversions, {:.1} ms of CPU",
        each((w.pve.calls().len() - calls) as f64),
        each(admissions - trips.0),
        each(conversions - trips.1),
        each((usage::cpu_time(gate.pid) - cpu).as_secs_f64() * 1e3),
    );
    println!("  reviews meanwhile: {}\n  the floor:         {}", ours.summary(), bare.summary());
}

fn rest(w: &Workload) {
    let is_write = |labels: &str| {
        let verbs = ["POST", "PUT", "PATCH", "APPLY", "DELETE"];
        // The API server renews a Lease of its own.
        verbs.iter().any(|verb| labels.contains(&format!("verb=\"{verb}\""))) && !labels.contains("\"leases\"")
    };
    let writes = || usage::api_server_count(&w.kube, "apiserver_request_total", is_write);
    sleep(Duration::from_secs(12));
    let (calls, written) = (w.pve.calls().len(), writes());
    assert!(written > 0.0, "the API server's metrics show no writes at all");
    sleep(SETTLED_TIME);
    let (calls, written) = (w.pve.calls().len() - calls, writes() - written);
    println!("  settled, in {SETTLED_TIME:?}: {calls} Proxmox calls, {written} Kubernetes writes");
}
