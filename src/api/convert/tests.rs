//! Objects are drawn at random from the schemas, so a new field is covered without anyone listing it.

use serde_json::{Value, json};

use super::*;
use crate::api::{AnyObject, crds};

const CASES: u64 = 150;

fn draw(schema: &Value, name: &str, random: &mut fastrand::Rng) -> Value {
    if let Some(choices) = schema["enum"].as_array() {
        return random.choice(choices).unwrap().clone();
    }
    match schema["type"].as_str().unwrap() {
        "boolean" => random.bool().into(),
        "integer" => random.choice([0, 1, 24, 1500]).unwrap().into(),
        // Few values, so that they collide, and among them those that the conversion treats specially.
        "string" if name == "reason" => random.choice(["Cloning", "NoReasonReported"]).unwrap().into(),
        "string" => random.choice(["", "net0", "net1", "net2", "default", "pool-v6"]).unwrap().into(),
        "array" => {
            let mut items: Vec<Value> = (0..random.usize(..4)).map(|_| draw(&schema["items"], name, random)).collect();
            if let Some(key) = schema["x-kubernetes-list-map-keys"][0].as_str() {
                let mut seen = std::collections::HashSet::new();
                items.retain(|item| !item[key].is_null() && seen.insert(item[key].clone()));
            }
            items.into()
        }
        _ => {
            let fields =
                schema["properties"].as_object().into_iter().flatten().map(|(name, field)| (name.as_str(), field));
            let entries =
                schema.get("additionalProperties").into_iter().flat_map(|value| [("net0", value), ("default", value)]);
            let chosen = fields.chain(entries).filter_map(|(name, field)| {
                if random.u8(..4) > 0 { Some((name, draw(field, name, random))) } else { None }
            });
            chosen.collect()
        }
    }
}

fn each_object(version: &str, test: impl Fn(Kind, Value, &mut fastrand::Rng)) {
    for kind in Kind::SHARED {
        let schema = crds::schema(kind, version).unwrap();
        for seed in 0..CASES {
            let random = &mut fastrand::Rng::with_seed(seed);
            let mut object = draw(&schema, "", random);
            (object["apiVersion"], object["kind"]) = (kind.api_version(version).into(), kind.name().into());
            object["metadata"] =
                if random.bool() { json!({"name": "a"}) } else { json!({"annotations": {"mine": "x"}}) };
            test(kind, object, random);
        }
    }
}

/// The API server prunes what the schema does not know, which would be a loss that no round trip here shows.
fn assert_fits(schema: &Value, value: &Value, path: &str) {
    match value {
        Value::Object(fields) if path != ".metadata" => {
            assert_eq!(schema["type"], "object", "{path}");
            for (name, field) in fields {
                let known = schema["properties"].get(name).or(schema.get("additionalProperties"));
                assert_fits(
                    known.unwrap_or_else(|| panic!("{path}.{name} would be pruned")),
                    field,
                    &format!("{path}.{name}"),
                );
            }
        }
        Value::Array(items) => items.iter().for_each(|item| assert_fits(&schema["items"], item, path)),
        _ => assert!(!value.is_null(), "{path} is null"),
    }
}

#[test]
fn v1alpha1_comes_back_as_it_was() {
    let schemas = Kind::SHARED.map(|kind| crds::schema(kind, V1ALPHA2).unwrap());
    each_object(V1ALPHA1, |kind, object, _| {
        let stored = to_v1alpha2(kind, object.clone());
        assert_fits(&schemas[kind as usize], &stored, "");
        AnyObject::parse_exact(kind, &stored.to_string()).unwrap();
        assert_eq!(to_v1alpha1(kind, stored), object);
    });
}

#[test]
fn v1alpha2_comes_back_as_it_was() {
    let schemas = Kind::SHARED.map(|kind| crds::schema(kind, V1ALPHA1).unwrap());
    each_object(V1ALPHA2, |kind, object, _| {
        let served = to_v1alpha1(kind, object.clone());
        assert_fits(&schemas[kind as usize], &served, "");
        assert_eq!(to_v1alpha2(kind, served), object);
    });
}

#[test]
fn an_edit_survives_whatever_was_kept_before_it() {
    let schemas = Kind::SHARED.map(|kind| crds::schema(kind, V1ALPHA2).unwrap());
    each_object(V1ALPHA1, |kind, object, random| {
        let mut edited = to_v1alpha2(kind, object);
        let edit = draw(&schemas[kind as usize]["properties"]["spec"], "", random);
        json_patch::merge(&mut edited["spec"], &edit);
        let again = to_v1alpha2(kind, to_v1alpha1(kind, edited.clone()));
        assert_eq!((&again["spec"], &again["status"]), (&edited["spec"], &edited["status"]));
    });
}

/// The annotation that turns `plain` into a mix of itself and random objects of both versions.
fn forge(kind: Kind, plain: &Value, schemas: &[Value], random: &mut fastrand::Rng) -> Value {
    let mut wanted = plain.clone();
    let schema = random.choice(schemas).unwrap();
    let mut other = draw(schema, "", random);
    if let Some(spec) = fields_at(&mut other, kind.spec_pointer()) {
        spec.retain(|_, _| random.u8(..4) == 0);
        spec.values_mut().filter_map(Value::as_object_mut).for_each(|field| {
            if random.bool() {
                field.insert("pruned".into(), 1.into());
            }
        });
    }
    json_patch::merge(&mut wanted, &other);
    json!(Remainder::between(plain, &wanted)).to_string().into()
}

fn both_schemas() -> [[Value; 2]; 4] {
    Kind::SHARED.map(|kind| [V1ALPHA1, V1ALPHA2].map(|version| crds::schema(kind, version).unwrap()))
}

#[test]
fn a_stored_spec_comes_back_whatever_its_annotation_holds_and_whatever_status_is_written() {
    let schemas = both_schemas();
    each_object(V1ALPHA2, |kind, mut stored, random| {
        let schemas = &schemas[kind as usize];
        let forged = forge(kind, &down::object(kind, stored.clone()), schemas, random);
        stored["metadata"]["annotations"] = json!({KEPT_FOR_V1ALPHA1: forged});
        let mut served = to_v1alpha1(kind, stored.clone());
        assert_fits(&schemas[0], &served, "");
        served["status"] = json!({"conditions": "unreadable"});
        assert_eq!(to_v1alpha2(kind, served)["spec"], stored["spec"]);
    });
}

#[test]
fn a_forged_annotation_restores_no_field_that_both_versions_have() {
    let schemas = both_schemas();
    let shared = [
        "credentialsRef",
        "schedulerHints/memoryAdjustment",
        "templateID",
        "sourceNode",
        "virtualMachineID",
        "storage",
        "disks/bootVolume/sizeGb",
    ];
    for (version, annotation, convert) in [
        (V1ALPHA1, KEPT_FOR_V1ALPHA2, to_v1alpha2 as fn(Kind, Value) -> Value),
        (V1ALPHA2, KEPT_FOR_V1ALPHA1, to_v1alpha1),
    ] {
        each_object(version, |kind, mut object, random| {
            let forged = forge(kind, &convert(kind, object.clone()), &schemas[kind as usize], random);
            object["metadata"]["annotations"] = json!({annotation: forged});
            let converted = convert(kind, object.clone());
            for field in shared.map(|field| format!("{}/{field}", kind.spec_pointer())) {
                assert_eq!(converted.pointer(&field), object.pointer(&field), "{field}");
            }
        });
    }
}

#[test]
fn a_forged_edit_does_not_cost_the_sound_ones_beside_it() {
    let mut written = machine(V1ALPHA1, json!({}));
    let edits = [("allowedZones", json!(["a"])), ("pool", json!("theirs")), ("region", json!("east"))]
        .map(|(field, value)| json!({"at": ["spec"], "swap": {field: [null, value]}}));
    written["metadata"]["annotations"] = json!({KEPT_FOR_V1ALPHA2: json!({"v1": edits}).to_string()});
    assert_eq!(
        up(written)["spec"],
        json!({"allowedZones": ["a"], "region": "east", "network": {"networkDevices": []}})
    );
}

fn machine(version: &str, spec: Value) -> Value {
    json!({"apiVersion": Kind::ProxmoxMachine.api_version(version), "kind": "ProxmoxMachine", "metadata": {}, "spec": spec})
}

fn up(object: Value) -> Value {
    to_v1alpha2(Kind::ProxmoxMachine, object)
}

fn down(object: Value) -> Value {
    to_v1alpha1(Kind::ProxmoxMachine, object)
}

#[test]
fn the_fields_alone_keep_the_meaning() {
    let nics = |spec| up(machine(V1ALPHA1, spec))["spec"]["network"]["networkDevices"].take();
    assert_eq!(nics(json!({})), json!([]), "the template's NIC is kept");
    assert_eq!(
        nics(json!({"network": {"default": {"bridge": "b", "mtu": 9000, "ipv4PoolRef": {"name": "p"}}}})),
        json!([{
            "name": "net0", "bridge": "b", "mtu": 9000, "linkMtu": 9000,
            "defaultIPv4": false, "defaultIPv6": true, "ipPoolRef": [{"name": "p"}],
        }])
    );
}

#[test]
fn removing_a_nic_through_v1alpha1_leaves_the_others_their_own_fields() {
    let nics = json!([{"name": "net2", "queues": 2}, {"name": "net1", "queues": 1}, {"name": "net0", "routes": [{"to": "a"}]}]);
    let mut served = down(machine(V1ALPHA2, json!({"network": {"networkDevices": nics}})));
    served["spec"]["network"]["additionalDevices"].as_array_mut().unwrap().remove(0);
    assert_eq!(up(served)["spec"]["network"]["networkDevices"], json!([nics[1], nics[2]]));
}

#[test]
fn a_kept_target_gives_way_to_an_edit_of_the_nodes() {
    let mut stored = up(machine(V1ALPHA1, json!({"target": "pve2"})));
    stored["spec"]["allowedNodes"] = json!(["pve3"]);
    assert_eq!(down(stored)["spec"], json!({"allowedNodes": ["pve3"]}));
}

/// This is what stored objects hold, so it must be read by every later release.
#[test]
fn the_first_format_of_the_annotation_is_read() {
    let mut stored = machine(V1ALPHA2, json!({"allowedNodes": ["pve2"], "network": {"networkDevices": []}}));
    stored["metadata"]["annotations"] = json!({KEPT_FOR_V1ALPHA1: r#"{"v1":[{"at":["spec"],"swap":{"allowedNodes":[["pve2"],null],"target":[null,"pve2"]}}]}"#});
    assert_eq!(down(stored), machine(V1ALPHA1, json!({"target": "pve2"})));
}

/// Backups and exported manifests hold this.
#[test]
fn the_first_releases_annotation_with_node_locations_is_read() {
    let kept = concat!(
        r#"{"v1":[{"at":["spec"],"swap":{"zoneConfig":[null,[{"dnsServers":["10.0.0.2"],"zone":"a"}]]}},"#,
        r#"{"at":["status","nodeLocations"],"swap":{"workers":[[{"machine":{"name":"m"},"node":"pve1"}],"#,
        r#"[{"machine":{"name":"m"},"node":"pve1","zone":"a"}]]}}]}"#,
    );
    let status = json!({"ready": false, "nodeLocations": {"workers": [{"machine": {"name": "m"}, "node": "pve1"}]}});
    let exported = json!({"metadata": {"annotations": {KEPT_FOR_V1ALPHA2: kept}}, "spec": {}, "status": status});
    let stored = to_v1alpha2(Kind::ProxmoxCluster, exported);
    assert_eq!(stored["spec"], json!({"zoneConfig": [{"zone": "a", "dnsServers": ["10.0.0.2"]}]}));
    let workers = json!([{"machine": {"name": "m"}, "node": "pve1", "zone": "a"}]);
    assert_eq!(stored["status"], json!({"nodeLocations": {"workers": workers}}));
}

#[test]
fn a_damaged_annotation_spoils_nothing() {
    for kept in [
        "{",
        r#"{"v1":[{"at":["spec"],"swap":{"numCores":[null,"many"]}}]}"#,
        r#"{"v1":[{"swap":{"kind":["ProxmoxMachine","X"]}}]}"#,
    ] {
        let mut written = machine(V1ALPHA1, json!({"pool": "k8s"}));
        let expected = up(written.clone());
        written["metadata"]["annotations"] = json!({KEPT_FOR_V1ALPHA2: kept});
        assert_eq!(up(written), expected, "{kept}");
    }
}

#[test]
fn fields_are_spelt_as_they_were_written() {
    let written = machine(
        V1ALPHA1,
        json!({"target": "a", "network": {"default": {"dnsServers": ["a", "a", "b"]}, "additionalDevices": [{"ipv6PoolRef": {}}]}}),
    );
    for (field, spelt) in [
        ("spec.allowedNodes[0]", "spec.target"),
        ("spec.network.networkDevices[0].linkMtu", "spec.network.default.mtu"),
        ("spec.network.networkDevices[0].dnsServers[1]", "spec.network.default.dnsServers[2]"),
        ("spec.network.networkDevices[1].ipPoolRef[0].name", "spec.network.additionalDevices[0].ipv6PoolRef.name"),
        ("metadata.annotations[x]", "metadata.annotations[x]"),
    ] {
        assert_eq!(v1alpha1_field(Kind::ProxmoxMachine, &written, &crate::api::FieldPath::parse(field)), spelt);
    }
}
