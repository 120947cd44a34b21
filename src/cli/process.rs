//! What a command takes from its process: a runtime, a Kubernetes client and standard output.

use std::io::{self, Write};

use anyhow::{Context, Result};

/// One thread does for watches and reconcilers, which mostly wait. The HTTPS server has threads of its own.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(Box::pin(work));
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}

/// A client for the cluster of `KUBECONFIG`, or the one that we run in.
pub async fn kubernetes() -> Result<kube::Client> {
    let config = kube::Config::infer().await.context("cannot find a Kubernetes cluster; set KUBECONFIG")?;
    kube::Client::try_from(config).context("cannot use the Kubernetes configuration")
}

/// A reader such as `head` may leave early, which is no error.
pub fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}
