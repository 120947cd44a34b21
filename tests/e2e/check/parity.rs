//! `check` against the real thing: the same verdict as the API server with our webhooks, the same reading as kubectl.

use std::fs;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{Run, check};
use crate::support;

const GROUP: &str = "infrastructure.cluster.x-k8s.io";

/// Each round breaks one object of every kind and version. `PARITY_ROUNDS` and `PARITY_SEED` search further.
const ROUNDS: u64 = 60;

#[test]
fn mutated_objects_get_the_api_servers_verdict() {
    let setting = |name, otherwise| std::env::var(name).map_or(otherwise, |text| text.parse().unwrap());
    let workload = support::workload();
    let valid = valid_objects(&workload.namespace, &workload.subnet);
    let server = workload.kube.dry_run();
    let mut random = Rng::with_seed(setting("PARITY_SEED", 1));
    let (mut differences, mut denied, mut total) = (Vec::new(), 0, 0);

    for round in 0..=setting("PARITY_ROUNDS", ROUNDS) {
        let mut objects = valid.clone();
        let changes: Vec<Vec<String>> = objects
            .iter_mut()
            .map(|object| {
                let count = if round == 0 { 0 } else { [1, 1, 1, 2][random.usize(..4)] };
                (0..count).map(|_| mutate(object, &mut random)).collect()
            })
            .collect();
        let run = check_each(&objects, &workload.namespace);
        for (index, object) in objects.iter().enumerate() {
            let reply = server.request("POST", &collection(&valid[index]), Some(object));
            assert!([201, 400, 403, 422].contains(&reply.code) && (round > 0 || reply.is_ok()), "{reply}\n{object}");
            let file = format!("{index}.json");
            let denials: Vec<_> =
                run.findings().into_iter().filter(|it| it["file"] == file && it["level"] == "deny").collect();
            if reply.is_ok() != denials.is_empty() {
                let (kind, version, changes) = (&object["kind"], &object["apiVersion"], &changes[index]);
                differences.push(format!(
                    "{kind} {version} {changes:?}\n  server: {:.500}\n  check: {denials:?}",
                    reply.message()
                ));
            }
            denied += usize::from(!reply.is_ok());
            total += 1;
        }
    }
    assert!(differences.is_empty(), "{} of {total} differ:\n{}", differences.len(), differences.join("\n"));
    assert!(denied > total / 5 && denied < total * 4 / 5, "the mutations are one-sided: {denied} of {total} denied");
}

/// One for each version of each CRD that the binary prints. None of them refers to another.
fn valid_objects(namespace: &str, subnet: &str) -> Vec<Value> {
    let specs = lab::yaml(&include_str!("specs.yaml").replace("SUBNET", subnet));
    let mut objects = Vec::new();
    for crd in lab::yaml_documents(&Run::of(&["crds"], ".".as_ref(), b"").stdout) {
        let kind = crd["spec"]["names"]["kind"].as_str().unwrap();
        for version in crd["spec"]["versions"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()) {
            let spec = match kind.strip_suffix("Template") {
                Some(cloned) => {
                    json!({"template": {"metadata": {"labels": {"a": "b"}}, "spec": specs[cloned][version]}})
                }
                None => specs[kind][version].clone(),
            };
            let mut metadata = json!({
                "name": format!("{namespace}-{}", objects.len()),
                "labels": {"example.com/team": "blue"},
                "annotations": {"note": "any text"},
            });
            if crd["spec"]["scope"] == "Namespaced" {
                metadata["namespace"] = namespace.into();
            }
            objects.push(
                json!({"apiVersion": format!("{GROUP}/{version}"), "kind": kind, "metadata": metadata, "spec": spec}),
            );
        }
    }
    objects
}

/// Where to create an object as kubectl does, which has unknown fields refused.
fn collection(object: &Value) -> String {
    let scope = object["metadata"]["namespace"].as_str().map(|name| format!("/namespaces/{name}")).unwrap_or_default();
    let (version, kind) = (object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap());
    format!("/apis/{version}{scope}/{}s?fieldValidation=Strict", kind.to_lowercase())
}

/// One run, with a file for each object.
fn check_each(objects: &[Value], namespace: &str) -> Run {
    let folder = tempfile::tempdir().unwrap();
    for (index, object) in objects.iter().enumerate() {
        fs::write(folder.path().join(format!("{index}.json")), object.to_string()).unwrap();
    }
    let run = Run::of(&["check", "--output", "json", "--namespace", namespace, "."], folder.path(), b"");
    assert!(run.status < 2, "{}{}", run.stdout, run.stderr);
    run
}

/// Changes one value, and says how.
fn mutate(object: &mut Value, random: &mut Rng) -> String {
    let mut pointers = Vec::new();
    collect_pointers(object, "", &mut pointers);
    // These choose the URL that the object is sent to.
    pointers.retain(|pointer| !["/apiVersion", "/kind", "/metadata/namespace"].contains(&pointer.as_str()));
    let pointer = random.choice(&pointers).unwrap();
    let (parent, key) = pointer.rsplit_once('/').unwrap();
    let key = key.replace("~1", "/");
    let old = object.pointer(pointer).unwrap().clone();
    let borrowed = object.pointer(random.choice(&pointers).unwrap()).unwrap().clone();

    match (random.u8(..12), object.pointer_mut(parent).unwrap()) {
        (0 | 1, Value::Object(fields)) => drop(fields.remove(&key)),
        (0, Value::Array(items)) => drop(items.remove(key.parse().unwrap())),
        (1..=3, Value::Array(items)) => items.push(old),
        (2, Value::Object(fields)) => {
            let name =
                random.choice([key.to_uppercase(), format!("{key} x"), "region".into(), "status".into()]).unwrap();
            fields.insert(name.clone(), old);
            return format!("{pointer} copied as {name}");
        }
        (dice, _) => {
            let new = match dice {
                3 => borrowed,
                4 | 5 => random
                    .choice([json!(null), json!({}), json!([]), json!(true), json!(8), json!("8"), json!([null])])
                    .unwrap(),
                _ => near(&old, random),
            };
            *object.pointer_mut(pointer).unwrap() = new;
        }
    }
    format!("{parent} became {:.300}", object.pointer(parent).unwrap().to_string())
}

/// A value of the same type, from the edges of what fields allow.
fn near(old: &Value, random: &mut Rng) -> Value {
    let numbers: [i64; 22] = [
        -1,
        0,
        1,
        4,
        5,
        8,
        33,
        99,
        129,
        254,
        575,
        1279,
        4095,
        32766,
        65521,
        65536,
        999_999_999,
        (1 << 31) - 1,
        1 << 31,
        (1 << 32) - 1,
        1 << 32,
        i64::MAX,
    ];
    match old {
        Value::Bool(value) => json!(!value),
        Value::Number(_) if random.u8(..10) == 0 => json!(1.5),
        Value::Number(_) => json!(random.choice(numbers)),
        Value::String(text) => {
            let endings = ["", "0", "-", ".", " ", "\n", "é", "/24", &"a".repeat(64), &"a".repeat(520)]
                .map(|end| format!("{text}{end}"));
            let words =
                ["", "a", "net0", "net1", "default", "Region", "qcow2", "e1000", "GlobalInClusterIPPool", "${VALUE}"];
            json!(random.choice([&endings[..], &words.map(String::from), &[text.to_uppercase()]].concat()))
        }
        Value::Array(_) => json!([]),
        _ => json!({}),
    }
}

fn collect_pointers(value: &Value, pointer: &str, found: &mut Vec<String>) {
    let fields = value.as_object().into_iter().flatten().map(|(key, child)| (key.replace('/', "~1"), child));
    let items = value.as_array().into_iter().flatten().enumerate().map(|(index, child)| (index.to_string(), child));
    for (step, child) in fields.chain(items) {
        let pointer = format!("{pointer}/{step}");
        collect_pointers(child, &pointer, found);
        found.push(pointer);
    }
}

/// A boolean field shows the reading: a finding quotes whatever else it got.
#[test]
fn scalars_are_read_as_kubectl_reads_them() {
    let scalars = "yes yEs n Off ~ 0755 089 0o17 0X1f -0b11 1_000 1_0.5 .5 ._5 1.0 1e3 1e400 -0.0 12:30 2024-01-02 \
                   10.0.0.1 fd00:: +inf 'on' \"a\\x41\"";
    let document = |(index, scalar)| {
        format!(
            "---\napiVersion: {GROUP}/v1alpha2\nkind: ProxmoxMachine\nmetadata: {{name: m{index}}}\n\
             spec: {{sourceNode: a, templateID: 100, network: {{networkDevices: [{{bridge: a}}]}}, full: {scalar}}}\n"
        )
    };
    let text: String = scalars.split_whitespace().enumerate().map(document).collect();
    let arguments = ["label", "--local", "-f", "-", "read=yes", "--output", "json"];
    let printed = support::site().plane.kubectl(&arguments, &text).ok();
    let objects: Vec<Value> = serde_json::Deserializer::from_str(&printed).into_iter().map(Result::unwrap).collect();
    assert_eq!(objects.len(), scalars.split_whitespace().count());

    let findings = check(&[], &text).findings();
    for (object, scalar) in objects.iter().zip(scalars.split_whitespace()) {
        let read = &object["spec"]["full"];
        let said = findings.iter().find(|finding| finding["name"] == object["metadata"]["name"]);
        let expected =
            (!read.is_boolean() && !read.is_null()).then(|| json!(format!("expected true or false, found {read}")));
        assert_eq!(said.map(|finding| finding["message"].clone()), expected, "{scalar}");
    }
}
