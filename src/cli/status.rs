//! `proxgate status`.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use k8s_openapi::jiff::Timestamp;

use super::output::Output;
use super::process::kubernetes;
use crate::api::Kind;
use crate::check::{Known, Live, Manifests};
use crate::facts::Coverage;
use crate::rules::Policy;
use crate::status::{self, Query};
use crate::text::{quoted, suggest};

#[derive(clap::Args)]
#[command(
    after_help = "It reads the current kubeconfig's cluster with your rights, and each Proxmox whose credentials \
                        you may read. Exit status 0: it could tell, whether or not something is stuck. 2: it could not."
)]
pub struct Args {
    /// Show only the clusters of this name
    cluster: Option<String>,
    /// Show only this namespace [default: all, or the context's if you may not list all]
    #[arg(long, short)]
    namespace: Option<String>,
    /// How to print the status
    #[arg(short, long, value_enum, default_value_t = Output::Text)]
    output: Output,
}

pub async fn run(args: Args) -> Result<()> {
    let policy = Policy::default();
    let mut live = Live::new(kubernetes().await?, policy.mode);
    let home = args.namespace.clone().unwrap_or_else(|| live.namespace().to_owned());
    let mut known = Known::default();
    let forbidden = live.fill(&mut known, &BTreeSet::from([home.as_str()])).await?;
    let coverage = known.store.coverage(Kind::ProxmoxMachine);
    ensure!(
        coverage != Coverage::NotInstalled,
        "this Kubernetes cluster has no ProxmoxMachines; check your kubeconfig"
    );
    ensure!(
        !forbidden.contains(&Kind::ProxmoxMachine),
        "you may not list proxmoxmachines in the namespace {}; name yours with --namespace",
        quoted(&home)
    );
    let query = Query {
        namespace: (args.namespace.is_some() || coverage == Coverage::Partial).then_some(home.as_str()),
        cluster: args.cluster.as_deref(),
        forbidden: &forbidden,
        now: Timestamp::now().as_second(),
    };
    if let Some(name) = query.cluster {
        let clusters = status::cluster_keys(&known.store, query.namespace);
        if clusters.iter().all(|key| key.name != name) {
            let place = query.namespace.map(|it| format!(" in the namespace {}", quoted(it))).unwrap_or_default();
            let hint = suggest(name, clusters.iter().map(|key| key.name.as_str())).map(|it| format!("; {it}"));
            bail!("there is no cluster {}{place}{}", quoted(name), hint.unwrap_or_default());
        }
    }
    let none = Manifests::new(&policy, &home);
    let read = |known: &Known| known.with_facts(&none, |facts| status::status(facts, &query));
    let status = live.settle(&none, &mut known, read).await;
    args.output.print(&status, |page| status::write(page, &status))
}
