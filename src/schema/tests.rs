use super::*;

fn schema() -> Schema {
    Schema::new(&json!({"type": "object", "properties": {
        "status": {"type": "object", "properties": {"ready": {"type": "boolean"}}},
        "spec": {
            "type": "object",
            "required": ["size"],
            "x-kubernetes-validations": [{"rule": "self.full || !has(self.format)", "message": "needs full", "fieldPath": ".format"}],
            "properties": {
                "size": {"type": "integer", "format": "int32", "minimum": 8, "multipleOf": 8},
                "full": {"type": "boolean", "default": true},
                "format": {"type": "string", "enum": ["raw", "qcow2"]},
                "tags": {"type": "array", "x-kubernetes-list-type": "set", "items": {"type": "string", "pattern": "^(?i)[a-z]+$"}},
                "nics": {"type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"], "items": {
                    "type": "object",
                    "properties": {"name": {"type": "string", "default": "net0"}, "bridge": {"type": "string"}},
                }},
            },
        },
    }}))
}

fn check(mut object: Value) -> (Value, FieldErrors) {
    let (schema, mut errors) = (schema(), FieldErrors::default());
    schema.decode(&mut object, &mut errors);
    schema.validate(&mut object, &mut errors);
    (object, errors)
}

fn said(object: Value) -> Vec<String> {
    check(object).1.found.iter().map(|fault| format!("{}: {}; {}", fault.field, fault.message, fault.hint)).collect()
}

fn with_spec(spec: Value) -> Value {
    json!({"metadata": {"name": "a"}, "spec": spec})
}

#[test]
fn nulls_and_the_status_go_and_defaults_come() {
    let mut object = with_spec(json!({"size": 8, "full": null, "format": null, "tags": ["Ab"], "nics": [{}]}));
    object["status"] = json!({"ready": "not validated on create"});
    let (object, errors) = check(object);
    assert_eq!(errors.found, []);
    assert_eq!(object, with_spec(json!({"size": 8, "full": true, "tags": ["Ab"], "nics": [{"name": "net0"}]})));
}

#[test]
fn an_unknown_field_is_matched_with_its_spelling_or_its_place() {
    assert_eq!(
        said(with_spec(json!({"szie": 8, "bridge": "vmbr0", "colour": null}))),
        [
            "spec.bridge: unknown field `bridge`; check the indentation: this field belongs at `spec.nics[].bridge`",
            "spec.colour: unknown field `colour`; the fields here are format, full, nics, size, tags",
            "spec.szie: unknown field `szie`; did you mean `size`?",
        ]
    );
}

#[test]
fn every_broken_bound_key_and_rule_is_reported_at_once() {
    let spec = json!({"size": 12, "full": false, "format": "raw", "tags": ["a", "-", "a"], "nics": [{}, {}]});
    assert_eq!(
        said(with_spec(spec)),
        [
            "spec.nics[1].name: entry 0 also has the name \"net0\"; give each entry a `name` of its own",
            "spec.size: 12 is not a multiple of 8; use 8 or 16",
            "spec.tags[1]: \"-\" is not of the right form; it must match ^(?i)[a-z]+$",
            "spec.tags[2]: \"a\" repeats entry 0; remove one of the two",
            "spec.format: needs full; the schema requires self.full || !has(self.format)",
        ]
    );
    assert_eq!(said(with_spec(json!({}))), ["spec.size: `size` is required; add `size`"]);
    assert!(said(with_spec(json!({"size": 4}))).iter().any(|said| said.ends_with("multiple of 8; use 8")));
    assert!(said(with_spec(json!({"size": 1_i64 << 31})))[0].contains("32 bits"));
}

#[test]
fn wrong_types_are_mended_so_that_rules_can_run() {
    let (object, errors) = check(with_spec(json!({"size": "16", "format": "qcow", "tags": [{}, "b"], "nics": 1})));
    assert_eq!(object["spec"], json!({"size": 16, "full": true, "tags": ["", "b"]}));
    assert_eq!(errors.unusable, ["spec.format", "spec.nics", "spec.tags[0]"]);
    assert_eq!(errors.found[0].hint, "did you mean `qcow2`? the choices are raw, qcow2");
    assert_eq!(errors.found[2].hint, "remove the quotes");
}

#[test]
fn a_map_in_place_of_a_list_is_told_what_the_entries_need() {
    let said = said(json!({"metadata": {"name": "a", "ownerReferences": {"a": "b"}}}));
    assert!(said[0].ends_with("each needs `apiVersion` and `kind` and `name` and `uid`"), "{said:?}");
}

#[test]
fn metadata_is_held_to_the_api_servers_rules() {
    let fields = |metadata| -> Vec<_> {
        check(json!({"metadata": metadata})).1.found.into_iter().map(|fault| fault.field.to_string()).collect()
    };
    assert!(fields(json!({"generateName": "a-", "labels": {"a.b/c": null}, "annotations": {"A.b/c": "?"}})).is_empty());
    assert_eq!(fields(json!({})), ["metadata.name"]);
    assert_eq!(
        fields(
            json!({"name": "A", "namespace": "a.b", "labels": {"a.b/c": "x y", "n": 1}, "annotations": {"a b": ""}})
        ),
        [
            "metadata.labels.n",
            "metadata.name",
            "metadata.namespace",
            "metadata.labels[a.b/c]",
            "metadata.annotations.a b"
        ]
    );
}
