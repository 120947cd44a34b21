//! `proxgate preflight`: what would become of each cluster if proxgate replaced CAPMOX. It only reads.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;

use super::policy::PolicyArgs;
use super::process::{kubernetes, print};
use crate::api::{AnyObject, Key, Kind, ProxmoxCluster};
use crate::facts::{CredentialSource, Entry, Relation, Store};
use crate::proxmox::Error;
use crate::reconcile::{Connector, preflight};
use crate::rules::{DEFAULT_STORAGE_ROOT, Mode, Occasion};
use crate::sources::proxmox::Keyring;
use crate::sources::{self, Kube, Proxmoxes, Reader, SharedStore, Validator};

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
    let policy = PolicyArgs { mode: Mode::Provider, config: args.config, storage_root: args.storage_root }.load()?;
    let client = kubernetes().await?;
    let kube = Kube::new(client, SharedStore::new(Store::watching(args.namespace.clone())));
    kube.list(Kind::ProxmoxCluster, args.namespace.as_deref().unwrap_or_default(), "", 1)
        .await
        .context("cannot list ProxmoxClusters")?;
    let _watches = sources::start_watches(&kube, Mode::Provider, args.namespace.as_deref());
    let listed = tokio::time::timeout(LISTING_BOUND, sources::synced(&kube)).await;
    listed.context("cannot list Cluster API's and IPAM's objects; check your rights")?;

    let proxmoxes = Proxmoxes::new(kube.clone(), false);
    let validator = Validator::new(kube.clone(), proxmoxes.clone(), policy);
    let connector = Connector { kube: &kube, proxmoxes: &proxmoxes, policy: &validator.policy };
    let clusters: Vec<Arc<ProxmoxCluster>> = kube.store.read().all().cloned().collect();
    let mut page = Page::default();
    for cluster in &clusters {
        page.lines.push(format!("ProxmoxCluster {}", cluster.metadata.key()));
        credentials(&mut page, connector, cluster).await;
        members(&mut page, connector, &validator, cluster).await;
        page.lines.push(String::new());
    }
    if let Ok(Some(lease)) = crate::runtime::capmox_lease(&kube.client).await {
        page.lines.push(format!("CAPMOX holds the Lease {lease}. proxgate reconciles nothing until that lapses."));
    }
    page.lines.push(format!("Clusters: {}. Problems: {}.", clusters.len(), page.problems));
    print(&(page.lines.join("\n") + "\n"))?;
    Ok(ExitCode::from(u8::from(page.problems > 0)))
}

async fn credentials(page: &mut Page, connector: Connector<'_>, cluster: &ProxmoxCluster) {
    let namespace = &cluster.metadata.namespace;
    // Where CAPMOX keeps the credentials that it prefers to any `credentialsRef`.
    let capmox = Key::new("capmox-system", "capmox-manager-credentials");
    let capmox = Keyring::from_environment(false).secret(connector.kube, &capmox).await.ok();
    for (source, _) in CredentialSource::all_of_cluster(namespace, &cluster.spec) {
        let connection = match connector.open(&source, namespace).await {
            Ok(connection) => connection,
            Err(report) => {
                page.item(false, format!("credentials: {}", report.message));
                continue;
            }
        };
        let access = connection.cache.client().access();
        page.item(true, format!("credentials: {source}, {} at {}", access.token_id(), access.url()));
        if let Some(theirs) =
            capmox.as_ref().filter(|it| (it.url(), it.token_id()) != (access.url(), access.token_id()))
        {
            page.item(
                true,
                format!("credentials: this is a change; CAPMOX uses {} at {}", theirs.token_id(), theirs.url()),
            );
        }
        match connection.cache.latest() {
            Ok(_) if access.verifies_tls() => page.item(true, "TLS: verified"),
            Ok(_) => page.item(true, "TLS: not verified, as the credentials ask"),
            Err(error @ Error::Tls(_)) => page.item(false, format!("TLS: {error}")),
            Err(error) => page.item(false, error.to_string()),
        }
    }
}

/// The audit of the cluster, its templates and its machines, and the fate of each machine's VM.
async fn members(page: &mut Page, connector: Connector<'_>, validator: &Validator, cluster: &Arc<ProxmoxCluster>) {
    let entries: Vec<Entry> = {
        let store = connector.kube.store.read();
        let owner = store.cluster_of(Kind::ProxmoxCluster, &cluster.metadata).unwrap_or_default();
        let templates = store.in_namespace::<crate::api::ProxmoxMachineTemplate>(&owner.namespace);
        let templates = templates.filter(|it| store.clusters_using(&it.metadata).contains(&owner));
        let machines = store.keys_linked(Kind::ProxmoxMachine, Relation::Cluster, &owner);
        let templates = templates.map(|it| Entry::Whole(AnyObject::ProxmoxMachineTemplate(it.clone())));
        let machines = machines.filter_map(|key| store.entry(Kind::ProxmoxMachine, key).cloned());
        [Entry::Whole(AnyObject::ProxmoxCluster(cluster.clone()))]
            .into_iter()
            .chain(templates)
            .chain(machines)
            .collect()
    };
    let examine = async |entry: Entry| {
        let findings = validator.validate(&entry.object(), Occasion::Audit, Reader::Namespace).await;
        let preflight =
            if let Some(machine) = entry.machine() { Some(preflight(connector, machine.object()).await) } else { None };
        (format!("{} {}", entry.kind(), entry.key().name), findings, preflight)
    };
    let mut examined = futures::stream::iter(entries).map(examine).buffered(MACHINES_AT_ONCE);
    while let Some((subject, findings, preflight)) = examined.next().await {
        if let Some(preflight) = preflight {
            page.item(preflight.is_fine, format!("{subject}: {}", preflight.text));
        }
        for finding in findings {
            let level = if finding.denies() { "denies" } else { "warns of" };
            page.item(!finding.denies(), format!("{subject}: the audit {level} {}: {finding}", finding.field));
        }
    }
}
