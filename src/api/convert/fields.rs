//! A field's path as someone who wrote v1alpha1 knows it.

use std::collections::HashSet;

use serde_json::Value;

use crate::api::{FieldPath, Kind, Segment, field};

/// Respells `field`, a path in the v1alpha2 form of `written`, as a path in `written` itself.
pub fn v1alpha1_field(kind: Kind, written: &Value, field: &FieldPath) -> FieldPath {
    let prefix = FieldPath::from(kind.spec_path());
    match field.strip_prefix(&prefix).zip(written.pointer(kind.spec_pointer())) {
        Some((below_spec, spec)) => prefix.join(respell(spec, below_spec)),
        None => field.clone(),
    }
}

fn respell(spec: &Value, field: FieldPath) -> FieldPath {
    if field.starts_with(&field!(allowedNodes)) && spec.get("target").is_some_and(|target| target != "") {
        return field!(target);
    }
    let Some(rest) = field.strip_prefix(&field!(network.networkDevices)) else { return past_duplicates(spec, field) };
    let Some((index, rest)) = split_index(rest) else { return field!(network) };
    let network = &spec["network"];
    let (path, nic, rest) = match index.checked_sub(usize::from(network.get("default").is_some())) {
        Some(index) => (field!(network.additionalDevices[index]), &network["additionalDevices"][index], rest),
        None => (field!(network.default), &network["default"], on_default_nic(rest)),
    };
    if let Some((pool, rest)) = rest.strip_prefix(&field!(ipPoolRef)).and_then(split_index) {
        let key = if pool == 0 && nic.get("ipv4PoolRef").is_some() { "ipv4PoolRef" } else { "ipv6PoolRef" };
        return path.child(key).join(rest);
    }
    path.join(past_duplicates(nic, rest))
}

/// Conversion derives these fields of `net0` from others.
fn on_default_nic(field: FieldPath) -> FieldPath {
    let origins = [
        (field!(linkMtu), field!(mtu)),
        (field!(defaultIPv4), field!(ipv4PoolRef)),
        (field!(defaultIPv6), field!(ipv6PoolRef)),
    ];
    origins.into_iter().find(|(derived, _)| *derived == field).map_or(field, |(_, origin)| origin)
}

/// `[3].rest` as 3 and `rest`.
fn split_index(path: FieldPath) -> Option<(usize, FieldPath)> {
    let [Segment::Index(index), rest @ ..] = path.segments() else { return None };
    Some((*index, rest.into()))
}

/// Conversion drops repeated entries from lists of text, which moves the later ones up.
fn past_duplicates(holder: &Value, field: FieldPath) -> FieldPath {
    let shifted = || {
        let [list @ .., Segment::Index(index)] = field.segments() else { return None };
        let items = list.iter().try_fold(holder, |value, segment| value.get(segment.name()?))?.as_array()?;
        let mut seen = HashSet::new();
        let (index, _) = items.iter().enumerate().filter(|(_, item)| seen.insert(*item)).nth(*index)?;
        Some(FieldPath::from(list).index(index))
    };
    shifted().unwrap_or(field)
}
