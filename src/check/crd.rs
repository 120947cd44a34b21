//! What the API server knows of our kinds: which are served, and under which schema.

use serde_json::Value;

use crate::api::names::GROUP;
use crate::api::{FieldPath, Kind};
use crate::rules::Mode;
use crate::schema::{FieldError, FieldErrors, Schema, capmoxs, ours, shorten};
use crate::text::closest;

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
    let our_kinds = || Kind::ALL.iter().filter(|kind| kind.is_ours());
    let group = api_version.split_once('/').map_or("", |(group, _)| group);
    let is_near_group = group.is_empty() || group.ends_with("cluster.x-k8s.io") || closest(group, [GROUP]).is_some();
    if let Some(kind) = our_kinds().find(|kind| kind.name() == name && is_near_group) {
        let message = match api_version {
            "" => "`apiVersion` is required".into(),
            _ => format!("{kind} is not served as {:?}", shorten(api_version, 80)),
        };
        return mistaken("apiVersion", message, String::new(), Some(*kind));
    }
    match closest(name, our_kinds().map(|kind| kind.name())) {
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

/// The schema of one of our kinds, as the provider that is installed serves it.
pub fn schema(kind: Kind, version: &str, mode: Mode) -> Option<&'static Schema> {
    if mode == Mode::Guard && Kind::SHARED.contains(&kind) { capmoxs(kind, version) } else { ours(kind, version) }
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
