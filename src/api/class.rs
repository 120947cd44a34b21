//! A ClusterClass, and the topology of a Cluster that uses one. Each type reads both v1beta2 and v1beta1.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::OnceLock;

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{FieldPath, Key, Object, field, tree};

pub type ClusterClass = Object<ClassSpec>;

/// Lets each struct be read from whatever fields are there. A null is as good as absent, as it is to Go.
macro_rules! nullable {
    ($($(#[$doc:meta])* $shown:vis struct $name:ident { $($(#[$note:meta])* $open:vis $field:ident: $type:ty,)* })*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Debug, Default, PartialEq, Deserialize)]
            #[serde(default, rename_all = "camelCase")]
            $shown struct $name { $($(#[$note])* #[serde(deserialize_with = "or_default")] $open $field: $type,)* }
        )*
    };
}

fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// A value of any shape.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Json(#[serde(deserialize_with = "tree::deserialize")] pub Value);

nullable! {
    /// A Cluster's `spec.topology`.
    pub struct Topology {
        class_ref: ClassRef,
        class: String,
        class_namespace: String,
        version: String,
        pub control_plane: ControlPlaneTopology,
        pub workers: Workers<DeploymentTopology>,
        pub variables: Vec<Variable>,
    }

    struct ClassRef {
        name: String,
        namespace: String,
    }

    pub struct ControlPlaneTopology {
        pub metadata: Metadata,
        pub replicas: Option<i64>,
        pub variables: Overrides,
    }

    pub struct DeploymentTopology {
        pub metadata: Metadata,
        pub class: String,
        pub name: String,
        pub failure_domain: String,
        pub replicas: Option<i64>,
        pub variables: Overrides,
        rollout: Rollout,
        strategy: Option<Json>,
    }

    struct Rollout {
        after: Option<String>,
        strategy: Option<Json>,
    }

    pub struct Metadata {
        pub labels: BTreeMap<String, String>,
        pub annotations: BTreeMap<String, String>,
    }

    pub struct Overrides {
        pub overrides: Vec<Variable>,
    }

    pub struct Variable {
        pub name: String,
        pub value: Json,
    }

    pub struct ClassSpec {
        pub infrastructure: TemplateHolder,
        pub control_plane: ControlPlaneClass,
        pub workers: Workers<DeploymentClass>,
        pub variables: Vec<VariableDefinition>,
        pub patches: Vec<Patch>,
        #[serde(skip)]
        pub cache: Cache,
    }

    /// A template in the class's namespace.
    #[derive(Eq, PartialOrd, Ord, Hash)]
    pub struct TemplateRef {
        pub api_version: String,
        pub kind: String,
        pub name: String,
    }

    pub struct TemplateHolder {
        template_ref: Option<TemplateRef>,
        r#ref: Option<TemplateRef>,
    }

    pub struct ControlPlaneClass {
        pub metadata: Metadata,
        template_ref: Option<TemplateRef>,
        r#ref: Option<TemplateRef>,
        pub machine_infrastructure: TemplateHolder,
    }

    pub struct DeploymentClass {
        pub class: String,
        pub failure_domain: String,
        metadata: Metadata,
        bootstrap: TemplateHolder,
        infrastructure: TemplateHolder,
        rollout: Rollout,
        template: Option<DeploymentTemplates>,
        strategy: Option<Json>,
    }

    struct DeploymentTemplates {
        metadata: Metadata,
        bootstrap: TemplateHolder,
        infrastructure: TemplateHolder,
    }

    pub struct VariableDefinition {
        pub name: String,
        pub required: bool,
        pub schema: VariableSchema,
    }

    pub struct VariableSchema {
        #[serde(rename = "openAPIV3Schema")]
        pub open_api: Json,
    }

    pub struct Patch {
        pub name: String,
        pub enabled_if: String,
        pub definitions: Vec<PatchDefinition>,
        pub external: ExternalPatch,
    }

    pub struct ExternalPatch {
        #[serde(alias = "generateExtension")]
        pub generate_patches_extension: String,
        pub discover_variables_extension: String,
    }

    pub struct PatchDefinition {
        pub selector: PatchSelector,
        pub json_patches: Vec<JsonPatch>,
    }

    pub struct PatchSelector {
        pub api_version: String,
        pub kind: String,
        pub match_resources: MatchResources,
    }

    pub struct MatchResources {
        pub infrastructure_cluster: bool,
        pub control_plane: bool,
        pub machine_deployment_class: ClassNames,
    }

    pub struct ClassNames {
        pub names: Vec<String>,
    }

    pub struct JsonPatch {
        pub op: String,
        pub path: String,
        pub value: Option<Json>,
        pub value_from: ValueFrom,
    }

    pub struct ValueFrom {
        pub variable: String,
        pub template: String,
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase", bound = "T: Deserialize<'de> + Default")]
pub struct Workers<T> {
    #[serde(deserialize_with = "or_default")]
    pub machine_deployments: Vec<T>,
}

impl Topology {
    /// False for a Cluster without a topology.
    pub fn is_given(&self) -> bool {
        !self.class_name().is_empty()
    }

    pub fn is_v1beta1(&self) -> bool {
        !self.class.is_empty()
    }

    fn class_name(&self) -> &str {
        if self.is_v1beta1() { &self.class } else { &self.class_ref.name }
    }

    /// Empty for the Cluster's own.
    pub fn class_namespace(&self) -> &str {
        if self.class_namespace.is_empty() { &self.class_ref.namespace } else { &self.class_namespace }
    }

    pub fn class_key(&self, cluster_namespace: &str) -> Key {
        let namespace = self.class_namespace();
        Key::new(if namespace.is_empty() { cluster_namespace } else { namespace }, self.class_name())
    }

    /// Where the Cluster names its class.
    pub fn class_field(&self) -> FieldPath {
        if self.is_v1beta1() { field!(spec.topology.class) } else { field!(spec.topology.classRef.name) }
    }

    /// With the `v` that Cluster API puts before it.
    pub fn version(&self) -> String {
        let bare = !self.version.is_empty() && !self.version.starts_with('v');
        format!("{}{}", if bare { "v" } else { "" }, self.version)
    }
}

impl DeploymentTopology {
    /// The rollout strategy, and its field in this entry. Any rollout setting here replaces all of the class's.
    pub fn strategy<'a>(&'a self, class: &'a DeploymentClass) -> Option<(&'a Value, Option<FieldPath>)> {
        match (&self.rollout.strategy, &self.strategy) {
            (Some(own), _) => Some((&own.0, Some(field!(rollout.strategy)))),
            (_, Some(own)) => Some((&own.0, Some(field!(strategy)))),
            _ if self.rollout.after.is_some() => None,
            _ => class.rollout.strategy.as_ref().or(class.strategy.as_ref()).map(|strategy| (&strategy.0, None)),
        }
    }
}

impl TemplateHolder {
    pub fn template(&self) -> Option<&TemplateRef> {
        self.template_ref.as_ref().or(self.r#ref.as_ref())
    }
}

impl ControlPlaneClass {
    pub fn template(&self) -> Option<&TemplateRef> {
        self.template_ref.as_ref().or(self.r#ref.as_ref())
    }
}

impl DeploymentClass {
    pub fn metadata(&self) -> &Metadata {
        self.template.as_ref().map_or(&self.metadata, |old| &old.metadata)
    }

    pub fn bootstrap(&self) -> &TemplateHolder {
        self.template.as_ref().map_or(&self.bootstrap, |old| &old.bootstrap)
    }

    pub fn infrastructure(&self) -> &TemplateHolder {
        self.template.as_ref().map_or(&self.infrastructure, |old| &old.infrastructure)
    }
}

impl ClassSpec {
    /// Every template that the class names, less those of MachinePools, with the reference's field in the class.
    pub fn template_refs(&self) -> Vec<(FieldPath, &TemplateRef)> {
        let plane = &self.control_plane;
        let mut holders = vec![
            (field!(spec.infrastructure), &self.infrastructure.template_ref, &self.infrastructure.r#ref),
            (field!(spec.controlPlane), &plane.template_ref, &plane.r#ref),
            (
                field!(spec.controlPlane.machineInfrastructure),
                &plane.machine_infrastructure.template_ref,
                &plane.machine_infrastructure.r#ref,
            ),
        ];
        for (index, worker) in self.workers.machine_deployments.iter().enumerate() {
            let entry = field!(spec.workers.machineDeployments[index]);
            let entry = if worker.template.is_some() { entry.child("template") } else { entry };
            for (name, holder) in [("bootstrap", worker.bootstrap()), ("infrastructure", worker.infrastructure())] {
                holders.push((entry.clone().child(name), &holder.template_ref, &holder.r#ref));
            }
        }
        let given = holders.into_iter().filter_map(|(holder, new, old)| match new {
            Some(new) => Some((holder.child("templateRef"), new)),
            None => Some((holder.child("ref"), old.as_ref()?)),
        });
        given.collect()
    }
}

/// What a module above this one works out from a class, once for all its Clusters. It is no part of the class's value:
/// a clone starts without it, and equality passes over it.
#[derive(Default)]
pub struct Cache(OnceLock<Box<dyn Any + Send + Sync>>);

impl Cache {
    pub fn get_or_init<T: Any + Send + Sync>(&self, make: impl FnOnce() -> T) -> &T {
        self.0.get_or_init(|| Box::new(make())).downcast_ref().expect("only one type is cached")
    }
}

impl Clone for Cache {
    fn clone(&self) -> Cache {
        Cache::default()
    }
}

impl PartialEq for Cache {
    fn eq(&self, _: &Cache) -> bool {
        true
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}
