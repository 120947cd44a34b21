//! Objects that cannot be decoded. A reconciler would take one for absent, so the passes that depend on it are paused.

use super::Context;
use crate::api::{AnyObject, Condition, Kind, PAUSED, Reason, field, names};
use crate::facts::{Store, Unreadable};

/// Says so in an Event, since a status that cannot be read cannot be changed safely.
pub async fn report(context: &Context, object: &Unreadable) {
    let message = format!("It cannot be decoded, so it is left alone: {}. {}", object.error, remedy(object));
    context.event(object.kind, &object.meta, true, Reason::Unreadable, &message).await;
}

/// The `Paused` condition of an object whose pass depends on an unreadable one.
pub fn pause(object: &AnyObject, store: &Store) -> Option<Condition> {
    let other = store.all_unreadable().find(|other| depends_on(object, other))?;
    // Only the field: the cause quotes a value, which a reader of this object may not be allowed to see.
    let (kind, key, field) = (other.kind, other.meta.key(), &other.error.field);
    let message = format!("The {kind} {key} cannot be decoded at {field}. {}", remedy(other));
    Some(Condition::new(PAUSED, true, Reason::DependencyUnreadable, message))
}

fn remedy(Unreadable { kind, meta, error }: &Unreadable) -> String {
    let namespace = if kind.namespaced() { format!(" -n {}", meta.namespace) } else { String::new() };
    let subresource = if error.field.starts_with(&field!(status)) { " --subresource status" } else { "" };
    format!("Correct it: kubectl edit{namespace} {}.{} {}{subresource}", kind.plural(), kind.group(), meta.name)
}

/// Whether a pass over `object` could do harm by overlooking `other`.
fn depends_on(object: &AnyObject, Unreadable { kind, meta: other, .. }: &Unreadable) -> bool {
    let meta = object.meta();
    let is_its_cluster = || meta.cluster_key() == Some(other.key());
    let is_of_its_cluster = || meta.cluster_key().is_some_and(|key| other.cluster_key() == Some(key));
    let is_its_own = || other.is_owned_by(&meta.uid);
    match (object, kind) {
        (AnyObject::ProxmoxCluster(_), _) if meta.annotation(names::MANAGED_BY).is_some() => false,
        // It may be paused.
        (AnyObject::ProxmoxCluster(_) | AnyObject::ProxmoxMachine(_), Kind::Cluster) => is_its_cluster(),
        (AnyObject::ProxmoxCluster(_), Kind::InClusterIPPool) => is_its_own(),
        // It may still need the credentials.
        (AnyObject::ProxmoxCluster(_), Kind::ProxmoxMachine) => meta.is_deleting() && is_of_its_cluster(),
        (AnyObject::ProxmoxRegion(_), Kind::ProxmoxMachine | Kind::ProxmoxStorage | Kind::ProxmoxAbandonedVM) => {
            meta.is_deleting()
        }
        (AnyObject::ProxmoxMachine(_), Kind::ProxmoxCluster) => is_of_its_cluster(),
        (AnyObject::ProxmoxMachine(_), Kind::Machine) => meta.is_owned_by(&other.uid),
        (AnyObject::ProxmoxMachine(_), Kind::IPAddressClaim) => is_its_own(),
        // It may cordon the node that would be chosen.
        (AnyObject::ProxmoxMachine(machine), Kind::ProxmoxMaintenance) => {
            machine.spec.placement.is_none() && !machine.spec.has_provider_id() && !meta.is_deleting()
        }
        // It may define the same storage.
        (AnyObject::ProxmoxStorage(_), Kind::ProxmoxStorage) => true,
        // Without these, a node could look drained, or a Machine safe to delete.
        (
            AnyObject::ProxmoxMaintenance(_),
            Kind::ProxmoxMachine | Kind::Machine | Kind::Cluster | Kind::ProxmoxCluster | Kind::ProxmoxMaintenance,
        ) => true,
        _ => false,
    }
}
