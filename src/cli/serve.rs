//! `proxgate serve`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};

use super::policy::PolicyArgs;
use super::process::kubernetes;
use crate::api::{Kind, crds};
use crate::facts::Store;
use crate::rules::Mode;
use crate::runtime::{self, Certificate, ListenAddress, LogFormat, Server, WebhookUrl};
use crate::sources::{self, Kube, Proxmoxes, SharedStore, Validator};
use crate::{admission, check, reconcile};

const LEASE: &str = "proxgate";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyArgs,
    /// Where to serve HTTPS
    #[arg(long, value_name = "[HOST]:PORT", default_value = ":9443")]
    listen: ListenAddress,
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, value_name = "[HOST]:PORT", default_value = ":8081")]
    probe_listen: ListenAddress,
    /// The folder with tls.crt and tls.key, which are read again when they change
    #[arg(long, value_name = "DIR", conflicts_with = "register")]
    cert_dir: Option<PathBuf>,
    /// Make a CA, and point the webhook configurations and the CRDs' conversion at this URL; for running outside a cluster
    #[arg(long, value_name = "URL")]
    register: Option<WebhookUrl>,
    /// Answer reviews only for clients with a certificate from this CA
    #[arg(long, value_name = "FILE")]
    client_ca: Option<PathBuf>,
    /// Watch and reconcile only this namespace [default: all]
    #[arg(long)]
    namespace: Option<String>,
    /// Reconcile only objects whose label cluster.x-k8s.io/watch-filter has this value
    #[arg(long, value_name = "VALUE")]
    watch_filter: Option<String>,
    /// The most clones in flight to one Proxmox; lock timeouts lower it for a while
    #[arg(long, value_name = "N", default_value_t = 40, value_parser = clap::value_parser!(u16).range(1..))]
    max_clones: u16,
    /// How long a zone's Proxmox may be silent before the zone is withdrawn. For tests.
    #[arg(long, hide = true, default_value_t = 60)]
    zone_grace_seconds: u16,
    /// How long a namespace must have been paused before a clusterctl move may go on. For tests.
    #[arg(long, hide = true, default_value_t = 2000)]
    move_settle_millis: u16,
    /// How long a VM's return may be hindered before its maintenance gives up on it. For tests.
    #[arg(long, hide = true, default_value_t = 600)]
    return_patience_seconds: u16,
    /// Reconcile only while holding a Lease, so that several replicas can run
    #[arg(long)]
    leader_elect: bool,
    /// Be only the validation service, POST /v1/check, which needs no Kubernetes
    #[arg(long, conflicts_with_all = ["register", "namespace", "watch_filter", "leader_elect"])]
    standalone: bool,
    /// The form of log lines; RUST_LOG sets their level
    #[arg(long, value_enum, default_value = "text")]
    log_format: LogFormat,
}

pub async fn run(args: Args) -> Result<()> {
    runtime::init_logs(args.log_format);
    let policy = args.policy.load()?;
    let mode = policy.mode;
    let (certificate, registration) = match (args.cert_dir, args.register) {
        (Some(dir), _) => (Certificate::Directory(dir), None),
        (None, Some(url)) => {
            let issued = runtime::issue_for(&url)?;
            let ca = issued.ca.clone();
            (Certificate::Issued(issued), Some((url, ca)))
        }
        (None, None) if args.standalone => {
            bail!("pass --cert-dir; `proxgate certs DIR --host NAME` makes a certificate")
        }
        (None, None) => bail!("pass --cert-dir with a serving certificate, or --register URL to have one made"),
    };
    let server = Server::bind(&args.listen, &args.probe_listen, certificate, args.client_ca)?;
    if args.standalone {
        return server.run(check::router(policy), |_| async {}).await;
    }

    let client = kubernetes().await?;
    if let Some((url, ca)) = registration {
        let converted = if mode == Mode::Provider { Kind::SHARED.map(crds::name).into() } else { Vec::new() };
        runtime::register(&client, &url, &ca, admission::webhooks::configurations(mode), &converted).await?;
    }
    // A manifest that leaves a variable unset passes the empty text.
    let [namespace, watch_filter] =
        [args.namespace, args.watch_filter].map(|flag| flag.filter(|text| !text.is_empty()));
    let kube = Kube::new(client.clone(), SharedStore::new(Store::watching(namespace.clone())));
    let _watches = sources::start_watches(&kube, mode, namespace.as_deref());
    let proxmoxes = Proxmoxes::new(kube.in_own_lane(), mode == Mode::Guard);
    let validator = Arc::new(Validator::new(kube.clone(), proxmoxes.clone(), policy));

    let zone_grace = Duration::from_secs(args.zone_grace_seconds.into());
    let move_settle = Duration::from_millis(args.move_settle_millis.into());
    let return_patience = Duration::from_secs(args.return_patience_seconds.into());
    let settings = reconcile::Settings {
        watch_filter,
        max_clones: args.max_clones.into(),
        zone_grace,
        move_settle,
        return_patience,
    };
    let reconcile = || reconcile::run(kube.clone(), proxmoxes.clone(), validator.clone(), settings.clone());
    let as_leader = || async {
        match mode {
            Mode::Provider => runtime::while_no_capmox(client.clone(), reconcile).await,
            Mode::Guard => reconcile().await,
        }
    };
    let lease = args.leader_elect.then_some(LEASE);
    server
        .run(admission::router(validator.clone(), kube.store.clone()), |stop| {
            runtime::while_leader(client.clone(), lease, stop, as_leader)
        })
        .await
}
