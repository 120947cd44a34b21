use serde_json::{Value, json};

use crate::check::tests::{brief, report, said};
use crate::check::{DEFAULT_NAMESPACE, Format, Known, Manifests, run};
use crate::rules::Policy;

fn crd(api_version: &str, kind: &str, spec: Value) -> String {
    let (group, version) = api_version.split_once('/').unwrap();
    let schema = json!({"type": "object", "properties": {"spec": spec}});
    let versions = json!([{"name": version, "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}]);
    format!(
        "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nspec:\n  group: {group}\n  \
         names: {{kind: {kind}}}\n  versions: {versions}\n"
    )
}

fn object(api_version: &str, kind: &str, spec: &str) -> String {
    format!("apiVersion: {api_version}\nkind: {kind}\nmetadata: {{name: a}}\nspec: {spec}\n")
}

fn fields(properties: Value, required: &[&str]) -> Value {
    json!({"type": "object", "properties": properties, "required": required})
}

const WIDGETS: &str = "addons.cluster.x-k8s.io/v1";
const OLD: &str = "cluster.x-k8s.io/v1beta1";
const NEW: &str = "cluster.x-k8s.io/v1beta2";

fn widget_crd() -> String {
    let (number, text) = (json!({"type": "integer"}), json!({"type": "string", "maxLength": 5}));
    let commands = json!({"type": "array", "items": text});
    crd(
        WIDGETS,
        "Widget",
        fields(json!({"size": number, "note": text, "token": text, "commands": commands}), &["size"]),
    )
}

fn widget(spec: &str) -> String {
    object(WIDGETS, "Widget", spec)
}

#[test]
fn any_kind_is_held_to_a_crd_that_comes_before_or_after_it() {
    let (crd, bad) = (widget_crd(), widget("{szie: 1}"));
    assert!(said(&[&bad]).is_empty() && said(&[&crd, &widget("{size: 1}")]).is_empty());
    assert_eq!(said(&[&crd, &bad]), ["1:4 deny schema spec.szie"]);
    let report = report(&[&format!("{bad}---\n{crd}")]);
    assert_eq!(
        (brief(&report), &*report.findings[0].hint),
        (vec!["0:4 deny schema spec.szie".into()], "did you mean `size`?")
    );
    assert_eq!(said(&[&crd, &bad.replace("/v1", "/v2")]), ["1:1 deny schema apiVersion"]);
    let newer = crd.replace("size", "szie");
    assert!(said(&[&newer, &crd, &bad]).is_empty(), "one of two CRDs takes it");
}

#[test]
fn a_file_of_crds_is_read_only_as_far_as_the_objects_need() {
    let (policy, known) = (Policy::default(), Known::default());
    let mut manifests = Manifests::new(&policy, DEFAULT_NAMESPACE);
    manifests.add("0".into(), Ok(widget("{}").into()));
    let unneeded = crd(WIDGETS, "Other", json!({})) + " ]\n";
    assert_eq!(manifests.foreign.read_crds(&[unneeded, widget_crd(), widget("{}")].join("---\n")), Ok(2));
    assert_eq!(brief(&run(&manifests, &known)), ["0:4 deny schema spec.size"]);
    assert!(manifests.foreign.read_crds(&(widget_crd() + " ]\n")).unwrap_err().starts_with("line 7: not valid YAML"));
}

#[test]
fn a_crd_of_our_kinds_replaces_nothing() {
    let ours = "infrastructure.cluster.x-k8s.io/v1alpha2";
    let crd = crd(ours, "ProxmoxRegion", fields(json!({"colour": {"type": "string"}}), &["colour"]));
    let region = |more| object(ours, "ProxmoxRegion", &format!("{{credentialsRef: {{name: a, namespace: b}}{more}}}"));
    assert!(said(&[&crd, &region("")]).is_empty());
    assert_eq!(said(&[&crd, &region(", colour: red")]), ["1:4 deny schema spec.colour"]);
}

#[test]
fn what_a_mutating_webhook_mends_is_not_denied() {
    let filled = json!({"type": "string", "minLength": 1});
    let strategy = fields(
        json!({"type": filled, "rollingUpdate": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}),
        &["type"],
    );
    let spec = fields(
        json!({"clusterName": filled, "zone": filled, "selector": {"type": "object"}, "rollout": fields(json!({"strategy": strategy}), &[])}),
        &["clusterName", "selector"],
    );
    let found = |version, kind, body| said(&[&crd(version, kind, spec.clone()), &object(version, kind, body)]);
    assert!(found(NEW, "MachineDeployment", "{clusterName: a, rollout: {strategy: {rollingUpdate: {}}}}").is_empty());
    assert!(found(OLD, "MachineDeployment", "{clusterName: a, zone: ''}").is_empty());
    assert_eq!(found(NEW, "MachineDeployment", "{clusterName: a, zone: ''}"), ["1:4 deny schema spec.zone"]);
    assert_eq!(found(OLD, "MachineDeployment", "{}"), ["1:4 deny schema spec.clusterName"]);
    assert_eq!(found(OLD, "Widget", "{clusterName: a}"), ["1:4 deny schema spec.selector"]);
}

#[test]
fn what_we_cannot_evaluate_is_passed_over() {
    let with_rule = |rule: &str| {
        let name = json!({"type": "string", "pattern": r"^\Qé\E+$"});
        let inner = json!({"type": "object", "x-kubernetes-embedded-resource": true});
        let mut spec = fields(json!({"name": name, "list": {"type": "array"}, "inner": inner}), &[]);
        spec["x-kubernetes-validations"] = json!([{"rule": rule}]);
        spec["allOf"] = json!([{"$ref": "#"}]);
        let body = format!("{{name: éé, inner: {{kind: A, metadata: {{name: b}}}}, list: [{}]}}", "1,".repeat(1000));
        said(&[&crd(WIDGETS, "Widget", spec), &widget(&body)])
    };
    assert_eq!(with_rule("self.name == 'a'"), ["1:4 deny schema spec"]);
    let endless = "self.list.all(a, self.list.all(b, self.list.all(c, self.list.all(d, a == d))))";
    for rule in ["self.noSuchFunction()", "((", "", "self == oldSelf", "size(self.name) == 2", endless] {
        assert_eq!(with_rule(rule), [""; 0], "{rule}");
    }
}

#[test]
fn a_variable_is_named_only_where_it_is_refused_in_a_kind_of_cluster_api() {
    let bad = widget("\n  size: ${SIZE}\n  note: ${A}");
    assert_eq!(said(&[&widget_crd(), &bad]), ["1:5 deny unrendered spec.size"]);
    let elsewhere = |text: &str| text.replace("addons.cluster.x-k8s.io", "example.com");
    assert!(said(&[&elsewhere(&widget_crd()), &elsewhere(&bad)]).is_empty());
}

#[test]
fn a_finding_shows_the_value_at_fault_and_no_bootstrap_text() {
    let flow =
        widget("{note: login hunter2, size: big, token: hunter2, commands: [hunter2, {echo hunter2: a}], x: hunter2}");
    let report = report(&[&widget_crd(), &flow, &widget("\n  size: small # hunter2\n  note: |\n    hunter2\n")]);
    assert_eq!(report.findings.len(), 8);
    let mut text = Vec::new();
    report.write(Format::Text, false, &mut text).unwrap();
    let text = String::from_utf8(text).unwrap();
    assert!(!text.contains("hunter2") && text.contains("   big\n") && text.contains("  size: small\n"), "{text}");
}

#[test]
fn references_are_held_to_their_versions_shape_without_a_crd() {
    let (old, new) = ("{apiVersion: a.b/v1, kind: A, name: a, namespace: n}", "{apiGroup: a.b, kind: A, name: a}");
    let template = "{apiVersion: a.b/v1, kind: A, name: a}";
    let class = |key: &str, worker: &str| {
        let worker = worker.replace('%', &format!("bootstrap: {{{key}: {template}}}"));
        format!("{{controlPlane: {{{key}: {template}}}, workers: {{machineDeployments: [{{{worker}}}]}}}}")
    };
    let both = |pattern: &str| [old, new].map(|reference| pattern.replace('%', reference));
    // Each kind with a body of either version, and the last names of the fields that the other version refuses.
    for (kind, bodies, refused) in [
        ("Cluster", both("{controlPlaneRef: %}"), ["apiVersion namespace", "apiGroup"]),
        (
            "Cluster",
            ["{topology: {class: a}}".into(), "{topology: {classRef: {name: a}}}".into()],
            ["class", "classRef"],
        ),
        ("Machine", both("{bootstrap: {configRef: %}}"), ["apiVersion namespace", "apiGroup"]),
        ("MachineSet", both("{template: {spec: {infrastructureRef: %}}}"), ["apiVersion namespace", "apiGroup"]),
        ("MachineDeployment", both("{template: {spec: {infrastructureRef: %}}}"), ["apiVersion namespace", "apiGroup"]),
        (
            "KubeadmControlPlane",
            [
                format!("{{machineTemplate: {{infrastructureRef: {old}}}}}"),
                format!("{{machineTemplate: {{spec: {{infrastructureRef: {new}}}}}}}"),
            ],
            ["infrastructureRef apiVersion namespace", "spec apiGroup"],
        ),
        (
            "ClusterClass",
            [class("ref", "template: {%}"), class("templateRef", "%")],
            ["ref template ref", "templateRef bootstrap templateRef"],
        ),
    ] {
        let found = |version: &str, body: &str| {
            let prefix = if kind.starts_with("Kubeadm") { "controlplane." } else { "" };
            let findings = said(&[&object(&format!("{prefix}{version}"), kind, body)]);
            let names =
                findings.iter().filter(|it| it.contains("deny schema")).map(|it| it.rsplit('.').next().unwrap());
            names.collect::<Vec<_>>().join(" ")
        };
        assert_eq!([found(OLD, &bodies[0]), found(NEW, &bodies[1])], ["", ""], "{kind}");
        assert_eq!([found(NEW, &bodies[0]), found(OLD, &bodies[1])], refused, "{kind}");
    }
    let bare = object(NEW, "Cluster", "{controlPlaneRef: {kind: A, name: a}}");
    assert_eq!(said(&[&bare]), ["0:4 deny schema spec.controlPlaneRef.apiGroup"]);
}

#[test]
fn with_a_crd_a_misshapen_reference_is_said_once_with_its_fix() {
    let cluster = object(NEW, "Cluster", "{controlPlaneRef: {apiVersion: a.b/v1}}");
    let reference = fields(json!({"apiGroup": {"type": "string"}}), &["apiGroup"]);
    let report = report(&[&cluster, &crd(NEW, "Cluster", fields(json!({"controlPlaneRef": reference}), &[]))]);
    assert_eq!(brief(&report), ["0:4 deny schema spec.controlPlaneRef.apiVersion"]);
    assert!(report.findings[0].hint.ends_with("write `apiGroup: a.b` in its place"));
    let takes_anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    assert!(said(&[&cluster, &crd(NEW, "Cluster", takes_anything)]).is_empty());
}

#[test]
fn neither_a_private_number_nor_the_value_of_a_private_variable_is_shown() {
    let short = json!({"type": "string", "maxLength": 5});
    let variables = json!({"type": "array", "items": fields(json!({"name": {"type": "string"}, "value": short}), &[])});
    let crd = crd(WIDGETS, "Widget", fields(json!({"token": short, "variables": variables}), &[]));
    let spec = "{token: 8675309, variables: [{name: password, value: hunter2}, {name: host, value: visible}]}";
    let (report, mut out) = (report(&[&crd, &widget(spec)]), Vec::new());
    report.write(Format::Text, false, &mut out).unwrap();
    let out = String::from_utf8(out).unwrap();
    assert_eq!(report.findings.len(), 4, "{out}");
    assert!(out.contains("visible") && !out.contains("8675309") && !out.contains("hunter2"), "{out}");
}
