use lab::proxmox::{Effect, Fault, File, Moment, Storage, TOKEN};
use lab::{Workload, merged};
use serde_json::{Value, json};

use super::{message, nudge};
use crate::support::{launch, site, workload};

fn storage(w: &Workload, region: &str, id: &str, spec: Value) -> Value {
    let base = json!({"region": region, "storageID": id, "content": ["images"], "deletionPolicy": "Delete"});
    w.object("ProxmoxStorage", &format!("{}-{id}", w.namespace), merged(&base, spec))
}

#[test]
fn a_storage_is_created_corrected_and_removed_once_empty() {
    let w = workload();
    let (region, pve) = w.create_region("east");
    let spec = json!({"dir": {"path": "/mnt/extra"}, "content": ["images", "iso"], "nodes": ["pve1", "pve2"]});
    let object = w.kube.create(&storage(&w, &region, "extra", spec)).clean();
    let capacity = &w.kube.wait_condition(&object, "Ready", "Created")["status"]["nodes"];
    let node = |name| json!({"name": name, "totalGiB": 100_000, "availableGiB": 100_000});
    assert_eq!(*capacity, json!([node("pve1"), node("pve2")]));
    let defined = Storage::new("dir", "images,iso").with("path", "/mnt/extra").only_on("pve1,pve2");
    assert_eq!(*pve.state().storage("extra"), defined);

    pve.state().files.push(File { volume: "extra:iso/rescue.iso".into(), node: "pve2".into(), data: vec![0] });
    for narrower in [json!({"content": ["images"]}), json!({"content": ["images", "iso"], "nodes": ["pve1"]})] {
        let generation = w.kube.patch(&object, json!({"spec": narrower})).ok()["metadata"]["generation"].take();
        let judged =
            w.kube.wait(&object, "a verdict", |it| lab::condition(it, "Ready")["observedGeneration"] == generation);
        assert!(message(&judged, "Ready").contains("extra:iso/rescue.iso on pve2"), "{}", judged["status"]);
    }
    assert_eq!(*pve.state().storage("extra"), defined);
    w.kube.patch(&object, json!({"spec": {"content": ["iso"], "nodes": null}})).ok();
    w.kube.wait_condition(&object, "Ready", "Created");
    assert_eq!(*pve.state().storage("extra"), Storage::new("dir", "iso").with("path", "/mnt/extra"));

    w.kube.delete(&object).ok();
    w.kube.wait_condition(&object, "Ready", "InUse");
    assert!(pve.calls_to("DELETE").is_empty());
    pve.state().files.clear();
    nudge(&w, &object);
    w.kube.wait_gone(&object);
    assert!(!pve.state().storages.contains_key("extra"));
}

#[test]
fn a_storage_that_cannot_be_looked_into_is_neither_narrowed_nor_given_up() {
    let w = workload();
    let (region, pve) = w.create_region("east");
    let spec = json!({"dir": {"path": "/mnt/extra"}, "content": ["images", "iso"]});
    let object = w.kube.wait_condition(&w.kube.create(&storage(&w, &region, "extra", spec)).ok(), "Ready", "Created");
    pve.state().files.push(File { volume: "extra:iso/rescue.iso".into(), node: "pve2".into(), data: vec![0] });

    pve.state().storage("extra").disabled = true;
    w.kube.patch(&object, json!({"spec": {"content": ["images"]}})).ok();
    w.kube.wait_condition(&object, "Ready", "Disabled");
    assert!(pve.calls_to("PUT /storage").is_empty());

    w.kube.delete(&object).ok();
    w.kube.wait_condition(&object, "Ready", "InUse");
    pve.state().token(TOKEN).revoke("Datastore.Audit");
    pve.state().token(TOKEN).revoke("Datastore.AllocateSpace");
    nudge(&w, &object);
    assert!(message(&w.kube.wait_condition(&object, "Ready", "ProxmoxRefused"), "Ready").contains("cannot see"));
}

#[test]
fn a_storage_that_we_did_not_create_is_never_removed() {
    let w = workload();
    let (region, pve) = w.create_region("east");
    let create =
        |id, spec, reason| w.kube.wait_condition(&w.kube.create(&storage(&w, &region, id, spec)).ok(), "Ready", reason);
    let nas = json!({"nfs": {"server": "192.0.2.20", "export": "/vms"}, "content": ["images", "backup"]});
    let adopted = create("nas", nas.clone(), "Adopted");
    let foreign = create("local-lvm", json!({"zfsPool": {"pool": "tank"}}), "Mismatch");
    let retained = create("kept", json!({"rbd": {"pool": "kept"}, "deletionPolicy": "Retain"}), "Created");
    let twin =
        merged(&storage(&w, &region, "nas", nas), json!({"metadata": {"name": format!("{}-twin", w.namespace)}}));
    let twin = w.kube.wait_condition(&w.kube.create(&twin).ok(), "Ready", "Duplicate");

    // Somebody else defines it between our look and our call.
    let theirs = Storage::new("zfspool", "images").with("pool", "tank");
    let forestall = move |state: &mut lab::proxmox::State| drop(state.storages.insert("raced".into(), theirs.clone()));
    pve.inject(Fault::on("POST /storage", Effect::changes(Moment::Before, forestall)));
    let raced = create("raced", json!({"zfsPool": {"pool": "tank"}}), "Adopted");

    for object in [twin, adopted, foreign, retained, raced] {
        w.kube.delete(&object).ok();
        w.kube.wait_gone(&object);
    }
    assert!(pve.calls_to("DELETE").is_empty());
    assert!(pve.state().storage("nas").content.contains("backup"));
    assert!(pve.calls_to("PUT /storage/local-lvm").is_empty());
}

#[test]
fn having_created_a_storage_survives_a_crash_and_a_move() {
    let (w, gate) = site().workload_with_reconciler(launch());
    let (region, pve) = w.create_region("east");
    let creation = pve.freeze("POST /storage", 0, Moment::After);
    let object = w.kube.create(&storage(&w, &region, "tank", json!({"zfsPool": {"pool": "tank"}}))).ok();
    creation.wait();
    gate.kill();
    drop(creation);

    // A move keeps annotations and finalizers, and loses the UID and the status.
    let stored = w.kube.get(&object);
    w.kube.purge(&object);
    w.kube.create(&merged(&stored, json!({"metadata": {"uid": null, "resourceVersion": null}, "status": null}))).ok();
    gate.restart();
    w.kube.wait_condition(&object, "Ready", "Created");
    w.kube.delete(&object).ok();
    w.kube.wait_gone(&object);
    assert!(!pve.state().storages.contains_key("tank"));
}

#[test]
fn a_storage_that_proxmox_would_not_take_is_refused() {
    let w = workload();
    let refusal = |id, content| {
        let spec = json!({"storageID": id, "content": ["images", content], "lvmThin": {"volumeGroup": "pve", "thinPool": "data"}});
        w.kube.create(&storage(&w, "east", "bad", spec))
    };
    refusal("thin", "iso").denied("storage-type-content", "spec.content[1]");
    refusal("1/thin", "rootdir").denied("storage-name-invalid", "spec.storageID");
}
