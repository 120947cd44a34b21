//! `proxgate preflight`: what would become of each cluster if proxgate replaced CAPMOX. It only reads.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;

use crate::api::{AnyObject, Key, Kind, ProxmoxCluster};
use crate::facts::{Entry, Estate, Relation, Source};
use crate::proxmox::Error;
use crate::reconcile::{Means, outlook};
use crate::rules::{DEFAULT_STORAGE_ROOT, Mode, Occasion};
use crate::sources::proxmox::Keyring;
use crate::sources::{self, Judge, Kube, Proxmoxes, Reader, SharedEstate};

const LISTING_BOUND: Duration = Duration::from_secs(60);
const MACHINES_AT_ONCE: usize = 8;

#[derive(clap::Args)]
#[command(
    after_help = "Run it with the PROXMOX_* variables that the provider will have. Exit status 0: every machine \
                        would carry on. 1: something needs attention first. 2: it could not run."
)]
pub struct Args {
    /// Look only at this namespace
    #[arg(long, short)]
    namespace: Option<String>,
    /// The file that the provider will have as --config
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The directory that the provider will have as --storage-root
    #[arg(long, value_name = "DIR", default_value = DEFAULT_STORAGE_ROOT)]
    storage_root: String,
}

#[derive(Default)]
struct Page {
    lines: Vec<String>,
    problems: usize,
}

impl Page {
    fn item(&mut self, is_fine: bool, text: impl AsRef<str>) {
        let text: String = text.as_ref().chars().map(|c| if c.is_control() { ' ' } else { c }).collect();
        self.lines.push(format!("  {} {text}", if is_fine { "ok     " } else { "PROBLEM" }));
        self.problems += usize::from(!is_fine);
    }
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let policy =
        super::PolicyArgs { mode: Mode::Provider, config: args.config, storage_root: args.storage_root }.load()?;
    let client = super::kubernetes().await?;
    let kube = Kube::new(client, SharedEstate::new(Estate::watching(args.namespace.clone())));
    kube.list(Kind::ProxmoxCluster, args.namespace.as_deref().unwrap_or_default(), "", 1)
        .await
        .context("cannot list ProxmoxClusters")?;
    let _watches = sources::start_watches(&kube, Mode::Provider, args.namespace.as_deref());
    let listed = tokio::time::timeout(LISTING_BOUND, sources::synced(&kube)).await;
    listed.context("cannot list Cluster API's and IPAM's objects; check your rights")?;

    let proxmoxes = Proxmoxes::new(kube.clone(), false);
    let judge = Judge::new(kube.clone(), proxmoxes.clone(), policy);
    let means = Means { kube: &kube, proxmoxes: &proxmoxes, policy: &judge.policy };
    let clusters: Vec<Arc<ProxmoxCluster>> = kube.estate.read().all().cloned().collect();
    let mut page = Page::default();
    for cluster in &clusters {
        page.lines.push(format!("ProxmoxCluster {}", cluster.metadata.key()));
        credentials(&mut page, means, cluster).await;
        members(&mut page, means, &judge, cluster).await;
        page.lines.push(String::new());
    }
    if let Ok(Some(lease)) = crate::runtime::capmox_lease(&kube.client).await {
        page.lines.push(format!("CAPMOX holds the Lease {lease}. proxgate reconciles nothing until that lapses."));
    }
    page.lines.push(format!("Clusters: {}. Problems: {}.", clusters.len(), page.problems));
    super::print(&(page.lines.join("\n") + "\n"))?;
    Ok(ExitCode::from(u8::from(page.problems > 0)))
}

async fn credentials(page: &mut Page, means: Means<'_>, cluster: &ProxmoxCluster) {
    let namespace = &cluster.metadata.namespace;
    // Where CAPMOX keeps the credentials that it prefers to any `credentialsRef`.
    let capmox = Key::new("capmox-system", "capmox-manager-credentials");
    let capmox = Keyring::from_environment(false).secret(means.kube, &capmox).await.ok();
    for (source, _) in Source::all_of_cluster(namespace, &cluster.spec) {
        let reach = match means.open(&source, namespace).await {
            Ok(reach) => reach,
            Err(report) => {
                page.item(false, format!("credentials: {}", report.message));
                continue;
            }
        };
        let access = reach.site.client().access();
        page.item(true, format!("credentials: {source}, {} at {}", access.token_id(), access.url()));
        if let Some(theirs) =
            capmox.as_ref().filter(|it| (it.url(), it.token_id()) != (access.url(), access.token_id()))
        {
            page.item(
                true,
                format!("credentials: this is a change; CAPMOX uses {} at {}", theirs.token_id(), theirs.url()),
            );
        }
        match reach.site.latest() {
            Ok(_) if access.verifies_tls() => page.item(true, "TLS: verified"),
            Ok(_) => page.item(true, "TLS: not verified, as the credentials ask"),
            Err(error @ Error::Tls(_)) => page.item(false, format!("TLS: {error}")),
            Err(error) => page.item(false, error.to_string()),
        }
    }
}

/// The audit of the cluster, its templates and its machines, and the fate of each machine's VM.
async fn members(page: &mut Page, means: Means<'_>, judge: &Judge, cluster: &Arc<ProxmoxCluster>) {
    let entries: Vec<Entry> = {
        let estate = means.kube.estate.read();
        let owner = estate.cluster_of(Kind::ProxmoxCluster, &cluster.metadata).unwrap_or_default();
        let templates = estate.in_namespace::<crate::api::ProxmoxMachineTemplate>(&owner.namespace);
        let templates = templates.filter(|it| estate.clusters_using(&it.metadata).contains(&owner));
        let machines = estate.keys_linked(Kind::ProxmoxMachine, Relation::Cluster, &owner);
        let templates = templates.map(|it| Entry::Whole(AnyObject::ProxmoxMachineTemplate(it.clone())));
        let machines = machines.filter_map(|key| estate.entry(Kind::ProxmoxMachine, key).cloned());
        [Entry::Whole(AnyObject::ProxmoxCluster(cluster.clone()))]
            .into_iter()
            .chain(templates)
            .chain(machines)
            .collect()
    };
    let examine = async |entry: Entry| {
        let findings = judge.judge(&entry.object(), Occasion::Audit, Reader::Namespace).await;
        let outlook =
            if let Some(machine) = entry.machine() { Some(outlook(means, machine.object()).await) } else { None };
        (format!("{} {}", entry.kind(), entry.key().name), findings, outlook)
    };
    let mut examined = futures::stream::iter(entries).map(examine).buffered(MACHINES_AT_ONCE);
    while let Some((subject, findings, outlook)) = examined.next().await {
        if let Some(outlook) = outlook {
            page.item(outlook.is_fine, format!("{subject}: {}", outlook.text));
        }
        for finding in findings {
            let level = if finding.denies() { "denies" } else { "warns of" };
            page.item(!finding.denies(), format!("{subject}: the audit {level} {}: {finding}", finding.field));
        }
    }
}
