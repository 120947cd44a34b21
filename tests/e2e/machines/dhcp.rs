//! Machines whose addresses only the guest knows.

use lab::proxmox::lease;

use super::*;

fn with_dhcp() -> Workload {
    let mut spec = without_range(json!({"dhcp": true}));
    spec["dnsServers"] = Value::Null;
    cluster(spec)
}

#[test]
fn a_lease_is_published_and_then_seldom_asked_for() {
    let w = with_dhcp();
    let nics = json!([{"name": "net0", "bridge": "vmbr0"}, {"name": "net1", "bridge": "vmbr1", "dhcp6": true}]);
    let machine = w.create_machine("web", json!({"network": {"networkDevices": nics}}));
    let machine = w.kube.wait(&settle(&w, &machine), "its lease", |it| !internal_ips(it).is_empty());
    let (first, second) = (lease(vmid(&machine), 0).0.to_string(), lease(vmid(&machine), 1).1.to_string());
    assert_eq!(internal_ips(&machine), [&first]);
    assert_eq!(machine["status"]["network"][1]["ipAddrs"], json!([second]));
    assert!(w.list("IPAddressClaim").is_empty() && w.list("InClusterIPPool").is_empty());

    let asked = w.pve.calls_to("GET /network-get-interfaces").len();
    let edited = w.kube.patch(&machine, json!({"spec": {"allowedNodes": NODES}})).ok();
    w.kube.wait(&machine, "a pass", |it| {
        condition(it, "Ready")["observedGeneration"] == edited["metadata"]["generation"]
    });
    assert_eq!((asked > 0, w.pve.calls_to("GET /network-get-interfaces").len()), (true, asked));

    w.kube.patch_status(&machine, Value::Null).ok();
    w.kube.wait(&machine, "its lease again", |it| internal_ips(it) == [&first]);
}

#[test]
fn a_guest_without_an_agent_is_built_all_the_same() {
    let w = with_dhcp();
    w.pve.state().vm(9000).guest.agent = false;
    let machine = build(&w, "web", json!({"checks": {"skipQemuGuestAgent": true, "skipCloudInitStatus": true}}));
    wait_until("a question", || !w.pve.calls_to("GET /network-get-interfaces").is_empty());
    let machine = settle(&w, &machine);
    assert_eq!((internal_ips(&machine).len(), &condition(&machine, "Ready")["status"]), (0, &json!("True")));
}
