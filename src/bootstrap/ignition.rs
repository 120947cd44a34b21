//! Adds the guest's name, identity and network to an Ignition config, since Ignition reads `user-data` alone.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::network::Network;
use super::{Error, InstanceData, networkd};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Version {
    /// 2.0 spells one key differently from its successors.
    TwoZero,
    Two,
    Three,
}

pub(super) fn parse(value: &[u8]) -> Result<(Value, Version), Error> {
    let config: Value = serde_json::from_slice(value)
        .map_err(|error| Error::IgnitionSyntax { line: error.line(), column: error.column() })?;
    let version = match config["ignition"]["version"].as_str() {
        Some("2.0.0") => Version::TwoZero,
        Some(version) if version.starts_with("2.") => Version::Two,
        Some(version) if version.starts_with("3.") => Version::Three,
        _ => return Err(Error::IgnitionVersion),
    };
    Ok((config, version))
}

pub(super) fn extend(value: &[u8], guest: &InstanceData, network: &Network) -> Result<Vec<u8>, Error> {
    let (mut config, version) = parse(value)?;
    let mut files = vec![
        ("/etc/proxmox-env".to_owned(), environment(guest)?),
        ("/etc/hostname".to_owned(), format!("{}\n", guest.hostname)),
    ];
    for (name, contents) in networkd::units(network) {
        if version == Version::Three {
            files.push((format!("/etc/systemd/network/{name}"), contents));
        } else {
            add(&mut config, ("networkd", "units"), "name", json!({"name": name, "contents": contents}))?;
        }
    }
    for (path, contents) in files {
        let source = format!("data:;base64,{}", BASE64_STANDARD.encode(contents));
        let mut file = json!({"path": path, "mode": 0o644, "contents": {"source": source}});
        if version == Version::Three {
            file["overwrite"] = true.into();
        } else {
            file["filesystem"] = "root".into();
        }
        add(&mut config, ("storage", "files"), "path", file)?;
    }
    let enabled = if version == Version::TwoZero { "enable" } else { "enabled" };
    add(&mut config, ("systemd", "units"), "name", json!({"name": "systemd-resolved.service", enabled: true}))?;
    Ok(config.to_string().into_bytes())
}

/// Appends to a list, unless the user has an entry with the same `key`: Ignition 3 refuses a config with both.
fn add(
    config: &mut Value,
    (section, list): (&'static str, &'static str),
    key: &str,
    entry: Value,
) -> Result<(), Error> {
    let parent = &mut config[section];
    if !parent.is_null() && !parent.is_object() {
        return Err(Error::IgnitionShape(section, list));
    }
    if parent[list].is_null() {
        parent[list] = json!([]);
    }
    let entries = parent[list].as_array_mut().ok_or(Error::IgnitionShape(section, list))?;
    if !entries.iter().any(|other| other[key] == entry[key]) {
        entries.push(entry);
    }
    Ok(())
}

/// The variables that Flatcar templates written for CAPMOX read, and more for where the guest and its API server run.
fn environment(guest: &InstanceData) -> Result<String, Error> {
    let private = |is_ipv4| {
        let own = guest.node_addresses().find(|own| own.address.is_ipv4() == is_ipv4)?;
        Some(format!("{}/{}", own.address, own.prefix))
    };
    let (ipv4, ipv6) = (private(true), private(false));
    let port = guest.control_plane.map(|it| it.port.to_string());
    let variables = [
        ("HOSTNAME", Some(guest.hostname)),
        ("INSTANCE_ID", Some(guest.uuid)),
        ("PROVIDER_ID", Some(guest.provider_id)),
        ("PRIVATE_IPV4", ipv4.as_deref()),
        ("PRIVATE_IPV6", ipv6.as_deref()),
        ("REGION", guest.region),
        ("ZONE", guest.zone),
        ("PROXMOX_NODE", Some(guest.proxmox_node)),
        ("CONTROL_PLANE_HOST", guest.control_plane.map(|it| it.host.as_str())),
        ("CONTROL_PLANE_PORT", port.as_deref()),
    ];
    let line = |name: &str, value: &str| {
        // Both systemd and shells read this file, and they agree only on words that need no quoting.
        if value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:/".contains(&byte)) {
            return Ok(format!("COREOS_CUSTOM_{name}={value}\n"));
        }
        let what = format!("the value {value:?} for COREOS_CUSTOM_{name}");
        Err(Error::Invalid { what, problem: "may hold only letters, digits and any of -_.:/" })
    };
    variables.into_iter().filter_map(|(name, value)| Some(line(name, value?))).collect()
}
