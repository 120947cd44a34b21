use crate::rules::examples::{findings_of, found};

const AUDIT: &str = "annotations: {example/audit: ''}";

fn yaml(documents: &[&str]) -> String {
    documents.join("\n---\n")
}

fn infrastructure(metadata: &str, endpoint: &str) -> String {
    let pool = "ipv4Config: {addresses: [10.0.0.20-10.0.0.23], prefix: 24, gateway: 10.0.0.1}, dnsServers: [10.0.0.2]";
    format!("kind: ProxmoxCluster\nmetadata: {{{metadata}}}\nspec: {{controlPlaneEndpoint: {{{endpoint}}}, {pool}}}")
}

const ENDPOINT: &str = "host: 10.0.0.10, port: 6443";
const TEMPLATE: &str = "kind: ProxmoxMachineTemplate";
const TO_TEMPLATE: &str = "{kind: ProxmoxMachineTemplate, name: demo}";

fn kube_vip(variables: &str, more: &str) -> String {
    let variables = variables.split(' ').filter_map(|it| it.split_once('='));
    let variables: Vec<_> = variables.map(|(name, value)| format!("{{name: {name}, value: '{value}'}}")).collect();
    let pod = format!(
        "containers: [{{name: kube-vip, env: [{{name: cp_enable, value: 'true'}}, {}]}}]",
        variables.join(", ")
    );
    format!(
        "kind: KubeadmControlPlane\nspec:\n  machineTemplate: {{spec: {{infrastructureRef: {TO_TEMPLATE}}}}}\n  \
         kubeadmConfigSpec: {{files: [{{content: \"{pod}\"}}], {more}}}"
    )
}

fn deployment(name: &str, cluster: &str, replicas: u32) -> String {
    format!(
        "kind: MachineDeployment\nmetadata: {{name: {name}}}\nspec:\n  clusterName: {cluster}\n  replicas: {replicas}\n  \
         template: {{spec: {{infrastructureRef: {TO_TEMPLATE}, bootstrap: {{configRef: {{kind: KubeadmConfigTemplate, name: demo}}}}}}}}"
    )
}

#[test]
fn a_fault_between_two_is_reported_at_whichever_comes_later() {
    let (cluster, plane) = (infrastructure("", ENDPOINT), kube_vip("address=10.0.0.11", ""));
    assert_eq!(found("vip-mismatch", &yaml(&[&cluster, &plane])), ["warn spec.kubeadmConfigSpec.files[0].content"]);
    assert_eq!(found("vip-mismatch", &yaml(&[&plane, &cluster])), ["warn spec.controlPlaneEndpoint.host"]);
    assert_eq!(found("vip-mismatch", &yaml(&[&plane, &cluster, "kind: Cluster"])), ["warn spec"]);
    assert_eq!(found("vip-mismatch", &yaml(&[&plane, &cluster, &deployment("a", "demo", 1)])), [""; 0]);
}

#[test]
fn a_port_is_wrong_only_if_nothing_may_serve_it() {
    let warns = |port: u32, variables: &str, more: &str| {
        let cluster = infrastructure("", &format!("host: 10.0.0.10, port: {port}"));
        !found("vip-mismatch", &yaml(&[&cluster, &kube_vip(&format!("address=10.0.0.10 {variables}"), more)]))
            .is_empty()
    };
    assert!(warns(443, "port=6443", "") && warns(443, "", "") && warns(6443, "port=443", ""));
    assert!(!warns(6443, "port=6443", "") && !warns(443, "lb_enable=true lb_port=443", ""));
    assert!(!warns(443, "", "initConfiguration: {localAPIEndpoint: {bindPort: 443}}"));
    assert!(!warns(443, "port=6443", "preKubeadmCommands: [systemctl start haproxy]"));
}

#[test]
fn an_address_that_is_not_literal_matches_any() {
    for (endpoint, variables) in
        [("host: api.example.com, port: 443", "address=10.0.0.11"), (ENDPOINT, "address=api.lan")]
    {
        assert_eq!(found("vip-mismatch", &yaml(&[&infrastructure("", endpoint), &kube_vip(variables, "")])), [""; 0]);
    }
}

#[test]
fn only_an_address_on_the_link_must_be_in_the_subnet() {
    let warns = |template: &str, variables: &str| {
        !found("vip-unusable", &yaml(&[&infrastructure("", ENDPOINT), template, &kube_vip(variables, "")])).is_empty()
    };
    assert!(warns(TEMPLATE, "address=10.9.0.10 vip_arp=true") && warns(TEMPLATE, "address=10.0.0.2"));
    assert!(
        !warns(TEMPLATE, "address=10.9.0.10 bgp_enable=true") && !warns(TEMPLATE, "address=10.0.0.10 vip_arp=true")
    );
    let second_nic = "\nspec: {template: {spec: {network: {networkDevices: [{name: net0}, {name: net1}]}}}}";
    assert!(!warns(&format!("{TEMPLATE}{second_nic}"), "address=10.9.0.10 vip_arp=true"));
}

#[test]
fn a_provider_id_counts_only_in_a_phase_that_runs() {
    let found_with = |spec: &str| {
        let config = format!("kind: KubeadmConfigTemplate\nspec: {{template: {{spec: {spec}}}}}");
        found("provider-id-missing", &yaml(&[&deployment("a", "demo", 1), &config]))
    };
    let argument = "{nodeRegistration: {kubeletExtraArgs: {cloud-provider: external}}}";
    assert_eq!(
        found_with(&format!("{{initConfiguration: {argument}}}")),
        ["warn spec.template.spec.joinConfiguration"]
    );
    for sound in [
        &format!("{{joinConfiguration: {argument}}}"),
        "{preKubeadmCommands: ['echo providerID: x >> /etc/kubelet.yaml']}",
        "{files: [{contentFrom: {secret: {name: a}}}]}",
        "{files: [{encoding: gzip+base64, content: AAAA}]}",
        "null",
    ] {
        assert_eq!(found_with(sound), [""; 0], "{sound}");
    }
}

#[test]
fn workers_may_lag_by_three_minor_versions() {
    let warns = |plane: &str, workers: &str| {
        let plane = format!("kind: RKE2ControlPlane\nspec: {{version: {plane}}}");
        let workers =
            format!("kind: MachineDeployment\nspec: {{clusterName: demo, template: {{spec: {{version: {workers}}}}}}}");
        found("version-skew", &yaml(&[&workers, &plane])) == ["warn spec.version"]
    };
    assert!(warns("v1.34.1+rke2r1", "v1.35.0+rke2r1") && warns("v1.34.1", "v1.30.9"));
    assert!(!warns("v1.34.1", "v1.34.3") && !warns("v1.34.1", "v1.31.0") && !warns("latest", "v1.35.0"));
}

#[test]
fn a_pool_counts_every_control_plane_and_every_cluster_that_names_it() {
    let talos = format!("kind: TalosControlPlane\nspec: {{replicas: 4, infrastructureTemplate: {TO_TEMPLATE}}}");
    assert_eq!(
        found("pool-too-small", &yaml(&[&infrastructure("", ENDPOINT), TEMPLATE, &talos])),
        ["warn spec.replicas"]
    );

    let pool = "kind: InClusterIPPool\nspec: {addresses: [10.1.0.1-10.1.0.5], prefix: 24}";
    let template = "kind: ProxmoxMachineTemplate\n\
                    spec: {template: {spec: {network: {networkDevices: [{name: net0, ipPoolRef: [{kind: InClusterIPPool, name: demo}]}]}}}}";
    let with = |theirs| yaml(&[pool, template, &deployment("a", "other", theirs), &deployment("b", "demo", 2)]);
    assert_eq!(found("pool-too-small", &with(2)), [""; 0]);
    assert!(
        findings_of("pool-too-small", &with(3))[0]
            .message
            .contains("for 2 machines, those of other clusters, and more")
    );
}

#[test]
fn a_family_is_missed_only_where_every_nic_has_a_pool() {
    let cluster = "kind: Cluster\nspec: {clusterNetwork: {pods: {cidrBlocks: [10.244.0.0/16, 'fd00::/56']}}}";
    let with = |template: &str| yaml(&[&infrastructure("", ENDPOINT), template, &deployment("a", "demo", 1), cluster]);
    assert_eq!(found("cluster-network-invalid", &with(TEMPLATE)), ["warn spec.clusterNetwork.pods.cidrBlocks[1]"]);
    let second_nic = "\nspec: {template: {spec: {network: {networkDevices: [{name: net0}, {name: net1}]}}}}";
    assert_eq!(found("cluster-network-invalid", &with(&format!("{TEMPLATE}{second_nic}"))), [""; 0]);
}

#[test]
fn a_reference_is_held_to_its_kind_and_group_and_others_kinds_are_left_alone() {
    let found_with = |infrastructure: &str, plane: &str| {
        let spec = format!(
            "{{infrastructureRef: {{name: demo, {infrastructure}}}, controlPlaneRef: {{name: demo, {plane}}}}}"
        );
        found("reference-broken", &format!("kind: Cluster\nspec: {spec}"))
    };
    let (ours, kubeadm) = ("kind: ProxmoxCluster", "kind: KubeadmControlPlane");
    assert_eq!(found_with("kind: ProxmoxClusterTemplate", kubeadm), ["warn spec.infrastructureRef.kind"]);
    assert_eq!(found_with(ours, "kind: KubeAdmControlPlane"), ["warn spec.controlPlaneRef.kind"]);
    assert_eq!(found_with(ours, "kind: MicroK8sControlPlaneTemplate"), ["warn spec.controlPlaneRef.kind"]);
    let with_version = "kind: ProxmoxCluster, apiGroup: infrastructure.cluster.x-k8s.io/v1alpha2";
    assert_eq!(found_with(with_version, kubeadm), ["warn spec.infrastructureRef.apiGroup"]);
    let unserved = "kind: ProxmoxCluster, apiVersion: infrastructure.cluster.x-k8s.io/v1beta1";
    assert_eq!(found_with(unserved, "kind: CK8sControlPlane"), [""; 0]);
    assert_eq!(found_with("kind: AWSCluster", "kind: KubeadmConfig"), [""; 0]);
}

#[test]
fn a_miss_is_left_to_the_audit_which_reports_it_on_the_cluster() {
    let cluster = "kind: Cluster\nspec: {infrastructureRef: {kind: ProxmoxCluster, name: demo}}";
    let (workers, stray) = (deployment("a", "demo", 1), deployment("b", "dev", 1));
    assert_eq!(found("reference-broken", &yaml(&[cluster, &workers])), [""; 0]);
    assert_eq!(
        found("reference-broken", &yaml(&[cluster, TEMPLATE, &workers, &stray, &infrastructure(AUDIT, ENDPOINT)])),
        [
            "warn MachineDeployment a spec.template.spec.bootstrap.configRef.name",
            "warn MachineDeployment b spec.clusterName"
        ]
    );
}

#[test]
fn a_selector_is_judged_after_cluster_apis_defaults() {
    let found_with = |selector: &str, labels: &str| {
        let template = format!("{{metadata: {{labels: {{{labels}}}}}, spec: {{infrastructureRef: {TO_TEMPLATE}}}}}");
        let spec = format!("{{clusterName: demo, selector: {{{selector}}}, template: {template}}}");
        found("selector-mismatch", &format!("kind: MachineDeployment\nspec: {spec}"))
    };
    assert_eq!(found_with("", ""), [""; 0]);
    assert_eq!(found_with("matchLabels: {cluster.x-k8s.io/cluster-name: demo}", ""), [""; 0]);
    let other = "cluster.x-k8s.io/deployment-name: other";
    assert_eq!(
        found_with(&format!("matchLabels: {{{other}}}"), other),
        ["warn spec.selector.matchLabels[cluster.x-k8s.io/deployment-name]"]
    );
    assert_eq!(
        found_with("matchExpressions: [{key: a, operator: Exists}]", ""),
        ["warn spec.selector.matchExpressions[0]"]
    );
}

#[test]
fn a_file_from_a_secret_may_announce_the_endpoint() {
    let plane = kube_vip("address=10.0.0.11", "").replace("files: [", "files: [{contentFrom: {secret: {name: a}}}, ");
    assert_eq!(found("vip-mismatch", &yaml(&[&infrastructure("", ENDPOINT), &plane])), [""; 0]);
}

#[test]
fn a_topology_edit_that_never_took_effect_can_be_undone() {
    let examples = include_str!("../../../examples/manifests/class.yaml");
    let cluster = |host: u8| {
        let variables =
            format!("[{{name: endpoint, value: 10.10.0.{host}}}, {{name: range, value: 10.10.0.20-10.10.0.29}}]");
        format!("kind: Cluster\nspec: {{topology: {{classRef: {{name: tenant}}, variables: {variables}}}}}")
    };
    let edit = |stored: u8| {
        let stored = format!(
            "kind: ProxmoxCluster\nmetadata: {{labels: {{topology.cluster.x-k8s.io/owned: ''}}}}\nspec:\n  \
             controlPlaneEndpoint: {{host: 10.10.0.{stored}, port: 6443}}\n  \
             ipv4Config: {{addresses: [10.10.0.20-10.10.0.29], prefix: 24, gateway: 10.10.0.1}}"
        );
        found("endpoint-in-pool", &yaml(&[examples, &stored, &cluster(10), &cluster(25)]))
    };
    assert_eq!(edit(10), ["deny spec.topology.variables[0].value"]);
    assert_eq!(edit(25), ["warn spec.topology.variables[0].value"]);
}
