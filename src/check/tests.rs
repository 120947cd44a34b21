use std::sync::Arc;

use super::*;
use crate::api::Kind;
use crate::facts::Entry;
use crate::facts::inventory::fixture;
use crate::rules::{DEFAULT_STORAGE_ROOT, Mode, Policy, pages};

fn cluster(name: &str, host: u8, addresses: &str) -> String {
    format!(
        "apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxCluster
metadata: {{name: {name}}}
spec:
  controlPlaneEndpoint: {{host: 10.0.0.{host}, port: 6443}}
  dnsServers: [10.0.0.2]
  ipv4Config:
    addresses: [{addresses}]
    prefix: 24
    gateway: 10.0.0.1
"
    )
}

fn good() -> String {
    cluster("a", 10, "10.0.0.20-10.0.0.29")
}

fn secret(name: &str, url: &str) -> String {
    format!(
        "apiVersion: v1\nkind: Secret\nmetadata: {{name: {name}}}\nstringData: {{url: '{url}', token: t, secret: hunter2}}\n"
    )
}

fn report_with(policy: &Policy, mut known: Known, files: &[&str]) -> Report {
    let mut manifests = Manifests::new(policy, DEFAULT_NAMESPACE);
    for (index, text) in files.iter().enumerate() {
        manifests.add(index.to_string(), Ok(text.as_bytes().into()));
    }
    known.apply(&manifests);
    run(&manifests, &known)
}

pub(super) fn report(files: &[&str]) -> Report {
    report_with(&Policy::default(), Known::default(), files)
}

pub(super) fn brief(report: &Report) -> Vec<String> {
    assert!(report.findings.iter().all(|finding| pages::find(finding.rule).is_some()), "`explain` lacks a name");
    let line = |it: &report::Diagnostic| {
        format!("{}:{} {} {} {}", it.location.file, it.location.line, it.level.as_str(), it.rule, it.field)
    };
    report.findings.iter().map(|finding| line(finding).trim_end().to_owned()).collect()
}

pub(super) fn said(files: &[&str]) -> Vec<String> {
    brief(&report(files))
}

#[test]
fn what_the_files_lack_is_unknown_and_other_kinds_are_passed_over() {
    let referring = good() + "  credentialsRef: {name: elsewhere, namespace: other}\n";
    let report = report(&[&referring, "replicas: 3\n---\n- op: add\n---\napiVersion: apps/v1\nkind: Deployment\n"]);
    assert_eq!((brief(&report), report.objects), (vec![], 1));
}

#[test]
fn schema_and_rules_speak_together_even_past_a_wrong_type() {
    let text = cluster("a", 25, "10.0.0.20-10.0.0.29").replace("24", "'24'").replace("[10.0.0.2]", "[{}, 10.0.0.256]");
    assert_eq!(
        said(&[&(text + "  allowedNode: [pve1]\n")]),
        [
            "0:5 deny endpoint-in-pool spec.controlPlaneEndpoint.host",
            "0:6 deny schema spec.dnsServers[0]",
            "0:6 deny dns-server-invalid spec.dnsServers[1]",
            "0:9 deny schema spec.ipv4Config.prefix",
            "0:11 deny schema spec.allowedNode",
        ]
    );
}

#[test]
fn a_conflict_is_reported_once_at_the_later_object_whose_waiver_counts() {
    let second = cluster("b", 11, "10.0.0.29-10.0.0.39");
    let report = report(&[&good(), &second]);
    assert_eq!(brief(&report), ["1:8 deny pool-overlap spec.ipv4Config.addresses"]);
    assert_eq!(report.findings[0].other_end.as_ref().map(|end| end.file.as_str()), Some("0"));

    let waived = second.replace("name: b", "name: b, annotations: {proxgate.cluster.x-k8s.io/waive: pool-overlap}");
    assert_eq!(said(&[&good(), &waived]), ["1:8 warn pool-overlap spec.ipv4Config.addresses"]);
}

#[test]
fn secrets_in_the_files_tell_one_proxmox_from_another() {
    let first = good() + "  credentialsRef: {name: one}\n";
    let second = cluster("b", 11, "10.0.0.29-10.0.0.39") + "  credentialsRef: {name: two}\n";
    let with = |url| said(&[&first, &second, &secret("one", "https://pve.example:8006"), &secret("two", url)]);
    assert_eq!(with("https://PVE.example:8006/api2/json"), ["1:8 deny pool-overlap spec.ipv4Config.addresses"]);
    for other in ["https://far.example:8006", "ENC[AES256_GCM,data:x]"] {
        assert_eq!(with(other), ["1:8 warn pool-overlap spec.ipv4Config.addresses"]);
    }
}

#[test]
fn no_report_shows_a_secret() {
    let broken = secret("a", "x").replace("hunter2}", "\"hunter2}");
    let object = r#"{"apiVersion":"infrastructure.cluster.x-k8s.io/v1alpha2","kind":"ProxmoxRegion"}"#;
    let secret = r#"{"kind":"Secret","stringData":{"a":"hunter2"}}"#;
    let report = report(&[&broken, &format!("{secret}{object}"), &format!("{object}{secret}")]);
    let mut text = Vec::new();
    report.write(Format::Text, false, &mut text).unwrap();
    let text = String::from_utf8(text).unwrap();
    assert!(
        ["--> 0:", "--> 1:", "--> 2:"].iter().all(|file| text.contains(file)) && !text.contains("hunter2"),
        "{text}"
    );
}

#[test]
fn fields_are_spelt_in_the_version_that_was_written() {
    let text = "apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: ProxmoxMachineTemplateList
items:
- metadata: {name: a}
  spec:
    template:
      spec:
        sourceNode: pve1
        templateID: 9000
        network:
          default: {bridge: vmbr0, mtu: 1000}
";
    assert_eq!(said(&[text]), ["0:11 deny nic-mtu-invalid spec.template.spec.network.default.mtu"]);
}

#[test]
fn an_unrendered_variable_is_named_and_denies_only_where_its_text_would() {
    let text =
        good().replace("24", "${PREFIX}").replace("10.0.0.1\n", "'{{ .gateway }}'\n") + "  allowedNodes: ['${NODE}']";
    assert_eq!(
        said(&[&text]),
        [
            "0:9 deny unrendered spec.ipv4Config.prefix",
            "0:10 deny unrendered spec.ipv4Config.gateway",
            "0:11 warn unrendered spec.allowedNodes[0]",
        ]
    );
    let report = report(&[&good().replace("24", "{{ .Values.prefix }}")]);
    assert_eq!(brief(&report), ["0:9 deny unreadable"]);
    assert!(report.findings[0].message.contains("unrendered variable"));
}

#[test]
fn a_slip_in_kind_or_version_is_not_passed_over() {
    assert_eq!(said(&[&good().replace("v1alpha2", "v1beta1")]), ["0:1 deny schema apiVersion"]);
    assert_eq!(said(&[&good().replace("infrastructure.", "")]), ["0:1 deny schema apiVersion"]);
    assert_eq!(said(&[&good().replace("ProxmoxCluster", "ProxMoxCluster")]), ["0:2 deny schema kind"]);
    assert!(said(&[&good().replace("ProxmoxCluster", "DockerCluster")]).is_empty());
}

#[test]
fn what_kubectl_would_silently_overwrite_is_a_warning() {
    assert_eq!(said(&[&(good() + "    prefix: 24\n")]), ["0:11 warn schema spec.ipv4Config.prefix"]);
    assert_eq!(said(&[&[good(), good()].join("---\n")]), ["0:14 warn schema metadata.name"]);
}

#[test]
fn in_guard_mode_our_additions_are_unknown_fields() {
    let (guard, text) = (Policy::new(Mode::Guard, DEFAULT_STORAGE_ROOT, "").unwrap(), good() + "  region: east\n");
    assert!(said(&[&text]).is_empty());
    let report = report_with(&guard, Known::default(), &[&text]);
    assert_eq!(brief(&report), ["0:11 deny schema spec.region"]);
    assert!(report.findings[0].hint.starts_with("CAPMOX lacks"), "{report:?}");
}

#[test]
fn an_inventory_serves_the_region_that_it_is_given_for() {
    let machine = "apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxMachine
metadata: {name: a}
spec: {region: east, sourceNode: nowhere, templateID: 9000, network: {networkDevices: [{bridge: vmbr0}]}}";
    let denies = |name: &str| {
        let inventories = [(name.to_owned(), Arc::new(fixture::inventory()))].into();
        let report = report_with(&Policy::default(), Known { inventories, ..Known::default() }, &[machine]);
        brief(&report).contains(&"0:4 deny node-unknown spec.sourceNode".to_owned())
    };
    assert_eq!(["east", "", "west"].map(denies), [true, true, false]);
}

#[test]
fn floods_are_cut_short_and_say_so() {
    let fields: String = (0..limits::FINDINGS + 5).map(|number| format!("  field{number}: 1\n")).collect();
    let flooded = report(&[&(good() + &fields)]);
    assert_eq!((flooded.findings.len(), flooded.truncated), (limits::FINDINGS, true));

    let broken = report(&[&"---\n]\n".repeat(limits::REPORT * 2)]);
    assert_eq!((broken.findings.len(), broken.truncated), (limits::REPORT + 1, true));

    let huge = report(&[&format!("{}  allowedNodes: [{}]", good(), "a,".repeat(limits::OBJECT_VALUES))]);
    assert!(huge.findings[0].message.contains("past the limit of 100000 values"));
}

#[test]
fn a_list_that_is_larger_than_any_object_may_be_has_its_findings_in_place() {
    let item = |object: String| format!("- {}\n", object.trim_end().replace('\n', "\n  "));
    let foreign = format!("- {{kind: Other, data: [{}]}}\n", "a,".repeat(limits::OBJECT_VALUES));
    let text = format!("items:\n{}{foreign}{}kind: List", item(good()), item(cluster("b", 11, "10.0.0.29")));
    let report = report(&[&text]);
    assert_eq!(brief(&report), ["0:20 deny pool-overlap spec.ipv4Config.addresses"]);
    assert_eq!(report.findings[0].other_end.as_ref().map(|end| end.line), Some(9));
}

#[test]
fn a_terse_file_keeps_no_more_than_its_size_allows() {
    let list = |items: String| format!(r#"{{"apiVersion": "v1", "kind": "SecretList", "items": [{items}{{}}]}}"#);
    let large = format!(r#"{{"a": [{}0]}},"#, "0,".repeat(limits::OBJECT_VALUES - 10));
    for text in [list("{},".repeat(limits::file_objects(0) + 5)), list(large.repeat(11))] {
        let report = report(&[&text]);
        assert_eq!(brief(&report), ["0:1 deny unreadable"]);
        assert!(report.findings[0].message.contains("of 50000 objects or 1000000 values"), "{report:?}");
    }
}

fn template(version: &str, name: &str, network: &str) -> String {
    format!(
        "apiVersion: infrastructure.cluster.x-k8s.io/{version}
kind: ProxmoxMachineTemplate
metadata: {{name: {name}}}
spec: {{template: {{spec: {{sourceNode: pve1, templateID: 9000, network: {network}}}}}}}
"
    )
}

#[test]
fn a_field_of_the_other_version_is_called_that() {
    let hint = |version, network| report(&[&template(version, "a", network)]).findings.remove(0).hint;
    assert!(hint("v1alpha2", "{networkDevices: [], default: {}}").starts_with("it is a field of v1alpha1"));
    assert!(
        hint("v1alpha1", "{vrfs: [{name: vrf, table: 5, routes: [{to: '::/0', is6: true}]}]}")
            .starts_with("it is a field of v1alpha2")
    );
    assert!(hint("v1alpha1", "{bridges: []}").starts_with("the fields here are"));
}

#[test]
fn guard_mode_points_at_the_pool_that_stands_for_a_flag_in_v1alpha1() {
    let guard = Policy::new(Mode::Guard, DEFAULT_STORAGE_ROOT, "").unwrap();
    let network =
        "{default: {bridge: a, ipv4PoolRef: {apiGroup: ipam.cluster.x-k8s.io, kind: InClusterIPPool, name: a}}}";
    assert_eq!(
        brief(&report_with(&guard, Known::default(), &[&template("v1alpha1", "a", network)])),
        ["0:4 warn capmox-default-flag spec.template.spec.network.default.ipv4PoolRef"]
    );
}

#[test]
fn a_small_pool_is_said_once_and_fields_without_a_value_hide_no_fact() {
    let owner = "apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: a}
spec:
  clusterNetwork:
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: ProxmoxCluster, name: a}";
    let deployment = "apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata: {name: a}
spec: {clusterName: a, replicas: 50, template: {spec: {infrastructureRef: {
  apiGroup: infrastructure.cluster.x-k8s.io, kind: ProxmoxMachineTemplate, name: a}}}}";
    let template = template("v1alpha2", "a", "{networkDevices: [{bridge: vmbr0}]}");
    assert_eq!(said(&[owner, &good(), &template, deployment]), ["1:8 warn pool-too-small spec.ipv4Config.addresses"]);
    let report = report(&[deployment, owner, &good(), &template]);
    assert_eq!(brief(&report), ["2:8 warn pool-too-small spec.ipv4Config.addresses"]);
    assert_eq!(report.findings[0].other_end.as_ref().map(|end| (end.file.as_str(), end.line)), Some(("0", 4)));
}

#[test]
fn a_newcomer_is_denied_even_if_the_stored_cluster_is_edited_after_it() {
    let stored = cluster("b", 11, "10.0.0.29-10.0.0.39").replace("name: b", "name: b, namespace: default");
    let stored = stored.replace(".11}", ".11, port: 6443}");
    let mut known = Known::default();
    known.store.put(Entry::read(Kind::ProxmoxCluster, serde_saphyr::from_str(&stored).unwrap()).unwrap());
    assert_eq!(
        brief(&report_with(&Policy::default(), known, &[&good(), &(stored + "  allowedNodes: [pve1]\n")])),
        ["0:8 deny pool-overlap spec.ipv4Config.addresses", "1:8 warn pool-overlap spec.ipv4Config.addresses"]
    );
}

#[test]
fn a_variable_elsewhere_is_not_blamed_for_what_cannot_be_read() {
    let message = |text: &str| report(&[text]).findings.remove(0).message;
    assert!(message("a: '{{ id }}'\r---\rb: 1\r").contains("CR alone"));
    assert!(
        message(&format!(r#"{{"a": "{{{{ id }}}}", "b": "{}" "c": 1}}"#, "x".repeat(200))).contains("not valid JSON")
    );
}

#[test]
fn a_sealed_or_external_secret_stands_for_its_secret_where_its_keys_can_be_told() {
    let is_missing = |api_version: &str, kind: &str, name: &str, spec: &str| {
        let maker = format!("{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: {name}}}, spec: {spec}}}");
        let found = said(&[&(good() + "  credentialsRef: {name: pve}\n"), &maker]);
        found.contains(&"0:11 warn credentials-missing spec.credentialsRef".to_owned())
    };
    let sealed = |spec| is_missing("bitnami.com/v1alpha1", "SealedSecret", "pve", spec);
    assert!(sealed("{encryptedData: {PROXMOX_URL: A, token: A, secret: A}}"));
    assert!(!sealed("{encryptedData: {token: A, secret: A}, template: {data: {url: A}}}"));
    assert!(!sealed("{template: {metadata: {annotations: {sealedsecrets.bitnami.com/patch: 'true'}}}}"));

    for (target, rest, missing) in [
        ("", "data: [{secretKey: url}]", true),
        ("", "data: [{secretKey: url}, {secretKey: token}, {secretKey: secret}]", false),
        ("", "dataFrom: [{extract: {key: a}}]", false),
        ("creationPolicy: Merge", "data: [{secretKey: url}]", false),
        ("template: {data: {url: A, token: A, secret: A}}", "data: [{secretKey: a}]", false),
        ("template: {data: {url: A}}", "dataFrom: [{extract: {key: a}}]", true),
        ("template: {data: {url: A}, mergePolicy: Merge}", "data: [{secretKey: token}, {secretKey: secret}]", false),
        ("template: {data: {'{{ .key }}': A}}", "", false),
        ("template: {templateFrom: [{literal: A}]}", "", false),
    ] {
        let spec = format!("{{target: {{name: pve, {target}}}, {rest}}}");
        assert_eq!(is_missing("external-secrets.io/v1", "ExternalSecret", "other", &spec), missing, "{spec}");
    }
}

#[test]
fn sopss_own_field_is_no_fault_and_what_it_hides_is_not_judged() {
    let sops = "sops: {mac: 'ENC[AES256_GCM,data:x]'}\n";
    let in_pool = cluster("a", 25, "10.0.0.20-10.0.0.29") + sops;
    assert_eq!(said(&[&in_pool]), ["0:5 deny endpoint-in-pool spec.controlPlaneEndpoint.host"]);
    let report = report(&[&in_pool.replace("24", "ENC[AES256_GCM,data:y]")]);
    assert!(report.findings.is_empty() && report.passed_over.notes.iter().any(|note| note.contains("sops decrypt")));
}

#[test]
fn an_environment_is_not_judged_by_anothers_objects_of_the_same_names() {
    let environment = |addresses, replicas: u8| {
        let infrastructure = "apiGroup: infrastructure.cluster.x-k8s.io, name: a, kind";
        let head = "apiVersion: cluster.x-k8s.io/v1beta2\nmetadata: {name: a}\nkind";
        let machine = format!("{{spec: {{infrastructureRef: {{{infrastructure}: ProxmoxMachineTemplate}}}}}}");
        [
            format!("{head}: MachineDeployment\nspec: {{clusterName: a, replicas: {replicas}, template: {machine}}}\n"),
            format!("{head}: Cluster\nspec: {{infrastructureRef: {{{infrastructure}: ProxmoxCluster}}}}\n"),
            cluster("a", 10, addresses),
            template("v1alpha2", "a", "{networkDevices: [{bridge: vmbr0}]}"),
        ]
        .join("---\n")
    };
    let (large, small) = (environment("10.0.0.20-10.0.0.99", 50), environment("10.0.0.20-10.0.0.29", 2));
    assert_eq!(said(&[&large, &small]), [""; 0]);
}

#[test]
fn a_fix_is_not_denied_in_turn() {
    let hint = |text: &str| report(&[text]).findings.remove(0).hint;
    for (version, network) in [("v1alpha1", "{default: {bridge: a}}"), ("v1alpha2", "{networkDevices: [{bridge: a}]}")]
    {
        let (unserved, served) =
            (template("v1beta1", "a", network), format!("infrastructure.cluster.x-k8s.io/{version}"));
        assert_eq!(hint(&unserved), format!("use {served}"));
        assert!(hint(&unserved.replace("Template", "Templat")).ends_with(&format!("Template`? It needs {served}")));
    }
    let either = good().replace("v1alpha2", "v1alpha1").replace("infrastructure.", "");
    assert_eq!(hint(&either), "use infrastructure.cluster.x-k8s.io/v1alpha1");
    assert_eq!(hint(&(good() + "  allowedNode: pve1\n")), "did you mean `allowedNodes`? It takes a list");
    assert!(hint(&(good() + "  dnsServer: [10.0.0.3]\n")).ends_with("keep only that one"));
}

#[test]
fn each_name_of_checks_own_has_a_page_whose_examples_hold() {
    for name in [report::SCHEMA, report::UNREADABLE, report::UNRENDERED] {
        let page = pages::find(name).unwrap();
        let rules = |text| report(&[text]).findings.iter().map(|finding| finding.rule).collect::<Vec<_>>();
        assert_eq!((rules(page.bad), rules(page.good)), (vec![name], vec![]));
        assert!(pages::list().contains(name) && pages::reference().contains(&format!("### {name}\n")));
    }
}
