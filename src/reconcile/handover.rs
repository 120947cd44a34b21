//! Which management cluster acts on a ProxmoxStorage, ProxmoxMaintenance or ProxmoxAbandonedVM.
//!
//! `clusterctl move` copies them all with any namespace, and deletes none. Neither side can see the other, so before a
//! move each is annotated as going along or staying. A ProxmoxCluster that vanishes while it is paused has been moved.

use serde_json::{Value, json};

use super::Context;
use crate::api::{Condition, Key, Kind, Meta, PAUSED, ProxmoxCluster, Reason, names};
use crate::facts::Store;
use crate::sources::KubeError;

pub const KINDS: [Kind; 3] = [Kind::ProxmoxStorage, Kind::ProxmoxMaintenance, Kind::ProxmoxAbandonedVM];

/// Whether another management cluster acts on the object.
pub fn is_elsewhere(meta: &Meta, store: &Store) -> bool {
    let has_left = |entry: &str| {
        let Some((namespace, (name, uid))) = entry.split_once('/').and_then(|it| Some((it.0, it.1.split_once('/')?)))
        else {
            return false;
        };
        let key = Key::new(namespace, name);
        match store.get::<ProxmoxCluster>(&key) {
            Some(it) => it.metadata.uid != uid || it.metadata.annotation(names::DELETE_FOR_MOVE).is_some(),
            None => store.is_absent(Kind::ProxmoxCluster, &key),
        }
    };
    // Another restore name means that the original is lost, and this takes its place.
    let is_copy = |(uid, restore): (&str, &str)| uid != meta.uid && restore == restore_name(meta);
    moves_with(meta).any(has_left)
        || meta.annotation(names::STAYS).and_then(|it| it.split_once('/')).is_some_and(is_copy)
}

/// The `Paused` condition of such an object.
pub fn condition(kind: Kind, meta: &Meta) -> Condition {
    let message = format!(
        "Since a clusterctl move, another management cluster acts on it. Deleting it here changes nothing in Proxmox. \
         If there is no other any more, run `kubectl annotate {} {} {}- {}-`.",
        kind.plural(),
        meta.name,
        names::MOVES_WITH,
        names::STAYS
    );
    Condition::new(PAUSED, true, Reason::Moved, message)
}

/// Whether a move may be taking the object along right now.
pub fn is_leaving(meta: &Meta) -> bool {
    moves_with(meta).next().is_some()
}

/// The annotations that make the object go along with a cluster, or no longer do.
pub fn going_with(meta: &Meta, cluster: &Meta, goes: bool) -> Value {
    let own = format!("{}/{}", cluster.key(), cluster.uid);
    let entries: Vec<_> = moves_with(meta).filter(|it| *it != own).chain(goes.then_some(own.as_str())).collect();
    json!({names::MOVES_WITH: (!entries.is_empty()).then(|| entries.join(","))})
}

/// The value of [`names::STAYS`] that leaves the object to this management cluster.
pub fn staying(meta: &Meta) -> String {
    format!("{}/{}", meta.uid, restore_name(meta))
}

/// The annotations that make this management cluster act on the object.
pub fn taken_over() -> Value {
    json!({names::MOVES_WITH: null, names::STAYS: null})
}

/// Once no move is under way, a backup of an object that stayed must not look like a move's copy.
pub async fn tidy(context: &Context, kind: Kind, meta: &Meta) -> Result<bool, KubeError> {
    let is_moving = |cluster: &Meta| cluster.annotation(names::TAKES_ALONG).is_some();
    let is_due = meta.annotation(names::STAYS).is_some()
        && !context.kube.store.read().all::<ProxmoxCluster>().any(|it| is_moving(&it.metadata));
    if is_due {
        context.annotate(kind, meta, json!({names::STAYS: null})).await?;
    }
    Ok(is_due)
}

/// Gives another pass to the objects that a move has annotated.
pub fn wake(context: &Context) {
    let store = context.kube.store.read();
    let entries = KINDS.into_iter().flat_map(|kind| store.keys(kind).map(move |key| (kind, key)));
    for object in entries.filter_map(|(kind, key)| Some(store.entry(kind, key)?.object())) {
        if is_leaving(object.meta()) || object.meta().annotation(names::STAYS).is_some() {
            context.wake(object.kind(), &object.meta().key());
        }
    }
}

/// Each is `<namespace>/<name>/<UID>` of a ProxmoxCluster.
fn moves_with(meta: &Meta) -> impl Iterator<Item = &str> {
    meta.annotation(names::MOVES_WITH).into_iter().flat_map(|it| it.split(','))
}

fn restore_name(meta: &Meta) -> &str {
    meta.label(names::VELERO_RESTORE).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::json::decode;

    #[test]
    fn a_copy_of_what_stayed_is_elsewhere_unless_it_was_restored_since() {
        let meta = |uid: &str, restore: Option<&str>, annotations: Value| -> Meta {
            let labels = restore.map_or(json!({}), |name| json!({names::VELERO_RESTORE: name}));
            decode(&json!({"uid": uid, "labels": labels, "annotations": annotations})).unwrap()
        };
        for earlier in [None, Some("monday")] {
            let stays = json!({names::STAYS: staying(&meta("original", earlier, json!({})))});
            let is_elsewhere = |uid, restore| is_elsewhere(&meta(uid, restore, stays.clone()), &Store::default());
            assert!(!is_elsewhere("original", earlier));
            assert!(is_elsewhere("copy", earlier));
            assert!(!is_elsewhere("copy", Some("friday")));
        }
    }
}
