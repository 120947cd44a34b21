//! Getting to the Proxmox that holds a machine's VM, with credentials that its namespace may use.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;

use super::report::Report;
use super::scene::Scene;
use crate::api::ProxmoxMaintenance;
use crate::facts::{Credentials, Facts, Source};
use crate::reconcile::Context;
use crate::rules::{Policy, access};
use crate::scheduler::Cordon;
use crate::sources::Kube;
use crate::sources::proxmox::{NoAccess, Proxmoxes, Site};

#[derive(Clone, Copy)]
pub struct Means<'a> {
    pub kube: &'a Kube,
    pub proxmoxes: &'a Proxmoxes,
    pub policy: &'a Policy,
}

#[derive(Clone)]
pub struct Reach {
    pub source: Source,
    pub site: Arc<Site>,
}

impl Reach {
    pub fn url(&self) -> &Arc<str> {
        self.site.client().access().url()
    }
}

impl Means<'_> {
    pub(in crate::reconcile) fn of(context: &Context) -> Means<'_> {
        Means { kube: &context.kube, proxmoxes: &context.proxmoxes, policy: context.policy() }
    }

    fn permit(self, source: &Source, namespace: &str) -> Result<(), Report> {
        access::permit(source, namespace, &self.kube.estate.read(), self.policy).map_err(|refusal| {
            Report::blocked("CredentialsForbidden", format!("This machine may not use {source}: {refusal}."))
        })
    }

    /// Every way to a Proxmox leads through here, so that none skips the access rules.
    pub async fn open(self, source: &Source, namespace: &str) -> Result<Reach, Report> {
        self.permit(source, namespace)?;
        let site = self.proxmoxes.site(source).await;
        // A region that did not exist a moment ago was permitted for that reason alone.
        self.permit(source, namespace)?;
        match site {
            Ok(site) => Ok(Reach { source: source.clone(), site }),
            Err(NoAccess::Missing(why)) => Err(Report::blocked("CredentialsNotFound", &*why)),
            Err(NoAccess::Unknown(why)) => Err(Report::outage(&why)),
        }
    }

    /// The same, for a caller that has other places to go.
    pub async fn open_within(self, patience: Duration, source: &Source, namespace: &str) -> Result<Reach, Report> {
        tokio::time::timeout(patience, self.open(source, namespace)).await.unwrap_or_else(|_| {
            Err(Report::outage(
                &self.proxmoxes.last_failure(source).as_deref().unwrap_or("Proxmox has not answered yet"),
            ))
        })
    }

    pub async fn url_of(self, source: &Source) -> Option<Arc<str>> {
        self.proxmoxes.fetch_credentials(source).await;
        if let Some(Credentials::Found { url }) = self.proxmoxes.credentials(source) { Some(url) } else { None }
    }

    /// By the first of the machine's sources that leads to the URL in its placement, or else by the likeliest. That URL
    /// is only ever compared: anybody may have written it.
    pub async fn reach(self, scene: &Scene) -> Result<Reach, Report> {
        let (namespace, sources) = (&scene.machine.metadata.namespace, scene.sources());
        let Some(likeliest) = sources.first() else { return Err(Scene::no_cluster()) };
        for source in sources.iter().filter(|source| sources.len() > 1 && self.permit(source, namespace).is_ok()) {
            let is_right = match &scene.machine.spec.placement {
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

    /// Whether a VM that this Proxmox lacks is gone. If not, why.
    pub async fn is_home(self, scene: &Scene, reach: &Reach) -> Result<(), Report> {
        let (source, url) = (&reach.source, reach.url());
        let message = match &scene.machine.spec.placement {
            Some(placement) if placement.proxmox == **url => return Ok(()),
            Some(_) => format!("The VM was built at the URL in spec.placement, but {source} leads elsewhere now"),
            None if self.url_of(&Source::Process).await.is_none_or(|own| own == *url) => return Ok(()),
            None => format!("CAPMOX used the provider's own credentials, but {source} leads to another URL"),
        };
        let message = format!("{message}, and the VM is not there. Point the credentials back.");
        Err(Report::blocked("ProxmoxChanged", message))
    }

    /// The nodes that maintenances close, whichever credentials those name.
    pub async fn cordon(self, source: &Source) -> Cordon {
        let region = |it: &Arc<ProxmoxMaintenance>| Source::Region(it.spec.region.clone());
        let regions: BTreeSet<_> = self.kube.estate.read().all().map(region).collect();
        join_all(regions.iter().map(|region| self.proxmoxes.fetch(region))).await;
        Cordon::on(source, Facts { estate: &self.kube.estate.read(), remote: self.proxmoxes })
    }
}
