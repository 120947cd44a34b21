//! The annotation that turns an object's denials into warnings.

use super::text::quoted;
use super::{Level, Report, Review, Rule, Scope};
use crate::api::{AnyObject, Kind, names};

pub const RULES: &[Rule] = &[UNKNOWN];

/// A ClusterClass's template is cloned into the cluster's, and that into a machine.
const MAX_GENERATIONS: usize = 3;

fn names_in(annotation: &str) -> impl Iterator<Item = &str> {
    annotation.split([',', ' ', '\n']).map(str::trim).filter(|name| !name.is_empty())
}

/// The object's own waivers, and for a template also those that it hands to its clones.
fn annotations(object: &AnyObject) -> impl Iterator<Item = &str> {
    let handed_down = match object {
        AnyObject::ProxmoxClusterTemplate(it) => it.spec.template.metadata.annotations.get(names::WAIVE),
        AnyObject::ProxmoxMachineTemplate(it) => it.spec.template.metadata.annotations.get(names::WAIVE),
        _ => None,
    };
    object.meta().annotation(names::WAIVE).into_iter().chain(handed_down.map(String::as_str))
}

/// The rules waived on the object, or on a template that it was cloned from: Cluster API does not copy the annotation.
pub(super) fn in_force(review: &Review) -> Vec<&'static str> {
    let template = if review.cluster().is_some() { Kind::ProxmoxClusterTemplate } else { Kind::ProxmoxMachineTemplate };
    let parent = |object: &AnyObject| {
        let key = object.meta().sibling(object.meta().annotation(names::CLONED_FROM)?);
        review.facts.remote.relies_on(template, &key);
        review.estate.entry(template, &key).map(|entry| entry.object())
    };
    let line: Vec<_> = std::iter::successors(Some(review.object.clone()), parent).take(MAX_GENERATIONS).collect();
    line.iter().flat_map(annotations).flat_map(names_in).filter_map(super::find).map(|rule| rule.name).collect()
}

const UNKNOWN: Rule = Rule {
    name: "waiver-unknown",
    level: Level::Warn,
    scope: Scope::Object,
    summary: "The waiver annotation names no rule, or one that cannot be waived.",
    about: "A misspelt waiver excuses nothing. Rules that guard access cannot be waived by annotation at all.",
    bad: "
kind: ProxmoxCluster
metadata:
  annotations: {proxgate.cluster.x-k8s.io/waive: pool-overlaps}",
    good: "
kind: ProxmoxCluster
metadata:
  annotations: {proxgate.cluster.x-k8s.io/waive: pool-overlap}",
    check: unknown,
};

fn unknown(review: &Review, report: &mut Report) {
    for name in review.meta().annotation(names::WAIVE).into_iter().flat_map(names_in).take(100) {
        let (message, hint) = match super::find(name) {
            Some(rule) if rule.scope != Scope::Access => continue,
            Some(_) => (format!("{name} guards access, so it cannot be waived"), "remove it".to_owned()),
            None => (format!("there is no rule {}", quoted(name)), super::advice_on(name)),
        };
        report.fault(format_args!("metadata.annotations[{}]", names::WAIVE), name, message).hint(hint);
    }
}
