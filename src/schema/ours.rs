//! The schemas of our kinds, each built when it is first asked for.

use std::sync::OnceLock;

use serde_json::Value;

use super::Schema;
use crate::api::names::V1ALPHA1;
use crate::api::{Kind, crds, v1alpha1};

/// Our additions to the spec of a cluster or a machine, to a zone and to a NIC, which CAPMOX's CRDs would refuse.
const ADDED_TO_SPEC: &[&str] = &[
    "region",
    "providerIDFormat",
    "controlPlaneEndpointPoolRef",
    "placement",
    "allowedZones",
    "snippetStorage",
    "cpuType",
    "numa",
    "onBoot",
    "pciDevices",
];
const ADDED_TO_ZONE: &[&str] = &["region", "nodes", "controlPlane", "machineOverrides"];
const ADDED_TO_NIC: &[&str] = &["dhcp4", "dhcp6", "firewall"];

type ByKindAndVersion = [[OnceLock<Option<Schema>>; 2]; Kind::ALL.len()];

/// None for another project's kind, or a version that is not served.
pub fn ours(kind: Kind, version: &str) -> Option<&'static Schema> {
    static SCHEMAS: ByKindAndVersion = [const { [const { OnceLock::new() }; 2] }; Kind::ALL.len()];
    cached(&SCHEMAS, kind, version, |_| {})
}

/// The same without our additions.
pub fn capmoxs(kind: Kind, version: &str) -> Option<&'static Schema> {
    static SCHEMAS: ByKindAndVersion = [const { [const { OnceLock::new() }; 2] }; Kind::ALL.len()];
    cached(&SCHEMAS, kind, version, |schema| {
        let Some(spec) = schema.pointer_mut(&kind.spec_pointer().replace('/', "/properties/")) else { return };
        drop_fields(spec, "", ADDED_TO_SPEC);
        v1alpha1::drop_nested(spec);
        drop_fields(spec, "/properties/network/properties/networkDevices/items", ADDED_TO_NIC);
        if let Some(zone) = spec.pointer_mut("/properties/zoneConfig/items") {
            drop_fields(zone, "", ADDED_TO_ZONE);
            v1alpha1::drop_nested(zone);
            require_ranges(zone, version);
        }
        require_ranges(spec, version);
    })
}

/// With neither `poolRef` nor `dhcp`, a cluster or a zone always needs what those would replace.
fn require_ranges(holder: &mut Value, version: &str) {
    let of_range: &[&str] =
        if version == V1ALPHA1 { &["addresses", "prefix"] } else { &["addresses", "prefix", "gateway"] };
    for (pointer, names) in
        [("/properties/ipv4Config", of_range), ("/properties/ipv6Config", of_range), ("", &["dnsServers"])]
    {
        let Some(schema) = holder.pointer_mut(pointer).filter(|it| it["properties"].get(names[0]).is_some()) else {
            continue;
        };
        if let Some(Value::Array(rules)) = schema.get_mut("x-kubernetes-validations") {
            rules.retain(|rule| rule.get("fieldPath").is_none());
        }
        let required = schema["required"].as_array().into_iter().flatten().cloned();
        schema["required"] = required.chain(names.iter().map(|&name| name.into())).collect();
    }
}

fn cached(
    all: &'static ByKindAndVersion,
    kind: Kind,
    version: &str,
    edit: impl FnOnce(&mut Value),
) -> Option<&'static Schema> {
    let slot = all[kind as usize].get(kind.versions().iter().position(|it| *it == version)?)?;
    let build = || {
        let mut schema = crds::schema(kind, version)?;
        edit(&mut schema);
        Some(Schema::new(&schema))
    };
    slot.get_or_init(build).as_ref()
}

fn drop_fields(schema: &mut Value, pointer: &str, names: &[&str]) {
    if let Some(Value::Object(fields)) = schema.pointer_mut(&format!("{pointer}/properties")) {
        fields.retain(|name, _| !names.contains(&name.as_str()));
    }
}
