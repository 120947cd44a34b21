//! Writes a status without undoing what other controllers have written.
//!
//! A merge patch replaces a list whole. So our changes are applied to the object's latest conditions, and the patch
//! carries the resource version at which those were read.

use serde_json::{Value, json};

use crate::api::json::{decode, encode, merge_patch};
use crate::api::{Conditions, Kind, Meta};
use crate::facts::Entry;
use crate::sources::{Kube, KubeError};

const CONDITIONS: &str = "conditions";
/// After this many conflicts the pass fails, and is retried with backoff.
const MAX_ATTEMPTS: usize = 5;

/// Applies the difference between two encoded statuses. It is no error if the object has gone.
pub async fn write(kube: &Kube, kind: Kind, meta: &Meta, old: &Value, new: &Value) -> Result<(), KubeError> {
    if old == new {
        return Ok(());
    }
    let key = meta.key();
    // Later than `meta` if the pass has written to the object, which would otherwise always cost a conflict.
    let mut latest = kube.store.read().entry(kind, &key).cloned();
    let mut attempts = 0;
    while let Some(patch) = latest.filter(|it| it.uid() == meta.uid).and_then(|it| patch_for(&it, old, new)) {
        attempts += 1;
        match kube.patch_status(kind, &key, &patch).await {
            Err(conflict) if conflict.is_conflict() && attempts < MAX_ATTEMPTS => {
                let stored = kube.get(kind, &key).await?;
                latest = stored.map(|object| Entry::read(kind, object)).transpose().map_err(|_| conflict)?;
            }
            Err(error) if !error.is_not_found() => return Err(error),
            _ => break,
        }
    }
    Ok(())
}

/// None if there is nothing left to change.
fn patch_for(latest: &Entry, old: &Value, new: &Value) -> Option<Value> {
    let object = latest.object();
    let (mut old, mut new) = (old.clone(), new.clone());
    if let Some(current) = object.conditions() {
        let [before, after] = [&old, &new].map(|status| decode::<Conditions>(&status[CONDITIONS]).unwrap_or_default());
        old[CONDITIONS] = encode(current);
        new[CONDITIONS] = encode(&current.with_changes(&before, &after));
    }
    let meta = object.meta();
    let status = merge_patch(&old, &new)?;
    Some(json!({"metadata": {"uid": meta.uid, "resourceVersion": meta.resource_version}, "status": status}))
}
