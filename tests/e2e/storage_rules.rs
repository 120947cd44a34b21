//! Storage mistakes, which only the Proxmox behind a template can reveal.

use lab::proxmox::{Effect, Fault, SECRET, Storage, TOKEN, Token};
use lab::{Reply, Workload, merged};
use serde_json::{Value, json};

use crate::support::workload;

const STORAGE: &str = "spec.template.spec.storage";
const SNIPPETS: &str = "spec.template.spec.snippetStorage.name";

fn try_template(w: &Workload, spec: Value) -> Reply {
    w.kube.dry_run().create(&w.template("workers", spec))
}

#[test]
fn disks_need_an_existing_storage_with_images_of_any_type() {
    let w = workload();
    w.pve.state().storages.insert("fast".into(), Storage::new("zfspool", "images").only_on("pve1"));
    w.provision_cluster(json!({}));

    for storage in ["local-lvm", "ceph", "nas"] {
        try_template(&w, json!({"storage": storage})).clean();
    }
    assert!(
        try_template(&w, json!({"storage": "local-lmv"})).denied("storage-not-found", STORAGE).contains("local-lvm")
    );
    assert!(try_template(&w, json!({"storage": "local"})).denied("storage-no-images", STORAGE).contains("ceph"));
    try_template(&w, json!({"storage": "fast", "allowedNodes": ["pve2", "pve3"]}))
        .denied("storage-unavailable", STORAGE);
    try_template(&w, json!({"storage": "fast", "allowedNodes": ["pve1", "pve2"]})).warned("storage-unavailable");
    try_template(&w, json!({"storage": "ceph", "format": "qcow2"})).warned("storage-format-ignored");
    w.kube.dry_run().create(&w.machine("m", json!({"storage": "local"}))).denied("storage-no-images", "spec.storage");
    assert!(w.pve.calls().iter().all(|call| !call.is_write()), "a review only reads");
}

#[test]
fn snippets_need_a_directory_which_may_be_absent() {
    let w = workload();
    w.pve.state().storages.insert("scripts".into(), Storage::new("dir", "snippets").with("path", "/srv/scripts"));
    w.provision_cluster(json!({}));

    let snippets = |name: &str| try_template(&w, json!({"snippetStorage": {"name": name}}));
    snippets("local").clean();
    snippets("seeds").clean();
    assert!(snippets("local-lvm").denied("snippet-storage-not-dir", SNIPPETS).contains("lvmthin"));
    snippets("scripts").denied("snippet-storage-no-iso", SNIPPETS);
}

#[test]
fn a_storage_made_a_moment_ago_is_not_refused() {
    let w = workload();
    w.provision_cluster(json!({}));
    try_template(&w, json!({"storage": "fresh"})).denied("storage-not-found", STORAGE);
    w.pve.state().storages.insert("fresh".into(), Storage::new("rbd", "images"));
    try_template(&w, json!({"storage": "fresh"})).ok();
}

#[test]
fn what_the_token_cannot_see_is_not_called_absent() {
    let w = workload();
    let narrow = Token::new(SECRET).grant("/vms", &["VM.Audit"]).grant("/storage/local-lvm", &["Datastore.Audit"]);
    w.pve.state().tokens.insert(TOKEN.into(), narrow);
    w.provision_cluster(json!({}));
    let reply = try_template(&w, json!({"storage": "ceph"}));
    reply.warned("privilege-missing");
    assert!(!reply.mentions("storage-not-found"), "{reply}");
}

#[test]
fn a_proxmox_that_hangs_costs_a_warning_and_not_the_request() {
    let w = workload();
    w.pve.inject(Fault::on("", Effect::Hangs).always());
    w.create_cluster(json!({}));
    let warning = try_template(&w, json!({"storage": "local"})).warned("proxmox-unreachable");
    assert!(!warning.contains(SECRET));
}

#[test]
fn a_template_that_is_tied_to_no_cluster_is_not_refused() {
    let w = workload();
    w.provision_cluster(json!({}));
    let tied = w.template("workers", json!({"storage": "placeholder"}));
    w.kube.dry_run().create(&tied).denied("storage-not-found", STORAGE);
    w.kube.dry_run().create(&merged(&tied, json!({"metadata": {"labels": null}}))).ok();
}
