//! Our CRDs as plain JSON Schemas (draft 7), for editors and kubeconform.
//!
//! CEL rules and list keys have no equivalent and are left out.

use serde_json::{Map, Value, json};

use crate::api::{Kind, crds};

/// Each served version of each of our kinds, under the file name that kubeconform looks for.
pub fn json_schemas() -> Vec<(String, Value)> {
    let versions = Kind::ALL.iter().flat_map(|kind| kind.versions().iter().map(move |version| (*kind, *version)));
    versions
        .filter_map(|(kind, version)| {
            let mut schema = crds::schema(kind, version)?;
            translate(&mut schema);
            schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
            schema["title"] = format!("{kind} {version}").into();
            schema["required"] = json!(["apiVersion", "kind", "metadata", "spec"]);
            schema["properties"]["apiVersion"]["enum"] = json!([kind.api_version(version)]);
            schema["properties"]["kind"]["enum"] = json!([kind.name()]);
            Some((format!("{}_{version}.json", kind.name().to_lowercase()), schema))
        })
        .collect()
}

fn translate(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    if schema.get("x-kubernetes-list-type").is_some_and(|list_type| list_type == "set") {
        schema.insert("uniqueItems".into(), true.into());
    }
    if schema.get("format").is_some_and(|format| format == "int32") {
        schema.entry("minimum").or_insert(i32::MIN.into());
        schema.entry("maximum").or_insert(i32::MAX.into());
    }
    // JavaScript's expressions have no flag for ignoring case.
    if let Some(Value::String(pattern)) = schema.get_mut("pattern")
        && pattern.contains("(?i)")
    {
        *pattern = pattern.replace("(?i)", "").replace("a-z", "a-zA-Z");
    }
    for key in ["items", "additionalProperties"] {
        if let Some(inner) = schema.get_mut(key) {
            translate(inner);
        }
    }
    translate_fields(schema);
    schema.retain(|key, value| !key.starts_with("x-kubernetes-") && (key != "format" || value == "date-time"));
}

fn translate_fields(schema: &mut Map<String, Value>) {
    let mut required: Vec<String> =
        schema.remove("required").and_then(|names| serde_json::from_value(names).ok()).unwrap_or_default();
    let Some(Value::Object(fields)) = schema.get_mut("properties") else { return };
    required.retain(|name| fields.get(name).is_some_and(|field| field["default"].is_null()));
    for (name, field) in fields {
        translate(field);
        // The API server takes a null for an absent field.
        if !required.contains(name) && field["type"].is_string() {
            field["type"] = json!([field["type"], "null"]);
            if let Some(Value::Array(choices)) = field.get_mut("enum") {
                choices.push(Value::Null);
            }
        }
    }
    if !required.is_empty() {
        schema.insert("required".into(), required.into());
    }
    if !schema.contains_key("x-kubernetes-preserve-unknown-fields") {
        schema.entry("additionalProperties").or_insert(false.into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_schema_is_valid_draft_7() {
        for (name, schema) in json_schemas() {
            assert_eq!(jsonschema::draft7::new(&schema).err().map(|error| error.to_string()), None, "{name}");
        }
    }

    #[test]
    fn a_schema_takes_what_people_write_and_refuses_slips() {
        let (_, schema) = json_schemas().into_iter().find(|(name, _)| name == "proxmoxmachine_v1alpha2.json").unwrap();
        let validator = jsonschema::draft7::new(&schema).unwrap();
        let takes = |spec: Value| {
            let api_version = Kind::ProxmoxMachine.api_version("v1alpha2");
            validator.is_valid(
                &json!({"apiVersion": api_version, "kind": "ProxmoxMachine", "metadata": {"name": "a"}, "spec": spec}),
            )
        };
        assert!(takes(json!({"tags": ["Prod"], "format": null, "network": {"networkDevices": [{"bridge": "vmbr0"}]}})));
        for slip in [
            json!({"numCore": 2}),
            json!({"numCores": 1_i64 << 31}),
            json!({"tags": ["a", "a"]}),
            json!({"tags": ["a b"]}),
        ] {
            assert!(!takes(slip.clone()), "{slip}");
        }
    }
}
