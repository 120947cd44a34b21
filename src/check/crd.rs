//! What the API server knows of our kinds: which are served, and under which schema.

use std::sync::OnceLock;

use serde_json::Value;

use super::path::shorten;
use super::schema::{FieldError, Schema};
use crate::api::names::GROUP;
use crate::api::{FieldPath, Kind, crds};
use crate::rules::Mode;
use crate::rules::text::closest;

/// Our additions to the spec of a cluster, of a zone and of a machine, which CAPMOX's CRDs would refuse.
const ADDED_TO_SPEC: [&str; 5] = ["region", "providerIDFormat", "placement", "allowedZones", "snippetStorage"];
const ADDED_TO_ZONE: [&str; 4] = ["region", "nodes", "controlPlane", "machineOverrides"];

pub enum Identity {
    /// A kind and version that we read.
    Known(Kind, &'static str),
    /// Plainly meant as one of ours, but the API server would not know it.
    Mistaken(FieldError),
    Foreign,
}

pub fn identify(api_version: &str, name: &str) -> Identity {
    if let Some((kind, version)) = Kind::of(api_version, name)
        && let Some(version) = kind.versions().iter().find(|known| **known == version)
    {
        return Identity::Known(kind, version);
    }
    let mistaken = |field: &'static str, message, hint| {
        Identity::Mistaken(FieldError { field: field.into(), message, hint, at_key: false })
    };
    let ours = || Kind::ALL.iter().filter(|kind| kind.is_ours());
    let group = api_version.split_once('/').map_or("", |(group, _)| group);
    let is_near_group = group.is_empty() || group.ends_with("cluster.x-k8s.io") || closest(group, [GROUP]).is_some();
    if let Some(kind) = ours().find(|kind| kind.name() == name && is_near_group) {
        let message = match api_version {
            "" => "`apiVersion` is required".into(),
            _ => format!("{kind} is not served as {:?}", shorten(api_version, 80)),
        };
        return mistaken("apiVersion", message, format!("use {}", kind.api_version(kind.versions()[0])));
    }
    match closest(name, ours().map(|kind| kind.name())) {
        _ if group != GROUP => Identity::Foreign,
        Some(meant) => mistaken("kind", format!("there is no kind {name:?}"), format!("did you mean `{meant}`?")),
        None if name.is_empty() => {
            mistaken("kind", "`kind` is required".into(), "add `kind`, level with `apiVersion`".into())
        }
        None => Identity::Foreign,
    }
}

/// The schema of one of our kinds, built when it is first asked for.
pub fn schema(kind: Kind, version: &str, mode: Mode) -> Option<&'static Schema> {
    type ByModeAndVersion = [[OnceLock<Option<Schema>>; 2]; 2];
    static SCHEMAS: [ByModeAndVersion; Kind::ALL.len()] =
        [const { [const { [const { OnceLock::new() }; 2] }; 2] }; Kind::ALL.len()];

    let is_capmoxs = mode == Mode::Guard && Kind::SHARED.contains(&kind);
    let slot =
        SCHEMAS[kind as usize][usize::from(is_capmoxs)].get(kind.versions().iter().position(|it| *it == version)?)?;
    let build = || {
        let mut schema = crds::schema(kind, version)?;
        if is_capmoxs {
            let spec = kind.spec_pointer().replace('/', "/properties/");
            drop_fields(&mut schema, &spec, &ADDED_TO_SPEC);
            drop_fields(&mut schema, &format!("{spec}/properties/zoneConfig/items"), &ADDED_TO_ZONE);
        }
        Some(Schema::new(&schema))
    };
    slot.get_or_init(build).as_ref()
}

/// For a field that an object's own schema lacks: which other schema has it, as the start of a hint.
pub fn other_home(kind: Kind, version: &str, mode: Mode, field: &FieldPath) -> Option<String> {
    let has = |version: &str, mode| schema(kind, version, mode).is_some_and(|schema| schema.has(field));
    if has(version, mode) {
        return None;
    }
    if has(version, Mode::Provider) {
        return Some("CAPMOX lacks this field of proxgate's".into());
    }
    let other = kind.versions().iter().find(|other| has(other, mode))?;
    Some(format!("it is a field of {other}, and the apiVersion says {version}"))
}

fn drop_fields(schema: &mut Value, pointer: &str, names: &[&str]) {
    if let Some(Value::Object(fields)) = schema.pointer_mut(&format!("{pointer}/properties")) {
        fields.retain(|name, _| !names.contains(&name.as_str()));
    }
}
