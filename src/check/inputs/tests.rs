use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::check::{DEFAULT_NAMESPACE, Format, Known, Manifests, Report, run};
use crate::rules::Policy;

/// Denied wherever it is taken for an object.
const PARTIAL: &str =
    "apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2\nkind: ProxmoxRegion\nmetadata: {name: a}\n";
const NOT_YAML: &str = "apiVersion: v1\nname: {% if x %}a{% endif %}\n";

struct Repository(TempDir);

impl Repository {
    fn new(files: &[(&str, &str)]) -> Self {
        let repository = Self(tempfile::tempdir().unwrap());
        files.iter().for_each(|(name, text)| repository.write(name, text.as_bytes()));
        repository
    }

    fn write(&self, name: &str, content: &[u8]) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    fn try_check(&self, paths: &[&str], excludes: &[&str], ignore_unrelated: bool) -> anyhow::Result<Report> {
        let (policy, mut known) = (Policy::default(), Known::default());
        let mut manifests = Manifests::new(&policy, DEFAULT_NAMESPACE);
        let paths: &[_] = &paths.iter().map(PathBuf::from).collect::<Vec<_>>();
        let excludes: &[_] = &excludes.iter().map(|glob| glob.to_string()).collect::<Vec<_>>();
        let working_folder = &self.0.path().canonicalize().unwrap();
        let overlays = load(&Selection { paths, excludes, ignore_unrelated, working_folder }, &mut manifests)?;
        known.apply(&manifests);
        let mut report = run(&manifests, &known);
        overlays.leave_out_patched(&mut report);
        Ok(report)
    }

    fn check(&self, paths: &[&str]) -> Report {
        self.try_check(paths, &[], false).unwrap()
    }
}

fn faulty(report: &Report) -> Vec<&str> {
    let mut files: Vec<_> = report.findings.iter().map(|finding| finding.location.file.as_str()).collect();
    files.dedup();
    files
}

fn printed(report: &Report, format: Format) -> String {
    let mut out = Vec::new();
    report.write(format, false, &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

#[test]
fn a_folder_gives_each_manifest_once_and_in_order() {
    let repository = Repository::new(&["b.yml", "a/z.json", "notes.txt", ".git/x.yaml"].map(|name| (name, PARTIAL)));
    symlink(repository.0.path(), repository.0.path().join("a/loop")).unwrap();
    let report = repository.check(&[".", "b.yml", "gone"]);
    assert_eq!((faulty(&report), report.files), (vec!["a/z.json", "b.yml", "gone"], 3));
}

#[test]
fn what_does_not_parse_is_passed_over_only_if_it_is_unrelated_and_was_not_asked_for() {
    let broken = format!("{PARTIAL}]");
    let repository = Repository::new(&[("vars.yml", NOT_YAML), ("lock.json", "{ // no"), ("ours.yaml", &broken)]);
    repository.write("utf16.yaml", &PARTIAL.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    let report = repository.check(&["."]);
    assert_eq!(faulty(&report), ["ours.yaml", "utf16.yaml"]);
    assert!(printed(&report, Format::Text).contains("2 files: 2 errors, 0 warnings. Passed over 2 unrelated files."));

    assert_eq!(faulty(&repository.check(&["vars.yml"])), ["vars.yml"]);
    assert_eq!(faulty(&repository.try_check(&["vars.yml", "ours.yaml"], &[], true).unwrap()), ["ours.yaml"]);
}

#[test]
fn templates_are_passed_over_with_a_note_where_they_make_proxmox_objects() {
    let cloud_init = format!("{PARTIAL}text: |\n  {{% if x %}}\n");
    let repository = Repository::new(&[
        ("my chart/Chart.yaml", "name: a"),
        ("my chart/templates/deep/region.yaml", PARTIAL),
        ("web/Chart.yaml", "name: b"),
        ("web/templates/service.yaml", NOT_YAML),
        ("jinja.yaml", &format!("{{% if east %}}\n{PARTIAL}{{% endif %}}\n")),
        ("ytt.yaml", &format!("#@ load(\"@ytt:data\", \"data\")\n{PARTIAL}spec: #@ data.values.spec\n")),
        ("templates/cloud-init.yaml", &cloud_init),
    ]);
    let report = repository.check(&["."]);
    assert_eq!(faulty(&report), ["templates/cloud-init.yaml"]);
    let json: Value = serde_json::from_str(&printed(&report, Format::Json)).unwrap();
    let notes = json!([
        "jinja.yaml makes Proxmox objects; render it and pipe that into `proxgate check -`",
        "the chart './my chart' makes Proxmox objects; check them with `helm template './my chart' | proxgate check -`",
        "ytt.yaml makes Proxmox objects; render it and pipe that into `proxgate check -`",
    ]);
    assert_eq!((&json["passedOver"], &json["notes"]), (&json!(6), &notes));
    for format in [Format::Text, Format::Github, Format::Sarif] {
        assert!(printed(&report, format).contains("ytt.yaml makes Proxmox objects"), "{format:?}");
    }
    assert!(repository.check(&["my chart/templates/deep/region.yaml"]).findings.is_empty());
}

#[test]
fn a_patch_is_no_object_however_it_is_listed_and_however_it_is_reached() {
    let patches = ["prod/a.yaml", "prod/in/b.yaml", "prod/c.yaml", "prod/d.yaml", "shared/e.yaml", "big/f.yaml"];
    let repository = Repository::new(&patches.map(|name| (name, PARTIAL)));
    for (name, text) in [
        (
            "prod/kustomization.yaml",
            "{patches: [{path: a.yaml}, {patch: inline}, {path: ../shared/e.yaml}, {path: both.yaml}], components: [../big],
              patchesStrategicMerge: [./in/b.yaml], patchesJson6902: [{path: c.yaml}], transformers: [change.yaml]}",
        ),
        ("prod/change.yaml", "{apiVersion: builtin, kind: PatchTransformer, path: d.yaml}"),
        ("big/Kustomization", "{kind: Component, patches: [{path: f.yaml}]}"),
        ("prod/both.yaml", PARTIAL),
        ("prod/unlisted.yaml", PARTIAL),
        ("kustomization.yml", "resources: [prod/both.yaml]"),
    ] {
        repository.write(name, text.as_bytes());
    }
    assert_eq!(faulty(&repository.check(&["."])), ["prod/both.yaml", "prod/unlisted.yaml"]);
    for patch in patches {
        assert_eq!(
            printed(&repository.check(&[patch]), Format::Text),
            "note: ./prod has patches; check their result with `proxgate check -k ./prod`\n\
             Checked 0 Proxmox objects in 0 files: no findings. Passed over 1 kustomize patch.\n",
            "{patch}"
        );
    }
}

#[test]
fn a_base_may_lack_what_an_overlay_writes() {
    let found = |overlay: &str| {
        let repository = Repository::new(&[
            ("base/region.yaml", &format!("{PARTIAL}spec: {{}}")),
            ("base/kustomization.yaml", "resources: [region.yaml, ../prod]"),
            ("prod/kustomization.yaml", &format!("resources: [../base]\n{overlay}")),
            ("prod/add.yaml", "[{op: add, path: /spec/credentialsRef/name, value: a}]"),
            ("part/kustomization.yaml", "patches: [{path: merge.yaml}]"),
            ("part/merge.yaml", &format!("{PARTIAL}spec: {{credentialsRef: {{name: a}}}}")),
        ]);
        let report = repository.check(&["base/region.yaml"]);
        (report.findings.len(), report.passed_over.notes.iter().filter(|note| note.contains("-k ./prod")).count())
    };
    for completing in [
        "components: [../part]",
        "patches: [{path: add.yaml, target: {kind: 'Proxmox.*'}}]",
        "patchesStrategicMerge: ['{kind: ProxmoxRegion, metadata: {name: a}, spec: {credentialsRef: {name: a}}}']",
        "replacements: [{targets: [{select: {kind: ProxmoxRegion}, fieldPaths: [spec.credentialsRef.name]}]}]",
    ] {
        assert_eq!(found(completing), (0, 1), "{completing}");
    }
    for other in [
        "",
        "patches: [{path: add.yaml, target: {kind: ProxmoxCluster}}]",
        "patches: [{path: add.yaml, target: {name: b}}]",
        "patches: [{patch: '{kind: ProxmoxRegion, metadata: {name: a}, spec: {endpoints: []}}'}]",
    ] {
        assert_eq!(found(other), (1, 0), "{other}");
    }
}

#[test]
fn a_kustomization_that_does_not_parse_is_named_beside_the_findings_that_it_may_cause() {
    let repository = Repository::new(&[("kustomization.yaml", "patches:\n\t- path: a.yaml"), ("a.yaml", PARTIAL)]);
    let report = repository.check(&["."]);
    assert_eq!(faulty(&report), ["a.yaml"]);
    assert!(printed(&report, Format::Text).contains("note: the kustomization in . cannot be read"));
}

#[test]
fn excludes_and_ignore_files_follow_gitignores_syntax() {
    let names = ["a/attic/old.yaml", "a/kept.dec.yaml", "a/new.yaml", "a/x.dec.yaml", "out/all.yaml"];
    let repository = Repository::new(&names.map(|name| (name, PARTIAL)));
    for (glob, left) in [("attic", 4), ("a/attic/**", 4), ("./a/attic/", 4), ("/attic", 5), ("*.dec.yaml", 3)] {
        assert_eq!(faulty(&repository.try_check(&["."], &[glob], false).unwrap()).len(), left, "{glob}");
    }
    assert_eq!(faulty(&repository.try_check(&["a"], &["attic/**"], false).unwrap()).len(), 3);

    repository.write(".gitignore", b"*.dec.yaml\nout/*\n[z-a]\n");
    repository.write("a/.proxgateignore", "\u{FEFF}attic/\r\n!kept.dec.yaml\r\n".as_bytes());
    for folder in [".", "a"] {
        assert_eq!(faulty(&repository.check(&[folder])), ["a/kept.dec.yaml", "a/new.yaml"]);
    }
    let named = repository.check(&["a/attic/old.yaml", "a/x.dec.yaml", "out"]);
    assert_eq!(faulty(&named), ["a/x.dec.yaml", "out/all.yaml"], "Git's word does not count for what is named");
    assert!(printed(&named, Format::Text).contains("Passed over 1 ignored path."));

    repository.write(".proxgateignore", b"fine\n[z-a]\n");
    let error = format!("{:#}", repository.try_check(&["."], &[], false).unwrap_err());
    assert!(error.contains(".proxgateignore: line 2"), "{error}");
}

#[test]
fn a_gitignore_above_the_repository_does_not_count() {
    let repository = Repository::new(&[(".gitignore", "*"), ("inner/.git/HEAD", ""), ("inner/a.yaml", PARTIAL)]);
    assert_eq!(faulty(&repository.check(&["inner"])), ["inner/a.yaml"]);
}

#[test]
fn a_statement_in_a_block_scalar_or_in_a_sound_document_makes_no_template() {
    for rest in ["a:\n- b: |\n    {% if x %}\n\n    {{- end }}\n c: d\n", "a:\n- >- # b\n  {% if x %}\n---\n]\n"] {
        let report = Repository::new(&[("a.yaml", &format!("{PARTIAL}{rest}"))]).check(&["."]);
        assert!(report.findings.iter().any(|finding| finding.rule == "unreadable"), "{rest}");
    }
    assert!(templates::is_template("a:\n- b: |\n    text\n  {% if x %}\n  c: d\n"));
}

fn cluster(name: &str, host: &str, pool: &str, nodes: &str) -> String {
    format!(
        "apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2\nkind: ProxmoxCluster\nmetadata: {{name: {name}}}\nspec: \
         {{allowedNodes: {nodes}, controlPlaneEndpoint: {{host: {host}, port: 6443}}, dnsServers: [10.0.0.2], \
         ipv4Config: {{addresses: [{pool}], gateway: 10.0.0.1, prefix: 24}}}}\n"
    )
}

/// The rules that deny a base with the prefix `x-`. Each overlay is a target's name, an operation and a path.
fn denied_below(base: &str, overlays: &[(&str, &str, &str)]) -> Vec<&'static str> {
    let repository =
        Repository::new(&[("base/c.yaml", base), ("base/kustomization.yaml", "{resources: [c.yaml], namePrefix: x-}")]);
    for (index, (name, op, path)) in overlays.iter().enumerate() {
        let patch = format!("{{target: {{name: {name}}}, patch: '[{{op: {op}, path: /spec/{path}}}]'}}");
        let text = format!("resources: [../base]\npatches: [{patch}]");
        repository.write(&format!("{index}/kustomization.yaml"), text.as_bytes());
    }
    let denials = repository.check(&["."]).findings.into_iter().filter(|it| it.level == crate::rules::Level::Deny);
    denials.map(|finding| finding.rule).collect()
}

#[test]
fn a_finding_gives_way_only_if_every_overlay_patches_that_entry_of_that_object() {
    let base = cluster("a", "10.0.0.9", "10.0.0.20-10.0.0.30", "[pve1, 2]");
    let (mending, other) = (("a", "replace", "allowedNodes/1"), ("a", "replace", "allowedNodes/0"));
    for overlays in
        [&[mending, mending][..], &[("x-a", "replace", "allowedNodes/1")], &[("a", "remove", "allowedNodes/0")]]
    {
        assert_eq!(denied_below(&base, overlays), [""; 0], "{overlays:?}");
    }
    for overlays in
        [&[other][..], &[mending, other], &[("a-2", "replace", "allowedNodes/1")], &[("a", "add", "allowedNodes/-")]]
    {
        assert_eq!(denied_below(&base, overlays), ["schema"], "{overlays:?}");
    }
}

#[test]
fn a_finding_gives_way_to_a_patch_of_what_it_rests_on_or_of_its_other_end() {
    let (pool, unrelated) = ("10.0.0.20-10.0.0.30", [("a", "replace", "allowedNodes")]);
    let in_pool = cluster("a", "10.0.0.20", pool, "[pve1]");
    let twins = [("a", "10.0.0.8"), ("b", "10.0.0.9")].map(|(name, host)| cluster(name, host, pool, "[pve1]"));
    for (base, rule) in [(in_pool, "endpoint-in-pool"), (twins.join("---\n"), "pool-overlap")] {
        assert_eq!(denied_below(&base, &unrelated), [rule]);
        assert_eq!(denied_below(&base, &[("a", "replace", "ipv4Config/addresses")]), [""; 0], "{rule}");
    }
}

#[test]
fn what_git_ignores_and_an_encrypted_cluster_get_a_note() {
    let encrypted = "apiVersion: cluster.x-k8s.io/v1beta2\nkind: Cluster\nspec: {a: 'ENC[x]'}\nsops: {mac: x}\n";
    let repository = Repository::new(&[
        (".gitignore", "*.out.yaml\nout/\n"),
        (".proxgateignore", "old.out.yaml\n"),
        ("a.out.yaml", PARTIAL),
        ("old.out.yaml", PARTIAL),
        ("other.out.yaml", NOT_YAML),
        ("out/b.yaml", PARTIAL),
        ("c.yaml", encrypted),
    ]);
    assert_eq!(
        Vec::from_iter(repository.check(&["."]).passed_over.notes),
        [
            "Git ignores ./a.out.yaml, which holds Proxmox objects; check it with `proxgate check ./a.out.yaml`",
            "Git ignores ./out, which holds Proxmox objects; check it with `proxgate check ./out`",
            "c.yaml has encrypted Cluster API objects; pipe `sops decrypt` into `proxgate check -`",
        ]
    );
}
