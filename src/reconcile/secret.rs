//! Holds the Secret that an object uses, so that it moves along with `clusterctl move` and cannot be pruned first.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::json;

use super::Context;
use crate::api::{Key, Kind, Meta, json, names};

/// Secrets are not watched, so a hold is looked at again after this long.
const RECHECK: Duration = Duration::from_secs(300);

/// The holds of the objects of one kind.
pub struct SecretHolds {
    kind: Kind,
    confirmed: Mutex<HashMap<Key, Confirmed>>,
}

struct Confirmed {
    owner_uid: String,
    secret: Key,
    at: Instant,
}

impl SecretHolds {
    pub fn new(kind: Kind) -> SecretHolds {
        SecretHolds { kind, confirmed: Mutex::default() }
    }

    /// Makes `owner` hold this Secret and no other, if it exists. The owner must have a finalizer, and the Secret must
    /// be of its namespace: Kubernetes deletes an object whose owner is in another.
    pub async fn hold(&self, context: &Context, owner: &Meta, secret: Option<&Key>) -> anyhow::Result<()> {
        let held = held_by(owner);
        if held.as_ref() != secret {
            if let Some(held) = &held {
                self.set(context, owner, held, false).await?;
            }
            // Noted before it is taken, so that no hold is ever forgotten.
            let note =
                json!({"metadata": {"annotations": {names::HELD_SECRET: secret.map(|key| note_of(owner, key))}}});
            context.kube.patch(self.kind, &owner.key(), &note).await?;
        }
        let Some(secret) = secret else { return Ok(()) };
        let is_current =
            |it: &Confirmed| it.owner_uid == owner.uid && it.secret == *secret && it.at.elapsed() < RECHECK;
        if !self.confirmed.lock().get(&owner.key()).is_some_and(is_current)
            && self.set(context, owner, secret, true).await?
        {
            let confirmed = Confirmed { owner_uid: owner.uid.clone(), secret: secret.clone(), at: Instant::now() };
            self.confirmed.lock().insert(owner.key(), confirmed);
        }
        Ok(())
    }

    /// Lets go without deleting. `named` is the Secret in the spec, which CAPMOX may have taken in the owner's name.
    pub async fn release(&self, context: &Context, owner: &Meta, named: Option<Key>) -> anyhow::Result<()> {
        let held = held_by(owner);
        for secret in held.iter().chain(named.iter().filter(|named| Some(*named) != held.as_ref())) {
            self.set(context, owner, secret, false).await?;
        }
        Ok(())
    }

    pub fn forget(&self, owner: &Key) {
        self.confirmed.lock().remove(owner);
    }

    /// Tells whether the Secret exists.
    async fn set(&self, context: &Context, owner: &Meta, secret: &Key, held: bool) -> anyhow::Result<bool> {
        self.forget(&owner.key());
        let Some(object) = context.kube.get(Kind::Secret, secret).await? else { return Ok(false) };
        let meta: Meta = json::decode(&object["metadata"])?;
        let reference = owner.as_owner(self.kind);
        let owners = meta.owners_with(&reference, held);
        let is_settled = match (held, meta.is_owned_by(&owner.uid)) {
            // No finalizer can be added to an object that is being deleted.
            (true, owned) => meta.is_deleting() || (owned && meta.has_finalizer(names::SECRET_FINALIZER)),
            // A restore strips the owners and keeps the finalizer.
            (false, owned) => {
                !owned
                    && (secret.namespace != owner.namespace
                        || owners == meta.owner_references && has_holder(&owners)
                        || !meta.has_finalizer(names::SECRET_FINALIZER))
            }
        };
        if !is_settled {
            let finalizers = meta.finalizers_with(names::SECRET_FINALIZER, has_holder(&owners));
            let patch =
                json!({"resourceVersion": meta.resource_version, "ownerReferences": owners, "finalizers": finalizers});
            context.kube.patch(Kind::Secret, secret, &json!({"metadata": patch})).await?;
        }
        Ok(true)
    }
}

fn has_holder(owners: &[crate::api::OwnerReference]) -> bool {
    owners.iter().any(|owner| owner.is(Kind::ProxmoxCluster) || owner.is(Kind::ProxmoxRegion))
}

/// Only a cluster-scoped owner's note has a namespace, so a tenant's cannot point out of its own.
fn note_of(owner: &Meta, secret: &Key) -> String {
    if owner.namespace.is_empty() { secret.to_string() } else { secret.name.clone() }
}

fn held_by(owner: &Meta) -> Option<Key> {
    let note = owner.annotation(names::HELD_SECRET)?;
    if owner.namespace.is_empty() {
        note.split_once('/').map(|(namespace, name)| Key::new(namespace, name))
    } else {
        Some(owner.sibling(note))
    }
}
