//! Gives ClusterClasses their templates from the files, and expands the Clusters that use them.

use std::sync::Arc;

use serde_json::Value;

use super::{Known, Manifests};
use crate::api::class::ClusterClass;
use crate::api::foreign::Cluster;
use crate::api::{Key, Kind, convert};
use crate::facts::{self, ClassTemplate};

impl Known {
    /// The templates that the classes of Clusters name, and that have no copy yet.
    pub(super) fn missing_templates(&self) -> Vec<ClassTemplate> {
        let classes = self.store.all::<ClusterClass>().map(|class| class.metadata.key());
        classes.flat_map(|class| self.store.missing_templates(&class)).collect()
    }

    pub(super) fn copy_templates(&mut self, manifests: &Manifests) {
        for template in self.missing_templates() {
            if let Some(object) = from_files(manifests, &template) {
                self.store.topologies.put_template(template, object);
            }
        }
    }

    /// Those in the files, and those in the cluster whose objects are yet to be made.
    pub(super) fn expand_topologies(&mut self, manifests: &Manifests) {
        let is_wanted = |it: &&Arc<Cluster>| {
            it.awaits_its_objects() || manifests.index.contains_key(&(Kind::Cluster, it.metadata.key()))
        };
        let clusters = self.store.all::<Cluster>().filter(|it| it.topology().is_some()).filter(is_wanted);
        for cluster in clusters.map(|it| it.metadata.key()).collect::<Vec<Key>>() {
            if self.abandoned.is_cancelled() {
                return;
            }
            self.store.expand(&cluster);
        }
    }

    /// The objects that Cluster API would make of every topology.
    pub fn generated_objects(&self) -> Vec<Value> {
        let expansions = self.store.all::<Cluster>().filter_map(|cluster| facts::expand(cluster, &self.store));
        expansions.flat_map(|it| it.objects).map(|generated| generated.object).collect()
    }
}

/// We can convert our own kinds to the version that a class names, but no other project's.
fn from_files(manifests: &Manifests, template: &ClassTemplate) -> Option<Value> {
    let subject = &manifests.subjects[*manifests.index.get(&(template.kind, template.key.clone()))?];
    let mut object: Value = serde_json::from_str(subject.template.as_deref()?).ok()?;
    object["kind"] = template.kind.name().into();
    let wanted = template.kind.api_version(template.version);
    if object["apiVersion"] == wanted { Some(object) } else { convert::to_version(object, &wanted).ok() }
}
