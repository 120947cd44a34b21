//! `--live`: the facts of the current cluster and its Proxmox, each read once. Nothing is written.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use futures::{StreamExt, future, stream};
use serde_json::Value;

use super::{Known, Manifests};
use crate::api::{Key, Kind, ProxmoxRegion};
use crate::facts::{Coverage, CredentialSource, Credentials, Entry, InventoryState, Store};
use crate::proxmox::{Access, Client, TlsDefaults, survey};
use crate::rules::Mode;
use crate::sources::proxmox::{Keyring, NoAccess};
use crate::sources::{Kube, KubeError, SharedStore, topologies};

/// Secrets or Proxmox clusters being read at one time.
const AT_ONCE: usize = 8;
/// An answer can raise a further question, as credentials do about their inventory; the rules go no deeper than this.
const ROUNDS: usize = 3;

pub struct Live {
    kube: Kube,
    keyring: Keyring,
    /// By [`Access::digest`], since many Secrets may hold the same credentials.
    inventories: HashMap<[u8; 32], InventoryState>,
}

impl Live {
    pub fn new(client: kube::Client, mode: Mode) -> Self {
        let kube = Kube::new(client, SharedStore::new(Store::default()));
        Self { kube, keyring: Keyring::from_environment(mode == Mode::Guard), inventories: HashMap::new() }
    }

    pub fn namespace(&self) -> &str {
        self.kube.client.default_namespace()
    }

    /// Gives the manifests those of the cluster's CRDs that they need, and that can be read.
    pub async fn add_crds(&self, manifests: &mut Manifests<'_>) -> Result<(), KubeError> {
        super::foreign::fetch_crds(&self.kube, &mut manifests.foreign).await
    }

    /// Lays the manifests over the cluster's objects. Gives the kinds that the user may not list in full, whose other
    /// objects stay unknown.
    pub async fn apply(&self, manifests: &Manifests<'_>, known: &mut Known) -> Result<Vec<Kind>> {
        let namespaces = manifests.index.keys().map(|(_, key)| key.namespace.as_str());
        let namespaces: BTreeSet<_> = namespaces.filter(|namespace| !namespace.is_empty()).collect();
        self.fill(known, &namespaces).await.map_err(|error| anyhow!("--live {error:#}"))?;
        let is_hidden = |kind: &Kind| known.store.coverage(*kind) == Coverage::Partial && !kind.is_optional();
        let hidden = listed_kinds().filter(is_hidden).collect();
        known.lay_over(manifests);
        let mut stored = known.missing_templates();
        stored.retain(|it| !manifests.index.contains_key(&(it.kind, it.key.clone())));
        for (template, object) in topologies::fetch(&self.kube, stored).await {
            known.store.topologies.put_template(template, object);
        }
        known.expand_topologies(manifests);
        Ok(hidden)
    }

    /// Does the work, reads the credentials and inventories that it asked for in vain, and does it again.
    pub async fn settle<T>(&mut self, manifests: &Manifests<'_>, known: &mut Known, work: impl Fn(&Known) -> T) -> T {
        let mut result = work(known);
        let mut asked = BTreeMap::new();
        for _ in 0..ROUNDS {
            let mut wanted = known.wanted.take();
            wanted.retain(|source, wants_inventory| {
                asked.get(source).is_none_or(|had_inventory: &bool| *wants_inventory && !had_inventory)
            });
            if wanted.is_empty() {
                break;
            }
            asked.extend(wanted.clone());
            self.fetch(wanted, manifests, known).await;
            result = work(known);
        }
        result
    }

    /// Reads the cluster's objects. Gives the kinds that the user may list neither in full nor in these namespaces.
    pub async fn fill(&self, known: &mut Known, namespaces: &BTreeSet<&str>) -> Result<Vec<Kind>> {
        let lists = future::join_all(listed_kinds().map(|kind| self.list(kind, namespaces))).await;
        let mut forbidden = Vec::new();
        for (kind, list) in listed_kinds().zip(lists) {
            let (coverage, objects) = list.with_context(|| format!("cannot list {}", kind.plural()))?;
            known.store.set_coverage(kind, coverage);
            forbidden.extend(objects.is_none().then_some(kind));
            for object in objects.into_iter().flatten() {
                match Entry::read_stored(kind, object) {
                    Ok(entry) => known.store.put(entry),
                    Err(unreadable) => known.store.put_unreadable(*unreadable),
                };
            }
        }
        Ok(forbidden)
    }

    /// All objects of a kind; for a user who may not list those, whatever they may list in these namespaces. None if
    /// every list is refused.
    async fn list(&self, kind: Kind, namespaces: &BTreeSet<&str>) -> Result<(Coverage, Option<Vec<Value>>), KubeError> {
        const UNLIMITED: usize = 0;
        match self.kube.list(kind, "", "", UNLIMITED).await {
            Ok(objects) => return Ok((Coverage::Complete, Some(objects))),
            Err(KubeError::NotInstalled(_)) => return Ok((Coverage::NotInstalled, Some(Vec::new()))),
            Err(KubeError::Refused { code: 403, .. }) => {}
            Err(_) if kind.is_optional() => return Ok((Coverage::Partial, Some(Vec::new()))),
            Err(error) => return Err(error),
        }
        let mut objects: Option<Vec<Value>> = None;
        for namespace in namespaces.iter().filter(|_| kind.namespaced()) {
            match self.kube.list(kind, namespace, "", UNLIMITED).await {
                Err(KubeError::Refused { code: 400 | 403, .. }) => {}
                listed => objects.get_or_insert_default().extend(listed?),
            }
        }
        Ok((Coverage::Partial, objects))
    }

    /// Reads each source's credentials, and its inventory where that is wanted too.
    async fn fetch(&mut self, wanted: BTreeMap<CredentialSource, bool>, manifests: &Manifests<'_>, known: &mut Known) {
        let accesses = stream::iter(wanted.keys()).map(|source| self.access(source, manifests, known));
        let accesses: Vec<_> = accesses.buffered(AT_ONCE).collect().await;

        let to_dial = wanted
            .values()
            .zip(&accesses)
            .filter_map(|(wants_inventory, access)| access.as_ref().ok().filter(|_| *wants_inventory));
        let mut unseen: HashMap<_, _> = to_dial.map(|access| (access.digest(), access.clone())).collect();
        unseen.retain(|digest, _| !self.inventories.contains_key(digest));
        let inventories = stream::iter(unseen).map(async |(digest, access)| (digest, read_inventory(access).await));
        self.inventories.extend(inventories.buffer_unordered(AT_ONCE).collect::<Vec<_>>().await);

        for (source, access) in wanted.into_keys().zip(accesses) {
            let learnt = match access {
                Ok(access) => {
                    let inventory_state =
                        self.inventories.get(&access.digest()).cloned().unwrap_or(InventoryState::Unknown);
                    (Credentials::Found { url: access.url().clone() }, inventory_state)
                }
                Err(NoAccess::Missing(why)) => (Credentials::Missing(why), InventoryState::Unknown),
                // `Unknown` gives no finding, which would look like a successful check.
                Err(NoAccess::Unknown(why)) => (Credentials::Unknown, InventoryState::Unreachable(why)),
            };
            known.fetched.insert(source, learnt);
        }
    }

    /// The `endpoints` of a region in the files are left out: a file must not be able to send a stored token to a URL of
    /// its own.
    async fn access(
        &self,
        source: &CredentialSource,
        manifests: &Manifests<'_>,
        known: &Known,
    ) -> Result<Access, NoAccess> {
        let Some(key) = known.secret_of(source) else {
            return match source {
                // The provider's environment is not ours to see, so ours lacking the variables proves nothing.
                CredentialSource::Process => {
                    self.keyring.process().map_err(|why| NoAccess::Unknown(why.to_string().into()))
                }
                _ if known.store.covers(Kind::ProxmoxRegion, "") => {
                    Err(NoAccess::Unknown(format!("{source} was not found").into()))
                }
                _ => Err(NoAccess::Unknown(format!("you may not read {source}").into())),
            };
        };
        if let Some(name) = source.region().map(Key::global)
            && let Some(region) = known.store.get::<ProxmoxRegion>(&name).filter(|it| !it.spec.endpoints.is_empty())
            && !manifests.index.contains_key(&(Kind::ProxmoxRegion, name.clone()))
            && !manifests.secrets.contains_key(&key)
        {
            return self.keyring.region(&self.kube, &name.name, &region.spec).await;
        }
        let in_files = manifests.secrets.get(&key).map(|secret| {
            let variable = std::env::var("PROXMOX_INSECURE").ok();
            let defaults = TlsDefaults::from_variable(variable.as_deref(), manifests.policy.mode == Mode::Guard);
            Access::from_keys(&|name| secret.get(name), &defaults)
        });
        match in_files {
            Some(Ok(access)) => Ok(access),
            None => self.keyring.secret(&self.kube, &key).await,
            // Encrypted, perhaps, and then the cluster has it in the clear.
            Some(Err(why)) => self.keyring.secret(&self.kube, &key).await.map_err(|_| {
                NoAccess::Unknown(format!("the {} in the files {why}", CredentialSource::Secret(key.clone())).into())
            }),
        }
    }
}

fn listed_kinds() -> impl Iterator<Item = Kind> {
    Kind::ALL.iter().copied().filter(|kind| *kind != Kind::Secret)
}

async fn read_inventory(access: Access) -> InventoryState {
    let inventory = async { survey::read_once(&Client::new(access, Arc::default())?).await };
    match inventory.await {
        Ok(inventory) => InventoryState::Seen(Arc::new(inventory)),
        Err(error) => InventoryState::Unreachable(error.to_string().into()),
    }
}
