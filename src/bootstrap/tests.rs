use std::collections::BTreeMap;
use std::io::Cursor;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hadris_iso::read::IsoImage;
use serde_json::{Value, json};

use super::nocloud::{files, meta_data};
use super::*;
use crate::api::MachineSpec;

const UUID: &str = "12345678-1234-1234-1234-123456789012";
const CLOUD_CONFIG: &str = "## template: jinja\n#cloud-config\nruncmd: [kubeadm join --token s3cret]\n";
const TALOS: &str = "version: v1alpha1\nmachine:\n  token: s3cret\n---\napiVersion: v1alpha1\nkind: HostnameConfig\n";

struct Fixture {
    spec: MachineSpec,
    dns_servers: Vec<String>,
    macs: BTreeMap<String, String>,
    addresses: Vec<Address>,
}

impl Fixture {
    /// Each address is `NIC address/prefix gateway metric`. Those of `net0` come from the zone's pools.
    fn new(network: Value, addresses: &[&str]) -> Fixture {
        let address = |text: &&str| {
            let words: Vec<&str> = text.split([' ', '/']).collect();
            Address {
                nic: words[0].to_owned(),
                address: words[1].parse().unwrap(),
                prefix: words[2].parse().unwrap(),
                gateway: words.get(3).map(|gateway| gateway.parse().unwrap()),
                metric: words.get(4).map(|metric| metric.parse().unwrap()),
                is_default: words[0] == "net0",
            }
        };
        Fixture {
            spec: serde_json::from_value(json!({"network": network})).unwrap(),
            dns_servers: vec!["10.0.0.2".to_owned()],
            macs: (0..3).map(|slot| (format!("net{slot}"), format!("52:54:00:12:34:5{slot}"))).collect(),
            addresses: addresses.iter().map(address).collect(),
        }
    }

    fn plain() -> Fixture {
        Fixture::new(json!({}), &["net0 10.0.0.20/24 10.0.0.1 100"])
    }

    fn elaborate() -> Fixture {
        let network = json!({
            "networkDevices": [
                {"name": "net0", "linkMtu": 9000, "routes": [{"to": "192.168.7.7/16", "via": "10.0.0.9", "metric": 5}]},
                {
                    "name": "net1",
                    "dnsServers": ["2001:db8::53"],
                    "routes": [{"to": "10.9.0.0/16", "table": 7}],
                    "routingPolicy": [{"from": "10.1.0.0/24", "table": 7, "priority": 50}],
                },
                {"name": "net2"},
            ],
            "vrfs": [{
                "name": "off",
                "table": 500,
                "interfaces": ["net2"],
                "routes": [{"to": "172.16.0.0/12", "via": "10.2.0.9"}],
                "routingPolicy": [{"from": "all", "to": "172.16.0.0/12"}],
            }],
        });
        let addresses = [
            "net0 10.0.0.20/24 10.0.0.1 100",
            "net0 2001:db8::20/64 fe80::1 100",
            "net1 10.1.0.20/24 169.254.0.1 100",
            "net2 10.2.0.20/24 10.2.0.1 100",
        ];
        Fixture::new(network, &addresses)
    }

    fn guest(&self) -> InstanceData<'_> {
        InstanceData {
            hostname: "worker-0",
            uuid: UUID,
            provider_id: "proxmox://12345678-1234-1234-1234-123456789012",
            kubernetes_version: None,
            region: None,
            zone: None,
            proxmox_node: "pve1",
            spec: &self.spec,
            dns_servers: &self.dns_servers,
            macs: &self.macs,
            addresses: &self.addresses,
            dhcp: &[],
            control_plane: None,
        }
    }

    fn netplan(&self) -> Result<Value, Error> {
        Ok(read(&files(&self.guest(), &data(CLOUD_CONFIG, None))?.network_config)["network"].take())
    }

    fn ignition(&self, config: Value) -> Result<Value, Error> {
        let files = files(&self.guest(), &data(&config.to_string(), Some("ignition")))?;
        Ok(serde_json::from_slice(&files.user_data).unwrap())
    }
}

fn data(value: &str, format: Option<&str>) -> Data {
    Data::new(value.into(), format).unwrap()
}

fn read(yaml: &str) -> Value {
    serde_saphyr::from_str(yaml).unwrap()
}

fn file_in(config: &Value, path: &str) -> String {
    let file = config["storage"]["files"].as_array().unwrap().iter().find(|file| file["path"] == path).unwrap();
    let encoded = file["contents"]["source"].as_str().unwrap().strip_prefix("data:;base64,").unwrap();
    String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap()
}

#[test]
fn the_flavor_comes_from_the_format_or_from_the_data() {
    let flavor = |value: &str, format| Data::new(value.into(), format).map(|data| data.flavor());
    assert_eq!(flavor(CLOUD_CONFIG, None), Ok(Flavor::CloudInit));
    assert_eq!(flavor(TALOS, None), Ok(Flavor::Talos));
    assert_eq!(flavor(TALOS, Some("cloud-config")), Ok(Flavor::Talos));
    assert_eq!(flavor(&format!("#cloud-config\n{TALOS}"), None), Ok(Flavor::CloudInit));
    assert_eq!(flavor(r#"{"ignition": {"version": "3.4.0"}}"#, Some("ignition")), Ok(Flavor::Ignition));
    assert_eq!(flavor(r#"{"ignition": {"version": "4.0.0"}}"#, Some("ignition")), Err(Error::IgnitionVersion));
    assert_eq!(flavor("[1]", Some("ignition")), Err(Error::IgnitionVersion));
    assert_eq!(flavor("s3cret", Some("ignition")), Err(Error::IgnitionSyntax { line: 1, column: 1 }));
    assert_eq!(flavor(CLOUD_CONFIG, Some("s3cret")), Err(Error::UnknownFormat));
    assert_eq!(flavor(" \n", None), Err(Error::Empty));
    assert_eq!(format!("{:?}", data("a", None)), format!("{:?}", data("b", None)), "logs must not show the data");
}

#[test]
fn the_iso_holds_its_files_whatever_their_size() {
    let fixture = Fixture::plain();
    for padding in [0, 2048 - CLOUD_CONFIG.len(), 1 << 20] {
        let user_data = CLOUD_CONFIG.to_owned() + &"#".repeat(padding);
        let data = data(&user_data, None);
        let bytes = iso(&fixture.guest(), &data).unwrap();
        assert_eq!((&bytes[16 * 2048 + 40..][..7], bytes.len() % 2048), (&b"cidata "[..], 0));
        let image = IsoImage::open(Cursor::new(bytes)).unwrap();
        let content =
            |name| String::from_utf8(image.read_file(&image.find_path(name).unwrap().unwrap()).unwrap()).unwrap();
        let wanted = files(&fixture.guest(), &data).unwrap();
        assert!(content("user-data") == user_data);
        assert_eq!((content("meta-data"), content("network-config")), (wanted.meta_data, wanted.network_config));
        assert!(content("vendor-data").starts_with("#cloud-config\n"));
        assert_eq!(read(&content("vendor-data")), json!({"manual_cache_clean": true}));
    }
}

#[test]
fn meta_data_tells_the_guest_who_and_where_it_is() {
    let mut fixture = Fixture::plain();
    let mut wanted = json!({
        "instance-id": UUID, "hostname": "worker-0", "local-hostname": "worker-0", "proxmox_node": "pve1", "zone": "default",
        "node_ips": "10.0.0.20",
    });
    assert_eq!(read(&meta_data(&fixture.guest(), Flavor::CloudInit)), wanted);

    let (region, zone, kubernetes_version) = (Some("east"), Some("010"), Some("v1.34.0"));
    let placed =
        InstanceData { provider_id: "proxmox://east/104", region, zone, kubernetes_version, ..fixture.guest() };
    let more =
        json!({"provider-id": "proxmox://east/104", "region": "east", "zone": "010", "kubernetes-version": "v1.34.0"});
    json_patch::merge(&mut wanted, &more);
    assert_eq!(read(&meta_data(&placed, Flavor::CloudInit)), wanted);

    let dual_stack = read(&meta_data(&Fixture::elaborate().guest(), Flavor::CloudInit));
    assert_eq!(dual_stack["node_ips"], "10.0.0.20,2001:db8::20");

    let talos = read(&meta_data(&fixture.guest(), Flavor::Talos));
    assert_eq!((&talos["provider-id"], &talos["zone"]), (&json!(format!("proxmox://{UUID}")), &Value::Null));
    fixture.spec.metadata_settings = Some(crate::api::MetadataSettings { provider_id_injection: true });
    assert_eq!(read(&meta_data(&fixture.guest(), Flavor::CloudInit))["provider-id"], talos["provider-id"]);
}

#[test]
fn netplan_gets_every_part_of_the_network() {
    let wanted = read(
        r#"
        version: 2
        renderer: networkd
        ethernets:
          eth0:
            match: {macaddress: "52:54:00:12:34:50"}
            dhcp4: false
            dhcp6: false
            accept-ra: false
            mtu: 9000
            addresses: [10.0.0.20/24, "2001:db8::20/64"]
            nameservers: {addresses: [10.0.0.2]}
            routes:
            - {to: 192.168.0.0/16, via: 10.0.0.9, metric: 5}
            - {to: 0.0.0.0/0, via: 10.0.0.1, metric: 100}
            - {to: "::/0", via: "fe80::1", metric: 100}
          eth1:
            match: {macaddress: "52:54:00:12:34:51"}
            dhcp4: false
            dhcp6: false
            addresses: [10.1.0.20/24]
            nameservers: {addresses: ["2001:db8::53"]}
            routes:
            - {to: 10.9.0.0/16, scope: link, table: 7}
            - {to: 0.0.0.0/0, via: 169.254.0.1, on-link: true, metric: 101}
            routing-policy: [{from: 10.1.0.0/24, table: 7, priority: 50}]
          eth2:
            match: {macaddress: "52:54:00:12:34:52"}
            dhcp4: false
            dhcp6: false
            addresses: [10.2.0.20/24]
            nameservers: {addresses: [10.0.0.2]}
            routes:
            - {to: 172.16.0.0/12, via: 10.2.0.9, table: 500}
            - {to: 0.0.0.0/0, via: 10.2.0.1, metric: 100, table: 500}
        vrfs:
          "off":
            table: 500
            optional: true
            interfaces: [eth2]
            routing-policy: [{from: 0.0.0.0/0, to: 172.16.0.0/12, table: 500}]
        "#,
    );
    let fixture = Fixture::elaborate();
    assert_eq!(fixture.netplan().unwrap(), wanted);
    let talos = files(&fixture.guest(), &data(TALOS, None)).unwrap();
    assert_eq!((read(&talos.network_config), &talos.user_data[..]), (wanted, TALOS.as_bytes()));
}

#[test]
fn default_routes_of_one_metric_are_ranked_and_equal_ones_merged() {
    let devices = json!([{"name": "net1", "routes": [{"to": "default", "via": "10.1.0.254", "metric": 101}]}]);
    let addresses = [
        "net1 10.1.0.5/24 10.1.0.1 100",
        "net1 10.1.0.6/24 10.1.0.1 100",
        "net1 10.3.0.5/24",
        "net0 10.0.0.5/24 10.0.0.1 100",
    ];
    let links = &Fixture::new(json!({"networkDevices": devices}), &addresses).netplan().unwrap()["ethernets"];
    let via = |gateway, metric| json!({"to": "0.0.0.0/0", "via": gateway, "metric": metric});
    assert_eq!(links["eth0"]["routes"], json!([via("10.0.0.1", 100)]));
    assert_eq!(links["eth1"]["routes"], json!([via("10.1.0.254", 101), via("10.1.0.1", 102)]));
}

#[test]
fn a_vrfs_route_goes_to_the_member_that_reaches_its_next_hop() {
    let addresses = ["net0 10.2.0.5/24", "net1 10.1.0.5/8", "net2 10.2.0.6/24 169.254.0.1", "net2 2001:db8::5/64"];
    let holders = |route: Value, members: &[&str]| {
        let own = json!([{"to": "198.51.100.0/24"}, {"to": "172.16.0.0/12", "via": "10.2.0.7"}]);
        let devices = json!([{"name": "net1"}, {"name": "net2", "routes": own}]);
        let vrfs = json!([{"name": "blue", "table": 500, "interfaces": members, "routes": [route]}]);
        let config = Fixture::new(json!({"networkDevices": devices, "vrfs": vrfs}), &addresses).netplan().unwrap();
        let devices = ["ethernets", "vrfs"].into_iter().flat_map(|kind| config[kind].as_object().unwrap());
        let found = devices.flat_map(|(name, device)| {
            let routes = device["routes"].as_array().into_iter().flatten().filter(|it| it["to"] == route["to"]);
            routes
                .map(move |it| format!("{name} {}{}", it["table"], if it["on-link"] == true { " on-link" } else { "" }))
        });
        found.collect::<Vec<_>>()
    };
    let via = |hop| json!({"to": "192.168.0.0/16", "via": hop});
    for (route, holder) in [
        (via("10.1.0.1"), "eth1 500"),
        (via("10.2.0.1"), "eth2 500"),
        (via("169.254.0.1"), "eth2 500 on-link"),
        (via("198.51.100.1"), "eth2 500 on-link"),
        (via("203.0.113.1"), "eth1 500 on-link"),
        (json!({"to": "2001:db8:1::/48", "via": "fe80::1"}), "eth2 500"),
        (json!({"to": "10.2.0.128/25"}), "eth2 500"),
        (json!({"to": "172.16.0.0/12", "via": "10.2.0.7"}), "eth2 500"),
    ] {
        assert_eq!(holders(route.clone(), &["net1", "net2"]), [holder], "{route}");
    }
    assert_eq!(holders(via("10.1.0.1"), &[]), ["blue 500"]);
}

#[test]
fn router_advertisements_are_refused_only_by_a_nic_with_its_own_ipv6_address_and_default_route() {
    let accepts = |routes: Value, address| {
        let fixture = Fixture::new(json!({"networkDevices": [{"name": "net0", "routes": routes}]}), &[address]);
        fixture.netplan().unwrap()["ethernets"]["eth0"]["accept-ra"].as_bool()
    };
    let default_in = |table: Option<u32>| json!([{"to": "default", "via": "fe80::1", "table": table}]);
    assert_eq!(accepts(json!([]), "net0 2001:db8::5/64 fe80::1"), Some(false));
    assert_eq!(accepts(default_in(None), "net0 2001:db8::5/64"), Some(false));
    assert_eq!(accepts(default_in(Some(7)), "net0 2001:db8::5/64"), None);
    assert_eq!(accepts(json!([]), "net0 2001:db8::5/64"), None);
    assert_eq!(accepts(default_in(None), "net0 10.0.0.5/24 10.0.0.1"), None);
}

#[test]
fn text_that_could_become_syntax_is_refused_by_name() {
    let refusal = |network| Fixture::new(network, &[]).netplan().unwrap_err().to_string();
    let nic = |nic| refusal(json!({"networkDevices": [nic]}));
    let vrf = |name, member| refusal(json!({"vrfs": [{"name": name, "table": 5, "interfaces": [member]}]}));
    assert_eq!(
        nic(json!({"dnsServers": ["1.1.1.1\nDHCP=yes"]})),
        r#"the DNS server "1.1.1.1\nDHCP=yes" is no IP address"#
    );
    assert_eq!(
        nic(json!({"routes": [{"to": "a: b"}]})),
        r#"routes[0] of NIC "net0" holds text that is no address or CIDR"#
    );
    assert_eq!(nic(json!({"routingPolicy": [{"to": "::1"}]})), r#"routingPolicy[0] of NIC "net0" has no table"#);
    assert!(nic(json!({"routes": [{"to": "::1", "table": -1}]})).contains("outside 0 to"));
    assert!(nic(json!({"name": "net7"})).starts_with(r#"the VM has no NIC "net7""#));
    assert!(vrf("a\n[Match]", "net0").contains("cannot name a network device"));
    assert!(vrf("eth0", "net0").contains("is the name of a NIC"));
    assert!(vrf("blue", "net1").contains("lists a NIC that the machine lacks"));

    let fixture = Fixture::plain();
    let guest = InstanceData { zone: Some("$(reboot)"), ..fixture.guest() };
    let refused = files(&guest, &data(r#"{"ignition": {"version": "3.0.0"}}"#, Some("ignition"))).unwrap_err();
    assert!(refused.to_string().contains("COREOS_CUSTOM_ZONE"), "{refused}");
}

#[test]
fn ignition_3_gets_its_network_as_files() {
    let config = Fixture::elaborate().ignition(json!({"ignition": {"version": "3.4.0"}})).unwrap();
    let unit = |name: &str| file_in(&config, &format!("/etc/systemd/network/{name}"));
    assert_eq!(
        unit("01-eth1.network"),
        "[Match]\nMACAddress=52:54:00:12:34:51\nType=ether\n\n\
         [Network]\nDHCP=no\nAddress=10.1.0.20/24\nDNS=2001:db8::53\n\n\
         [Route]\nDestination=10.9.0.0/16\nTable=7\n\n\
         [Route]\nDestination=0.0.0.0/0\nGateway=169.254.0.1\nGatewayOnLink=yes\nMetric=101\n\n\
         [RoutingPolicyRule]\nFrom=10.1.0.0/24\nTable=7\nPriority=50\n"
    );
    assert!(unit("00-eth0.network").contains("[Link]\nMTUBytes=9000\n"));
    assert!(unit("02-eth2.network").contains("\nVRF=off\n"));
    assert_eq!(unit("00-vrf0.netdev"), "[NetDev]\nName=off\nKind=vrf\n\n[VRF]\nTable=500\n");
    assert!(unit("02-eth2.network").contains("Gateway=10.2.0.9\nTable=500\n"));
    assert!(!unit("00-vrf0.network").contains("[Route]") && unit("00-vrf0.network").contains("[RoutingPolicyRule]"));
    assert!(unit("00-eth0.network").contains("\nIPv6AcceptRA=no\n"));
    assert_eq!(file_in(&config, "/etc/hostname"), "worker-0\n");
    let environment = file_in(&config, "/etc/proxmox-env");
    for line in [&format!("INSTANCE_ID={UUID}"), "PRIVATE_IPV4=10.0.0.20/24", "PRIVATE_IPV6=2001:db8::20/64"] {
        assert!(environment.contains(&format!("COREOS_CUSTOM_{line}\n")), "{environment}");
    }
    assert_eq!(config["networkd"], Value::Null);
}

#[test]
fn ignition_2_keeps_what_the_user_wrote() {
    let own = json!({"filesystem": "root", "path": "/etc/hostname", "contents": {"source": "data:,mine"}});
    let given =
        json!({"ignition": {"version": "2.3.0"}, "passwd": {"users": [{"name": "core"}]}, "storage": {"files": [own]}});
    let config = Fixture::plain().ignition(given.clone()).unwrap();
    let files = config["storage"]["files"].as_array().unwrap();
    assert_eq!((files.len(), &files[0], &files[1]["filesystem"]), (2, &own, &json!("root")));
    assert_eq!(config["passwd"], given["passwd"]);
    assert_eq!(config["networkd"]["units"][0]["name"], "00-eth0.network");
    assert_eq!(config["systemd"]["units"], json!([{"name": "systemd-resolved.service", "enabled": true}]));

    for storage in [json!("s3cret"), json!({"files": "s3cret"})] {
        let refused = Fixture::plain().ignition(json!({"ignition": {"version": "2.3.0"}, "storage": storage}));
        assert_eq!(refused, Err(Error::IgnitionShape("storage", "files")));
    }
}

#[test]
fn every_flavor_asks_dhcp_by_its_mac_and_is_told_the_endpoint() {
    use crate::net::Family::{V4, V6};
    let fixture =
        Fixture { dns_servers: Vec::new(), ..Fixture::new(json!({"networkDevices": [{"name": "net1"}]}), &[]) };
    let dhcp = [("net0", V4, 100), ("net0", V6, 100), ("net1", V4, 1101)].map(|(nic, family, metric)| Dhcp {
        nic: nic.into(),
        family,
        metric,
    });
    let endpoint = crate::api::Endpoint { host: "10.0.0.9".into(), port: 6443 };
    let guest = InstanceData { dhcp: &dhcp, control_plane: Some(&endpoint), ..fixture.guest() };

    let cloud_init = files(&guest, &data(CLOUD_CONFIG, None)).unwrap();
    let links = &read(&cloud_init.network_config)["network"]["ethernets"];
    let overrides = json!({"route-metric": 100, "use-dns": true});
    let both = json!({
        "match": {"macaddress": "52:54:00:12:34:50"}, "dhcp4": true, "dhcp6": true, "dhcp-identifier": "mac",
        "dhcp4-overrides": overrides, "dhcp6-overrides": overrides,
    });
    assert_eq!(links["eth0"], both);
    assert_eq!(
        (&links["eth1"]["dhcp6"], &links["eth1"]["dhcp4-overrides"]["route-metric"]),
        (&json!(false), &json!(1101))
    );
    let told = read(&cloud_init.meta_data);
    assert_eq!((&told["control_plane_host"], &told["control_plane_port"]), (&json!("10.0.0.9"), &json!(6443)));
    assert_eq!(read(&files(&guest, &data(TALOS, None)).unwrap().network_config)["ethernets"]["eth0"], both);

    let ignition = files(&guest, &data(r#"{"ignition": {"version": "2.3.0"}}"#, Some("ignition"))).unwrap();
    let config: Value = serde_json::from_slice(&ignition.user_data).unwrap();
    let unit = |index: usize| config["networkd"]["units"][index]["contents"].as_str().unwrap();
    assert!(
        unit(0).contains("DHCP=yes\n") && unit(0).contains("[DHCPv4]\nClientIdentifier=mac\nRouteMetric=100\n"),
        "{}",
        unit(0)
    );
    assert!(unit(1).contains("DHCP=ipv4\n") && !unit(1).contains("[DHCPv6]"), "{}", unit(1));
    let source = config["storage"]["files"][0]["contents"]["source"].as_str().unwrap();
    let variables = String::from_utf8(BASE64_STANDARD.decode(source.rsplit(',').next().unwrap()).unwrap()).unwrap();
    assert!(
        variables.ends_with("COREOS_CUSTOM_CONTROL_PLANE_HOST=10.0.0.9\nCOREOS_CUSTOM_CONTROL_PLANE_PORT=6443\n"),
        "{variables}"
    );
}

#[test]
fn a_node_whose_main_nic_asks_dhcp_is_not_known_by_another_nics_address() {
    let (address, nic) = ("10.9.0.5".parse().unwrap(), "net1".into());
    let storage = [Address { nic, address, prefix: 24, gateway: None, metric: None, is_default: false }];
    assert_eq!([None, Some("net0")].map(|leased| node_addresses(&storage, leased).count()), [1, 0]);
}
