//! The API reference, from the CRDs' schemas.

use serde_json::Value;

use crate::api::convert::V1ALPHA2;
use crate::api::{Kind, crds, names};

pub fn body() -> String {
    let mut page = format!(
        "The group is `{}` and the version {V1ALPHA2}. The first four kinds are also served as v1alpha1, which \
         `kubectl explain --api-version` describes. A required field is required only where its parent is given.\n",
        names::GROUP
    );
    for &kind in Kind::ALL {
        let Some(mut schema) = crds::schema(kind, V1ALPHA2) else { continue };
        // A template repeats the spec of its kind.
        if let Some(spec) = schema.pointer_mut("/properties/spec/properties/template/properties/spec") {
            let description = format!("The spec of a {}.", kind.name().trim_end_matches("Template"));
            *spec = serde_json::json!({"type": "object", "description": description});
        }
        let scope = if kind.namespaced() { "Namespaced" } else { "Cluster-scoped" };
        page += &format!("\n## {kind}\n\n{} {scope}.\n\n", cell(&schema["description"]));
        page += "| Field | Type | Description |\n|---|---|---|\n";
        for part in ["spec", "status"] {
            add_fields(&mut page, part, &schema["properties"][part]);
        }
    }
    page
}

fn add_fields(page: &mut String, parent: &str, schema: &Value) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let is_required = schema["required"].as_array().is_some_and(|names| names.iter().any(|it| it == name));
        let path = format!("{parent}.{name}");
        let required = if is_required { ", required" } else { "" };
        let default = field.get("default").map(|value| format!(", default `{value}`")).unwrap_or_default();
        *page += &format!("| `{path}` | {}{required}{default} | {} |\n", type_of(field), cell(&field["description"]));
        match field.get("items") {
            Some(_) if name == "conditions" => {}
            Some(item) => add_fields(page, &format!("{path}[]"), item),
            None => add_fields(page, &path, field),
        }
    }
}

fn type_of(schema: &Value) -> String {
    if let Some(choices) = schema["enum"].as_array() {
        return choices.iter().map(|choice| format!("`{}`", cell(choice))).collect::<Vec<_>>().join(" or ");
    }
    match (schema.get("items"), schema.get("additionalProperties")) {
        (Some(item), _) => format!("list of {}", type_of(item)),
        (_, Some(value)) => format!("map of {}", type_of(value)),
        _ => schema["type"].as_str().unwrap_or("integer or string").to_owned(),
    }
}

fn cell(text: &Value) -> String {
    text.as_str().unwrap_or_default().replace('\n', " ").replace('|', "\\|")
}
