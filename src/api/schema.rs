//! Kubernetes' additions to JSON Schema, and the step from what `schemars` derives to what a CRD may hold.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema};
use serde_json::{Map, Value, json};

/// Carries a default past `structural`, which drops those that `#[serde(default)]` implies.
const CHOSEN_DEFAULT: &str = "x-default";

pub const TAG: &str = r"^(?i)[a-z0-9_][a-z0-9_\-\+\.]*$";
pub const LABEL_VALUE: &str = r"^[a-z0-9A-Z](?:[a-z0-9A-Z-_.]{0,61}[a-z0-9A-Z])?$";

pub fn require(fields: &'static [&'static str]) -> impl FnMut(&mut Schema) {
    move |schema| drop(schema.insert("required".into(), json!(fields)))
}

/// Fields that are required unless a CEL `condition` holds, which `in_words` says to the user.
pub fn require_unless(
    fields: &'static [&'static str],
    condition: &'static str,
    in_words: &'static str,
) -> impl FnMut(&mut Schema) {
    move |schema| {
        for field in fields {
            let rule = json!({
                "rule": format!("has(self.{field}) || {condition}"),
                "message": format!("{field} is required, unless {in_words}"),
                "fieldPath": format!(".{field}"),
                "reason": "FieldValueRequired",
            });
            add_rule(schema, rule);
        }
    }
}

pub fn defaults_to(value: impl Into<Value>) -> impl FnMut(&mut Schema) {
    let value = value.into();
    move |schema| drop(schema.insert(CHOSEN_DEFAULT.into(), value.clone()))
}

/// A list without duplicates.
pub fn set(schema: &mut Schema) {
    schema.insert("x-kubernetes-list-type".into(), "set".into());
}

/// A list whose items are told apart by one field.
pub fn keyed_by(field: &'static str) -> impl FnMut(&mut Schema) {
    move |schema| {
        schema.insert("x-kubernetes-list-type".into(), "map".into());
        schema.insert("x-kubernetes-list-map-keys".into(), json!([field]));
    }
}

/// An object that server-side apply replaces as a whole.
pub fn atomic(schema: &mut Schema) {
    schema.insert("x-kubernetes-map-type".into(), "atomic".into());
}

/// A CEL rule, with the message for someone who breaks it.
pub fn must(rule: &'static str, message: &'static str) -> impl FnMut(&mut Schema) {
    move |schema| add_rule(schema, json!({"rule": rule, "message": message}))
}

fn add_rule(schema: &mut Schema, rule: Value) {
    if let Value::Array(rules) = schema.ensure_object().entry("x-kubernetes-validations").or_insert_with(|| json!([])) {
        rules.push(rule);
    }
}

/// The structural schema of a type.
pub fn of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().subschema_for::<T>().to_value();
    structural(&mut schema);
    schema
}

fn structural(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    drop_null(schema);
    schema.remove("default");
    if let Some(default) = schema.remove(CHOSEN_DEFAULT) {
        schema.insert("default".into(), default);
    }
    if let Some(Value::String(text)) = schema.get_mut("description") {
        *text = text.split("\n\n").map(|paragraph| paragraph.replace('\n', " ")).collect::<Vec<_>>().join("\n\n");
    }
    for (key, child) in schema {
        match (key.as_str(), child) {
            ("items" | "additionalProperties", child) => structural(child),
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(structural),
            _ => {}
        }
    }
}

/// An `Option` may be absent but not null: the API server then prunes a null, as it does for CAPMOX.
fn drop_null(schema: &mut Map<String, Value>) {
    if let Some(Value::Array(choices)) = schema.remove("anyOf") {
        for (key, value) in
            choices.iter().filter(|choice| choice["type"] != "null").filter_map(Value::as_object).flatten()
        {
            schema.entry(key).or_insert_with(|| value.clone());
        }
    }
    if let Some(Value::Array(types)) = schema.get("type") {
        let only = types.iter().find(|name| *name != "null").cloned().unwrap_or_default();
        schema.insert("type".into(), only);
    }
    if let Some(Value::Array(values)) = schema.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
}

/// Applies a transform to a schema that has been derived already.
pub fn apply(schema: &mut Value, mut transform: impl FnMut(&mut Schema)) {
    if let Ok(schema) = schema.try_into() {
        transform(schema);
    }
}
