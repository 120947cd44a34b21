use serde_json::{Value, json};

use super::budget::Budget;
use super::*;
use crate::api::class::{ClusterClass, TemplateRef, Topology};
use crate::api::json::decode;

const OBJECTS: &str = r#"
kind: ClusterClass
spec:
  infrastructure: {templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2, kind: ProxmoxClusterTemplate, name: t}}
  controlPlane:
    templateRef: {apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlaneTemplate, name: t}
    machineInfrastructure: {templateRef: &vm {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2, kind: ProxmoxMachineTemplate, name: t}}
  workers: {machineDeployments: [{class: big-worker, failureDomain: north, infrastructure: {templateRef: *vm}}]}
  variables:
  - {name: host, required: true, schema: {openAPIV3Schema: {type: string, pattern: '^[\d.]+$'}}}
  - name: vm
    schema: {openAPIV3Schema: {type: object, default: {}, properties: {cores: {type: integer, minimum: 1, default: 2}, tag: {type: string}}}}
  patches:
  - name: host
    definitions:
    - selector: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2, kind: ProxmoxClusterTemplate, matchResources: {infrastructureCluster: true}}
      jsonPatches: [{op: replace, path: /spec/template/spec/endpoint, valueFrom: {template: "{host: {{ .host }}, name: {{ .builtin.cluster.name }} }"}}]
  - name: vm
    enabledIf: "{{ not .off }}"
    definitions:
    - selector: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2, kind: ProxmoxMachineTemplate, matchResources: {controlPlane: true, machineDeploymentClass: {names: ["*-worker"]}}}
      jsonPatches:
      - {op: add, path: /spec/template/spec/numCores, valueFrom: {variable: vm.cores}}
      - {op: add, path: /spec/template/spec/tags/-, valueFrom: {variable: host}}
      - {op: add, path: /spec/template/spec/tags/0, value: first}
---
{apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2, kind: ProxmoxClusterTemplate, metadata: {name: t}, spec: {template: {spec: {endpoint: {}}}}}
---
{apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2, kind: ProxmoxMachineTemplate, metadata: {name: t}, spec: {template: {spec: {tags: [own]}}}}
---
kind: Cluster
metadata: {name: amber, namespace: team}
spec:
  topology:
    classRef: {name: tenant}
    version: 1.34.3
    controlPlane: {replicas: 3}
    workers: {machineDeployments: [{class: big-worker, name: pool, replicas: 2, variables: {overrides: [{name: vm, value: {cores: 8}}]}}]}
    variables: [{name: host, value: 10.0.0.9}]
"#;

fn objects(text: &str) -> Vec<Value> {
    text.split("\n---\n").map(|document| yaml::read(document, &mut Budget::default()).unwrap()).collect()
}

fn expand_all(objects: &[Value]) -> Expansion {
    let of = |kind: &str| objects.iter().find(|it| it["kind"] == kind).unwrap();
    let (class, cluster): (ClusterClass, _) = (decode(of("ClusterClass")).unwrap(), of("Cluster"));
    let topology: Topology = decode(&cluster["spec"]["topology"]).unwrap();
    let template =
        |it: &TemplateRef| objects.iter().find(|one| one["kind"] == it.kind && one["metadata"]["name"] == it.name);
    expand(&decode(&cluster["metadata"]).unwrap(), &topology, &cluster["spec"]["clusterNetwork"], &class, &template)
}

fn with(edits: &[(&str, &str)]) -> Expansion {
    let text = edits.iter().fold(OBJECTS.to_owned(), |text, (old, new)| {
        assert!(text.contains(old), "{old}");
        text.replace(old, new)
    });
    expand_all(&objects(&text))
}

fn made(expansion: &Expansion, role: Role) -> &Generated {
    expansion.objects.iter().find(|it| it.role == role).unwrap()
}

fn field(made: &Generated, pointer: &str) -> String {
    made.origin(pointer).field.unwrap_or_default().to_string()
}

#[test]
fn each_value_is_traced_to_its_variable_override_or_default() {
    let all = with(&[]);
    assert_eq!(all.faults, []);
    let cluster = made(&all, Role::InfrastructureCluster);
    assert_eq!(cluster.object["kind"], "ProxmoxCluster");
    assert_eq!(cluster.object["spec"], json!({"endpoint": {"host": "10.0.0.9", "name": "amber"}}));
    assert_eq!(field(cluster, "/spec/endpoint/host"), "spec.topology.variables[0].value");

    let (plane, worker) = (made(&all, Role::ControlPlaneMachineTemplate), made(&all, Role::MachineTemplate(0)));
    assert_eq!(plane.object["spec"]["template"]["spec"], json!({"numCores": 2, "tags": ["first", "own", "10.0.0.9"]}));
    let default = Origin { field: None, variable: Some("vm".into()), patch: Some("vm".into()), certain: true };
    assert_eq!(plane.origin("/spec/template/spec/numCores"), default);
    assert_eq!(plane.origin("/spec/template/spec/tags/1"), Origin { certain: true, ..Origin::default() });
    assert_eq!(field(plane, "/spec/template/spec/tags/2"), "spec.topology.variables[0].value");
    assert_eq!(worker.object["spec"]["template"]["spec"]["numCores"], 8);
    assert_eq!(
        field(worker, "/spec/template/spec/numCores"),
        "spec.topology.workers.machineDeployments[0].variables.overrides[0].value.cores"
    );
    let machine = &made(&all, Role::MachineDeployment(0)).object["spec"]["template"]["spec"];
    assert_eq!(machine["infrastructureRef"]["name"], worker.object["metadata"]["name"]);
    assert_eq!(machine["failureDomain"], "north");
}

#[test]
fn machines_get_the_labels_and_annotations_of_their_class_and_topology() {
    let all = with(&[
        ("{replicas: 3}", "{replicas: 3, metadata: {annotations: {note: plane}}}"),
        ("failureDomain: north", "metadata: {labels: {tier: work, from: class}}"),
        ("name: pool", "name: pool, metadata: {labels: {from: topology}}"),
    ]);
    let plane = &made(&all, Role::ControlPlane).object["spec"]["machineTemplate"]["metadata"];
    assert_eq!([&plane["annotations"]["note"], &plane["labels"]["cluster.x-k8s.io/cluster-name"]], ["plane", "amber"]);
    let labels = &made(&all, Role::MachineDeployment(0)).object["spec"]["template"]["metadata"]["labels"];
    assert_eq!([&labels["tier"], &labels["from"]], ["work", "topology"]);
}

#[test]
fn a_patch_that_writes_a_null_is_a_likely_fault() {
    for template in ["{{ if .off }}first{{ end }}", "key: {{ if .off }}first{{ end }}"] {
        let faults = with(&[("value: first", &format!("valueFrom: {{template: '{template}'}}"))]).faults;
        assert!(!faults.is_empty(), "{template}");
        assert!(faults.iter().all(|it| !it.certain && it.message.contains("gives a null")), "{faults:?}");
    }
}

#[test]
fn a_patch_of_a_templates_metadata_has_no_effect() {
    let all = with(&[(
        "path: /spec/template/spec/tags/0, value: first",
        "path: /spec/template/metadata, value: {labels: {a: b}}",
    )]);
    let template = &made(&all, Role::MachineTemplate(0)).object["spec"]["template"];
    assert_eq!((template.get("metadata"), &template["spec"]["numCores"]), (None, &json!(8)));
}

#[test]
fn a_control_plane_without_its_template_holds_what_the_topology_says() {
    let all = with(&[]);
    let plane = made(&all, Role::ControlPlane);
    let spec = &plane.object["spec"];
    assert_eq!((plane.complete, &spec["replicas"], &spec["version"]), (false, &json!(3), &json!("v1.34.3")));
    assert_eq!(spec["machineTemplate"]["spec"]["infrastructureRef"]["name"], "amber-control-plane");
    assert!(plane.origin("/spec/replicas").certain && !plane.origin("/spec/kubeadmConfigSpec").certain);
}

#[test]
fn v1beta1_comes_to_the_same() {
    let old = with(&[
        ("infrastructure: {templateRef: *vm}", "template: {infrastructure: {ref: *vm}}"),
        ("templateRef", "ref"),
        ("classRef: {name: tenant}", "class: tenant"),
        ("controlplane.cluster.x-k8s.io/v1beta2", "controlplane.cluster.x-k8s.io/v1beta1"),
    ]);
    assert_eq!(made(&old, Role::MachineTemplate(0)), made(&with(&[]), Role::MachineTemplate(0)));
    let reference = &made(&old, Role::ControlPlane).object["spec"]["machineTemplate"]["infrastructureRef"];
    assert_eq!(reference["apiVersion"], "infrastructure.cluster.x-k8s.io/v1alpha2");
}

#[test]
fn each_mistake_is_one_fault_at_its_field() {
    let host = "{name: host, value: 10.0.0.9}";
    for (old, new, field, says) in [
        (host, "", "topology.variables", r#"requires the variable "host""#),
        (host, "{name: host, value: 5}", "variables[0].value", "must be a string, not a whole number"),
        (host, "{name: host, value: a}", "variables[0].value", "not of the right form"),
        ("10.0.0.9}", "10.0.0.9}, {name: hots, value: 1}", "variables[1].name", r#"did you mean "host""#),
        ("10.0.0.9}", "10.0.0.9}, {name: host, value: 1}", "variables[1].name", "set twice"),
        ("{cores: 8}", "{cores: 0}", "overrides[0].value.cores", "too small"),
        ("{cores: 8}", "{coers: 8}", "overrides[0].value.coers", r#"did you mean "cores""#),
        ("big-worker, name", "gpu, name", "machineDeployments[0].class", "use one of big-worker"),
        ("{{ .host }}", "{{ .host.ip }}", "variables[0].value", r#"asks a string for the field "ip""#),
        ("{{ not .off }}", "{{ len .off }}", "classRef.name", "`enabledIf`"),
        ("{variable: host}", "{variable: gone}", "topology.variables", r#"needs the variable "gone""#),
        ("spec/endpoint,", "spec/gone,", "classRef.name", "use `op: add`"),
        ("tags/0", "tags/3", "classRef.name", r#"nothing to patch at "tags/3""#),
    ] {
        let faults = with(&[(old, new)]).faults;
        let [fault] = &faults[..] else { panic!("{new}: {faults:?}") };
        let text = format!("{} {}", fault.message, fault.hint.as_deref().unwrap_or_default());
        assert!(fault.certain && fault.field.to_string().ends_with(field) && text.contains(says), "{new}: {fault:?}");
    }
}

#[test]
fn what_cannot_be_evaluated_is_no_fault_and_doubts_only_what_it_could_change() {
    let external = "  patches:\n  - {name: more, external: {generateExtension: house}}";
    for (old, new, certain) in [
        ("{variable: vm.cores}", "{template: '{{ mystery }}'}", [false, true, true, true]),
        ("{variable: vm.cores}", "{template: '{{ until 99999999 }}'}", [false, true, true, true]),
        ("{variable: vm.cores}", "{template: '{{ .builtin.controlPlane.name }}'}", [false, true, true, true]),
        ("{variable: vm.cores}", "{variable: builtin.cluster.uid}", [false, true, true, true]),
        ("{{ not .off }}", "{{ mystery }}", [false, false, true, true]),
        ("  patches:", external, [false; 4]),
        // The API server's default is there to be replaced.
        ("add, path: /spec/template/spec/numCores", "replace, path: /spec/template/spec/full", [true; 4]),
    ] {
        let all = with(&[(old, new)]);
        assert_eq!(all.faults, [], "{new}");
        let machine =
            |name| made(&all, Role::ControlPlaneMachineTemplate).origin(&format!("/spec/template/spec/{name}"));
        let host = made(&all, Role::InfrastructureCluster).origin("/spec/endpoint/host");
        assert_eq!(host.variable.as_deref(), Some("host"));
        assert_eq!(
            [machine("numCores"), machine("tags"), machine("pool"), host].map(|it| it.certain),
            certain,
            "{new}"
        );
        assert!(made(&all, Role::ControlPlane).origin("/spec/version").certain);
    }
}

#[test]
fn output_is_read_as_go_reads_yaml() {
    let read = |text| yaml::read(text, &mut Budget::default()).ok();
    let wanted = json!({"true": [493, 1000000, "no", "<no value>", "a b"], "b": {"c": null}});
    assert_eq!(read("on: [0755, 1e+06, 'no', <no value>, a b]\n<<: {b: {c: }}"), Some(wanted));
    assert_eq!(read(&"[".repeat(1000)), None);
}

#[test]
fn a_class_tells_what_it_overwrites() {
    let class: ClusterClass = decode(&objects(OBJECTS)[0]).unwrap();
    let (field, template) = &class.spec.template_refs()[0];
    let places = overwritten(&class.spec, template);
    assert_eq!(*field, "spec.infrastructure.templateRef");
    assert!(places.touches("/spec/template/spec/endpoint/host") && !places.touches("/spec/template/spec/tags"));
}

#[test]
#[ignore = "needs CAPMOX's own templates"]
fn upstream_class_expands_with_certainty() {
    let folder = lab::upstream().expect("the upstream folder").join("capmox/templates");
    let read = |file: &str| objects(&std::fs::read_to_string(folder.join(file)).unwrap());
    let all = expand_all(&[read("cluster-class.yaml"), read("examples/cluster.yaml")].concat());
    assert_eq!((all.faults.as_slice(), all.objects.len()), (&[][..], 9));
    assert!(all.objects.iter().all(|it| it.complete && it.origin("").certain));
    assert_eq!(
        field(made(&all, Role::MachineTemplate(0)), "/spec/template/spec/network/networkDevices/0/bridge"),
        "spec.topology.variables[5].value.machineSpec[1].network.networkDevices[0].bridge"
    );
}
