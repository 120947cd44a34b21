//! The life of the process: the HTTPS port, the probes, the work beside them, and an orderly end.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result, bail};
use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::http::Port;
use super::limits::Limits;
use super::tls::Tls;
use super::{Certificate, ListenAddress, health, metrics};

/// How long we keep answering after SIGTERM, while the Service's endpoints catch up.
const LINGER: Duration = Duration::from_secs(5);
/// From the signal to the exit. It stays below the 30 s after which kubelet kills.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(25);
/// Enough for every connection that the limits allow. Some container runtimes start a process with 1,024.
const OPEN_FILES: u64 = 8192;
const MAX_THREADS: usize = 8;
const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Both ports, bound and not yet answering.
pub struct Server {
    tls: Arc<Tls>,
    https: TcpListener,
    probes: TcpListener,
}

impl Server {
    pub fn bind(
        listen: &ListenAddress,
        probe_listen: &ListenAddress,
        certificate: Certificate,
        client_ca: Option<PathBuf>,
    ) -> Result<Self> {
        if !rlimit::increase_nofile_limit(OPEN_FILES).is_ok_and(|files| files >= OPEN_FILES) {
            warn!("this process may open fewer than {OPEN_FILES} files, so idle clients can crowd out others");
        }
        Ok(Self {
            tls: Arc::new(Tls::load(certificate, client_ca)?),
            https: listen.bind().with_context(|| format!("cannot listen on {listen} (--listen)"))?,
            probes: probe_listen.bind().with_context(|| format!("cannot listen on {probe_listen} (--probe-listen)"))?,
        })
    }

    /// Serves `router` and runs `work` until a signal comes. `work` should end soon after its token is cancelled.
    pub async fn run<F>(self, router: Router, work: impl FnOnce(CancellationToken) -> F) -> Result<()>
    where
        F: Future<Output = ()>,
    {
        let mut signals = Signals::listen().context("cannot listen for signals")?;
        info!(https = %self.https.local_addr()?, probes = %self.probes.local_addr()?, "serving");
        let stop = CancellationToken::new();
        let https = Port::new(router, Some(self.tls.clone()), Limits::WEBHOOK);
        let threads = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        let mut drained = serve_apart(https.clone(), self.https, "https", threads)?;
        serve_apart(Port::new(probes(stop.clone()), None, Limits::PROBES), self.probes, "probes", 1)?;
        tokio::spawn(health::essential("the reloading of certificates", self.tls.keep_fresh()));

        let work = work(stop.clone());
        let lifetime = async {
            let linger = tokio::select! {
                linger = signals.next() => linger,
                _ = &mut drained => bail!("the HTTPS server stopped"),
            };
            info!("shutting down");
            stop.cancel();
            https.send_clients_away();
            let drain = async {
                sleep(linger).await;
                https.close();
                drained.await
            };
            tokio::select! {
                _ = drain => Ok(()),
                _ = signals.next() => bail!("stopped at once by a second signal"),
            }
        };
        let overdue = async {
            stop.cancelled().await;
            sleep(SHUTDOWN_LIMIT).await;
        };
        tokio::select! {
            ended = futures::future::try_join(lifetime, async { work.await; Ok(()) }) => ended.map(drop),
            () = overdue => bail!("gave up on an orderly shutdown after {SHUTDOWN_LIMIT:?}"),
        }
    }
}

/// Serves on threads of its own, so that reviews, probes and the reconcilers never queue behind each other.
/// The receiver wakes when the port has closed and drained.
fn serve_apart(
    port: Arc<Port>,
    listener: TcpListener,
    name: &str,
    threads: usize,
) -> io::Result<oneshot::Receiver<()>> {
    let listener = listener.into_std()?;
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(threads).thread_name(name).enable_all().build()?;
    let (report, drained) = oneshot::channel();
    runtime.spawn(async move {
        if let Ok(listener) = TcpListener::from_std(listener) {
            port.serve(listener).await;
            let _ = report.send(());
        }
    });
    // The runtime is never shut down: tasks that handlers spawned on it, such as pooled connections, are used elsewhere.
    std::mem::forget(runtime);
    Ok(drained)
}

/// Readiness waits for no watch, Lease or Proxmox: our own watches may need `/convert` to be reachable.
fn probes(stop: CancellationToken) -> Router {
    let ready = move || {
        let answer = if stop.is_cancelled() {
            (StatusCode::SERVICE_UNAVAILABLE, "shutting down\n")
        } else {
            (StatusCode::OK, "ok\n")
        };
        async move { answer }
    };
    Router::new()
        .route("/healthz", get(async || health::healthz()))
        .route("/readyz", get(ready))
        .route("/metrics", get(async || ([(header::CONTENT_TYPE, OPENMETRICS)], metrics::render())))
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    fn listen() -> io::Result<Self> {
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }

    /// Waits for a signal, and says how long to keep answering. SIGINT comes from a terminal, where there are no
    /// Service endpoints to wait for.
    async fn next(&mut self) -> Duration {
        tokio::select! {
            _ = self.terminate.recv() => LINGER,
            _ = self.interrupt.recv() => Duration::ZERO,
        }
    }
}

#[cfg(test)]
mod tests {
    use axum::body::Body;
    use axum::http::Request;
    use tower::ServiceExt;

    use super::*;

    #[tokio::test]
    async fn a_dead_task_fails_liveness_but_not_readiness() {
        health::essential("a task", async {}).await;
        for (path, status) in [("/healthz", StatusCode::INTERNAL_SERVER_ERROR), ("/readyz", StatusCode::OK)] {
            let request = Request::get(path).body(Body::empty()).unwrap();
            assert_eq!(probes(CancellationToken::new()).oneshot(request).await.unwrap().status(), status, "{path}");
        }
    }
}
