//! A topology that Cluster API would refuse, or never build.

use crate::rules::{Level, Reporter, Review, Rule, Scope};

pub const RULES: &[Rule] = &[INVALID];

const INVALID: Rule = Rule {
    name: "class-invalid",
    level: Level::Deny,
    scope: Scope::Neighbours,
    summary: "A topology does not fit its ClusterClass, or one of the class's patches fails.",
    about: "It lacks a required variable, gives one that the class lacks or of the wrong type, or names an unknown worker \
            class. Or a patch cannot be applied, or writes what the schema of one of our kinds refuses. It is only a warning where \
            an external patch, or a template function that proxgate lacks, could make the difference.",
    bad: "
kind: ClusterClass
spec:
  infrastructure: {templateRef: {kind: ProxmoxClusterTemplate, name: demo}}
  variables: [{name: endpoint, required: true, schema: {openAPIV3Schema: {type: string}}}]
---
kind: Cluster
spec:
  topology: {classRef: {name: demo}}",
    good: "
kind: ClusterClass
spec:
  infrastructure: {templateRef: {kind: ProxmoxClusterTemplate, name: demo}}
  variables: [{name: endpoint, required: true, schema: {openAPIV3Schema: {type: string}}}]
---
kind: Cluster
spec:
  topology: {classRef: {name: demo}, variables: [{name: endpoint, value: 10.0.0.10}]}",
    check: invalid,
};

fn invalid(review: &Review, report: &mut Reporter) {
    for fault in review.expanded().iter().flat_map(|expanded| &expanded.faults) {
        report
            .fault_from_root(fault.field.clone(), &fault.message, &fault.message)
            .hint(fault.hint.as_deref().unwrap_or("correct the topology, or ask the class's owner"))
            .warn_if(!fault.certain);
    }
}
