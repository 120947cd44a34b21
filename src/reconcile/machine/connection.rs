//! Getting to the Proxmox that holds a machine's VM, with credentials that its namespace may use.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;

use super::outcome::NotReady;
use super::scope::MachineScope;
use crate::api::{ProxmoxMaintenance, Reason};
use crate::facts::inventory::Inventory;
use crate::facts::{CredentialSource, Credentials, Facts};
use crate::proxmox::{Client, Error};
use crate::reconcile::Context;
use crate::rules::{Policy, access};
use crate::scheduler::Cordon;
use crate::sources::Kube;
use crate::sources::proxmox::{InventoryCache, NoAccess, Proxmoxes};

#[derive(Clone, Copy)]
pub struct Connector<'a> {
    pub kube: &'a Kube,
    pub proxmoxes: &'a Proxmoxes,
    pub policy: &'a Policy,
}

#[derive(Clone)]
pub struct Connection {
    pub source: CredentialSource,
    pub cache: Arc<InventoryCache>,
}

impl Connection {
    pub fn url(&self) -> &Arc<str> {
        self.client().access().url()
    }

    pub fn client(&self) -> &Client {
        self.cache.client()
    }

    /// Fails while Proxmox does.
    pub fn inventory(&self) -> Result<Arc<Inventory>, Error> {
        Ok(self.cache.latest()?.inventory)
    }
}

impl Connector<'_> {
    pub(in crate::reconcile) fn of(context: &Context) -> Connector<'_> {
        Connector { kube: &context.kube, proxmoxes: &context.proxmoxes, policy: context.policy() }
    }

    fn permit(self, source: &CredentialSource, namespace: &str) -> Result<(), NotReady> {
        access::permit(source, namespace, &self.kube.store.read(), self.policy).map_err(|refusal| {
            NotReady::blocked(Reason::CredentialsForbidden, format!("This machine may not use {source}: {refusal}."))
        })
    }

    /// Every way to a Proxmox leads through here, so that none skips the access rules.
    pub async fn open(self, source: &CredentialSource, namespace: &str) -> Result<Connection, NotReady> {
        self.permit(source, namespace)?;
        let cache = self.proxmoxes.cache(source).await;
        // A region that did not exist a moment ago was permitted for that reason alone.
        self.permit(source, namespace)?;
        match cache {
            Ok(cache) => Ok(Connection { source: source.clone(), cache }),
            Err(NoAccess::Missing(why)) => Err(NotReady::blocked(Reason::CredentialsNotFound, &*why)),
            Err(NoAccess::Unknown(why)) => Err(NotReady::outage(&why)),
        }
    }

    /// The same, for a caller that has other places to go.
    pub async fn open_within(
        self,
        patience: Duration,
        source: &CredentialSource,
        namespace: &str,
    ) -> Result<Connection, NotReady> {
        tokio::time::timeout(patience, self.open(source, namespace)).await.unwrap_or_else(|_| {
            Err(NotReady::outage(
                &self.proxmoxes.last_failure(source).as_deref().unwrap_or("Proxmox has not answered yet"),
            ))
        })
    }

    pub async fn url_of(self, source: &CredentialSource) -> Option<Arc<str>> {
        self.proxmoxes.fetch_credentials(source).await;
        if let Some(Credentials::Found { url }) = self.proxmoxes.credentials(source) { Some(url) } else { None }
    }

    /// By the first of the machine's sources that leads to the URL in its placement, or else by the likeliest. That URL
    /// is only ever compared: anybody may have written it.
    pub async fn connect(self, scope: &MachineScope) -> Result<Connection, NotReady> {
        let (namespace, sources) = (&scope.machine.metadata.namespace, scope.sources());
        let Some(likeliest) = sources.first() else { return Err(MachineScope::no_cluster()) };
        for source in sources.iter().filter(|source| sources.len() > 1 && self.permit(source, namespace).is_ok()) {
            let is_right = match &scope.machine.spec.placement {
                Some(placement) => self.url_of(source).await.is_some_and(|url| *url == placement.proxmox),
                // CAPMOX knows no regions.
                None => source.region().is_none() && self.url_of(source).await.is_some(),
            };
            if is_right {
                return self.open(source, namespace).await;
            }
        }
        self.open(likeliest, namespace).await
    }

    /// Fails if this may not be the Proxmox that built the VM, so that its absence here proves nothing.
    pub async fn check_url(self, scope: &MachineScope, connection: &Connection) -> Result<(), NotReady> {
        let (source, url) = (&connection.source, connection.url());
        let message = match &scope.machine.spec.placement {
            Some(placement) if placement.proxmox == **url => return Ok(()),
            Some(_) => format!("The VM was built at the URL in spec.placement, but {source} leads elsewhere now"),
            None if self.url_of(&CredentialSource::Process).await.is_none_or(|own| own == *url) => return Ok(()),
            None => format!("CAPMOX used the provider's own credentials, but {source} leads to another URL"),
        };
        let message = format!("{message}, and the VM is not there. Point the credentials back.");
        Err(NotReady::blocked(Reason::ProxmoxChanged, message))
    }

    /// The nodes that maintenances close, whichever credentials those name.
    pub async fn cordon(self, source: &CredentialSource) -> Cordon {
        let region = |it: &Arc<ProxmoxMaintenance>| CredentialSource::Region(it.spec.region.clone());
        let regions: BTreeSet<_> = self.kube.store.read().all().map(region).collect();
        join_all(regions.iter().map(|region| self.proxmoxes.fetch(region))).await;
        Cordon::on(source, Facts { store: &self.kube.store.read(), remote: self.proxmoxes })
    }
}
