//! What the store keeps for ClusterClasses: whole copies of their templates, and what their Clusters expand to.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde_json::Value;

use super::expanded::RANDOM_SUFFIX;
use super::{AddressIndex, ExpandedCluster, Relation, Store};
use crate::api::class::{ClusterClass, TemplateRef};
use crate::api::foreign::Cluster;
use crate::api::{Key, Kind, ProxmoxCluster};
use crate::net::Span;

/// A template as a class names it. A patch is written for one API version, so each version has a copy of its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClassTemplate {
    pub kind: Kind,
    pub version: &'static str,
    pub key: Key,
}

impl ClassTemplate {
    /// None for a kind or a version that we do not read.
    pub fn of(class: &ClusterClass, reference: &TemplateRef) -> Option<ClassTemplate> {
        let (kind, version) = Kind::of(&reference.api_version, &reference.kind).filter(|it| it.0.is_for_classes())?;
        let version = kind.versions().iter().find(|known| **known == version)?;
        Some(ClassTemplate { kind, version, key: class.metadata.sibling(&reference.name) })
    }

    /// Those of a class for Proxmox. Another provider's class is not looked into.
    pub fn all_of(class: &ClusterClass) -> BTreeSet<ClassTemplate> {
        let references = if is_proxmox_class(class) { class.spec.template_refs() } else { Vec::new() };
        references.into_iter().filter_map(|(_, reference)| ClassTemplate::of(class, reference)).collect()
    }
}

pub(super) fn is_proxmox_class(class: &ClusterClass) -> bool {
    class.spec.infrastructure.template().is_some_and(|it| it.kind == Kind::ProxmoxClusterTemplate.name())
}

#[derive(Default)]
pub struct Topologies {
    templates: HashMap<ClassTemplate, Value>,
    expanded: HashMap<Key, Arc<ExpandedCluster>>,
    by_address: AddressIndex<Key>,
    by_pool: HashMap<Key, BTreeSet<Key>>,
}

impl Topologies {
    pub fn put_template(&mut self, template: ClassTemplate, object: Value) {
        self.templates.insert(template, object);
    }

    pub fn expanded(&self, cluster: &Key) -> Option<&Arc<ExpandedCluster>> {
        self.expanded.get(cluster)
    }

    pub fn set_expanded(&mut self, cluster: &Key, expanded: Option<ExpandedCluster>) {
        if let Some(old) = self.expanded.remove(cluster) {
            old.address_spans().into_iter().for_each(|span| self.by_address.remove(span, cluster));
            for pool in old.named_pools() {
                let Some(users) = self.by_pool.get_mut(&pool) else { continue };
                users.remove(cluster);
                if users.is_empty() {
                    self.by_pool.remove(&pool);
                }
            }
        }
        let Some(expanded) = expanded else { return };
        expanded.address_spans().into_iter().for_each(|span| self.by_address.add(span, cluster));
        for pool in expanded.named_pools() {
            self.by_pool.entry(pool).or_default().insert(cluster.clone());
        }
        self.expanded.insert(cluster.clone(), Arc::new(expanded));
    }
}

impl Store {
    /// The whole template, unless it has been edited or replaced since it was copied.
    pub fn class_template(&self, template: &ClassTemplate) -> Option<&Value> {
        let copy = self.topologies.templates.get(template)?;
        let Some(current) = self.entry(template.kind, &template.key).map(super::Entry::object) else {
            return Some(copy);
        };
        let (current, copied) = (current.meta(), &copy["metadata"]);
        let is_current = current.uid == copied["uid"].as_str().unwrap_or_default()
            && current.generation <= copied["generation"].as_i64().unwrap_or(i64::MAX);
        is_current.then_some(copy)
    }

    /// The templates of a class that have no copy here.
    pub fn missing_templates(&self, class: &Key) -> Vec<ClassTemplate> {
        let all = self.get(class).map(|class| ClassTemplate::all_of(class)).unwrap_or_default();
        all.into_iter().filter(|template| self.class_template(template).is_none()).collect()
    }

    /// Brings the expansion of one Cluster up to date, for a store that nothing else reads meanwhile.
    pub fn expand(&mut self, cluster: &Key) {
        let expanded = self.get(cluster).and_then(|cluster| ExpandedCluster::of(cluster, self));
        self.topologies.set_expanded(cluster, expanded);
    }

    /// Drops the copies of templates that are gone, or that no class names any more.
    pub fn prune_templates(&mut self) {
        let named: BTreeSet<_> = self.all::<ClusterClass>().flat_map(|class| ClassTemplate::all_of(class)).collect();
        let mut templates = std::mem::take(&mut self.topologies.templates);
        templates.retain(|template, _| named.contains(template) && !self.is_absent(template.kind, &template.key));
        self.topologies.templates = templates;
    }

    /// The classes that name a template, each with its reference.
    pub fn classes_naming<'a>(&'a self, kind: Kind, key: &Key) -> Vec<(&'a ClusterClass, &'a TemplateRef)> {
        let with_reference = |class: &'a Arc<ClusterClass>| {
            let mut references = class.spec.template_refs().into_iter().map(|(_, reference)| reference);
            Some((class.as_ref(), references.find(|it| it.kind == kind.name() && it.name == key.name)?))
        };
        self.linked(Relation::Template, key).filter_map(with_reference).collect()
    }

    /// The ProxmoxCluster that Cluster API has made from a topology. It exists before the Cluster refers to it.
    pub fn made_for(&self, cluster: &Cluster) -> Option<&Arc<ProxmoxCluster>> {
        let key = cluster.metadata.key();
        let named = cluster.spec.infrastructure_ref.to(Kind::ProxmoxCluster).and_then(|it| self.get(&key.sibling(it)));
        let mut labelled = self.linked::<ProxmoxCluster>(Relation::Cluster, &key);
        named.or_else(|| labelled.find(|it| it.metadata.topology_owner().is_some()))
    }

    /// The topologies whose ProxmoxCluster is yet to be made, and will hold any part of `span`. One may come up twice.
    pub fn topologies_holding(&self, span: Span) -> impl Iterator<Item = &ExpandedCluster> {
        self.not_yet_made(self.topologies.by_address.of(span))
    }

    /// The topologies whose objects are yet to be made, and will name this pool.
    pub fn topologies_drawing_on(&self, pool: &Key) -> impl Iterator<Item = &ExpandedCluster> {
        self.not_yet_made(self.topologies.by_pool.get(pool).into_iter().flatten())
    }

    /// The topology that is yet to make the ProxmoxCluster which has this key in its expansion.
    pub fn topology_making(&self, infrastructure: &Key) -> Option<&ExpandedCluster> {
        let cluster = infrastructure.sibling(infrastructure.name.strip_suffix(RANDOM_SUFFIX)?);
        let is_stored = self.entry(Kind::ProxmoxCluster, infrastructure).is_some();
        self.topologies.expanded(&cluster).filter(|_| !is_stored).map(Arc::as_ref)
    }

    fn not_yet_made<'a>(&'a self, keys: impl Iterator<Item = &'a Key>) -> impl Iterator<Item = &'a ExpandedCluster> {
        let expanded = keys.filter_map(|key| self.topologies.expanded(key)).map(Arc::as_ref);
        expanded.filter(|it| self.made_for(&it.cluster).is_none())
    }
}
