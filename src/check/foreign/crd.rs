//! Another project's CRD, which is compiled when an object first needs it.

use std::cell::OnceCell;

use serde_json::Value;

use crate::check::position::{InputFile, ObjectPosition};
use crate::check::read::Item;
use crate::schema::Schema;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupKind {
    pub group: String,
    pub kind: String,
}

impl GroupKind {
    /// Of an object that could be a custom resource, whose group always has a dot.
    pub fn of(item: &Item) -> Option<GroupKind> {
        GroupKind::new(item.api_version.split_once('/')?.0, item.kind)
    }

    /// What the object defines, if it is a CRD.
    pub fn defined_by(item: &Item) -> Option<GroupKind> {
        let is_crd = (item.api_version, item.kind) == ("apiextensions.k8s.io/v1", "CustomResourceDefinition");
        let spec = item.node.get("spec").filter(|_| is_crd)?;
        GroupKind::new(spec.string("group")?, spec.get("names")?.string("kind")?)
    }

    fn new(group: &str, kind: &str) -> Option<GroupKind> {
        let is_group = group.contains('.') && group.chars().all(|it| it.is_ascii_alphanumeric() || ".-".contains(it));
        (is_group && group.len() <= 253 && kind.len() <= 63)
            .then(|| GroupKind { group: group.into(), kind: kind.into() })
    }
}

pub enum Crd {
    Read(Definition),
    AmongInputs(ObjectPosition, OnceCell<Definition>),
}

impl Crd {
    /// None if it serves no version, as a patch of a CRD does not.
    pub fn definition(&self, files: &[InputFile]) -> Option<&Definition> {
        let definition = match self {
            Crd::Read(definition) => definition,
            Crd::AmongInputs(position, read) => read.get_or_init(|| {
                let mut crd = Value::Null;
                position.document.revisit(files[position.file].text.as_str(), &mut |number, item| {
                    if number == position.item {
                        crd = item.node.to_json();
                    }
                });
                Definition::new(crd)
            }),
        };
        Some(definition).filter(|it| !it.versions.is_empty())
    }
}

pub struct Definition {
    pub is_namespaced: bool,
    /// Those that are served, the stored one first.
    versions: Vec<(Value, OnceCell<Schema>)>,
}

impl Definition {
    pub fn new(mut crd: Value) -> Definition {
        let mut versions = match crd.pointer_mut("/spec/versions").map(Value::take) {
            Some(Value::Array(versions)) => versions,
            _ => Vec::new(),
        };
        versions.retain(|version| version["served"] == true && version["schema"]["openAPIV3Schema"].is_object());
        versions.sort_by_key(|version| version["storage"] != true);
        let versions = versions.into_iter().map(|version| (version, OnceCell::new())).collect();
        Definition { is_namespaced: crd["spec"]["scope"] != "Cluster", versions }
    }

    pub fn served(&self) -> impl Iterator<Item = &str> {
        self.versions.iter().filter_map(|(version, _)| version["name"].as_str())
    }

    pub fn schema(&self, name: &str) -> Option<&Schema> {
        let (version, schema) = self.versions.iter().find(|(version, _)| version["name"] == name)?;
        Some(schema.get_or_init(|| Schema::new(&version["schema"]["openAPIV3Schema"])))
    }
}
