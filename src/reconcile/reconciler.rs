//! What the reconciler of one kind has to do.

use futures::future::BoxFuture;

use super::Next;
use crate::api::{AnyObject, Key, Kind};
use crate::facts::Store;
use crate::sources::Trigger;

pub trait Reconciler: Send + Sync {
    fn kind(&self) -> Kind;

    /// The objects to look at again after this trigger. An object that changed itself is woken in any case.
    fn woken_by(&self, trigger: &Trigger, store: &Store) -> Vec<Key>;

    /// One pass. There is never more than one at a time for a key. `object` is none if it is gone, or not for this
    /// process to reconcile. An error is logged and retried with backoff.
    fn reconcile<'a>(&'a self, key: &'a Key, object: Option<AnyObject>) -> BoxFuture<'a, anyhow::Result<Next>>;
}
