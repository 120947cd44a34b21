//! Which credentials the objects of a namespace may use.

use super::policy::{CredentialKind, Policy};
use crate::api::foreign::Namespace;
use crate::api::{Key, ProxmoxRegion};
use crate::facts::{CredentialSource, Store};

/// Why a namespace may not use a source of credentials.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum AccessDenied {
    #[error("the provider's configuration does not allow {0}")]
    NotConfigured(&'static str),
    #[error("the region's allowedNamespaces does not select this namespace")]
    NotSelected,
    #[error("this namespace's labels are not known, so the region's allowedNamespaces cannot be checked")]
    NamespaceUnknown,
}

/// Whether objects of `namespace` may use a source. The reconcilers ask this too, whatever level the rules are given:
/// under a ClusterClass the requester is Cluster API, so admission alone cannot tell. Cluster-scoped objects, whose
/// namespace is empty, belong to the operator. An unknown region passes, as it leads to no credentials.
pub fn permit(source: &CredentialSource, namespace: &str, store: &Store, policy: &Policy) -> Result<(), AccessDenied> {
    if namespace.is_empty() {
        return Ok(());
    }
    let (kind, description) = match source {
        CredentialSource::Region(_) => (CredentialKind::Region, "regions"),
        CredentialSource::Secret(key) if key.namespace == namespace => {
            (CredentialKind::Secret, "a cluster's own Secret")
        }
        CredentialSource::Secret(_) => (CredentialKind::ForeignSecret, "a Secret of another namespace"),
        CredentialSource::Process => (CredentialKind::Process, "use of its own credentials"),
    };
    if !policy.allows(kind) {
        return Err(AccessDenied::NotConfigured(description));
    }
    let Some(region) = source.region().and_then(|name| store.get::<ProxmoxRegion>(&Key::global(name))) else {
        return Ok(());
    };
    let selector = region.spec.allowed_namespaces.as_ref().ok_or(AccessDenied::NotSelected)?;
    let namespace = store.get::<Namespace>(&Key::global(namespace)).map(|it| &it.metadata);
    let is_selected = selector.selects_namespace(namespace).ok_or(AccessDenied::NamespaceUnknown)?;
    if is_selected { Ok(()) } else { Err(AccessDenied::NotSelected) }
}
