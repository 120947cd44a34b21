//! From a source of credentials to the URL, token and trust behind it.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::api::{Key, Kind, RegionSpec};
use crate::facts::CredentialSource;
use crate::proxmox::{Access, TlsDefaults};
use crate::sources::Kube;

/// Why a source leads to no Proxmox. The text is fit for a condition, and does not say where a region's Secret is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoAccess {
    /// There are no credentials, or none that could work.
    #[error("{0}")]
    Missing(Arc<str>),
    /// They could not be read just now.
    #[error("{0}")]
    Unknown(Arc<str>),
}

/// What the process's environment says, and how it bears on Secrets.
pub struct Keyring {
    process: Result<Access, NoAccess>,
    for_secrets: TlsDefaults,
    guard: bool,
}

impl Keyring {
    /// With `guard`, it chooses as CAPMOX does: its own credentials first, and TLS unverified by default.
    pub fn from_environment(guard: bool) -> Self {
        Self::new(&|name| std::env::var(name).ok(), guard)
    }

    fn new(variable: &dyn Fn(&str) -> Option<String>, guard: bool) -> Self {
        let key = |name: &str| variable(&format!("PROXMOX_{}", name.to_uppercase()));
        let process = Access::from_keys(&key, &TlsDefaults { insecure: guard }).map_err(|why| {
            let unset = ["url", "token", "secret"].iter().all(|name| key(name).is_none_or(|value| value.is_empty()));
            NoAccess::Missing(if unset {
                "no Secret or region is named, and PROXMOX_URL, PROXMOX_TOKEN and PROXMOX_SECRET are not set".into()
            } else {
                format!("the set of PROXMOX_* variables {why}").into()
            })
        });
        let for_secrets = TlsDefaults::from_variable(key("insecure").filter(|_| !guard).as_deref(), guard);
        Self { process, for_secrets, guard }
    }

    pub fn process(&self) -> Result<Access, NoAccess> {
        self.process.clone()
    }

    pub async fn secret(&self, kube: &Kube, key: &Key) -> Result<Access, NoAccess> {
        match &self.process {
            Ok(own) if self.guard => Ok(own.clone()),
            _ => self.read(kube, key, &format!("the {}", CredentialSource::Secret(key.clone()))).await,
        }
    }

    pub async fn region(&self, kube: &Kube, name: &str, region: &RegionSpec) -> Result<Access, NoAccess> {
        let source = CredentialSource::Region(name.into());
        let access = self.read(kube, &region.credentials_ref.key(""), &format!("the Secret of {source}")).await?;
        access.with_endpoints(&region.endpoints).map_err(|why| NoAccess::Missing(format!("{source} {why}").into()))
    }

    async fn read(&self, kube: &Kube, key: &Key, subject: &str) -> Result<Access, NoAccess> {
        let missing = |why: &str| NoAccess::Missing(format!("{subject} {why}").into());
        let secret = kube.get(Kind::Secret, key).await.map_err(|error| {
            tracing::debug!(secret = %key, %error, "cannot read a Secret");
            let why = match error {
                crate::sources::KubeError::Refused { code, .. } => format!("the API server answered {code}"),
                _ => "the API server did not answer".into(),
            };
            NoAccess::Unknown(format!("{subject} could not be read: {why}").into())
        })?;
        let secret = secret.ok_or_else(|| missing("does not exist"))?;
        let value = |name: &str| {
            let bytes = BASE64_STANDARD.decode(secret["data"][name].as_str()?).ok()?;
            Some(String::from_utf8_lossy(&bytes).into_owned())
        };
        Access::from_keys(&value, &self.for_secrets).map_err(|why| missing(&why))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keyring(insecure: Option<&str>, guard: bool) -> Keyring {
        let variable = |name: &str| match name {
            "PROXMOX_URL" => Some("https://pve.example:8006".into()),
            "PROXMOX_TOKEN" | "PROXMOX_SECRET" => Some("capi@pve!t".into()),
            "PROXMOX_INSECURE" => insecure.map(Into::into),
            _ => None,
        };
        Keyring::new(&variable, guard)
    }

    #[test]
    fn tls_is_verified_by_default_except_beside_capmox() {
        let verifies = |insecure, guard| {
            let keyring = keyring(insecure, guard);
            [keyring.process().unwrap().verifies_tls(), !keyring.for_secrets.insecure]
        };
        assert_eq!(verifies(None, false), [true, true]);
        assert_eq!(verifies(Some("true"), false), [false, false]);
        assert_eq!(verifies(None, true), [false, false]);
        assert_eq!(verifies(Some("false"), true), [true, false]);
    }
}
