//! What Cluster API's topology controller makes of a Cluster and its ClusterClass.

mod expansion;

use serde_json::Value;

pub use expansion::*;

use crate::api::Meta;
use crate::api::class::{ClassSpec, ClusterClass, TemplateRef, Topology};

/// `network` is the Cluster's `spec.clusterNetwork`, and `template` gives a whole object as it was written.
///
/// Not built yet: it expands nothing.
pub fn expand<'a>(
    _cluster: &Meta,
    _topology: &Topology,
    _network: &Value,
    _class: &ClusterClass,
    _template: &dyn Fn(&TemplateRef) -> Option<&'a Value>,
) -> Expansion {
    Expansion::default()
}

/// Not built yet: it takes any patch to overwrite anything.
pub fn overwritten(class: &ClassSpec, _template: &TemplateRef) -> Overwritten {
    Overwritten { pointers: Vec::new(), anything: !class.patches.is_empty() }
}
