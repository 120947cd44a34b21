//! The guest's side of a build: its bootstrap data, and waiting until it is up.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::act::Halt;
use super::owned::OwnedVm;
use super::pass::Pass;
use super::report::Report;
use super::scene::Scene;
use crate::api::Kind;
use crate::bootstrap::Data;
use crate::proxmox::{Client, Error, Exit};

const BOOT_PAUSE: Duration = Duration::from_secs(1);
/// Before each look at whether `cloud-init status` has ended. It starts Python, in a guest that is busy.
const EXIT_POLLS_MS: [u64; 6] = [10, 400, 800, 1600, 3200, 6400];

impl Pass<'_> {
    pub async fn bootstrap_data(&mut self, scene: &Scene) -> Result<Arc<Data>, Report> {
        if let Some(data) = &self.data {
            return Ok(data.clone());
        }
        let key = scene.bootstrap_secret()?;
        let Some(secret) = self.context.kube.get(Kind::Secret, &key).await? else {
            let message = format!("The bootstrap Secret {} does not exist yet.", key.name);
            return Err(Report::working("WaitingForBootstrapData", message).pausing(BOOT_PAUSE));
        };
        let read = |name: &str| BASE64_STANDARD.decode(secret["data"][name].as_str()?).ok();
        let format = read("format").map(|format| String::from_utf8_lossy(&format).into_owned());
        let data = Data::new(read("value").unwrap_or_default(), format.as_deref());
        let data = data.map_err(|error| Report::failed("BootstrapDataInvalid", error.to_string()))?;
        Ok(self.data.insert(Arc::new(data)).clone())
    }

    /// Succeeds once the checks that can apply to this guest have passed.
    pub async fn await_guest(&mut self, scene: &Scene, client: &Client, vm: &OwnedVm) -> Result<(), Halt> {
        let checks = &scene.machine.spec.checks;
        let has_agent = vm.config.properties("agent").and_then(|agent| agent.main("enabled")) == Some("1");
        if checks.skip_qemu_guest_agent || !has_agent {
            return Ok(());
        }
        let flavor = self.bootstrap_data(scene).await?.flavor();
        let outcome = match flavor.runs_cloud_init() && !checks.skip_cloud_init_status {
            _ if !flavor.has_guest_agent() => return Ok(()),
            true => cloud_init_status(client, vm).await.map(|exit| judge(exit.as_ref())),
            false => client.ping_agent(vm.address()).await.map(Ok),
        };
        let report = match outcome {
            Ok(verdict) => return Ok(verdict?),
            // The agent answered, and there is no cloud-init to wait for.
            Err(error) if error.says("No such file or directory") => return Ok(()),
            Err(error)
                if matches!(error, Error::Forbidden(_))
                    || error.says("has been disabled")
                    || error.says("not allowed") =>
            {
                let message =
                    format!("The guest cannot be asked: {error}. Allow it, or skip the check in spec.checks.");
                Report::failed("GuestCheckFailed", message)
            }
            Err(Error::Refused(_)) => {
                let message =
                    "The QEMU guest agent does not answer yet. If the image has none, set checks.skipQemuGuestAgent.";
                Report::working("WaitingForGuestAgent", message).pausing(BOOT_PAUSE)
            }
            Err(error) => return Err(error.into()),
        };
        Err(report.into())
    }
}

async fn cloud_init_status(client: &Client, vm: &OwnedVm) -> Result<Option<Exit>, Error> {
    let pid = client.agent_exec(vm.address(), &["cloud-init", "status"]).await?;
    for pause in EXIT_POLLS_MS {
        tokio::time::sleep(Duration::from_millis(pause)).await;
        if let Some(exit) = client.agent_exit(vm.address(), pid).await? {
            return Ok(Some(exit));
        }
    }
    Ok(None)
}

/// The exit code 2 means done, with warnings such as a deprecated key.
fn judge(exit: Option<&Exit>) -> Result<(), Report> {
    let is_busy = |exit: &Exit| ["running", "not run", "not started"].iter().any(|word| exit.output.contains(word));
    match exit.filter(|exit| !is_busy(exit)) {
        None => Err(Report::working("WaitingForCloudInit", "cloud-init is still running.").pausing(BOOT_PAUSE)),
        Some(Exit { code: Some(0 | 2), output }) if !output.contains("status: error") => Ok(()),
        Some(_) => {
            let message = "cloud-init failed. See /var/log/cloud-init-output.log in the guest.";
            Err(Report::failed("CloudInitFailed", message))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cloud_init_is_awaited_until_it_is_done_and_warnings_are_no_failure() {
        let reason = |code, output: &str| {
            judge(Some(&Exit { code: Some(code), output: output.into() })).err().map(|it| it.reason)
        };
        assert_eq!(reason(0, "status: not started"), Some("WaitingForCloudInit"));
        assert_eq!(reason(2, "status: running"), Some("WaitingForCloudInit"));
        assert_eq!(reason(2, "status: done"), None);
        assert_eq!(reason(1, "status: error"), Some("CloudInitFailed"));
        assert_eq!(reason(0, "status: error"), Some("CloudInitFailed"));
    }
}
