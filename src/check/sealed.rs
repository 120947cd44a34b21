//! The Secret that a SealedSecret or an ExternalSecret will become. Its keys can be told, and its values cannot.

use serde_json::Value;

use super::read::Item;
use super::secrets::Secret;
use super::unrendered;

/// The Secret, and its name where that is not the object's own.
pub fn secret_from(item: &Item) -> Option<(Option<String>, Secret)> {
    match (item.api_version.split_once('/')?.0, item.kind) {
        ("bitnami.com", "SealedSecret") => {
            Some((None, Secret::made_by("SealedSecret", sealed_keys(&item.node.to_json()))))
        }
        ("external-secrets.io", "ExternalSecret") => {
            let spec = item.node.get("spec")?.to_json();
            let name = spec["target"]["name"].as_str().filter(|name| !name.is_empty());
            Some((name.map(str::to_owned), Secret::made_by("ExternalSecret", external_keys(&spec))))
        }
        _ => None,
    }
}

fn sealed_keys(object: &Value) -> Option<Vec<&str>> {
    let (spec, template) = (&object["spec"], &object["spec"]["template"]);
    let only_patches = |holder: &Value| holder["metadata"]["annotations"]["sealedsecrets.bitnami.com/patch"] == "true";
    // `data` is the old form, in which the whole Secret is one ciphertext.
    if only_patches(object) || only_patches(template) || spec["data"].is_string() {
        return None;
    }
    literal(keys(&spec["encryptedData"]).chain(keys(&template["data"])).collect())
}

fn external_keys(spec: &Value) -> Option<Vec<&str>> {
    let template = &spec["target"]["template"];
    let has_entries = |list: &Value| list.as_array().is_some_and(|list| !list.is_empty());
    let is_shared = matches!(spec["target"]["creationPolicy"].as_str(), Some("Merge" | "None"));
    if is_shared || has_entries(&template["templateFrom"]) {
        return None;
    }
    let mut all: Vec<_> = keys(&template["data"]).collect();
    // A template's data replaces what was fetched, unless it is told to merge.
    if all.is_empty() || template["mergePolicy"] == "Merge" {
        if has_entries(&spec["dataFrom"]) {
            return None;
        }
        all.extend(spec["data"].as_array().into_iter().flatten().filter_map(|entry| entry["secretKey"].as_str()));
    }
    literal(all)
}

fn keys(map: &Value) -> impl Iterator<Item = &str> {
    map.as_object().into_iter().flatten().map(|(key, _)| key.as_str())
}

/// A key that is itself a template could become any other.
fn literal(keys: Vec<&str>) -> Option<Vec<&str>> {
    keys.iter().all(|key| unrendered::variable(key).is_none()).then_some(keys)
}
