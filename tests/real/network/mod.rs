//! The ISOs that proxgate uploads, read by the real cloud-init, netplan and systemd-networkd.
//!
//! VRFs are left to the guest under QEMU, since not every host's kernel has them.

mod namespaces;

use std::sync::LazyLock;

use lab::{Crds, Launch, Site, Workload, merged};
use serde_json::{Value, json};

use self::namespaces::Guest;
use crate::guest::pool_reference;

fn workload(cluster: Value) -> Workload {
    static SITE: LazyLock<Site> =
        LazyLock::new(|| Site::start(Crds::Schemaless, Launch::new(env!("CARGO_BIN_EXE_proxgate"))));
    let w = SITE.workload();
    w.provision_cluster(cluster);
    w
}

/// Has proxgate build the machine `web`, and boots its guest.
fn boot(w: &Workload, nics: Value, cloud_init_settings: &str) -> Guest {
    w.kube.wait_provisioned(&w.create_machine("web", json!({"network": {"networkDevices": nics}})));
    let vm = w.pve.state().clones().into_values().next().unwrap();
    Guest::boot(vm, cloud_init_settings)
}

/// Creates a pool of one address, and gives an `ipPoolRef` entry for it.
fn pool(w: &Workload, name: &str, address: &str, gateway: Option<&str>, metric: Option<&str>) -> Value {
    let (address, prefix) = address.split_once('/').unwrap();
    let spec = json!({"addresses": [address], "prefix": prefix.parse::<u8>().unwrap(), "gateway": gateway});
    let annotations = json!({"metadata": {"annotations": {"ipam.capmox.cluster.x-k8s.io/gateway-metric": metric}}});
    w.kube.create(&merged(&w.object("InClusterIPPool", name, spec), annotations)).ok();
    pool_reference(name)
}

fn keeps_its_identity_without_the_iso(cloud_init_settings: &str) {
    let w = workload(json!({}));
    let mut guest = boot(&w, json!([{"name": "net0", "bridge": "vmbr0"}]), cloud_init_settings);
    let check = |guest: &mut Guest| {
        assert_eq!(guest.addresses("net0"), [w.ip(20) + "/24"]);
        assert_eq!(guest.run("hostname"), "web");
        guest.add_router("net0", &w.ip(1), "198.51.100.1");
        guest.wait_reaches("198.51.100.1");
        let resolver = format!("grep -x 'nameserver {}' /run/systemd/resolve/resolv.conf", w.ip(2));
        lab::poll("the name server", || guest.try_run(&resolver));
        guest.run("readlink /var/lib/cloud/instance && cat /etc/ssh/ssh_host_ed25519_key.pub")
    };
    let identity = check(&mut guest);
    guest.reboot_without_iso();
    assert_eq!(check(&mut guest), identity);
}

#[test]
#[ignore = "run it with tests/real/run"]
fn a_guest_keeps_its_address_and_host_key_without_the_iso() {
    keeps_its_identity_without_the_iso("");
}

#[test]
#[ignore = "run it with tests/real/run"]
fn a_guest_with_a_pinned_datasource_keeps_its_address_and_host_key_without_the_iso() {
    keeps_its_identity_without_the_iso("datasource_list: [NoCloud, None]\n");
}

#[test]
#[ignore = "run it with tests/real/run"]
fn both_families_carry_packets() {
    let ipv6 = json!({"addresses": ["2001:db8:1::20-2001:db8:1::29"], "prefix": 64, "gateway": "2001:db8:1::1"});
    let w = workload(json!({"ipv6Config": ipv6, "dnsServers": ["198.51.100.53", "2001:db8::53"]}));
    let mut guest = boot(&w, json!([{"name": "net0", "bridge": "vmbr0"}]), "");

    assert_eq!(guest.addresses("net0"), [w.ip(20) + "/24", "2001:db8:1::20/64".into()]);
    assert_eq!(guest.dns_servers("net0"), "198.51.100.53 2001:db8::53");
    for (router, host) in [(w.ip(1).as_str(), "198.51.100.53"), ("2001:db8:1::1", "2001:db8::53")] {
        guest.add_router("net0", router, host);
        guest.wait_reaches(host);
    }
    assert_eq!(guest.run("cloud-init query ds.meta_data.node_ips"), w.ip(20) + ",2001:db8:1::20");
}

#[test]
#[ignore = "run it with tests/real/run"]
fn ipv6_alone_carries_packets() {
    let w = workload(json!({
        "controlPlaneEndpoint": {"host": "2001:db8:2::10"},
        "ipv4Config": null,
        "ipv6Config": {"addresses": ["2001:db8:2::20-2001:db8:2::29"], "prefix": 64, "gateway": "2001:db8:2::1"},
        "dnsServers": ["2001:db8::53"],
    }));
    let routes = json!([{"to": "2001:db8:f::/48", "via": "fe80::1"}]);
    let mut guest = boot(&w, json!([{"name": "net0", "bridge": "vmbr0", "routes": routes}]), "");

    assert_eq!(guest.addresses("net0"), ["2001:db8:2::20/64"]);
    // In this order, since the default route would reach both hosts.
    for (router, host) in [("fe80::1", "2001:db8:f::1"), ("2001:db8:2::1", "2001:db8::53")] {
        guest.add_router("net0", router, host);
        guest.wait_reaches(host);
    }
}

#[test]
#[ignore = "run it with tests/real/run"]
fn each_of_several_nics_gets_its_own_addresses_mtu_name_servers_and_routes() {
    let (w, storage, backup) = (workload(json!({})), lab::subnet(), lab::subnet());
    let nics = json!([
        {"name": "net0", "bridge": "vmbr0"},
        {
            "name": "net1", "bridge": "vmbr1", "mtu": 9000, "linkMtu": 9000, "dnsServers": [format!("{storage}.53")],
            "ipPoolRef": [
                pool(&w, "storage", &format!("{storage}.5/24"), None, None),
                pool(&w, "storage-6", "2001:db8:3::5/64", None, None),
            ],
            // The next hop of the second is in no subnet of the NIC's.
            "routes": [
                {"to": "203.0.113.0/25", "via": format!("{storage}.254")},
                {"to": "203.0.113.128/25", "via": "198.18.0.1"},
            ],
        },
        {
            "name": "net3", "bridge": "vmbr1", "linkMtu": 1400,
            "ipPoolRef": [pool(&w, "backup", &format!("{backup}.5/24"), Some(&format!("{backup}.1")), Some("100"))],
        },
    ]);
    let mut guest = boot(&w, nics, "");

    assert_eq!(guest.addresses("net0"), [w.ip(20) + "/24"]);
    assert_eq!(guest.addresses("net1"), [format!("{storage}.5/24"), "2001:db8:3::5/64".into()]);
    assert_eq!(guest.addresses("net3"), [format!("{backup}.5/24")]);
    let nics = ["net0", "net1", "net3"];
    assert_eq!(nics.map(|nic| guest.mtu(nic)), [1500, 9000, 1400]);
    assert_eq!(nics.map(|nic| guest.dns_servers(nic)), [w.ip(2), format!("{storage}.53"), w.ip(2)]);

    guest.add_router("net1", &format!("{storage}.254"), "203.0.113.1");
    guest.wait_reaches("-M do -s 8972 203.0.113.1");
    guest.add_router("net1", "198.18.0.1", "203.0.113.129");
    guest.wait_reaches("203.0.113.129");

    // Both pools ask for the metric 100. The cluster's gets it, and the other is there to fall back on.
    guest.add_router("net0", &w.ip(1), "198.51.100.1");
    guest.add_router("net3", &format!("{backup}.1"), "198.51.100.3");
    guest.wait_reaches("198.51.100.1");
    assert!(guest.ping("198.51.100.3").is_err());
    guest.run(&format!("ip route delete default via {}", w.ip(1)));
    guest.wait_reaches("198.51.100.3");
}

#[test]
#[ignore = "run it with tests/real/run"]
fn routing_policies_choose_a_table_by_source_and_by_destination() {
    let (w, dmz) = (workload(json!({})), lab::subnet());
    let (own, router) = (format!("{dmz}.5"), format!("{dmz}.1"));
    let nics = json!([
        {"name": "net0", "bridge": "vmbr0"},
        {
            "name": "net1", "bridge": "vmbr1",
            "ipPoolRef": [
                pool(&w, "dmz", &format!("{own}/24"), Some(&router), Some("500")),
                pool(&w, "dmz-6", "2001:db8:4::5/64", None, None),
                pool(&w, "unrouted", "2001:db8:5::5/64", None, None),
            ],
            "routes": [
                {"to": "default", "via": router, "table": 100},
                {"to": "default", "via": "2001:db8:4::1", "table": 100},
            ],
            "routingPolicy": [
                {"from": own, "table": 100, "priority": 1000},
                {"to": "203.0.113.0/24", "table": 100},
                {"from": "2001:db8:4::/64", "table": 100},
            ],
        },
    ]);
    let mut guest = boot(&w, nics, "");
    guest.add_router("net0", &w.ip(1), "198.51.100.1");
    for (router, host) in [(&*router, "198.51.100.2"), (&router, "203.0.113.1"), ("2001:db8:4::1", "2001:db8::1")] {
        guest.add_router("net1", router, host);
    }

    guest.wait_reaches("198.51.100.1");
    guest.wait_reaches("203.0.113.1");
    for (source, other, host) in
        [(&*own, &*w.ip(20), "198.51.100.2"), ("2001:db8:4::5", "2001:db8:5::5", "2001:db8::1")]
    {
        guest.wait_reaches(&format!("-I {source} {host}"));
        assert!(guest.ping(&format!("-I {other} {host}")).is_err(), "{host} is reached from {other} too");
    }
    assert!(guest.run("ip rule list priority 1000").contains(&format!("from {own} lookup 100")));
    assert!(guest.run("ip route list default metric 500").contains(&router));
}
