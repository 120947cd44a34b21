//! The shipped flavors, each through a cluster's life.

use lab::proxmox::Vm;
use lab::{condition, items, merged, name, text};
use serde_json::{Value, json};

use crate::cluster::{Cluster, is_control_plane};
use crate::management::{KUBERNETES, shared};

#[test]
#[ignore = "run it with tests/real/run"]
fn the_default_one_scales_and_rolls_out() {
    let cluster = Cluster::generate(shared(), "default-flavor", "", &[("NUM_CORES", "2")]);
    let w = &cluster.w;
    cluster.wait_available(2);
    lab::wait_until("the ISOs to be removed", || w.pve.state().files.is_empty());

    for replicas in [3, 1] {
        cluster.patch("MachineDeployment", "demo-workers", json!({"replicas": replicas}));
        cluster.wait_available(replicas + 1);
        assert_eq!(cluster.vms().len(), replicas + 1);
    }

    let before = cluster.wait_available(2);
    let spec = &w.kube.get(&w.named("ProxmoxMachineTemplate", "demo-worker"))["spec"];
    let larger = merged(spec, json!({"template": {"spec": {"numCores": 8}}}));
    w.kube.create(&w.object("ProxmoxMachineTemplate", "larger", larger)).clean();
    let template = json!({"spec": {"infrastructureRef": {"name": "larger"}}});
    cluster.patch("MachineDeployment", "demo-workers", json!({"template": template}));
    cluster.patch("KubeadmControlPlane", "demo-control-plane", json!({"machineTemplate": template}));
    cluster.wait_available_where(2, |machine| !before.iter().any(|old| name(old) == name(machine)));
    assert_eq!(cluster.vms().iter().map(|vm| vm.get("cores")).collect::<Vec<_>>(), ["8", "8"]);
    w.wait_all("IPAddress", 2, &|_| true);
    cluster.delete();
}

#[test]
#[ignore = "run it with tests/real/run"]
fn mhc_replaces_a_worker_whose_guest_has_died() {
    let cluster = Cluster::generate(shared(), "mhc", "mhc", &[("WORKER_MACHINE_COUNT", "2")]);
    let before = cluster.wait_available(3);
    let dead = name(before.iter().find(|machine| !is_control_plane(machine)).unwrap());
    cluster.w.pve.state().vms.values_mut().find(|vm| vm.name() == dead).unwrap().guest.boots = false;

    let after = cluster.wait_available_where(3, |machine| name(machine) != dead);
    assert_eq!(after.iter().filter(|machine| before.iter().any(|old| name(old) == name(machine))).count(), 2);
    assert_eq!(cluster.vms().len(), 3);
    cluster.delete();
}

#[test]
#[ignore = "run it with tests/real/run"]
fn cluster_class_upgrades_to_a_new_version_and_vm_template() {
    let cluster = Cluster::generate(shared(), "cluster-class", "cluster-class", &[("KUBERNETES_VERSION", "v1.33.5")]);
    cluster.w.pve.state().vms.insert(9100, Vm::template(9100, "pve1", "ceph"));
    cluster.wait_available_where(2, |machine| machine["spec"]["version"] == "v1.33.5");

    let mut variables = cluster.object()["spec"]["topology"]["variables"].take();
    let machine = variables.as_array_mut().unwrap().iter_mut().find(|variable| variable["name"] == "machine").unwrap();
    machine["value"]["templateID"] = 9100.into();
    cluster.patch("Cluster", "demo", json!({"topology": {"version": KUBERNETES, "variables": variables}}));
    cluster.wait_available_where(2, |machine| machine["spec"]["version"] == KUBERNETES);
    assert_eq!(cluster.vms().iter().map(|vm| vm.cloned_from).collect::<Vec<_>>(), [Some(9100); 2]);
    assert_eq!(cluster.w.pve.calls_to("POST /clone").len(), 4, "each machine is replaced once");
    cluster.w.kube.wait_condition(&cluster.object(), "TopologyReconciled", "True");
    cluster.delete();
}

#[test]
#[ignore = "run it with tests/real/run"]
fn multi_region_spreads_its_control_plane_and_replaces_a_region() {
    let cluster = Cluster::generate_in_regions(shared(), "regions", &[("CONTROL_PLANE_MACHINE_COUNT", "3")]);
    let w = &cluster.w;
    let machines = cluster.wait_available(4);
    for region in ["regions-a", "regions-b", "regions-c"] {
        let member = machines.iter().find(|it| is_control_plane(it) && it["spec"]["failureDomain"] == region);
        let member = member.unwrap_or_else(|| panic!("no control plane machine in {region}"));
        assert!(
            cluster.proxmox(region).state().clones().values().any(|vm| vm.name() == name(member)),
            "{region} lacks its VM"
        );
    }

    // The worker's region, so that both kinds of machine are replaced.
    let region = text(&machines.iter().find(|machine| !is_control_plane(machine)).unwrap()["status"]["failureDomain"]);
    let emptied = cluster.proxmox(region);
    let maintenance = w.object("ProxmoxMaintenance", "regions", json!({"region": region, "strategy": "Replace"}));
    w.kube.create(&maintenance).ok();
    lab::poll("the region to be drained", || {
        let (maintenance, machines) = (w.kube.get(&maintenance), w.list("Machine"));
        let members: Vec<_> = machines.iter().filter(|it| is_control_plane(it) && has_node(it)).collect();
        let staying = members.iter().filter(|member| member["metadata"]["deletionTimestamp"].is_null()).count();
        assert!(staying >= 2, "the control plane lost its majority");
        if condition(&maintenance, "Drained")["status"] != "True" {
            return Err(maintenance["status"].to_string());
        }
        assert_eq!((staying, emptied.state().clones().len()), (3, 0), "Drained came early");
        Ok(())
    });
    cluster.wait_available_where(4, |machine| machine["status"]["failureDomain"] != region);
    let domains = cluster.object()["status"]["failureDomains"].take();
    assert!(items(&domains).iter().all(|domain| (domain["controlPlane"] == true) == (domain["name"] != region)));
    w.kube.delete(&maintenance).ok();
    cluster.delete();
}

fn has_node(machine: &Value) -> bool {
    machine["status"]["nodeRef"].is_object()
}

#[test]
#[ignore = "run it with tests/real/run"]
fn shared_pools_claims_its_endpoint_and_gives_it_back() {
    let w = shared().workload("shared-pools");
    let pool = json!({"addresses": [w.range(10, 50)], "prefix": 24, "gateway": w.ip(1)});
    w.kube.create(&w.object("GlobalInClusterIPPool", &w.namespace, pool)).clean();
    let manifests = shared().generate(&w, "shared-pools", &[("NODE_POOL", &w.namespace)]);
    let cluster = Cluster::apply(shared(), w, Vec::new(), &manifests);
    cluster.wait_available(2);
    assert_eq!(cluster.object()["spec"]["controlPlaneEndpoint"], json!({"host": cluster.w.ip(10), "port": 6443}));
    cluster.delete();
}
