//! Our CRDs, as `proxgate crds` prints them, against CAPMOX's.

use std::process::Command;

use lab::yaml_documents;
use serde_json::Value;

use crate::support;

fn ours() -> Vec<Value> {
    let output = Command::new(support::BINARY).arg("crds").output().unwrap();
    yaml_documents(&String::from_utf8(output.stdout).unwrap())
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Every node of a schema, with its path.
fn walk<'a>(schema: &'a Value, path: String, found: &mut Vec<(String, &'a Value)>) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        walk(field, format!("{path}/properties/{name}"), found);
    }
    for key in ["items", "additionalProperties"].into_iter().filter(|key| schema[key].is_object()) {
        walk(&schema[key], format!("{path}/{key}"), found);
    }
    found.push((path, schema));
}

fn nodes(version: &Value) -> Vec<(String, &Value)> {
    let mut found = Vec::new();
    walk(&version["schema"]["openAPIV3Schema"], String::new(), &mut found);
    found
}

#[test]
fn every_field_is_described() {
    for crd in ours() {
        for (path, node) in list(&crd["spec"]["versions"]).iter().flat_map(nodes) {
            let is_field = path.rsplit('/').nth(1) == Some("properties") && path != "/properties/metadata";
            assert!(
                !is_field || node["description"].as_str().is_some_and(|it| !it.is_empty()),
                "{} {path}",
                crd["metadata"]["name"]
            );
        }
    }
    let explained = support::site().plane.kubectl(&["explain", "moxm.spec.snippetStorage.path"], "").ok();
    assert!(explained.contains("storage root"), "{explained}");
}

/// Bounds that CAPMOX states in CEL and we in the schema, and the one pattern that we widen.
const RESTATED: [(&str, &str); 7] = [
    ("/mtu", "maximum"),
    ("/linkMtu", "maximum"),
    ("/priority", "minimum"),
    ("/vrfs/items/properties/table", "minimum"),
    ("/port", "minimum"),
    ("/port", "maximum"),
    ("/providerID", "pattern"),
];

/// In what way our node refuses, or reads differently, something that theirs accepts.
fn stricter(path: &str, ours: &Value, theirs: &Value) -> Vec<String> {
    let holds_if_required = |rule: &Value| {
        let begins = |field| lab::text(&rule["rule"]).starts_with(&format!("has(self.{}) ||", lab::text(field)));
        list(&theirs["required"]).iter().any(begins)
    };
    let is_stricter = |key: &str, ours: &Value| match (key, &theirs[key]) {
        ("description" | "properties" | "items" | "additionalProperties" | "x-kubernetes-map-type", _) => false,
        _ if RESTATED.iter().any(|(field, check)| path.ends_with(field) && *check == key) => false,
        ("format", _) if ours == "int64" || ours == "int32" => false,
        // Rules cannot be compared as text. The objects of CAPMOX's templates and of the other tests stand for them.
        ("x-kubernetes-validations", theirs) => theirs.is_null() && !list(ours).iter().all(holds_if_required),
        ("required", theirs) => list(ours).iter().any(|field| !list(theirs).contains(field)),
        ("enum", theirs) => theirs.is_null() || list(theirs).iter().any(|value| !list(ours).contains(value)),
        ("minimum" | "minLength" | "minItems", theirs) => ours.as_i64() > theirs.as_i64(),
        ("maximum" | "maxLength" | "maxItems", theirs) => theirs.is_null() || ours.as_i64() < theirs.as_i64(),
        (_, theirs) => ours != theirs,
    };
    let keys = ours
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, value)| is_stricter(key, value))
        .map(|(key, _)| key.as_str());
    // A default or a list key that we lack would change what a stored object means, or how it is merged.
    let lacking = ["default", "x-kubernetes-list-map-keys"]
        .into_iter()
        .filter(|key| path.starts_with("/properties/spec") && ours[key] != theirs[key]);
    keys.chain(lacking).map(|key| format!("{path}: {key} is {}, not {}", ours[key], theirs[key])).collect()
}

#[test]
fn the_comparison_sees_a_stricter_schema() {
    let theirs = serde_json::json!({"type": "integer", "minimum": 1});
    assert_eq!(stricter("", &serde_json::json!({"type": "integer", "minimum": 0}), &theirs), [""; 0]);
    assert_eq!(stricter("", &serde_json::json!({"type": "string", "minimum": 2, "maximum": 9}), &theirs).len(), 3);
    let ours = serde_json::json!({"x-kubernetes-validations": [{"rule": "has(self.a) || has(self.b)"}]});
    assert_eq!(["a", "b"].map(|it| stricter("", &ours, &serde_json::json!({"required": [it]})).len()), [0, 1]);
}

#[test]
#[ignore = "needs CAPMOX's CRDs in ../shared/upstream"]
fn every_field_of_upstream_capmox_exists_and_is_no_stricter() {
    let upstream = lab::upstream().expect("the folder ../shared/upstream");
    let (all, mut faults, mut compared) = (ours(), Vec::new(), 0);
    for file in std::fs::read_dir(upstream.join("capmox/crds")).unwrap() {
        let theirs = &yaml_documents(&std::fs::read_to_string(file.unwrap().path()).unwrap())[0];
        let crd = all.iter().find(|crd| crd["metadata"]["name"] == theirs["metadata"]["name"]).unwrap();
        for names in ["shortNames", "categories"] {
            assert!(
                list(&theirs["spec"]["names"][names])
                    .iter()
                    .all(|name| list(&crd["spec"]["names"][names]).contains(name))
            );
        }
        for their_version in list(&theirs["spec"]["versions"]) {
            let version = list(&crd["spec"]["versions"]).iter().find(|it| it["name"] == their_version["name"]).unwrap();
            assert_eq!(version["storage"], their_version["storage"]);
            for (path, their_node) in nodes(their_version) {
                compared += 1;
                let found = match version["schema"]["openAPIV3Schema"].pointer(&path) {
                    Some(node) => stricter(&path, node, their_node),
                    None => vec![format!("{path} is missing")],
                };
                faults.extend(
                    found.iter().map(|fault| format!("{} {}: {fault}", crd["spec"]["names"]["kind"], version["name"])),
                );
            }
        }
    }
    assert!(faults.is_empty() && compared > 800, "of {compared} fields:\n{}", faults.join("\n"));
}
