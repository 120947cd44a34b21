//! The schemas of our kinds, each built when it is first asked for.

use std::sync::OnceLock;

use serde_json::Value;

use super::Schema;
use crate::api::{Kind, crds};

/// Our additions to the spec of a cluster, of a zone and of a machine, which CAPMOX's CRDs would refuse.
const ADDED_TO_SPEC: [&str; 5] = ["region", "providerIDFormat", "placement", "allowedZones", "snippetStorage"];
const ADDED_TO_ZONE: [&str; 4] = ["region", "nodes", "controlPlane", "machineOverrides"];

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
        let spec = kind.spec_pointer().replace('/', "/properties/");
        drop_fields(schema, &spec, &ADDED_TO_SPEC);
        drop_fields(schema, &format!("{spec}/properties/zoneConfig/items"), &ADDED_TO_ZONE);
    })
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
