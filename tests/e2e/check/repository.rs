//! A repository with overlays and a chart, and other projects' CRDs.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Run, check, cluster, live, verdict, with_kubeconfig};
use crate::support::{self, BINARY};

const PATCH: &str = "apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxCluster
metadata: {name: a}
spec: {dnsServers: [dns.example.com]}
";

fn repository() -> (TempDir, Vec<&'static str>) {
    let files = [
        ("base/cluster.yaml", &*cluster("a", "10.0.0")),
        ("base/kustomization.yaml", "resources: [cluster.yaml]"),
        (
            "prod/kustomization.yaml",
            "{resources: [../base], patches: [{path: dns.yaml, target: {kind: ProxmoxCluster}}]}",
        ),
        ("prod/dns.yaml", PATCH),
        ("broken/kustomization.yaml", "resources: [gone.yaml]"),
        ("chart/Chart.yaml", "name: web"),
        ("chart/templates/service.yaml", "apiVersion: v1\n{{- if .Values.a }}\n"),
        ("ansible/vars.yml", "name: {% if x %}a{% endif %}\n"),
    ];
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    (folder, files.map(|(name, _)| name).into())
}

#[test]
fn the_pre_commit_hooks_pass_overlays_and_charts() {
    let (folder, names) = repository();
    let hooks = lab::yaml_documents(include_str!("../../../.pre-commit-hooks.yaml")).remove(0);
    assert_eq!(hooks[0]["entry"], hooks[1]["entry"]);
    let arguments: Vec<_> = hooks[0]["entry"].as_str().unwrap().split(' ').skip(1).chain(names).collect();
    let run = Run::of(&arguments, folder.path(), b"");
    assert!(run.status == 0 && run.stdout.contains("Checked 3 Proxmox objects"), "{}{}", run.stdout, run.stderr);
    assert!(run.stdout.contains("`proxgate check -k ./prod`"), "{}", run.stdout);
}

#[test]
fn an_overlay_is_judged_as_kubectl_builds_it() {
    let (folder, _) = repository();
    let kubectl = lab::tools::kubectl();
    let with_path = |path: &Path, overlay| {
        let mut command = Command::new(BINARY);
        Run::command(command.args(["check", "-o", "json", "-k", overlay]).current_dir(&folder).env("PATH", path), b"")
    };
    let build = |overlay| with_path(kubectl.parent().unwrap(), overlay);
    assert_eq!(build("base").verdict(), verdict(0, &[]));
    assert_eq!(build("prod").verdict(), verdict(1, &["deny dns-server-invalid spec.dnsServers[0]"]));
    for (run, cause) in [
        (build("broken"), "gone.yaml"),
        (build("chart"), "it has no kustomization.yaml"),
        (build("absent"), "there is no such folder"),
        (with_path(folder.path(), "prod"), "neither kustomize nor kubectl is on PATH"),
    ] {
        assert!(run.status == 2 && run.stderr.contains(cause), "{}", run.stderr);
    }
}

#[test]
fn another_projects_object_gets_the_api_servers_verdict_by_the_clusters_crd_or_a_files() {
    let w = support::workload();
    let mut crd = lab::Crds::schemaless("check.example.com", "Widget", &["v1"]);
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = json!({"type": "object", "properties": {"spec": {
        "type": "object",
        "required": ["size", "mode"],
        "x-kubernetes-validations": [{"rule": "self.mode == 'a' || self.size > 1"}],
        "properties": {"size": {"type": "integer"}, "mode": {"type": "string", "enum": ["a", "b"], "default": "a"}},
    }}});
    let (plane, file) = (&support::site().plane, tempfile::NamedTempFile::new().unwrap());
    fs::write(&file, crd.to_string()).unwrap();
    plane.kubectl(&["apply", "-f", "-"], &crd.to_string()).ok();
    let widget = |spec: Value| {
        let metadata = json!({"name": "a", "namespace": w.namespace});
        json!({"apiVersion": "check.example.com/v1", "kind": "Widget", "metadata": metadata, "spec": spec}).to_string()
    };
    let is_admitted = |text: &str| plane.kubectl(&["create", "--dry-run=server", "-f", "-"], text).success;
    lab::wait_until("the CRD to be served", || is_admitted(&widget(json!({"size": 1}))));

    for (spec, expected) in [
        (json!({"size": 1}), verdict(0, &[])),
        (json!({"size": "1"}), verdict(1, &["deny schema spec.size"])),
        (json!({"size": 1, "mode": "b"}), verdict(1, &["deny schema spec"])),
    ] {
        let text = widget(spec);
        assert_eq!(is_admitted(&text), expected.0 == 0, "{text}");
        assert_eq!(live(&["check", "--live", "-o", "json"], &text).verdict(), expected);
        assert_eq!(check(&["--crds", file.path().to_str().unwrap()], &text).verdict(), expected);
    }

    let without_rights = plane.kubeconfig_for(&w.namespace, "reader");
    let run = with_kubeconfig(&without_rights, &["check", "--live"], &widget(json!({})));
    assert!(run.status == 0 && run.stderr.contains("give them with --crds"), "{}", run.stderr);
    fs::write(&file, "a: b").unwrap();
    let run = check(&["--crds", file.path().to_str().unwrap()], "");
    assert!(run.status == 2 && run.stderr.contains("holds no CustomResourceDefinition"), "{}", run.stderr);
}
