//! `proxgate check`, the validation service, and what they offer to editors and shells.

mod parity;
mod repository;
mod service;

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::{self, BINARY};

struct Run {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Run {
    fn of(arguments: &[&str], folder: &Path, input: &[u8]) -> Run {
        Run::command(Command::new(BINARY).args(arguments).current_dir(folder), input)
    }

    fn command(command: &mut Command, input: &[u8]) -> Run {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // A run that fails early does not read its input.
        child.stdin.take().unwrap().write_all(input).ok();
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Run { status: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    fn findings(&self) -> Vec<Value> {
        let report: Value = serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("no report: {}", self.stderr));
        report["findings"].as_array().unwrap().clone()
    }

    /// The exit status, and each finding as `level rule field`.
    fn verdict(&self) -> (i32, Vec<String>) {
        let line = |finding: &Value| ["level", "rule", "field"].map(|key| finding[key].as_str().unwrap()).join(" ");
        (self.status, self.findings().iter().map(line).collect())
    }
}

/// Checks standard input, with JSON output.
fn check(arguments: &[&str], input: &str) -> Run {
    Run::of(&[&["check", "--output", "json", "-"], arguments].concat(), Path::new("."), input.as_bytes())
}

fn cluster(name: &str, subnet: &str) -> String {
    include_str!("cluster.yaml").replace("NAME", name).replace("SUBNET", subnet)
}

fn endpoint_in_pool() -> String {
    cluster("a", "10.0.0").replace("10.0.0.10", "10.0.0.30")
}

fn verdict(status: i32, findings: &[&str]) -> (i32, Vec<String>) {
    (status, findings.iter().map(|finding| finding.to_string()).collect())
}

#[test]
fn the_exit_status_follows_the_findings_and_the_flags() {
    assert_eq!(check(&["--strict"], &cluster("a", "10.0.0")).verdict(), verdict(0, &[]));
    let (bad, denial) = (endpoint_in_pool(), "deny endpoint-in-pool spec.controlPlaneEndpoint.host");
    assert_eq!(check(&[], &bad).verdict(), verdict(1, &[denial]));

    let config = tempfile::NamedTempFile::new().unwrap();
    let path = config.path().to_str().unwrap();
    fs::write(path, "rules: {endpoint-in-pool: warn}").unwrap();
    let warning = denial.replace("deny", "warn");
    assert_eq!(check(&["--config", path], &bad).verdict(), verdict(0, &[&warning]));
    assert_eq!(check(&["--config", path, "--strict"], &bad).verdict(), verdict(1, &[&warning]));

    fs::write(path, "rules: {endpoint-in-poll: warn}").unwrap();
    let refused = check(&["--config", path], &bad);
    assert!(refused.status == 2 && refused.stderr.contains("did you mean endpoint-in-pool?"), "{}", refused.stderr);

    let seeded = cluster("a", "10.0.0").replace("tags: [workers]", "snippetStorage: {name: seeds, path: /srv/seeds}");
    let unsafe_path = "deny snippet-path-unsafe spec.template.spec.snippetStorage.path";
    assert_eq!(check(&[], &seeded).verdict(), verdict(1, &[unsafe_path]));
    assert_eq!(check(&["--storage-root", "/srv"], &seeded).verdict(), verdict(0, &[]));
}

#[test]
fn a_folder_is_judged_as_a_whole_whatever_its_encodings_and_despite_a_broken_file() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, content: &[u8]| fs::write(folder.path().join(name), content).unwrap();
    write("a.yaml", cluster("a", "10.0.0").as_bytes());
    write("b.yaml", b"apiVersion: cluster.x-k8s.io/v1beta2\nbroken: [\n  1\n  }\n");
    let from_powershell =
        format!("\u{FEFF}{}", cluster("c", "10.0.0").replace("10.0.0.10", "10.0.0.11").replace('\n', "\r\n"));
    write("c.yml", &from_powershell.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());

    let run = Run::of(&["check", ".", "gone.yaml"], folder.path(), b"");
    assert_eq!(run.status, 2);
    for expected in [
        "error[unreadable]: not valid YAML",
        "--> b.yaml:",
        "error[pool-overlap]",
        "--> c.yml:43:9",
        "43 |       - 10.0.0.20-10.0.0.60\n   |         ^^^^^^^^^^^^^^^^^^^\n",
        "::: a.yaml:",
        "--> gone.yaml",
        "Checked 6 Proxmox objects in 4 files: 3 errors, 0 warnings.",
    ] {
        assert!(run.stdout.contains(expected), "no {expected:?} in\n{}", run.stdout);
    }
    assert!(!run.stdout.contains('\u{1b}'), "colour in a pipe");
}

#[test]
fn what_kubectl_prints_of_a_running_cluster_passes() {
    let workload = support::workload();
    workload.provision_cluster(json!({}));
    workload.kube.create(&workload.template("workers", json!({}))).ok();
    for (version, format) in [("v1alpha2", "yaml"), ("v1alpha1", "json")] {
        let kinds = ["proxmoxclusters", "proxmoxmachinetemplates"]
            .map(|kind| format!("{kind}.{version}.infrastructure.cluster.x-k8s.io"));
        let kinds = kinds.join(",") + ",inclusterippools,secrets";
        let arguments = ["get", &kinds, "-n", &workload.namespace, "-o", format, "--show-managed-fields"];
        let printed = support::site().plane.kubectl(&arguments, "").ok();
        let run = Run::of(&["check", "--strict"], Path::new("."), printed.as_bytes());
        assert_eq!(run.stdout, "Checked 2 Proxmox objects in 1 file: no findings.\n");
    }
}

#[test]
fn proxmox_is_dialled_only_with_live_and_an_inventory_file_stands_in_for_it() {
    let workload = support::workload();
    let objects = [
        workload.pve.secret(&workload.namespace, "in-files"),
        workload.capi_cluster(json!({})),
        workload.cluster(json!({"credentialsRef": {"name": "in-files"}})),
        workload.template("workers", json!({"storage": "local"})),
    ];
    let text = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
    assert_eq!(check(&[], &text).verdict(), verdict(0, &[]));
    assert!(workload.pve.calls_to("GET /version").is_empty());

    let denied = verdict(1, &["deny storage-no-images spec.template.spec.storage"]);
    assert_eq!(live(&["check", "--live", "-o", "json"], &text).verdict(), denied);
    assert!(!workload.pve.calls_to("GET /version").is_empty());

    let inventory = tempfile::NamedTempFile::new().unwrap();
    let secret = format!("{}/proxmox", workload.namespace);
    fs::write(&inventory, live(&["inventory", "--secret", &secret, "-o", "json"], "").stdout).unwrap();
    workload.pve.set_down(true);
    assert_eq!(check(&["--inventory", inventory.path().to_str().unwrap()], &text).verdict(), denied);

    let named = |name: &str| check(&["--inventory", &format!("{name}={}", inventory.path().display())], &text);
    let (used, unused) = (named("in-files"), named("in-file"));
    assert_eq!((used.verdict(), &*used.stderr), (denied, ""));
    assert!(unused.stderr.contains(r#""in-file", so that inventory was not used"#), "{}", unused.stderr);
}

#[test]
fn live_judges_against_what_is_stored() {
    let workload = support::workload();
    let stored = workload.create_cluster(json!({}));
    workload.kube.create(&workload.template("workers", json!({}))).ok();
    let mut neighbour = workload.cluster(json!({"controlPlaneEndpoint": {"host": workload.ip(11)}}));
    neighbour["metadata"] = json!({"name": format!("{}-2", lab::name(&stored)), "namespace": workload.namespace});
    let text = format!("{neighbour}{}", workload.template("workers", json!({"numCores": 2})));

    assert_eq!(check(&[], &text).verdict(), verdict(0, &[]));
    let (status, findings) = live(&["check", "--live", "-o", "json"], &text).verdict();
    assert_eq!(status, 1);
    for expected in ["deny pool-overlap spec.ipv4Config.addresses", "deny template-changed spec.template.spec.numCores"]
    {
        assert!(findings.iter().any(|finding| finding == expected), "{findings:?}");
    }
}

#[test]
fn guard_mode_finds_what_capmox_cannot_take_even_if_it_is_applied_already() {
    let w = support::workload();
    let gap = json!({"network": {"networkDevices": [{"name": "net0", "bridge": "vmbr0"}, {"name": "net2", "bridge": "vmbr1"}]}});
    let objects = [
        w.capi_cluster(json!({})),
        w.cluster(json!({"controlPlaneEndpoint": {"host": "api.k8s"}, "allowedNodes": ["pve1", "pve2"]})),
        w.template("gap", gap.clone()),
        w.template("local", json!({"storage": "local-lvm"})),
    ];
    let mut objects = objects.map(|object| w.kube.create(&object).is_ok().then_some(object).expect("to be admitted"));
    let list = |objects: &[Value]| json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
    let guard =
        |objects: &[Value]| live(&["check", "--mode", "guard", "--live", "-o", "json"], &list(objects)).verdict();
    let denied = [
        "deny capmox-refuses spec.controlPlaneEndpoint.host",
        "deny capmox-refuses spec.template.spec.network.networkDevices[1].name",
        "deny capmox-local-clone spec.template.spec.storage",
    ];
    assert_eq!(live(&["check", "--live", "-o", "json"], &list(&objects)).verdict(), verdict(0, &[]));
    assert_eq!(guard(&objects), verdict(1, &denied));
    assert_eq!(check(&["--mode", "guard"], &list(&objects)).verdict(), verdict(1, &denied[..2]));

    objects[1]["spec"]["dnsServers"] = json!([w.ip(3)]);
    assert_eq!(guard(&objects), verdict(1, &denied), "an edit must not turn an old fault into a warning");
    objects[1]["spec"]["controlPlaneEndpoint"] = json!({"host": "api.example.com"});
    let no_port = verdict(1, &["deny capmox-refuses spec.controlPlaneEndpoint.port"]);
    assert_eq!(check(&["--mode", "guard"], &list(&objects[..2])).verdict(), no_port);

    // A built machine has no manifest but what the API server prints.
    w.kube.wait_provisioned(&w.named("ProxmoxCluster", "demo"));
    let mut built = w.kube.wait_provisioned(&w.create_machine("gap", gap));
    built["spec"].as_object_mut().unwrap().remove("placement");
    assert_eq!(guard(&[built]), verdict(1, &["deny capmox-refuses spec.network.networkDevices[1].name"]));
}

#[test]
fn live_says_what_the_user_may_not_see_and_fails_without_a_cluster() {
    let workload = support::workload();
    let text = workload.cluster(json!({})).to_string();
    let without_rights = support::site().plane.kubeconfig_for(&workload.namespace, "reader");
    let run = with_kubeconfig(&without_rights, &["check", "--live", "-o", "json"], &text);
    assert_eq!(run.verdict(), verdict(0, &["warn proxmox-unreachable spec.credentialsRef"]));
    assert!(run.stderr.contains("you may not list all proxmoxclusters"), "{}", run.stderr);

    let run = with_kubeconfig(Path::new("absent"), &["check", "--live"], &text);
    assert!(run.status == 2 && run.stderr.contains("KUBECONFIG"), "{}", run.stderr);
}

fn live(arguments: &[&str], input: &str) -> Run {
    with_kubeconfig(support::site().plane.kubeconfig(), arguments, input)
}

fn with_kubeconfig(kubeconfig: &Path, arguments: &[&str], input: &str) -> Run {
    Run::command(
        Command::new(BINARY)
            .args(arguments)
            .env("KUBECONFIG", kubeconfig)
            .env_remove("PROXMOX_URL")
            .env_remove("KUBERNETES_SERVICE_HOST"),
        input.as_bytes(),
    )
}

#[test]
fn editors_get_schemas_and_shells_get_completions() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(Run::of(&["crds", "--output", "json-schema", "schemas"], folder.path(), b"").status, 0);
    let schema = fs::read(folder.path().join("schemas/proxmoxcluster_v1alpha2.json")).unwrap();
    let validator = jsonschema::draft7::new(&serde_json::from_slice(&schema).unwrap()).unwrap();
    let object =
        lab::yaml_documents(&cluster("a", "10.0.0")).into_iter().find(|it| it["kind"] == "ProxmoxCluster").unwrap();
    assert!(validator.is_valid(&object));
    assert!(!validator.is_valid(&lab::merged(&object, json!({"spec": {"dnsServer": []}}))));

    let script = Run::of(&["completions", "bash"], folder.path(), b"").stdout;
    let ask = "COMP_WORDS=(proxgate check --str); COMP_CWORD=2; _proxgate proxgate --str check; echo $COMPREPLY";
    assert_eq!(Run::command(&mut Command::new("bash"), format!("{script}\n{ask}").as_bytes()).stdout, "--strict\n");
}

#[test]
fn an_upgrade_that_keeps_its_vm_template_is_warned_about_live_and_at_apply() {
    let w = support::workload();
    w.pve.state().vm(9000).config.remove("tags");
    w.create_cluster(json!({}));
    w.create_deployment("workers", 0, json!({}));
    let with_version = |version| json!({"replicas": 0, "template": {"spec": {"version": version}}});
    let stored = w.kube.patch(&w.named("MachineDeployment", "workers"), json!({"spec": with_version("v1.20.0")})).ok();

    let text = w.deployment("workers", with_version("v1.21.0")).to_string();
    let (_, findings) = live(&["check", "--live", "-o", "json"], &text).verdict();
    let said: Vec<_> = findings.iter().filter(|it| it.contains("image-mismatch")).collect();
    assert_eq!(said, ["warn image-mismatch spec.template.spec.version"]);
    w.kube.patch(&stored, json!({"spec": with_version("v1.21.0")})).warned("image-mismatch");
}

#[test]
fn a_pool_is_held_against_the_subnet_that_proxmox_has_on_the_bridge() {
    let w = support::workload();
    w.create_cluster(json!({}));
    w.kube.create(&w.template("workers", json!({"network": {"networkDevices": [{"bridge": "vmbr1"}]}}))).ok();
    let told = w.kube.create(&w.deployment("workers", json!({"replicas": 0}))).warned("subnet-misplaced");
    assert!(told.contains("192.0.2.0-192.0.2.255") && !told.contains("192.0.2.11"), "{told}");
}
