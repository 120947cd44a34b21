//! The rules that hold a cluster's groups against its Proxmox.

use crate::rules::examples::{findings_of, found};

const NONE: [&str; 0] = [];
const ALL_NODES: &str = "allowedNodes: [pve1, pve2, pve3]";

fn cluster(spec: &str) -> String {
    format!("kind: ProxmoxCluster\nspec: {{{spec}}}\n---\n")
}

fn template(name: &str, spec: &str) -> String {
    format!("kind: ProxmoxMachineTemplate\nmetadata: {{name: {name}}}\nspec: {{template: {{spec: {{{spec}}}}}}}\n---\n")
}

/// With the machine template of its name, and the bootstrap template `demo`.
fn workers(name: &str, replicas: u32, provider: &str, version: &str) -> String {
    format!(
        "kind: MachineDeployment\nmetadata: {{name: {name}}}\nspec:\n  clusterName: demo\n  replicas: {replicas}\n  \
         template: {{spec: {{version: {version}, bootstrap: {{configRef: {{kind: {provider}ConfigTemplate, name: demo}}}}, \
         infrastructureRef: {{kind: ProxmoxMachineTemplate, name: {name}}}}}}}\n---\n"
    )
}

fn group(name: &str, replicas: u32, spec: &str) -> String {
    template(name, spec) + &workers(name, replicas, "Kubeadm", "v1.34.3")
}

fn plane(template: &str, replicas: u32, version: &str, config: &str) -> String {
    format!(
        "kind: KubeadmControlPlane\nspec:\n  replicas: {replicas}\n  version: {version}\n  kubeadmConfigSpec: {{{config}}}\n  \
         machineTemplate: {{spec: {{infrastructureRef: {{kind: ProxmoxMachineTemplate, name: {template}}}}}}}\n---\n"
    )
}

fn messages(rule: &str, manifests: &str) -> Vec<String> {
    findings_of(rule, manifests).into_iter().map(|finding| finding.message).collect()
}

/// A node has room for three of these, or four if it is not `pve1`.
const LARGE: &str = "templateID: 9000, memoryMiB: 16384";

#[test]
fn memory_is_summed_over_the_groups_that_share_the_nodes() {
    let fleet =
        |more: &str, groups: &str| messages("fleet-does-not-fit", &(cluster(&format!("{ALL_NODES}, {more}")) + groups));
    assert_eq!(fleet("", &group("a", 10, LARGE)), NONE);
    assert!(fleet("", &group("a", 11, LARGE))[0].contains("180224 MiB of memory for 11 new machines and 16384 more"));
    let two = group("a", 6, LARGE) + &group("b", 6, LARGE);
    assert!(fleet("", &two)[0].starts_with("the cluster needs 196608 MiB"));
    for adjustment in [0, 200] {
        assert_eq!(fleet(&format!("schedulerHints: {{memoryAdjustment: {adjustment}}}"), &two), NONE);
    }
    let pinned = |name| group(name, 2, &format!("{LARGE}, allowedNodes: [pve2]"));
    assert!(
        fleet("", &(group("a", 1, LARGE) + &pinned("b") + &pinned("c")))[0].contains("on pve2 there are 65536 left")
    );
    assert!(fleet("", &group("a", 3, "templateID: 9000, memoryMiB: 40960"))[0].ends_with("hold 3 machines"));
}

#[test]
fn what_another_rule_says_is_not_said_of_the_fleet() {
    for spec in ["memoryMiB: 999999", "memoryMiB: 65000, allowedNodes: [pve1]", "vmIDRange: {start: 9000, end: 9005}"] {
        assert_eq!(found("fleet-does-not-fit", &group("a", 3, &format!("templateID: 9000, {spec}"))), NONE, "{spec}");
    }
}

#[test]
fn a_machine_that_has_its_vm_is_not_counted_again() {
    let machine = |number, vmid: &str| {
        let labels = "{cluster.x-k8s.io/deployment-name: a}";
        format!("kind: ProxmoxMachine\nmetadata: {{name: m{number}, labels: {labels}}}\nspec: {{{vmid}}}\n---\n")
    };
    let with = |vmid| {
        let machines: String = (0..3).map(|number| machine(number, vmid)).collect();
        found("fleet-does-not-fit", &(machines + &group("a", 3, "templateID: 9000, vmIDRange: {start: 500, end: 500}")))
    };
    assert_eq!(with("virtualMachineID: 501"), NONE);
    assert_eq!(with(""), ["warn spec.template.spec.infrastructureRef.name"]);
}

#[test]
fn vmids_are_summed_over_ranges_that_hold_each_other() {
    let range = |name, end| group(name, 3, &format!("templateID: 9000, vmIDRange: {{start: 500, end: {end}}}"));
    assert_eq!(found("fleet-does-not-fit", &(range("a", 503) + &range("b", 506))), NONE);
    assert!(
        messages("fleet-does-not-fit", &(range("a", 503) + &range("b", 505)))[0].contains("in 500-505 there are 6")
    );
}

#[test]
fn disks_are_summed_only_where_they_are_thick() {
    let fleet = |storage: &str, size: u32| {
        let spec =
            format!("templateID: 9000, storage: {storage}, disks: {{bootVolume: {{disk: scsi0, sizeGb: {size}}}}}");
        messages("fleet-does-not-fit", &(cluster(ALL_NODES) + &group("a", 3, &spec)))
    };
    assert_eq!([fleet("ceph", 1000), fleet("san", 250)], [NONE; 2]);
    assert!(fleet("ceph", 1001)[0].ends_with("needs 1001 GiB of storage, and on ceph there are 1000 left"));
    assert!(fleet("san", 251)[0].contains("753 GiB of storage for 3 new machines and 251 more"));
}

#[test]
fn a_control_plane_is_spread_if_it_outlives_any_one_node() {
    let hints = |spec: &str, machine: &str, replicas| -> Vec<String> {
        let manifests = cluster(spec) + &template("a", machine) + &plane("a", replicas, "v1.34.3", "");
        findings_of("control-plane-not-spread", &manifests).into_iter().map(|it| it.hint).collect()
    };
    const SHARED: &str = "templateID: 9000";
    assert_eq!(hints("", SHARED, 3), ["put at least 3 of pve1, pve2, pve3 in allowedNodes"]);
    assert!(hints(ALL_NODES, "templateID: 9001, full: false", 3)[0].starts_with("make its VM template"));
    let zones = "zoneConfig: [{zone: a, nodes: [pve1]}, {zone: b, nodes: [pve2]}]";
    assert!(hints(zones, SHARED, 3)[0].contains("3 failure domains"));
    assert_eq!([hints("", SHARED, 2), hints(ALL_NODES, SHARED, 3), hints(ALL_NODES, SHARED, 5)], [NONE; 3]);
    assert_eq!(hints(ALL_NODES, SHARED, 4), NONE, "that would take four nodes");
    assert_eq!(hints("allowedNodes: [pve1, pve2, pve4]", SHARED, 3), NONE, "pve4 is only offline");
}

#[test]
fn an_image_is_held_to_the_version_only_where_it_supplies_kubernetes() {
    let with =
        |config| found("image-mismatch", &(template("a", "templateID: 9000") + &plane("a", 1, "v1.35.0", config)));
    assert_eq!(with(""), ["warn spec.version"]);
    assert_eq!([with("preKubeadmCommands: [apt-get install kubeadm]"), with("files: [{contentFrom: {}}]")], [NONE; 2]);
    let warns = |tags: &str, provider| {
        let selector = format!("templateSelector: {{matchTags: [{tags}]}}");
        !found("image-mismatch", &(template("a", &selector) + &workers("a", 1, provider, "v1.35.0"))).is_empty()
    };
    assert!(warns("talos", "Kubeadm") && warns("talos-1.11", "RKE2") && warns("ubuntu-24.04", "Talos"));
    assert!(!warns("talos, v1.30", "Talos") && !warns("k8s, v1.34", "RKE2") && !warns("k8s, v1.34", "Other"));
}

#[test]
fn an_upgrade_that_keeps_its_image_is_warned_about_once() {
    let templates = template("a", "templateID: 9003")
        + &template("b", "templateID: 9003")
        + &template("tagged", "templateID: 9000");
    let update = |from: (&str, &str), to: (&str, &str), config| {
        found(
            "image-mismatch",
            &(templates.clone() + &plane(from.0, 1, from.1, config) + &plane(to.0, 1, to.1, config)),
        )
    };
    let (old, new) = ("v1.33.7", "v1.34.3");
    for (from, to) in [(("a", old), ("a", new)), (("a", old), ("b", new)), (("tagged", new), ("tagged", "v1.35.0"))] {
        assert_eq!(update(from, to, ""), ["warn spec.version"]);
        assert_eq!(update(from, to, "preKubeadmCommands: [curl example.com]"), NONE);
    }
    for (from, to) in [(("a", new), ("a", old)), (("tagged", old), ("a", new)), (("tagged", old), ("tagged", new))] {
        assert_eq!(update(from, to, ""), NONE);
    }
    let config = "kind: KubeadmConfigTemplate\nspec: {template: {spec: {}}}\n---\n";
    let manifests = templates + config + &workers("a", 1, "Kubeadm", old) + &workers("a", 1, "Kubeadm", new);
    assert_eq!(found("image-mismatch", &manifests), ["warn spec.template.spec.version"]);
}

#[test]
fn a_control_plane_machine_must_pass_kubeadms_checks() {
    let with =
        |spec: &str, config| found("machine-too-small", &(plane("a", 1, "v1.34.3", config) + &template("a", spec)));
    assert_eq!(with("templateID: 9000, numCores: 1", ""), ["warn spec.template.spec.numCores"]);
    assert_eq!(with("memoryMiB: 1024", ""), ["warn spec.template.spec.memoryMiB"]);
    assert_eq!(with("memoryMiB: 8", ""), ["warn spec.template.spec.memoryMiB"]);
    assert_eq!(
        [with("templateID: 9000", ""), with("numCores: 1", ""), with("numCores: 1, numSockets: 2", "")],
        [NONE; 3]
    );
    let ignoring = "initConfiguration: {nodeRegistration: {ignorePreflightErrors: [NumCPU, Mem]}}";
    assert_eq!(with("numCores: 1, numSockets: 1, memoryMiB: 1024", ignoring), NONE);
    assert_eq!(found("machine-too-small", &group("a", 1, "numCores: 1, numSockets: 1, memoryMiB: 512")), NONE);
    assert_eq!(found("machine-too-small", "kind: ProxmoxMachine\nspec: {memoryMiB: 511}"), ["warn spec.memoryMiB"]);
}

fn on(nic: &str) -> String {
    format!("network: {{networkDevices: [{{name: net0, {nic}}}]}}")
}

const POOL: &str = "ipv4Config: {addresses: [10.10.0.20-10.10.0.60], prefix: 24}";

#[test]
fn groups_of_one_pool_must_be_on_one_network() {
    let warns = |first: &str, second: &str| {
        !found("subnet-misplaced", &(cluster(POOL) + &group("a", 1, first) + &group("b", 1, second))).is_empty()
    };
    let (plain, tagged) = (on("bridge: vmbr0"), on("bridge: vmbr0, vlan: 20"));
    assert!(
        warns(&plain, &tagged) && warns(&plain, &on("bridge: vmbr1")) && warns(&tagged, &on("bridge: vmbr1, vlan: 30"))
    );
    assert!(!warns(&plain, &plain) && !warns(&plain, &on("bridge: vmbr0, vlan: 1")) && !warns(&tagged, ""));
    assert!(!warns(&tagged, &on("bridge: tenant1")) && !warns(&plain, &on("bridge: vmbr1, defaultIPv4: false")));
    assert!(!warns(&format!("{plain}, allowedNodes: [pve1]"), &(on("bridge: vmbr1") + ", allowedNodes: [pve2]")));
}

#[test]
fn a_pool_is_held_against_a_bridge_that_has_an_address_of_its_family() {
    let warns = |pool: &str, nic| !found("subnet-misplaced", &(cluster(pool) + &group("a", 1, &on(nic)))).is_empty();
    let other = POOL.replace("10.10.", "10.77.");
    assert!(warns(&other, "bridge: vmbr0") && !warns(&other, "bridge: vmbr1") && !warns(POOL, "bridge: vmbr0"));
    let said = messages("subnet-misplaced", &(cluster(&other) + &group("a", 1, &on("bridge: vmbr0"))));
    assert!(!said[0].contains('/'), "no node's own address: {said:?}");
    assert!(!warns("ipv6Config: {addresses: ['2001:db8::/64'], prefix: 64}", "bridge: vmbr0"));
}

#[test]
fn every_dns_server_is_held_against_every_pool() {
    let at = |manifests: String| found("dns-server-in-pool", &manifests);
    assert_eq!(
        at(cluster(&format!("{POOL}, zoneConfig: [{{zone: a, dnsServers: [10.10.0.2, 10.10.0.53]}}]"))),
        ["warn spec.zoneConfig[0].dnsServers[1]"]
    );
    assert_eq!(
        at(cluster("ipv4Config: {addresses: [10.0.0.0/24], prefix: 24, gateway: 10.0.0.1}, dnsServers: [10.0.0.1]")),
        NONE
    );
    let of_nic = "warn spec.template.spec.network.networkDevices[0].dnsServers[0]";
    let user = workers("a", 1, "Kubeadm", "v1.34.3");
    assert_eq!(at(cluster(POOL) + &user + &template("a", &on("dnsServers: [10.10.0.53]"))), [of_nic]);

    let pool = |more| format!("kind: InClusterIPPool\nspec: {{addresses: [10.1.0.0/24], prefix: 24, {more}}}\n---\n");
    let named = "ipPoolRef: [{kind: InClusterIPPool, name: demo}]";
    assert_eq!(at(pool("") + &user + &template("a", &on(&format!("{named}, dnsServers: [10.1.0.53]")))), [of_nic]);
    let rest = group("a", 1, &on(named)) + &cluster("dnsServers: [10.1.0.53]");
    assert_eq!(at(pool("") + &rest), ["warn spec.dnsServers[0]"]);
    assert_eq!(at(pool("excludedAddresses: [10.1.0.53]") + &rest), NONE);
}

#[test]
fn a_second_nics_pool_must_not_take_the_default_route_unasked() {
    let with = |annotations: &str, vrfs: &str| {
        let nics = "[{name: net0}, {name: net1, ipPoolRef: [{kind: InClusterIPPool, name: demo}]}]";
        let manifests = cluster("ipv4Config: {addresses: [10.0.0.20], prefix: 24, gateway: 10.0.0.1}")
            + &format!(
                "kind: InClusterIPPool\nmetadata: {{annotations: {{{annotations}}}}}\nspec: {{gateway: 10.1.0.1}}\n---\n"
            )
            + &template("a", &format!("network: {{networkDevices: {nics}, vrfs: [{vrfs}]}}"));
        messages("default-route-conflict", &manifests)
    };
    assert!(with("", "")[0].ends_with("\"net1\" would take the default route from \"net0\""));
    assert_eq!(
        [with("metric: '200'", ""), with("metric: '50'", ""), with("", "{table: 5, interfaces: [net1]}")],
        [NONE; 3]
    );
}

#[test]
fn talos_needs_a_next_hop_for_every_route() {
    let direct = template("a", &on("routes: [{to: 10.50.0.0/16}]"));
    let user = |provider| workers("a", 1, provider, "v1.34.3");
    let via = "deny spec.template.spec.network.networkDevices[0].routes[0].via";
    assert_eq!(found("route-invalid", &(user("Talos") + &direct)), [via]);
    assert_eq!(found("route-invalid", &(user("Kubeadm") + &direct)), NONE);
    let machine = |annotations| {
        let meta = format!("labels: {{cluster.x-k8s.io/deployment-name: a}}, annotations: {{{annotations}}}");
        let spec = on("routes: [{to: 10.50.0.0/16}]");
        found(
            "route-invalid",
            &format!("{}kind: ProxmoxMachine\nmetadata: {{{meta}}}\nspec: {{{spec}}}", user("Talos")),
        )
    };
    assert_eq!(machine(""), ["deny spec.network.networkDevices[0].routes[0].via"]);
    assert_eq!(machine("cluster.x-k8s.io/cloned-from-name: a"), ["warn spec.network.networkDevices[0].routes[0].via"]);
    assert_eq!(found("route-invalid", &(direct + &user("Talos"))), ["warn spec.template.spec.infrastructureRef.name"]);
}

/// A class whose control plane has a machine template with this spec.
fn class(machine: &str) -> String {
    let to = |group, version, kind| {
        format!("{{templateRef: {{apiVersion: {group}.cluster.x-k8s.io/{version}, kind: {kind}, name: demo}}}}")
    };
    let ours = |kind| to("infrastructure", "v1alpha2", kind);
    let plane = to("controlplane", "v1beta2", "KubeadmControlPlaneTemplate");
    format!(
        "kind: ProxmoxClusterTemplate\nspec: {{template: {{spec: {{{POOL}}}}}}}\n---\n\
         kind: KubeadmControlPlaneTemplate\nspec: {{template: {{spec: {{kubeadmConfigSpec: {{format: cloud-config}}}}}}}}\n---\n\
         kind: ClusterClass\nspec:\n  infrastructure: {}\n  controlPlane: {}, machineInfrastructure: {}}}\n---\n",
        ours("ProxmoxClusterTemplate"),
        &plane[..plane.len() - 1],
        ours("ProxmoxMachineTemplate"),
    ) + &template("demo", machine)
}

fn topology(name: &str, version: &str) -> String {
    format!(
        "kind: Cluster\nmetadata: {{name: {name}}}\nspec: {{topology: {{classRef: {{name: demo}}, version: {version}}}}}\n---\n"
    )
}

#[test]
fn a_topology_is_warned_about_an_upgrade_that_keeps_its_image() {
    let upgrade =
        |machine| messages("image-mismatch", &(class(machine) + &topology("a", "v1.33.7") + &topology("a", "v1.34.3")));
    let said = upgrade("templateID: 9003");
    assert!(said.len() == 1 && said[0].contains("goes from v1.33.7 to v1.34.3"), "{said:?}");
    assert_eq!(upgrade("templateID: 9000"), NONE);
}

#[test]
fn topologies_may_share_a_range_that_none_draws_from() {
    let with = |nic| found("pool-overlap", &(class(&on(nic)) + &topology("a", "v1.34.3") + &topology("b", "v1.34.3")));
    assert_eq!(with("defaultIPv4: false, ipPoolRef: [{kind: InClusterIPPool, name: shared}]"), NONE);
    assert!(with("bridge: vmbr0")[0].starts_with("deny"));
}
