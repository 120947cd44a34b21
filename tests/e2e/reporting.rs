//! What all reconcilers report in the same way: conditions, Events and the log.

use lab::proxmox::{Effect, Fault, Moment};
use lab::{Workload, condition, merged, wait_for, wait_until};
use serde_json::{Value, json};

use crate::support::{annotated, launch, site, workload};

/// An escape sequence, a line break, a C1 control and a bidi override.
const HOSTILE: &str = "a\u{1b}[2Jb\nc\u{9b}d\u{202e}e";

fn storage(w: &Workload, region: &str) -> Value {
    let spec = json!({"region": region, "storageID": "tank", "content": ["images"], "zfsPool": {"pool": "tank"}});
    w.object("ProxmoxStorage", &w.namespace, spec)
}

#[track_caller]
fn assert_printable(text: &str) {
    assert!(!text.chars().any(|it| it.is_control() || it == '\u{202e}'), "{text:?}");
}

#[track_caller]
fn assert_reports_are_printable(w: &Workload, object: &Value, reason: &str) {
    let stored = w.kube.wait_condition(object, "Ready", reason);
    let event = wait_for(reason, || w.kube.events(object).into_iter().find(|event| event["reason"] == reason));
    for report in [condition(&stored, "Ready"), &event] {
        let message = report["message"].as_str().unwrap();
        assert!(message.contains("[2Jb"), "the text is not shown: {message}");
        assert_printable(message);
    }
}

#[test]
fn control_characters_reach_no_condition_event_or_log() {
    for format in ["text", "json"] {
        let (w, gate) = site().workload_with_reconciler(launch().args(&["--log-format", format]));
        let (region, pve) = w.create_region("east");
        pve.inject(Fault::on("POST /storage", Effect::fails(500, &HOSTILE.replace(['\u{1b}', '\n'], ""))).always());
        let storage = w.kube.create(&storage(&w, &region)).ok();

        w.provision_cluster(json!({}));
        let machine = w.machine("worker", json!({"allowedZones": [HOSTILE]}));
        let machine = w
            .kube
            .create(&annotated(&machine, "proxgate.cluster.x-k8s.io/waive", "zone-unknown,zone-name-invalid"))
            .ok();
        w.kube.create(&w.capi_machine("worker", json!({}))).ok();

        assert_reports_are_printable(&w, &machine, "ZoneNotFound");
        assert_reports_are_printable(&w, &storage, "ProxmoxRefused");
        wait_until("the failure to be logged", || gate.logs().contains("will try again"));
        for line in gate.logs().lines() {
            assert_printable(line);
            assert!(format == "text" || serde_json::from_str::<Value>(line).is_ok(), "{line}");
        }
    }
}

#[test]
fn a_condition_that_another_controller_adds_during_a_pass_is_kept() {
    let (w, gate) = site().workload_with_reconciler(launch());
    let theirs = json!({
        "type": "BackedUp", "status": "True", "reason": "Done", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z",
    });
    let add_theirs = |object: &Value| {
        let mut conditions = w.kube.get(object)["status"]["conditions"].as_array().cloned().unwrap_or_default();
        conditions.push(theirs.clone());
        w.kube.patch_status(object, json!({"conditions": conditions})).ok();
    };

    let (region, pve) = w.create_region("east");
    let creation = pve.freeze("POST /storage", 0, Moment::After);
    let storage = w.kube.create(&storage(&w, &region)).ok();
    creation.wait();
    add_theirs(&storage);
    creation.release();
    assert_eq!(*condition(&w.kube.wait_condition(&storage, "Ready", "Created"), "BackedUp"), theirs);

    w.provision_cluster(json!({}));
    let start = w.pve.freeze("POST /status/start", 0, Moment::After);
    let machine = w.create_machine("worker", json!({}));
    start.wait();
    add_theirs(&machine);
    start.release();
    assert_eq!(*condition(&w.kube.wait_condition(&machine, "BootstrapDataRemoved", "True"), "BackedUp"), theirs);

    let logs = gate.logs();
    assert!(!logs.contains(" WARN ") && !logs.contains(" ERROR "), "{logs}");
    assert_eq!(gate.metric("proxgate_reconciles_total", &[r#"kind="ProxmoxStorage""#, r#"result="error""#]), 0.0);
}

#[test]
fn an_event_that_recurs_is_counted_and_another_message_is_an_event_of_its_own() {
    let w = workload();
    let spec = json!({"credentialsRef": {"name": "proxmox", "namespace": w.namespace}, "allowedNamespaces": {}});
    let region = w.kube.create(&w.object("ProxmoxRegion", &w.namespace, spec.clone())).ok();
    let wait_counts = |reason: &str, counts: &[u64]| {
        wait_for(&format!("Events {reason} with the counts {counts:?}"), || {
            let mut events = w.kube.events(&region);
            events.retain(|event| event["reason"] == reason);
            let found = events.iter().map(|event| event["series"]["count"].as_u64().unwrap_or(1));
            found.eq(counts.iter().copied()).then_some(events)
        })
    };
    let edit = |spec: Value| drop(w.kube.patch(&region, json!({"spec": spec})).ok());
    wait_counts("Available", &[1]);

    edit(json!({"credentialsRef": {"name": "absent"}}));
    wait_counts("CredentialsNotFound", &[1]);
    edit(spec.clone());
    let repeated = wait_counts("Available", &[2]);

    w.kube.create(&w.named("Secret", "empty")).ok();
    edit(json!({"credentialsRef": {"name": "empty"}}));
    let events = wait_counts("CredentialsNotFound", &[1, 1]);
    assert_ne!(events[0]["message"], events[1]["message"]);

    // One that was deleted cannot be counted up, and is made anew.
    w.kube.delete(&repeated[0]).ok();
    edit(spec.clone());
    wait_counts("Available", &[1]);

    // The docs find our Events by this selector.
    let path = format!("/api/v1/events?fieldSelector=source=proxgate,involvedObject.name={}", w.namespace);
    let selected = w.kube.request("GET", &path, None).ok();
    assert!(selected["items"].as_array().unwrap().iter().any(|event| event["reason"] == "Available"));

    // An Event's name begins with its object's, and has the same limit.
    let name = format!("{:x<253}", w.namespace);
    let long = merged(&w.object("ProxmoxRegion", &name, spec), json!({"spec": {"credentialsRef": {"name": "absent"}}}));
    let long = w.kube.create(&long).ok();
    wait_until("an Event about an object with the longest name", || !w.kube.events(&long).is_empty());
}
