//! A ClusterClass with its schemas, pointers and templates parsed, which is done once for all its Clusters.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::expansion::Overwritten;
use super::pointer::{Op, Pointer, segment};
use super::schema::{MAX_PATTERNS, Schema};
use super::template::Template;
use crate::api::FieldPath;
use crate::api::class::{ClassSpec, JsonPatch, PatchSelector, TemplateRef};

/// For all the templates of one class, whose trees stay in memory with it. Those past it are not evaluated.
const MAX_NODES: usize = 30_000;

pub struct ParsedClass {
    pub variables: BTreeMap<String, Definition>,
    pub patches: Vec<InlinePatch>,
    pub has_external_patch: bool,
    /// An extension defines more variables. Only external patches get those.
    pub discovers_variables: bool,
}

pub struct Definition {
    pub required: bool,
    pub schema: Schema,
}

pub struct InlinePatch {
    pub name: Arc<str>,
    pub enabled_if: Option<Template>,
    pub definitions: Vec<(PatchSelector, Vec<Operation>)>,
}

pub struct Operation {
    /// None for an operation that Cluster API allows in no class.
    pub action: Option<(Op, Pointer)>,
    pub source: Source,
}

pub enum Source {
    Value(Value),
    Variable(FieldPath),
    Template(Template),
    Unknown,
}

/// What a class uses a template for, as far as a selector can tell.
#[derive(Clone, Copy)]
pub enum Use<'a> {
    InfrastructureCluster,
    ControlPlane,
    /// With the name of the MachineDeployment class.
    Worker(&'a str),
}

impl ParsedClass {
    pub fn of(class: &ClassSpec) -> &ParsedClass {
        class.cache.get_or_init(|| ParsedClass::new(class))
    }

    fn new(class: &ClassSpec) -> ParsedClass {
        let (mut patterns_left, mut nodes_left) = (MAX_PATTERNS, MAX_NODES);
        let variables = class.variables.iter().map(|variable| {
            let schema = Schema::new(&variable.schema.open_api.0, &mut patterns_left);
            (variable.name.clone(), Definition { required: variable.required, schema })
        });
        let patches = class.patches.iter().map(|patch| InlinePatch {
            name: patch.name.as_str().into(),
            enabled_if: (!patch.enabled_if.is_empty()).then(|| Template::new(&patch.enabled_if, &mut nodes_left)),
            definitions: Vec::from_iter(patch.definitions.iter().map(|it| {
                (it.selector.clone(), it.json_patches.iter().map(|it| operation(it, &mut nodes_left)).collect())
            })),
        });
        let externals = || class.patches.iter().map(|patch| &patch.external);
        ParsedClass {
            variables: variables.collect(),
            patches: patches.collect(),
            has_external_patch: externals().any(|it| !it.generate_patches_extension.is_empty()),
            discovers_variables: externals().any(|it| !it.discover_variables_extension.is_empty()),
        }
    }
}

fn operation(patch: &JsonPatch, nodes_left: &mut usize) -> Operation {
    let op = match patch.op.as_str() {
        "add" => Some(Op::Add),
        "replace" => Some(Op::Replace),
        "remove" => Some(Op::Remove),
        _ => None,
    };
    let source = match (&patch.value, patch.value_from.variable.as_str(), patch.value_from.template.as_str()) {
        _ if op == Some(Op::Remove) => Source::Value(Value::Null),
        (Some(value), "", "") => Source::Value(value.0.clone()),
        (None, "", "") => Source::Unknown,
        (None, variable, "") => variable_path(variable).map_or(Source::Unknown, Source::Variable),
        (None, "", template) => Source::Template(Template::new(template, nodes_left)),
        _ => Source::Unknown,
    };
    Operation { action: op.zip(Pointer::parse(&patch.path)), source }
}

/// From `machines[0].network`.
fn variable_path(text: &str) -> Option<FieldPath> {
    text.split('.').try_fold(FieldPath::default(), |path, part| match part.split_once('[') {
        Some((name, index)) => Some(path.with(segment(name)).index(index.split_once(']')?.0.parse().ok()?)),
        None => Some(path.with(segment(part))),
    })
}

pub fn selects(selector: &PatchSelector, template: &TemplateRef, used: Use) -> bool {
    let resources = &selector.match_resources;
    (&selector.kind, &selector.api_version) == (&template.kind, &template.api_version)
        && match used {
            Use::InfrastructureCluster => resources.infrastructure_cluster,
            Use::ControlPlane => resources.control_plane,
            Use::Worker(class) => resources.machine_deployment_class.names.iter().any(|name| {
                name == class
                    || name.strip_prefix('*').is_some_and(|end| class.ends_with(end))
                    || name.strip_suffix('*').is_some_and(|start| class.starts_with(start))
            }),
        }
}

/// The places in one of its templates that a class may overwrite, in any Cluster and in any of its uses.
///
/// The pointers are in the API version by which the class names the template, whatever version `template` has.
pub fn overwritten(class: &ClassSpec, template: &TemplateRef) -> Overwritten {
    let mut uses = vec![
        (class.infrastructure.template(), Use::InfrastructureCluster),
        (class.control_plane.template(), Use::ControlPlane),
        (class.control_plane.machine_infrastructure.template(), Use::ControlPlane),
    ];
    for worker in &class.workers.machine_deployments {
        uses.extend(
            [worker.bootstrap(), worker.infrastructure()].map(|it| (it.template(), Use::Worker(&worker.class))),
        );
    }
    let is_this = |named: &&TemplateRef| (&named.kind, &named.name) == (&template.kind, &template.name);
    let uses: Vec<_> = uses.into_iter().filter_map(|(named, used)| Some((named.filter(is_this)?, used))).collect();
    let definitions = class.patches.iter().flat_map(|patch| &patch.definitions);
    let selecting = definitions.filter(|it| uses.iter().any(|(named, used)| selects(&it.selector, named, *used)));
    let mut pointers: Vec<String> = selecting.flat_map(|it| &it.json_patches).map(|it| it.path.clone()).collect();
    pointers.sort();
    pointers.dedup();
    Overwritten { pointers, anything: !uses.is_empty() && ParsedClass::of(class).has_external_patch }
}
