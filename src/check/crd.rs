//! What the API server knows of our kinds: which are served, and under which schema.

use std::sync::OnceLock;

use serde_json::Value;

use super::path::shorten;
use super::schema::{FieldError, FieldErrors, Schema};
use crate::api::names::GROUP;
use crate::api::{FieldPath, Kind, crds};
use crate::rules::Mode;
use crate::rules::text::closest;

/// Our additions to the spec of a cluster, of a zone and of a machine, which CAPMOX's CRDs would refuse.
const ADDED_TO_SPEC: [&str; 5] = ["region", "providerIDFormat", "placement", "allowedZones", "snippetStorage"];
const ADDED_TO_ZONE: [&str; 4] = ["region", "nodes", "controlPlane", "machineOverrides"];

pub struct Mistake {
    error: FieldError,
    /// The kind that was meant, if its version is to be corrected too.
    meant: Option<Kind>,
}

impl Mistake {
    /// The error, with the version that the object's body is written in.
    pub fn error(self, object: &Value, mode: Mode) -> FieldError {
        let Mistake { mut error, meant } = self;
        let Some(kind) = meant else { return error };
        let misfit = |version: &&&str| {
            let (mut object, mut errors) = (object.clone(), FieldErrors::default());
            if let Some(schema) = schema(kind, version, mode) {
                schema.decode(&mut object, &mut errors);
                schema.validate(&mut object, &mut errors);
            }
            let is_stated = object["apiVersion"].as_str().is_some_and(|stated| stated.ends_with(**version));
            (errors.found.len(), !is_stated)
        };
        let api_version = kind.api_version(kind.versions().iter().min_by_key(misfit).unwrap_or(&kind.versions()[0]));
        error.hint = match error.hint.as_str() {
            "" => format!("use {api_version}"),
            guess => format!("{guess} It needs {api_version}"),
        };
        error
    }
}

pub enum Identity {
    /// A kind and version that we read.
    Known(Kind, &'static str),
    /// Plainly meant as one of ours, but the API server would not know it.
    Mistaken(Mistake),
    Foreign,
}

impl Identity {
    pub fn is_ours(&self) -> bool {
        match self {
            Identity::Known(kind, _) => kind.is_ours(),
            Identity::Mistaken(_) => true,
            Identity::Foreign => false,
        }
    }
}

pub fn identify(api_version: &str, name: &str) -> Identity {
    if let Some((kind, version)) = Kind::of(api_version, name)
        && let Some(version) = kind.versions().iter().find(|known| **known == version)
    {
        return Identity::Known(kind, version);
    }
    let mistaken = |field: &'static str, message, hint, meant| {
        Identity::Mistaken(Mistake { error: FieldError { field: field.into(), message, hint, at_key: false }, meant })
    };
    let ours = || Kind::ALL.iter().filter(|kind| kind.is_ours());
    let group = api_version.split_once('/').map_or("", |(group, _)| group);
    let is_near_group = group.is_empty() || group.ends_with("cluster.x-k8s.io") || closest(group, [GROUP]).is_some();
    if let Some(kind) = ours().find(|kind| kind.name() == name && is_near_group) {
        let message = match api_version {
            "" => "`apiVersion` is required".into(),
            _ => format!("{kind} is not served as {:?}", shorten(api_version, 80)),
        };
        return mistaken("apiVersion", message, String::new(), Some(*kind));
    }
    match closest(name, ours().map(|kind| kind.name())) {
        _ if group != GROUP => Identity::Foreign,
        Some(meant) => {
            let is_served =
                |kind: &Kind| kind.versions().iter().any(|version| kind.api_version(version) == api_version);
            let unserved = Kind::find(GROUP, meant).filter(|kind| !is_served(kind));
            mistaken("kind", format!("there is no kind {name:?}"), format!("did you mean `{meant}`?"), unserved)
        }
        None if name.is_empty() => {
            mistaken("kind", "`kind` is required".into(), "add `kind`, level with `apiVersion`".into(), None)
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
