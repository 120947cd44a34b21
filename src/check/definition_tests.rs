//! Whole clusters, topologies and environments in files.

use super::tests::{brief, report, said};
use super::*;
use crate::rules::Policy;

const CLASS: &str = include_str!("../../examples/manifests/class.yaml");
const MISMATCHED: &str = include_str!("../../examples/manifests/mismatched-vip.yaml");

fn tenant(name: &str, endpoint: u8, range: &str, more: &str) -> String {
    format!(
        "apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {{name: {name}}}
spec:
  topology:
    classRef: {{name: tenant}}
    version: v1.34.3
    variables:
      - {{name: endpoint, value: 10.10.0.{endpoint}}}
      - {{name: range, value: {range}}}
{more}"
    )
}

#[test]
fn a_classes_placeholders_are_passed_over_but_not_its_other_faults() {
    assert_eq!(said(&[CLASS, &tenant("a", 10, "10.10.0.20-10.10.0.29", "")]), [""; 0]);
    let faulty = CLASS.replace("dnsServers: [10.10.0.2]", "dnsServers: [dns]");
    let found = said(&[&faulty, &tenant("a", 10, "10.10.0.20-10.10.0.29", "")]);
    assert!(found[0].ends_with("warn dns-server-invalid spec.template.spec.dnsServers[0]"), "{found:?}");
    assert_eq!(found[1..], ["1:6 deny dns-server-invalid spec.topology.classRef.name"]);
}

#[test]
fn two_topologies_collide_once_and_each_end_is_a_variable() {
    let report =
        report(&[CLASS, &tenant("a", 10, "10.10.0.20-10.10.0.29", ""), &tenant("b", 11, "10.10.0.29-10.10.0.39", "")]);
    assert_eq!(brief(&report), ["2:10 deny pool-overlap spec.topology.variables[1].value"]);
    assert_eq!(report.findings[0].other_end.as_ref().map(|end| (end.file.as_str(), end.line)), Some(("1", 10)));
}

#[test]
fn only_what_an_unknown_function_could_change_is_a_warning() {
    let faulty = tenant("a", 25, "10.10.0.20-10.10.0.29", "      - {name: storage, value: '!'}");
    let with = |known: &str, unknown: &str| said(&[&CLASS.replace(known, unknown), &faulty]);
    assert_eq!(
        with("valueFrom: {variable: storage}", "valueFrom: {template: '{{ genPrivateKey .storage }}'}"),
        ["1:9 deny endpoint-in-pool spec.topology.variables[0].value"]
    );
    let found = with("quote .range", "genPrivateKey .range");
    assert!(found.iter().all(|it| it.contains("warn") || it.contains("storage-name-invalid")), "{found:?}");
    assert!(found.contains(&"1:11 deny storage-name-invalid spec.topology.variables[2].value".into()), "{found:?}");
}

#[test]
fn a_patch_that_writes_no_field_of_ours_is_denied() {
    for wrong in ["spec/datastore", "spec/format", "spec/numCores", "spec/tags"] {
        let found = said(&[&CLASS.replace("spec/storage", wrong), &tenant("a", 10, "10.10.0.20-10.10.0.29", "")]);
        assert_eq!(found, ["1:5 deny class-invalid spec.topology"], "{wrong}");
    }
}

#[test]
fn a_variable_is_held_to_the_bounds_of_the_field_that_it_fills() {
    let class =
        CLASS.replace("spec/storage", "spec/memoryMiB").replace("{type: string, default: ceph}", "{type: integer}");
    let with = |memory| {
        said(&[
            &class,
            &tenant("a", 10, "10.10.0.20-10.10.0.29", &format!("      - {{name: storage, value: {memory}}}")),
        ])
    };
    assert_eq!(
        (with(4096), with(4097)),
        (vec![], vec!["1:11 deny class-invalid spec.topology.variables[2].value".into()])
    );
}

#[test]
fn what_cluster_api_has_made_or_tried_to_make_replaces_the_expansion() {
    let made = |name: &str| {
        format!(
            "apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxCluster
metadata: {{name: {name}, labels: {{cluster.x-k8s.io/cluster-name: a, topology.cluster.x-k8s.io/owned: ''}}}}
spec:
  controlPlaneEndpoint: {{host: 10.10.0.10, port: 6443}}
  dnsServers: [10.10.0.2]
  ipv4Config: {{addresses: [10.10.0.20-10.10.0.29], prefix: 24, gateway: 10.10.0.1}}"
        )
    };
    assert_eq!(
        said(&[CLASS, &tenant("a", 10, "10.10.0.20-10.10.0.29", ""), &made("a-b7x2k"), &made("a-q9d4f")]),
        [""; 0]
    );
}

#[test]
fn a_miss_needs_an_unused_object_at_hand() {
    let sound = MISMATCHED.replace("10.10.0.21", "10.10.0.12");
    assert_eq!(said(&[&sound]), [""; 0]);
    let renamed = sound.replace(
        "kind: KubeadmControlPlane\nmetadata:\n  name: red",
        "kind: KubeadmControlPlane\nmetadata:\n  name: red-cp",
    );
    let report = report(&[&renamed]);
    assert_eq!(brief(&report), ["0:7 warn reference-broken spec.controlPlaneRef.name"]);
    assert!(report.findings[0].hint.contains("red-cp"), "{}", report.findings[0].hint);
}

#[test]
fn a_reference_may_miss_by_its_kind_its_namespace_or_a_letter() {
    let sound = MISMATCHED.replace("10.10.0.21", "10.10.0.12");
    let with = |written: &str, instead: &str| said(&[&sound.replacen(written, instead, 1)]);
    assert_eq!(
        with("kind: ProxmoxCluster,", "kind: DockerCluster,"),
        ["0:8 warn reference-broken spec.infrastructureRef.kind"]
    );
    assert_eq!(
        with("name: red\nspec:\n  replicas", "name: red\n  namespace: other\nspec:\n  replicas"),
        ["0:7 warn reference-broken spec.controlPlaneRef.name"]
    );
    let in_its_own_namespace =
        tenant("a", 10, "10.10.0.20-10.10.0.29", "").replace("tenant}", "tenant, namespace: classes}");
    assert_eq!(said(&[CLASS, &in_its_own_namespace]), [""; 0]);
    let beside = |class: &str| {
        let other = tenant("b", 11, "10.10.0.30-10.10.0.39", "").replace("tenant}", class);
        said(&[CLASS, &tenant("a", 10, "10.10.0.20-10.10.0.29", ""), &other])
    };
    assert_eq!(beside("teannt}"), ["2:6 warn reference-broken spec.topology.classRef.name"]);
    assert_eq!((beside("tenant2}"), beside("tenany}")), (vec![], vec![]));
}

#[test]
fn environments_that_share_names_are_each_judged_alone() {
    let found_in = |files: [(&str, String); 2]| {
        let (policy, mut known) = (Policy::default(), Known::default());
        let mut manifests = Manifests::new(&policy, DEFAULT_NAMESPACE);
        files.into_iter().for_each(|(name, text)| manifests.add(name.into(), Ok(text.into())));
        known.apply(&manifests);
        let report = run(&manifests, &known);
        report.findings.iter().map(|it| format!("{} {}", it.location.file, it.rule)).collect::<Vec<_>>()
    };
    let sound = |subnet: &str| MISMATCHED.replace("10.10.0.21", "10.10.0.12").replace("10.10.0.", subnet);
    for [first, second] in [["dev/all.yaml", "prod/all.yaml"], ["dev.yaml", "prod.yaml"]] {
        assert_eq!(found_in([(first, sound("10.1.0.")), (second, sound("10.2.0."))]), [""; 0]);
        assert_eq!(
            found_in([(first, MISMATCHED.into()), (second, sound("10.2.0."))]),
            [format!("{first} vip-mismatch")]
        );
    }
}
