//! Conversion between v1alpha1 and v1alpha2, on JSON.
//!
//! `up` and `down` translate an object's meaning into the other version's fields, so that whatever Cluster API clones from
//! `spec.template` alone behaves the same. What the other version cannot say goes into an annotation, as a `remainder`,
//! and comes back on the return trip.
//!
//! Anybody who may write the object may write the annotations. And every write in v1alpha1, even of a label or of the
//! status, converts the stored spec down and up again with no review. So whatever the annotations hold:
//!
//! - they restore nothing that changes what `both_say`;
//! - the v1alpha1 form has nothing that the API server would prune, so that the stored spec comes back exactly;
//! - the spec is restored without a look at the status.

mod down;
mod edit;
mod fields;
mod remainder;
mod shape;
#[cfg(test)]
mod tests;
mod up;

use serde_json::Value;

use self::edit::{drop_all, fields_at, items};
pub use self::fields::v1alpha1_field;
use self::remainder::Remainder;
use self::shape::Shape;
use super::Kind;
pub use super::names::{V1ALPHA1, V1ALPHA2};

/// On an object of one version: what its form in the other version had besides.
const KEPT_FOR_V1ALPHA1: &str = "proxgate.cluster.x-k8s.io/v1alpha1";
pub const KEPT_FOR_V1ALPHA2: &str = "proxgate.cluster.x-k8s.io/v1alpha2";

#[derive(Debug, thiserror::Error)]
#[error("cannot convert {kind} from {from} to {to}")]
pub struct Unconvertible {
    kind: String,
    from: String,
    to: String,
}

/// Converts an object of a kind that has both versions to `api_version`.
pub fn to_version(object: Value, api_version: &str) -> Result<Value, Unconvertible> {
    let text = |key: &str| object.get(key).and_then(Value::as_str).unwrap_or_default();
    let (from, name) = (text("apiVersion"), text("kind"));
    let shared = |api_version| Kind::of(api_version, name).filter(|(kind, _)| Kind::SHARED.contains(kind));
    match (shared(from), shared(api_version)) {
        (Some((kind, V1ALPHA1)), Some((_, V1ALPHA2))) => Ok(to_v1alpha2(kind, object)),
        (Some((kind, V1ALPHA2)), Some((_, V1ALPHA1))) => Ok(to_v1alpha1(kind, object)),
        (Some(_), Some(_)) if from == api_version => Ok(object),
        _ => Err(Unconvertible { kind: name.to_owned(), from: from.to_owned(), to: api_version.to_owned() }),
    }
}

/// Converts an object if it is in our v1alpha1, and passes any other on. The result is for reading, not for storing.
pub fn to_current(kind: Kind, object: Value) -> Value {
    let is_old = Kind::SHARED.contains(&kind) && object["apiVersion"].as_str().is_some_and(|it| it.ends_with(V1ALPHA1));
    if !is_old {
        return object;
    }
    let mut converted = to_v1alpha2(kind, object);
    if let Some(metadata) = fields_at(&mut converted, "/metadata") {
        metadata.insert("inV1alpha1".into(), true.into());
    }
    converted
}

/// Converts a v1alpha1 object. It need not be valid: what is not understood is passed on.
pub fn to_v1alpha2(kind: Kind, mut object: Value) -> Value {
    let kept = Remainder::take(&mut object, KEPT_FOR_V1ALPHA2);
    // A stray one would take the place of the one that is written below.
    Remainder::take(&mut object, KEPT_FOR_V1ALPHA1);
    let mut converted = up::object(kind, object.clone());
    if let Some(kept) = kept {
        // No check of the shape here: whatever is stored must come back. The review refuses a new `misfit`.
        kept.restore(&mut converted, |part| Some(both_say(kind, part.clone())));
    }
    Remainder::between(&down::object(kind, converted.clone()), &object).put(&mut converted, KEPT_FOR_V1ALPHA1);
    converted
}

/// Converts a v1alpha2 object.
pub fn to_v1alpha1(kind: Kind, mut object: Value) -> Value {
    let kept = Remainder::take(&mut object, KEPT_FOR_V1ALPHA1);
    Remainder::take(&mut object, KEPT_FOR_V1ALPHA2);
    let mut converted = down::object(kind, object.clone());
    if let Some(kept) = kept {
        let shape = Shape::of(kind, V1ALPHA1);
        kept.restore(&mut converted, |part| {
            shape.misfit(part).is_none().then(|| both_say(kind, up::object(kind, part.clone())))
        });
    }
    Remainder::between(&up::object(kind, converted.clone()), &object).put(&mut converted, KEPT_FOR_V1ALPHA2);
    converted
}

/// A v1alpha2 object, less all that v1alpha1 cannot say of it, and in one spelling.
fn both_say(kind: Kind, object: Value) -> Value {
    let mut object = up::object(kind, down::object(kind, object));
    if let Some(network) = fields_at(&mut object, &format!("{}/network", kind.spec_pointer())) {
        // These follow from the families of a NIC's pools, which `down` can only guess.
        items(network, "networkDevices").for_each(|nic| drop_all(nic, &["defaultIPv4", "defaultIPv6"]));
    }
    if let Some(locations) = fields_at(&mut object, "/status/nodeLocations") {
        // The first release kept these in the annotation.
        for role in ["controlPlane", "workers"] {
            items(locations, role).for_each(|location| drop_all(location, &["zone"]));
        }
    }
    object
}

/// The field that a v1alpha1 object's annotation would store, though v1alpha2 lacks it or gives it another type.
pub fn misfit(kind: Kind, written: Value) -> Option<String> {
    written["metadata"]["annotations"].get(KEPT_FOR_V1ALPHA2)?;
    let mut converted = to_v1alpha2(kind, written);
    converted.as_object_mut()?.remove("metadata");
    Some(Shape::of(kind, V1ALPHA2).misfit(&converted)?.trim_start_matches('.').to_owned())
}
