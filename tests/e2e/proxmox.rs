//! Reaching Proxmox: TLS, tokens, outages, fresh facts, and `proxgate inventory`.

use std::process::{Command, Output};
use std::time::{Duration, Instant};

use lab::proxmox::{AUDIT, Effect, Fault, Node, PRIVILEGES, SECRET, Storage, TOKEN, Token};
use lab::{Proxmox, Reply, Workload, wait_for};
use serde_json::{Value, json};

use crate::support::{self, BINARY};

const STORAGE: &str = "spec.template.spec.storage";

/// A cluster whose Secret has these keys changed.
fn workload_with(keys: impl FnOnce(&Proxmox) -> Value) -> Workload {
    let w = support::workload();
    set_keys(&w, keys(&w.pve));
    w.create_cluster(json!({}));
    w
}

fn set_keys(w: &Workload, keys: Value) {
    w.kube.patch(&w.named("Secret", "proxmox"), json!({"stringData": keys})).ok();
}

fn review(w: &Workload, spec: Value) -> Reply {
    w.kube.dry_run().create(&w.template("workers", spec))
}

/// On a busy machine even a healthy Proxmox can miss a review's 2 s, and then there is only a warning.
#[track_caller]
fn denial(w: &Workload, spec: Value) -> Reply {
    wait_for("a denial", || Some(review(w, spec.clone())).filter(|reply| !reply.is_ok()))
}

#[track_caller]
fn judges(w: &Workload) {
    denial(w, json!({"storage": "local"})).denied("storage-no-images", STORAGE);
}

/// Waits for a warning that holds `text`. No review on the way may be denied, or tell the secret.
#[track_caller]
fn warning(w: &Workload, storage: &str, rule: &str, text: &str) {
    wait_for(&format!("[{rule}] {text}"), || {
        let reply = review(w, json!({"storage": storage}));
        assert!(reply.is_ok() && !reply.to_string().contains(SECRET), "{reply}");
        reply.warnings.into_iter().find(|warning| warning.contains(&format!("[{rule}]")) && warning.contains(text))
    });
}

#[test]
fn a_ca_a_fingerprint_or_insecure_each_open_the_way() {
    judges(&workload_with(|_| json!({})));
    judges(&workload_with(|pve| json!({"root_ca": "", "fingerprint": pve.fingerprint})));
    judges(&workload_with(|pve| json!({"root_ca": "", "insecure": "true", "url": format!("{}/api2/json", pve.url)})));
}

#[test]
fn a_wrong_certificate_is_sent_no_token() {
    let other = Proxmox::start("other");
    for (keys, why) in [
        (json!({"root_ca": ""}), "no trusted CA"),
        (json!({"root_ca": other.ca}), "no trusted CA"),
        (json!({"fingerprint": other.fingerprint}), "does not match fingerprint"),
    ] {
        let w = workload_with(|_| keys);
        warning(&w, "local", "proxmox-unreachable", why);
        assert_eq!(w.pve.calls().len(), 0);
    }
}

#[test]
fn what_a_token_cannot_see_is_not_called_absent() {
    let narrow = Token::new(SECRET).grant("/vms/9000", AUDIT);
    let barred = Token::new(SECRET).grant("/", PRIVILEGES).grant("/storage/nas", &[]);
    for token in [narrow, barred] {
        let w = support::workload();
        *w.pve.state().token(TOKEN) = token;
        w.create_cluster(json!({}));
        warning(&w, "nas", "privilege-missing", "Datastore.Audit on \"/storage/nas\"");
    }
}

#[test]
fn a_rotated_token_is_followed() {
    let w = workload_with(|_| json!({}));
    judges(&w);
    {
        let mut state = w.pve.state();
        state.refusal_delay = Duration::ZERO;
        state.token(TOKEN).secret = "second".into();
    }
    wait_for("the refusal to show", || review(&w, json!({"storage": "local"})).is_ok().then_some(()));
    warning(&w, "local", "proxmox-unreachable", "refused the API token");
    set_keys(&w, json!({"secret": "second"}));
    judges(&w);
}

#[test]
fn a_changed_secret_takes_effect_unasked() {
    let w = workload_with(|_| json!({}));
    wait_for("an inventory", || review(&w, json!({})).warnings.is_empty().then_some(()));
    let next = "capi@pve!next";
    w.pve.state().tokens.insert(next.into(), Token::new(SECRET).grant("/", PRIVILEGES));
    set_keys(&w, json!({"token": next}));
    wait_for("a call with the new token", || w.pve.calls().into_iter().find(|call| call.token == next));
}

#[test]
fn a_stale_inventory_denies_nothing_while_proxmox_is_dead_or_slow() {
    for effect in [Effect::Disconnects, Effect::Delays(Duration::from_millis(2500))] {
        let w = workload_with(|_| json!({}));
        wait_for("an inventory", || review(&w, json!({})).warnings.is_empty().then_some(()));
        w.pve.inject(Fault::on("", effect).always());
        for _ in 0..3 {
            review(&w, json!({"storage": "missing"})).warned("proxmox-unreachable");
        }
        w.pve.heal();
        denial(&w, json!({"storage": "missing"})).denied("storage-not-found", STORAGE);
    }
}

#[test]
fn a_flapping_proxmox_never_gets_a_good_manifest_denied() {
    let w = workload_with(|_| json!({}));
    judges(&w);
    w.pve.inject(Fault::on("", Effect::fails(500, "try again")).randomly(0.1, 7));
    let good = json!({"storage": "ceph", "pool": "k8s", "allowedNodes": ["pve1", "pve2"], "numCores": 2});
    wait_for("ten calls to have failed", || {
        // Each denial makes it read Proxmox again.
        let _ = review(&w, json!({"storage": "missing"}));
        review(&w, good.clone()).ok();
        (w.pve.calls().iter().filter(|call| call.status == 500).count() >= 10).then_some(())
    });
}

#[test]
fn a_storage_made_a_moment_ago_is_not_refused() {
    let w = workload_with(|_| json!({}));
    wait_for("an inventory", || review(&w, json!({})).warnings.is_empty().then_some(()));
    w.pve.state().storages.insert("fresh".into(), Storage::new("zfspool", "images"));
    review(&w, json!({"storage": "fresh"})).ok();

    // Another Secret with the same token shares the inventory, which is no newer for having just been found.
    w.kube.create(&w.pve.secret(&w.namespace, "copy")).ok();
    w.pve.state().nodes.insert("pve9".into(), Node::new("192.0.2.19"));
    w.kube.dry_run().apply(&w.cluster(json!({"credentialsRef": {"name": "copy"}, "allowedNodes": ["pve9"]}))).ok();
}

#[test]
fn a_burst_of_denials_shares_a_refresh() {
    let w = workload_with(|_| json!({}));
    wait_for("an inventory", || review(&w, json!({})).warnings.is_empty().then_some(()));
    w.pve.inject(Fault::on("GET /version", Effect::Delays(Duration::from_millis(500))).always());
    let (before, began) = (w.pve.calls_to("GET /version").len(), Instant::now());
    std::thread::scope(|scope| {
        for _ in 0..24 {
            scope.spawn(|| assert!(review(&w, json!({"storage": "missing"})).mentions("storage-not-found")));
        }
    });
    // A burst that a busy machine draws out gets a refresh for each second.
    let (reads, allowed) = (w.pve.calls_to("GET /version").len() - before, 1 + began.elapsed().as_secs() as usize);
    assert!((1..=allowed).contains(&reads), "{reads} refreshes in {:?}", began.elapsed());
}

#[test]
fn a_hanging_node_does_not_stop_the_rules() {
    let w = support::workload();
    w.pve.inject(Fault::on("/nodes/pve3/", Effect::Hangs).always());
    w.create_cluster(json!({}));
    let on =
        |node| json!({"allowedNodes": [node], "network": {"networkDevices": [{"name": "net0", "bridge": "vmbr7"}]}});
    denial(&w, on("pve2")).denied("bridge-not-found", "spec.template.spec.network.networkDevices[0].bridge");
    review(&w, on("pve3")).ok();
}

#[test]
fn a_region_fails_over_to_its_next_endpoint() {
    let w = support::workload();
    let (second, name) = (w.pve.endpoint_on("pve2"), format!("{}-east", w.namespace));
    w.pve.set_down(true);
    let secret = json!({"name": "proxmox", "namespace": w.namespace});
    let region = json!({"credentialsRef": secret, "endpoints": [second.url], "allowedNamespaces": {}});
    w.kube.create(&w.object("ProxmoxRegion", &name, region)).ok();
    denial(&w, json!({"region": name, "storage": "local"})).denied("storage-no-images", STORAGE);

    let output =
        run(inventory_command().env("KUBECONFIG", support::site().plane.kubeconfig()).args(["--region", &name]));
    assert!(output.contains("local-lvm"), "{output}");
}

fn inventory_command() -> Command {
    let mut command = Command::new(BINARY);
    command.arg("inventory").env_clear();
    command
}

fn inventory_of(pve: &Proxmox) -> Command {
    let mut command = inventory_command();
    command.envs([("PROXMOX_URL", &*pve.url), ("PROXMOX_TOKEN", TOKEN), ("PROXMOX_SECRET", SECRET)]);
    command.env("PROXMOX_ROOT_CA", &pve.ca);
    command
}

#[track_caller]
fn run(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

#[test]
fn the_inventory_command_shows_what_a_token_sees_and_lacks() {
    let pve = Proxmox::start("east");
    *pve.state().token(TOKEN) = Token::new(SECRET).grant("/", AUDIT);
    let output = run(&mut inventory_of(&pve));
    let rows: Vec<String> = output.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for row in [
        "pve1 online 32 512G 2G 192.0.2.11 tenants(vnet),vmbr0,vmbr1",
        "ceph rbd images,rootdir all yes",
        "9000 template-9000 pve1 1 2G scsi0=ceph:20G vmbr0 k8s,v1.34",
        "/vms clone templates VM.Clone",
        "pveum acl modify /vms --roles ProxgateBuild --users 'capi@pve' --tokens 'capi@pve!lab'",
    ] {
        assert!(rows.iter().any(|shown| shown.starts_with(row)), "no {row:?} in\n{output}");
    }
    assert!(!output.contains(SECRET) && !output.contains("ProxgateView"), "{output}");
    assert!(pve.calls().iter().all(|call| !call.is_write()));
}

#[test]
fn the_inventory_command_names_the_cause_of_a_failure() {
    let pve = Proxmox::start("east");
    for (variable, cause) in [("PROXMOX_ROOT_CA", "no trusted CA"), ("PROXMOX_SECRET", "lacks secret")] {
        let output = inventory_of(&pve).env_remove(variable).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && output.stdout.is_empty() && said.contains(cause), "{said}");
    }
}

#[test]
fn an_inventory_from_a_secret_feeds_check() {
    let (w, plane) = (support::workload(), &support::site().plane);
    let secret = format!("{}/proxmox", w.namespace);
    let json = run(inventory_command().env("KUBECONFIG", plane.kubeconfig()).args(["--secret", &secret, "-o", "json"]));
    assert!(!json.contains(SECRET));

    let manifests = [w.cluster(json!({})), w.template("workers", json!({"storage": "local-lmv"}))];
    let manifests = manifests.map(|object| object.to_string()).join("\n---\n");
    let inventory = plane.write_file(&format!("{}.json", w.namespace), &json);
    let manifests = plane.write_file(&format!("{}.yaml", w.namespace), &manifests);
    let output = Command::new(BINARY)
        .args(["check", "--output", "json", "--inventory"])
        .args([inventory, manifests])
        .output()
        .unwrap();
    let findings: Value = serde_json::from_slice(&output.stdout).unwrap();
    let first = &findings["findings"][0];
    assert_eq!(
        [&first["level"], &first["rule"], &first["field"]],
        ["deny", "storage-not-found", STORAGE],
        "{findings}"
    );
}
