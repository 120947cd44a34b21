//! Facts that take a request to learn. Whoever runs the rules supplies what it has, and may note what was asked for.

use std::fmt;
use std::sync::Arc;

use super::Store;
use super::inventory::{Inventory, VmDetails};
use crate::api::{ClusterSpec, FieldPath, Key, Kind, Zone, field, given};

/// Where the URL and token of a Proxmox come from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CredentialSource {
    Region(String),
    Secret(Key),
    /// The environment of this process.
    Process,
}

impl CredentialSource {
    /// What a cluster in `namespace` uses in a zone, or outside all zones.
    pub fn of_cluster(namespace: &str, cluster: &ClusterSpec, zone: Option<&Zone>) -> CredentialSource {
        match zone.and_then(|zone| given(&zone.region)).or(given(&cluster.region)) {
            Some(region) => CredentialSource::Region(region.to_owned()),
            None => cluster.named_secret(namespace).map_or(CredentialSource::Process, CredentialSource::Secret),
        }
    }

    /// Each source that a cluster declares, with the field that does. A cluster whose zones name regions need have
    /// none of its own, so the process's credentials count only where nothing else does.
    pub fn all_of_cluster(namespace: &str, cluster: &ClusterSpec) -> Vec<(CredentialSource, FieldPath)> {
        let zones = cluster.zone_config.iter().enumerate();
        let regional = zones.filter_map(|(index, zone)| {
            Some((CredentialSource::Region(given(&zone.region)?.to_owned()), field!(zoneConfig[index].region)))
        });
        let mut sources: Vec<_> = regional.collect();
        match CredentialSource::of_cluster(namespace, cluster, None) {
            _ if !CredentialSource::has_own(cluster) => {}
            own @ CredentialSource::Region(_) => sources.insert(0, (own, field!(region))),
            own => sources.insert(0, (own, field!(credentialsRef))),
        }
        sources
    }

    /// Whether a cluster has a Proxmox outside its zones.
    pub fn has_own(cluster: &ClusterSpec) -> bool {
        let mut domains = cluster.failure_domains().peekable();
        let all_regional = domains.peek().is_some() && domains.all(|zone| given(&zone.region).is_some());
        !all_regional || CredentialSource::of_cluster("", cluster, None) != CredentialSource::Process
    }

    pub fn region(&self) -> Option<&str> {
        if let CredentialSource::Region(name) = self { Some(name) } else { None }
    }
}

impl fmt::Display for CredentialSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            CredentialSource::Region(name) => write!(f, "region {}", name.escape_debug()),
            CredentialSource::Secret(key) => write!(f, "Secret {}", key.to_string().escape_debug()),
            CredentialSource::Process => f.write_str("the provider's own credentials"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Credentials {
    Unknown,
    /// Why there are none, as a sentence for the user.
    Missing(Arc<str>),
    /// The API URL in its normal form: equal text is the same Proxmox.
    Found {
        url: Arc<str>,
    },
}

#[derive(Clone, Debug)]
pub enum InventoryState {
    /// Nobody has looked, or there are no credentials to look with.
    Unknown,
    /// Why Proxmox could not be read, as a sentence for the user.
    Unreachable(Arc<str>),
    Seen(Arc<Inventory>),
}

pub trait Remote {
    /// Whether whoever will read the findings may read this object. False when not known.
    fn may_read(&self, kind: Kind, key: &Key) -> bool;

    fn credentials(&self, source: &CredentialSource) -> Credentials;

    fn inventory_state(&self, source: &CredentialSource) -> InventoryState;

    /// A VM that the source's inventory lists.
    fn vm(&self, _source: &CredentialSource, _vmid: u32) -> Option<Arc<VmDetails>> {
        None
    }

    /// The store lacks an object that may have been created a moment ago. An empty name stands for any in the namespace.
    fn missed(&self, _kind: Kind, _key: &Key) {}

    /// A denial rests on the store's copy of this object, or on there being none.
    fn relies_on(&self, _kind: Kind, _key: &Key) {}
}

#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub store: &'a Store,
    pub remote: &'a dyn Remote,
}
