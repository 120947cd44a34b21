//! Hardware that stops answering.

use std::collections::BTreeSet;

use lab::{Workload, condition, name, wait_until};
use serde_json::{Value, json};

use super::{NODES, cluster_in_a_region, maintenance, vms_on, wait_offered, zone};
use crate::support::{launch, site, workload};

fn records(w: &Workload) -> Vec<Value> {
    let mut records = w.list("ProxmoxAbandonedVM");
    records.retain(|record| record["spec"]["machineNamespace"] == w.namespace);
    records
}

fn addresses_of(machines: &[Value]) -> Vec<String> {
    let addresses = machines.iter().flat_map(|machine| machine["status"]["addresses"].as_array().unwrap());
    addresses.filter(|it| it["type"] == "InternalIP").map(|it| it["address"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_lost_region_is_abandoned_and_cleaned_up_when_it_returns() {
    let (w, gate) = site().workload_with_reconciler(launch().args(&["--zone-grace-seconds", "1"]));
    let [(east, lost), (west, second), (north, third)] = ["east", "west", "north"].map(|label| w.create_region(label));
    let zones = [zone(&w, "a", &east), zone(&w, "b", &west), zone(&w, "c", &north)];
    let spec =
        json!({"credentialsRef": null, "zoneConfig": zones, "allowedNodes": NODES, "providerIDFormat": "Region"});
    let cluster = w.provision_cluster(spec);
    w.create_control_plane(3, json!({}));
    w.create_deployment("md", 3, json!({"allowedZones": ["a", "b", "c"]}));
    w.wait_joined(6);
    let mut stranded = w.wait_machines(6);
    stranded.retain(|machine| machine["status"]["failureDomain"] == "a");
    assert_eq!(stranded.len(), 2);
    assert!(
        stranded
            .iter()
            .all(|it| it["spec"]["providerID"] == format!("proxmox://{east}/{}", it["spec"]["virtualMachineID"]))
    );

    // Its VMs run on: only the API is out of reach.
    lost.set_down(true);
    for machine in &stranded {
        w.kube.delete(&w.named("Machine", name(machine))).ok();
    }
    wait_offered(&w, &["b", "c"]);
    assert_eq!(condition(&w.kube.get(&cluster), "Ready")["status"], "True");
    assert!(stranded.iter().all(|machine| w.kube.find(machine).is_some()), "a machine went without its VM");

    let window = w.kube.create(&maintenance(&w, &east, json!({"strategy": "Abandon"}))).ok();
    w.kube.wait_condition(&window, "Drained", "True");
    w.wait_joined(6);
    let in_use = [addresses_of(&w.wait_machines(6)), addresses_of(&stranded)].concat();
    assert_eq!(in_use.iter().collect::<BTreeSet<_>>().len(), 8, "an address is used twice: {in_use:?}");

    w.kube.delete(&window).ok();
    gate.restart();
    assert_eq!((records(&w).len(), w.list("IPAddress").len(), vms_on(&lost, "").len()), (2, 8, 2));
    w.kube.wait_condition(&records(&w)[0], "Destroyed", "AwaitingHardware");

    lost.set_down(false);
    wait_until("the addresses to be freed", || w.list("IPAddress").len() == 6);
    assert_eq!((records(&w), vms_on(&lost, "")), (vec![], vec![]));
    assert!(lost.state().files.is_empty() && lost.calls_to("WRITE /qemu/100").is_empty());
    assert_eq!(vms_on(&second, "").len() + vms_on(&third, "").len(), 6);
    wait_offered(&w, &["a", "b", "c"]);
}

#[test]
fn a_cluster_stays_ready_for_machines_that_are_pinned_to_another_region() {
    let w = workload();
    let ((_, home), (west, away)) = (cluster_in_a_region(&w), w.create_region("west"));
    w.create_machine("away", json!({"region": west}));
    w.wait_machines(1);
    // A denial has Proxmox read again, sooner than the next poll would.
    let lose = |pve: &lab::Proxmox, region: Value| {
        pve.set_down(true);
        let _ = w.kube.dry_run().create(&w.template("probe", json!({"region": region, "storage": "missing"})));
    };

    lose(&home, Value::Null);
    let cluster = w.kube.wait_condition(&w.named("ProxmoxCluster", "demo"), "ProxmoxAvailable", "ProxmoxUnreachable");
    assert_eq!(condition(&cluster, "Ready")["status"], "True");
    lose(&away, west.into());
    w.kube.wait_condition(&cluster, "Ready", "ProxmoxUnreachable");
}

#[test]
fn a_record_destroys_only_its_own_vm_and_frees_its_address_when_deleted() {
    let w = workload();
    w.roles(|roles| roles.kubelet = false);
    let (region, pve) = cluster_in_a_region(&w);
    let names = ["destroyed", "forgotten", "replaced", "unmarked"];
    for name in names {
        w.create_machine(name, json!({"allowedNodes": ["pve2"]}));
    }
    w.wait_machines(4);
    let id = |name| pve.state().clones().into_iter().find(|(_, vm)| vm.name() == name).unwrap().0;
    let [_, forgotten, replaced, unmarked] = names.map(id);

    pve.state().node("pve2").online = false;
    let window = w.kube.create(&maintenance(&w, &region, json!({"strategy": "Abandon", "nodes": ["pve2"]}))).ok();
    assert_eq!(w.kube.wait_condition(&window, "Drained", "AwaitingDeletion")["status"]["remaining"], 4);
    names.iter().for_each(|name| w.delete_machine(name));
    let record = |name: &str| records(&w).into_iter().find(|record| record["spec"]["machineName"] == name).unwrap();
    w.kube.delete(&record("forgotten")).ok();
    wait_until("one address to be freed", || w.list("IPAddress").len() == 3);

    pve.state().vms.insert(replaced, lab::proxmox::Vm::new(replaced, "stranger", "pve2", "ceph"));
    pve.state().vm(unmarked).config.remove("description");
    pve.state().node("pve2").online = true;
    w.kube.wait_condition(&record("unmarked"), "Destroyed", "NotMarked");
    wait_until("only the unmarked VM's address to be claimed", || w.list("IPAddress").len() == 1);
    assert_eq!(pve.state().clones().into_keys().collect::<BTreeSet<_>>(), [forgotten, unmarked].into());
    assert_eq!(pve.state().vm(replaced).name(), "stranger");
    assert_eq!(pve.state().files.len(), 2, "the ISOs of the two VMs that are gone were left");
    w.kube.delete(&record("unmarked")).ok();
}

#[test]
fn a_cluster_of_another_name_does_not_get_the_address_of_an_abandoned_vm() {
    let w = workload();
    let (region, pve) = cluster_in_a_region(&w);
    w.create_machine("web", json!({"allowedNodes": ["pve2"]}));
    w.wait_machines(1);
    pve.state().node("pve2").online = false;
    let window = w.kube.create(&maintenance(&w, &region, json!({"strategy": "Abandon", "nodes": ["pve2"]}))).ok();
    w.kube.wait_condition(&window, "Drained", "AwaitingDeletion");
    let owner = w.named("Cluster", Workload::CLUSTER);
    w.kube.delete(&owner).ok();
    w.kube.wait_gone(&owner);

    let again = w.cluster(json!({"credentialsRef": null, "region": region}));
    let again = lab::merged(&again, json!({"metadata": {"name": "demo-x7k2p"}}));
    let refusal = w.kube.dry_run().create(&again).denied("pool-overlap", "spec.ipv4Config.addresses");
    assert!(refusal.contains(&format!("{} is kept for a VM of a deleted cluster", w.ip(20))), "{refusal}");

    // With a Cluster as its owner it passes the webhook, and the reconciler has to hold it back.
    let owner = w.kube.create(&w.capi_cluster(json!({"infrastructureRef": {"name": "demo-x7k2p"}}))).ok();
    let owner =
        json!({"apiVersion": owner["apiVersion"], "kind": "Cluster", "name": "demo", "uid": owner["metadata"]["uid"]});
    let again = w.kube.create(&lab::merged(&again, json!({"metadata": {"ownerReferences": [owner]}}))).ok();
    w.kube.wait_condition(&again, "Ready", "PoolRefused");
    w.kube.delete(&records(&w)[0]).ok();
    wait_until("the address to be freed", || w.list("IPAddress").is_empty());
    super::nudge(&w, &again);
    w.kube.wait_provisioned(&again);
}

#[test]
fn a_record_keeps_the_address_while_a_vm_that_was_restored_from_its_own_runs() {
    let w = workload();
    let (region, pve) = cluster_in_a_region(&w);
    w.create_machine("web", json!({"allowedNodes": ["pve2"]}));
    w.wait_machines(1);
    pve.state().node("pve2").online = false;
    let restored = lab::proxmox::Vm { node: "pve3".into(), ..pve.state().vm(101).clone() };
    pve.state().vms.insert(300, restored);
    let window = w.kube.create(&maintenance(&w, &region, json!({"strategy": "Abandon", "nodes": ["pve2"]}))).ok();
    w.kube.wait_condition(&window, "Drained", "AwaitingDeletion");
    w.delete_machine("web");

    pve.state().node("pve2").online = true;
    let record = w.kube.wait_condition(&records(&w)[0], "Destroyed", "NotMarked");
    assert!(super::message(&record, "Destroyed").contains("`qm stop 300` on pve3"));
    assert_eq!((vms_on(&pve, ""), w.list("IPAddress").len()), (vec!["web".into()], 1));
    w.kube.delete(&record).ok();
}
