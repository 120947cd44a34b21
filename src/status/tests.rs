use serde_json::{Value, json};

use super::*;
use crate::api::{Kind, names, seconds};
use crate::check::{Known, Manifests};
use crate::facts::Entry;
use crate::rules::Policy;
use crate::terminal::Page;

const START: &str = "2026-01-01T00:00:00Z";

fn machine(name: &str, label: &str, node: Option<&str>, ready: [&str; 3]) -> Value {
    let [status, reason, message] = ready;
    let condition =
        json!({"type": "Ready", "status": status, "reason": reason, "message": message, "lastTransitionTime": START});
    json!({
        "metadata": {"namespace": "n", "name": name, "labels": {names::CLUSTER_NAME: "demo", label: "workers"}},
        "status": {"conditions": [condition], "proxmoxNode": node},
    })
}

/// As JSON and as text, this many minutes after the last change, with nothing to read but the machines.
fn after(minutes: i64, machines: &[Value]) -> (Value, String) {
    let (policy, mut known) = (Policy::default(), Known::default());
    machines.iter().for_each(|it| drop(known.store.put(Entry::read(Kind::ProxmoxMachine, it.clone()).unwrap())));
    let query = Query { namespace: None, cluster: None, forbidden: &[], now: seconds(START).unwrap() + minutes * 60 };
    let status = known.with_facts(&Manifests::new(&policy, "n"), |facts| status(facts, &query));
    let mut page = Page::new(false);
    write(&mut page, &status);
    (serde_json::to_value(&status).unwrap()["clusters"][0].take(), page.finish())
}

#[test]
fn a_machine_is_stuck_at_once_if_it_is_blocked_and_later_if_it_waits() {
    let states = |minutes| {
        let of = |name, ready| machine(name, names::DEPLOYMENT_NAME, None, ready);
        let machines = [
            of("a", ["True", "Provisioned", ""]),
            of("b", ["False", "WaitingForCloudInit", ""]),
            of("c", ["False", "NoNodeFits", ""]),
            of("d", ["False", "Paused", ""]),
        ];
        let (cluster, _) = after(minutes, &machines);
        let each = cluster["groups"][0]["machines"].as_array().unwrap().iter();
        each.map(|it| {
            format!("{}{}", it["state"].as_str().unwrap(), if it["remedy"].is_null() { "" } else { "+remedy" })
        })
        .collect::<Vec<_>>()
    };
    assert_eq!(states(1), ["ready", "waiting", "stuck+remedy", "waiting"]);
    assert_eq!(states(20), ["ready", "stuck+remedy", "stuck+remedy", "waiting"]);
}

#[test]
fn the_node_with_most_of_a_control_plane_is_named() {
    let fatal = |nodes: [&str; 3]| {
        let of = |(index, node)| {
            machine(&format!("m{index}"), names::CONTROL_PLANE, Some(node), ["True", "Provisioned", ""])
        };
        after(1, &Vec::from_iter(nodes.into_iter().enumerate().map(of))).0["quorumLostWith"].take()
    };
    assert_eq!([fatal(["a", "b", "c"]), fatal(["a", "b", "b"])], [Value::Null, "b".into()]);
}

#[test]
fn the_last_lines_name_the_clusters_with_a_stuck_machine() {
    let mut stuck = machine("b", names::DEPLOYMENT_NAME, None, ["False", "NoNodeFits", ""]);
    stuck["metadata"]["labels"][names::CLUSTER_NAME] = "other".into();
    let (_, text) = after(1, &[machine("a", names::DEPLOYMENT_NAME, None, ["True", "Provisioned", ""]), stuck]);
    assert!(text.ends_with("2 machines in 2 clusters: 1 ready, 0 waiting, 1 stuck.\nStuck in n/other.\n"), "{text}");
}

#[test]
fn a_status_that_a_tenant_wrote_stays_text_and_is_said_once() {
    let (long, message) = ("n".repeat(253), "\x1b]0;owned\x07 no room");
    let stuck = |name| machine(name, names::DEPLOYMENT_NAME, Some(&long), ["False", "\x1b[2J", message]);
    let (_, text) = after(3, &[stuck(&long), stuck("b")]);
    assert!(!text.contains(['\x1b', '\x07']) && text.lines().all(|line| line.chars().count() <= 100), "{text}");
    assert!(text.matches("no room").count() == 1 && text.contains("0 ready, 0 waiting, 2 stuck"), "{text}");
}
