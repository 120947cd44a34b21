//! A class's templates hold placeholders where its patches write. Those are judged in each Cluster that uses the class.

use super::edits::TEMPLATE_CHANGED;
use super::inputs::inputs;
use super::{Finding, Review, Scope};
use crate::api::convert::{V1ALPHA1, v1alpha1_field};
use crate::api::{FieldPath, Kind};
use crate::facts::{ClassTemplate, Relation};
use crate::topology;

pub(super) fn pass_over(review: &Review, findings: &mut Vec<Finding>) {
    let (store, kind) = (review.store, review.kind());
    if findings.is_empty() || !kind.is_template() {
        return;
    }
    let key = review.meta().key();
    // Its class may have been applied a moment ago.
    review.facts.remote.relies_on(Kind::ClusterClass, &key.sibling(""));
    let is_used_as_it_is = store.keys_linked(Kind::MachineDeployment, Relation::Infrastructure, &key).next().is_some()
        || store.control_planes_linked(Relation::Infrastructure, &key).next().is_some();
    if is_used_as_it_is && review.machine().is_some() {
        return;
    }
    for (class, reference) in store.classes_naming(kind, &key) {
        let overwritten = topology::overwritten(&class.spec, reference);
        let template = ClassTemplate::of(class, reference).filter(|it| it.version == V1ALPHA1);
        let in_v1alpha1 = template.and_then(|it| store.class_template(&it));
        let is_patched = |field: &FieldPath| {
            overwritten
                .touches(&in_v1alpha1.map_or_else(|| field.clone(), |it| v1alpha1_field(kind, it, field)).pointer())
        };
        findings.retain(|finding| {
            let stands = finding.rule.scope == Scope::Access || finding.rule.name == TEMPLATE_CHANGED.name;
            stands
                || !finding.field.starts_with(&kind.spec_path().into())
                || !inputs(kind, finding).iter().any(is_patched)
        });
    }
}
