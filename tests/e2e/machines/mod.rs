//! The machine reconciler, against the simulated Proxmox.

mod adoption;
mod capmox;
mod cascades;
mod crashes;
mod deletion;
mod dhcp;
mod faults;
mod fields;
mod guests;
mod hardware;
mod health;
mod identity;
mod leftovers;
mod moving;
mod placement;
mod quirks;
mod scheduling;
mod shared_pools;
mod takeover;
mod tenants;
mod zones;

use std::collections::BTreeMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use lab::proxmox::{Call, Vm};
use lab::{Proxgate, Proxmox, Workload, condition, merged, wait_for, wait_until};
use serde_json::{Value, json};

use crate::support;

const FINALIZER: &str = "proxmoxmachine.infrastructure.cluster.x-k8s.io";
const NODES: [&str; 3] = ["pve1", "pve2", "pve3"];

/// A workload whose cluster is provisioned, with `spec` merged in.
fn cluster(spec: Value) -> Workload {
    let w = support::workload();
    w.provision_cluster(spec);
    w
}

/// The same with a reconciler of its own, which is given `arguments`.
fn cluster_with_reconciler(arguments: &[&str], spec: Value) -> (Workload, Proxgate) {
    let (w, gate) = support::site().workload_with_reconciler(support::launch().args(arguments));
    w.provision_cluster(spec);
    (w, gate)
}

/// A merge patch of a cluster's spec that puts `source` in place of its IPv4 range.
pub fn without_range(source: Value) -> Value {
    let mut config = source;
    ["addresses", "prefix", "gateway"].iter().for_each(|name| config[name] = Value::Null);
    json!({"ipv4Config": config})
}

/// Creates a GlobalInClusterIPPool with these hosts of the workload's subnet, and gives a reference to it.
pub fn shared_pool(w: &Workload, label: &str, (first, last): (u8, u8)) -> Value {
    let name = format!("{}-{label}", w.namespace);
    let spec = json!({"addresses": [w.range(first, last)], "prefix": 24, "gateway": w.ip(1)});
    w.kube.create(&w.object("GlobalInClusterIPPool", &name, spec)).ok();
    json!({"apiGroup": "ipam.cluster.x-k8s.io", "kind": "GlobalInClusterIPPool", "name": name})
}

/// A cluster's spec with both its machines' addresses and its endpoint from this pool.
pub fn drawing_on(pool: &Value) -> Value {
    let mut spec = without_range(json!({"poolRef": pool}));
    (spec["controlPlaneEndpoint"], spec["controlPlaneEndpointPoolRef"]) = (Value::Null, pool.clone());
    spec
}

/// Creates a machine and waits until it is provisioned.
#[track_caller]
fn build(w: &Workload, name: &str, spec: Value) -> Value {
    w.kube.wait_provisioned(&w.create_machine(name, spec))
}

/// Creates a machine with more metadata, and its Machine with `owner_spec`.
#[track_caller]
fn create_with(w: &Workload, name: &str, spec: Value, metadata: Value, owner_spec: Value) -> Value {
    let machine = w.kube.create(&merged(&w.machine(name, spec), json!({"metadata": metadata}))).ok();
    w.kube.create(&w.capi_machine(name, owner_spec)).ok();
    // Until then, deleting the Machine would leave it behind.
    w.kube.wait(&machine, "its owner", |it| it["metadata"]["ownerReferences"].is_array())
}

/// Creates a machine that these rules would have refused.
#[track_caller]
fn create_waived(w: &Workload, name: &str, spec: Value, rules: &str) -> Value {
    create_with(w, name, spec, json!({"annotations": {"proxgate.cluster.x-k8s.io/waive": rules}}), json!({}))
}

/// Waits until `Ready` has this reason, and gives its message.
#[track_caller]
fn wait_reason(w: &Workload, machine: &Value, reason: &str) -> String {
    let machine = w.kube.wait_condition(machine, "Ready", reason);
    condition(&machine, "Ready")["message"].as_str().unwrap().to_owned()
}

/// Waits until the node has joined and the ISO is gone, after which nothing is left to do.
#[track_caller]
fn settle(w: &Workload, machine: &Value) -> Value {
    w.kube.wait_condition(machine, "BootstrapDataRemoved", "True")
}

/// Saves the wait for the next poll: before the shared proxgate denies anything, it reads the inventory again.
fn hasten_inventory(w: &Workload) {
    let _ = w.kube.dry_run().create(&w.machine("probe", json!({"storage": "absent"})));
}

/// The same, again and again while `wait` runs. A Proxmox that has just failed is not asked again at once.
fn hastening<T>(w: &Workload, wait: impl FnOnce() -> T) -> T {
    std::thread::scope(|scope| {
        let (_waiting, done) = mpsc::channel::<()>();
        scope.spawn(move || {
            while done.recv_timeout(Duration::from_millis(500)) == Err(RecvTimeoutError::Timeout) {
                hasten_inventory(w);
            }
        });
        wait()
    })
}

#[track_caller]
fn wait_event(w: &Workload, machine: &Value, reason: &str) -> String {
    let event = wait_for(reason, || w.kube.events(machine).into_iter().find(|event| event["reason"] == reason));
    event["message"].as_str().unwrap().to_owned()
}

#[track_caller]
fn vmid(machine: &Value) -> u32 {
    machine["spec"]["virtualMachineID"].as_u64().expect("a VMID") as u32
}

#[track_caller]
fn vm_of(pve: &Proxmox, machine: &Value) -> Vm {
    pve.state().vm(vmid(machine)).clone()
}

/// The files of an ISO lie in it whole, so their text can be searched.
#[track_caller]
fn assert_booted_with(vm: &Vm, texts: &[&str]) {
    let image = String::from_utf8_lossy(vm.booted_with.as_deref().expect("an ISO at boot")).replace('\0', "");
    for text in texts {
        assert!(image.to_lowercase().contains(&text.to_lowercase()), "no {text:?} in the ISO:\n{image}");
    }
}

/// The VMs that were made through the API. The simulator is not locked for the rest of the statement.
fn clones(pve: &Proxmox) -> BTreeMap<u32, Vm> {
    pve.state().clones()
}

fn writes(pve: &Proxmox) -> Vec<String> {
    pve.calls_to("WRITE").iter().map(|Call { method, path, .. }| format!("{method} {path}")).collect()
}

fn internal_ips(machine: &Value) -> Vec<&str> {
    let addresses = machine["status"]["addresses"].as_array().into_iter().flatten();
    addresses.filter(|it| it["type"] == "InternalIP").filter_map(|it| it["address"].as_str()).collect()
}

/// No VM, ISO or claim of any machine is left.
#[track_caller]
fn assert_nothing_left(w: &Workload) {
    let files: Vec<_> = w.pve.state().files.iter().map(|it| it.volume.clone()).collect();
    assert_eq!((clones(&w.pve).into_keys().collect(), files), (vec![], vec![]));
    w.wait_all("IPAddressClaim", 0, &|_| true);
}
