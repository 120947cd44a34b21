//! A MachineDeployment's selector.

use crate::api::foreign::MachineDeployment;
use crate::api::{field, names};
use crate::rules::text::quoted;
use crate::rules::{Level, MAX_FAULTS, Reporter, Review, Rule, Scope};

pub const RULES: &[Rule] = &[MISMATCH];

/// Cluster API puts a hash in the label of a longer name.
const MAX_LABEL_VALUE: usize = 63;

const MISMATCH: Rule = Rule {
    name: "selector-mismatch",
    level: Level::Warn,
    scope: Scope::Object,
    summary: "A MachineDeployment's selector does not match its template, or names another deployment or cluster.",
    about: "Cluster API refuses the first. It writes the real names into the labels of the Machines, so a selector with \
            another name, usually left from a copy, finds none of its own Machines or those of another deployment. An \
            empty selector is filled in.",
    bad: "
kind: MachineDeployment
spec:
  clusterName: demo
  selector: {matchLabels: {pool: workers}}
  template:
    metadata: {labels: {pool: worker}}
    spec: {infrastructureRef: {kind: ProxmoxMachineTemplate, name: demo}}",
    good: "
kind: MachineDeployment
spec:
  clusterName: demo
  selector: {matchLabels: {pool: workers}}
  template:
    metadata: {labels: {pool: workers}}
    spec: {infrastructureRef: {kind: ProxmoxMachineTemplate, name: demo}}",
    check: mismatch,
};

fn mismatch(review: &Review, report: &mut Reporter) {
    let Some(deployment) = review.get::<MachineDeployment>().filter(|_| !review.is_generated()) else { return };
    let (spec, name) = (&deployment.spec, &deployment.metadata.name);
    if !spec.template.spec.infrastructure_ref.is_for_proxmox() || spec.cluster_name.is_empty() {
        return;
    }
    let mut labels = spec.template.metadata.labels.clone();
    labels.insert(names::CLUSTER_NAME.into(), spec.cluster_name.clone());
    for (label, wanted) in spec.selector.match_labels.iter().take(MAX_FAULTS) {
        let (message, hint) = match (label.as_str(), labels.get(label)) {
            (names::CLUSTER_NAME, _) if *wanted != spec.cluster_name => {
                (format!("it names the cluster {}", quoted(wanted)), format!("write {}", quoted(&spec.cluster_name)))
            }
            (names::DEPLOYMENT_NAME, _) if wanted != name && name.len() <= MAX_LABEL_VALUE => (
                format!("it names the deployment {}, but the Machines get this one's name", quoted(wanted)),
                format!("write {} here and in the template's labels", quoted(name)),
            ),
            (_, Some(value)) if value == wanted => continue,
            (_, value) => (
                format!(
                    "it wants {}, and the template's label is {}",
                    quoted(wanted),
                    value.map_or("missing".into(), |it| quoted(it))
                ),
                "give spec.template.metadata.labels the same label".into(),
            ),
        };
        report.fault(field!(selector.matchLabels).key(label), wanted, message).hint(hint);
    }
    for (index, requirement) in spec.selector.match_expressions.iter().enumerate().take(MAX_FAULTS) {
        if !requirement.holds(&labels) {
            let field = field!(selector.matchExpressions[index]);
            let message = format!("the template's labels do not meet this requirement on {}", quoted(&requirement.key));
            report.fault(field, &requirement.key, message).hint("change it, or spec.template.metadata.labels");
        }
    }
}
