//! The virtual address that kube-vip, Talos or k0s announces for the control plane.

use std::net::IpAddr;

use crate::api::foreign::{Announcer, BootstrapConfig, BootstrapProvider, Vip};
use crate::api::{DEFAULT_API_PORT, Endpoint, FieldPath, Kind, ProxmoxCluster, field};
use crate::definition::{Definition, Group, Origin, claimed_endpoint};
use crate::net::Family;
use crate::rules::text::listed;
use crate::rules::{Level, Reporter, Review, Rule, Scope};

pub const RULES: &[Rule] = &[MISMATCH, UNUSABLE, KUBECONFIG];

fn announcing<'a>(definition: &'a Definition) -> Option<(&'a Group<'a>, &'a BootstrapConfig)> {
    let group = definition.control_plane_group()?;
    Some((group, group.config?))
}

const MISMATCH: Rule = Rule {
    name: "vip-mismatch",
    level: Level::Warn,
    scope: Scope::Definition,
    summary: "The address or port that the control plane serves, or the Cluster's own endpoint, is not the ProxmoxCluster's.",
    about: "The first machine would start, and nothing could reach it. kube-vip is found as a static Pod or a DaemonSet in \
            `files`, Talos's VIP in strategic and JSON patches, and k0s's in its configuration. A host name matches any \
            address, and an endpoint from a pool matches no written one. A virtual address only moves between nodes, so the port must be the API server's own.",
    bad: "
kind: ProxmoxCluster
spec: {controlPlaneEndpoint: {host: 10.0.0.10, port: 6443}}
---
kind: TalosControlPlane
spec:
  controlPlaneConfig:
    controlplane:
      strategicPatches:
        - 'machine: {network: {interfaces: [{interface: eth0, vip: {ip: 10.0.0.11}}]}}'",
    good: "
kind: ProxmoxCluster
spec: {controlPlaneEndpoint: {host: 10.0.0.10, port: 6443}}
---
kind: TalosControlPlane
spec:
  controlPlaneConfig:
    controlplane:
      strategicPatches:
        - 'machine: {network: {interfaces: [{interface: eth0, vip: {ip: 10.0.0.10}}]}}'",
    check: mismatch,
};

fn mismatch(review: &Review, report: &mut Reporter) {
    for definition in review.definitions() {
        let Some(infrastructure) = definition.infrastructure else { continue };
        // A topology's ProxmoxCluster is expanded without the host that was written to it.
        let claimed = infrastructure
            .spec
            .control_plane_endpoint_pool_ref
            .as_ref()
            .and_then(|_| claimed_endpoint(infrastructure, review.store));
        two_endpoints(definition, infrastructure, claimed, report);
        let Some((group, config)) = announcing(definition) else { continue };
        let endpoint = &infrastructure.spec.control_plane_endpoint;
        let Some(address) = endpoint.address().or(claimed) else {
            literal_beside_pool(infrastructure, group, config, report);
            continue;
        };
        let at = |vip: &Vip, field| {
            let mut origins = group.config_origins(vip.field.clone());
            origins.push(Origin::in_infrastructure(infrastructure, field!(controlPlaneEndpoint).child(field)));
            origins
        };
        if let Some(vip) = config.vips.iter().find(|vip| vip.address == Some(address)) {
            let Some(served) = other_port(definition, config, vip, endpoint.port) else { continue };
            let message = format!(
                "the endpoint has the port {}, but at {address} the API server is served on {served}",
                endpoint.port
            );
            let hint = format!("give the endpoint the port {served}, or put a load balancer in front");
            let mut origins = at(vip, "port");
            origins.reverse();
            report.fault_between(origins, endpoint.port, message).hint(hint);
        } else if !config.is_partial
            && config.vips.iter().all(|vip| vip.address.is_some())
            && let Some((vip, announced)) = config.vips.iter().find_map(|vip| Some((vip, vip.address?)))
        {
            let message = format!("{} announces {announced}, but the endpoint is {address}", vip.announcer.name());
            report.fault_between(at(vip, "host"), announced, message).hint("make the two the same");
        }
    }
}

fn literal_beside_pool(cluster: &ProxmoxCluster, group: &Group, config: &BootstrapConfig, report: &mut Reporter) {
    let is_certain = !config.is_partial && config.vips.iter().all(|vip| vip.address.is_some());
    let vip = config.vips.first().filter(|_| is_certain && cluster.spec.control_plane_endpoint_pool_ref.is_some());
    let Some((vip, announced)) = vip.and_then(|vip| Some((vip, vip.address?))) else { return };
    let mut origins = group.config_origins(vip.field.clone());
    origins.push(Origin::in_infrastructure(cluster, "controlPlaneEndpointPoolRef"));
    let message =
        format!("{} announces {announced}, but the endpoint is yet to be claimed from a pool", vip.announcer.name());
    let hint = match vip.announcer {
        Announcer::KubeVip => "announce {{ ds.meta_data.control_plane_host }}",
        Announcer::Talos | Announcer::K0s => "write that address in controlPlaneEndpoint.host, in place of the pool",
    };
    report.fault_between(origins, announced, message).hint(hint);
}

/// The port on which the API server is reached at the virtual address, if that is certainly not `wanted`.
fn other_port(definition: &Definition, config: &BootstrapConfig, vip: &Vip, wanted: i32) -> Option<i32> {
    let of_cluster = definition.cluster.and_then(|it| it.spec.cluster_network.api_server_port);
    let mut own: Vec<_> = config.api_ports.iter().copied().chain(of_cluster).collect();
    if own.is_empty() {
        own.push(DEFAULT_API_PORT);
    }
    // kube-vip asks the API server for its lease on `port`, so with another one it announces nothing.
    let served = vip.port.unwrap_or(own[0]);
    let is_served =
        served == wanted || vip.balancer_port == Some(wanted) || (vip.port.is_none() && own.contains(&wanted));
    let may_be_served =
        wanted == 0 || config.mentions_proxy || config.is_partial || (own.contains(&wanted) && own.contains(&served));
    (!is_served && !may_be_served).then_some(served)
}

/// Cluster API takes the ProxmoxCluster's endpoint only while the Cluster has none.
fn two_endpoints(
    definition: &Definition,
    infrastructure: &ProxmoxCluster,
    claimed: Option<IpAddr>,
    report: &mut Reporter,
) {
    let Some(cluster) = definition.cluster else { return };
    let (used, ours) = (&cluster.spec.control_plane_endpoint, &infrastructure.spec.control_plane_endpoint);
    let differs = match ours.address() {
        Some(address) => ours.is_complete() && (used.address(), used.port) != (Some(address), ours.port),
        None => {
            ours.host.is_empty()
                && used.address() != claimed
                && infrastructure.spec.control_plane_endpoint_pool_ref.is_some()
        }
    };
    if !differs || !used.is_complete() || used.address().is_none() {
        return;
    }
    let shown = |it: &Endpoint| {
        if it.host.is_empty() { "one from a pool".into() } else { format!("{} port {}", it.host, it.port) }
    };
    let origins = [
        Origin::new(Kind::Cluster, &cluster.metadata, "spec.controlPlaneEndpoint"),
        Origin::in_infrastructure(infrastructure, "controlPlaneEndpoint"),
    ];
    let message = format!(
        "the Cluster's endpoint, {}, will be used in place of the ProxmoxCluster's, {}",
        shown(used),
        shown(ours)
    );
    report.fault_between(origins, shown(used), message).hint("make the two the same");
}

const UNUSABLE: Rule = Rule {
    name: "vip-unusable",
    level: Level::Warn,
    scope: Scope::Definition,
    summary: "The announced address is the gateway or a DNS server, or is announced by ARP outside the nodes' subnet.",
    about: "The control plane would take over an address that the whole network needs, or one that no router asks for on \
            its link. An address that is announced by BGP may lie in any subnet.",
    bad: "
kind: ProxmoxCluster
spec: {ipv4Config: {addresses: [10.0.0.20-10.0.0.60], prefix: 24, gateway: 10.0.0.1}}
---
kind: TalosControlPlane
spec:
  controlPlaneConfig:
    controlplane:
      strategicPatches:
        - 'machine: {network: {interfaces: [{interface: eth0, vip: {ip: 10.0.0.1}}]}}'",
    good: "
kind: ProxmoxCluster
spec: {ipv4Config: {addresses: [10.0.0.20-10.0.0.60], prefix: 24, gateway: 10.0.0.1}}
---
kind: TalosControlPlane
spec:
  controlPlaneConfig:
    controlplane:
      strategicPatches:
        - 'machine: {network: {interfaces: [{interface: eth0, vip: {ip: 10.0.0.10}}]}}'",
    check: unusable,
};

fn unusable(review: &Review, report: &mut Reporter) {
    for definition in review.definitions() {
        let Some((infrastructure, (group, config))) = definition.infrastructure.zip(announcing(definition)) else {
            continue;
        };
        for (vip, address) in config.vips.iter().filter_map(|vip| Some((vip, vip.address?))) {
            let mut origins = group.config_origins(vip.field.clone());
            let name = vip.announcer.name();
            if let Some((what, field)) = other_use(infrastructure, address) {
                origins.push(Origin::in_infrastructure(infrastructure, field));
                let message = format!("{name} announces {address}, which is {what}");
                report.fault_between(origins, address, message).hint("announce an address that nothing else uses");
                continue;
            }
            let subnets = group.subnets(infrastructure, review.store).filter(|_| vip.is_on_link).unwrap_or_default();
            let subnets: Vec<_> = subnets.into_iter().filter(|it| it.family == Family::of(address)).collect();
            if !subnets.is_empty() && !subnets.iter().any(|subnet| subnet.contains(address)) {
                origins.push(Origin::in_infrastructure(infrastructure, "controlPlaneEndpoint.host"));
                origins.extend(group.machine_origins("network"));
                let subnets: Vec<_> = subnets.iter().map(ToString::to_string).collect();
                let subnets = listed(subnets.iter().map(String::as_str));
                let message = format!("{name} announces {address} on the nodes' link, whose addresses are {subnets}");
                report
                    .fault_between(origins, address, message)
                    .hint("choose an address in that subnet, outside the pool");
            }
        }
    }
}

/// What else the cluster takes an address for, and the field below the spec that says so.
fn other_use(cluster: &ProxmoxCluster, address: IpAddr) -> Option<(&'static str, FieldPath)> {
    let is_it = |text: &String| text.parse() == Ok(address);
    let gateway = cluster.spec.pools().find(|pool| is_it(&pool.config.gateway));
    let server =
        || cluster.spec.dns_servers.iter().position(is_it).map(|index| ("a DNS server", field!(dnsServers[index])));
    gateway.map(|pool| ("the gateway", pool.field().child("gateway"))).or_else(server)
}

const KUBECONFIG: Rule = Rule {
    name: "vip-kubeconfig",
    level: Level::Warn,
    scope: Scope::Definition,
    summary: "kube-vip mounts `admin.conf` under kubeadm 1.29 or later, and nothing mentions `super-admin.conf`.",
    about: "`admin.conf` has no rights until `kubeadm init` has reached the endpoint, and kube-vip cannot announce the \
            endpoint without them, so the first machine stalls. A cluster that has Nodes already is not judged.",
    bad: "
kind: KubeadmControlPlane
spec:
  version: v1.34.3
  kubeadmConfigSpec:
    files:
      - path: /etc/kubernetes/manifests/kube-vip.yaml
        content: |
          spec:
            containers: [{name: kube-vip, env: [{name: cp_enable, value: 'true'}]}]
            volumes: [{name: kubeconfig, hostPath: {path: /etc/kubernetes/admin.conf}}]",
    good: "
kind: KubeadmControlPlane
spec:
  version: v1.34.3
  kubeadmConfigSpec:
    preKubeadmCommands:
      - >-
        test ! -f /run/kubeadm/kubeadm.yaml ||
        sed -i '/hostPath/s/admin.conf/super-admin.conf/' /etc/kubernetes/manifests/kube-vip.yaml
    files:
      - path: /etc/kubernetes/manifests/kube-vip.yaml
        content: |
          spec:
            containers: [{name: kube-vip, env: [{name: cp_enable, value: 'true'}]}]
            volumes: [{name: kubeconfig, hostPath: {path: /etc/kubernetes/admin.conf}}]",
    check: kubeconfig,
};

fn kubeconfig(review: &Review, report: &mut Reporter) {
    for definition in review.definitions() {
        let Some((group, config)) = announcing(definition) else { continue };
        let Some(vip) = config.vips.iter().find(|vip| vip.announcer == Announcer::KubeVip && vip.mounts_admin_conf)
        else {
            continue;
        };
        if group.provider == Some(BootstrapProvider::Kubeadm)
            && group.version.is_some_and(|version| version.minor_release() >= (1, 29))
            && !(config.mentions_super_admin || config.is_partial || review.store.has_nodes(&definition.key))
        {
            let message = "kube-vip is given admin.conf, which has no rights during kubeadm init, so the first machine would stall";
            let hint = "in preKubeadmCommands, make it mount super-admin.conf where /run/kubeadm/kubeadm.yaml exists; \
                        `proxgate explain vip-kubeconfig` has the command";
            report.fault_between(group.config_origins(vip.field.clone()), "admin.conf", message).hint(hint);
        }
    }
}
