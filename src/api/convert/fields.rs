//! A field's path as someone who wrote v1alpha1 knows it.

use serde_json::Value;

use crate::api::Kind;

/// Respells `field`, a path in the v1alpha2 form of `written`, as a path in `written` itself.
pub fn v1alpha1_field(kind: Kind, written: &Value, field: &str) -> String {
    let prefix = kind.spec_path();
    let below_spec = field.strip_prefix(prefix).and_then(|rest| rest.strip_prefix('.'));
    let respelt = below_spec.zip(written.pointer(kind.spec_pointer())).and_then(|(field, spec)| respell(spec, field));
    respelt.map_or_else(|| field.to_owned(), |field| format!("{prefix}.{field}"))
}

fn respell(spec: &Value, field: &str) -> Option<String> {
    if field.starts_with("allowedNodes") && spec.get("target").is_some_and(|target| target != "") {
        return Some("target".to_owned());
    }
    let Some(rest) = field.strip_prefix("network.networkDevices") else { return Some(past_duplicates(spec, field)) };
    let Some((index, rest)) = split_index(rest) else { return Some("network".to_owned()) };

    let network = &spec["network"];
    let (path, nic, rest) = match index.checked_sub(usize::from(network.get("default").is_some())) {
        Some(index) => (format!("network.additionalDevices[{index}]"), &network["additionalDevices"][index], rest),
        None => ("network.default".to_owned(), &network["default"], on_default_nic(rest)),
    };
    if let Some((pool, rest)) = rest.strip_prefix(".ipPoolRef").and_then(split_index) {
        let key = if pool == 0 && nic.get("ipv4PoolRef").is_some() { "ipv4PoolRef" } else { "ipv6PoolRef" };
        return Some(format!("{path}.{key}{rest}"));
    }
    Some(path + &past_duplicates(nic, rest))
}

/// Conversion derives these fields of `net0` from others.
fn on_default_nic(field: &str) -> &str {
    match field {
        ".linkMtu" => ".mtu",
        ".defaultIPv4" => ".ipv4PoolRef",
        ".defaultIPv6" => ".ipv6PoolRef",
        other => other,
    }
}

/// `[3].rest` as 3 and `.rest`.
fn split_index(path: &str) -> Option<(usize, &str)> {
    let (index, rest) = path.strip_prefix('[')?.split_once(']')?;
    Some((index.parse().ok()?, rest))
}

/// Conversion drops repeated entries from lists of text, which moves the later ones up.
fn past_duplicates(holder: &Value, field: &str) -> String {
    let shifted = || {
        let (list, index) = field.strip_suffix(']')?.split_once('[')?;
        let items =
            list.split('.').filter(|key| !key.is_empty()).try_fold(holder, |value, key| value.get(key))?.as_array()?;
        let mut seen = std::collections::HashSet::new();
        let (index, _) = items.iter().enumerate().filter(|(_, item)| seen.insert(*item)).nth(index.parse().ok()?)?;
        Some(format!("{list}[{index}]"))
    };
    shifted().unwrap_or_else(|| field.to_owned())
}
