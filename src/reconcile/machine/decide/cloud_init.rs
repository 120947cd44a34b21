//! Asking a guest how cloud-init fared, and reading its answer.

use std::time::Duration;

use crate::api::Reason;
use crate::proxmox::Exit;
use crate::reconcile::machine::outcome::NotReady;

/// It runs in a shell, because Proxmox cannot pass on the agent's complaint about a missing program, and answers 596.
/// The link names the instance that cloud-init has set up, and `boot-finished` is the last file that it writes.
pub const STATUS: [&str; 3] =
    ["/bin/sh", "-c", "readlink /var/lib/cloud/instance; ls /var/lib/cloud/instance/boot-finished; cloud-init status"];

pub const BOOT_PAUSE: Duration = Duration::from_secs(1);
/// The shell's exit codes.
const NOT_EXECUTABLE: u64 = 126;
const NOT_FOUND: u64 = 127;
/// The instance that cloud-init falls back on when it finds no data.
const NO_DATA_SOURCE: &str = "iid-datasource-none";

pub fn running() -> NotReady {
    NotReady::working(Reason::WaitingForCloudInit, "cloud-init is still running.").pausing(BOOT_PAUSE)
}

/// Succeeds if there is nothing more to wait for. `uuid` is the instance ID on the VM's ISO.
pub fn read_status(exit: &Exit, uuid: &str) -> Result<(), NotReady> {
    let after = |prefix: &str| exit.output.lines().find_map(|line| line.strip_prefix(prefix)).map(str::trim);
    let (status, instance) = (after("status:"), after("/var/lib/cloud/instances/"));
    let has_finished = after("/var/lib/cloud/instance/boot-finished").is_some();
    let failed = |message| Err(NotReady::failed(Reason::CloudInitFailed, message));
    match (exit.code, status) {
        (Some(NOT_FOUND), None) => Ok(()),
        (Some(NOT_EXECUTABLE), None) => {
            let message = "The guest agent may not run cloud-init. Allow it, or set checks.skipCloudInitStatus.";
            Err(NotReady::failed(Reason::GuestCheckFailed, message))
        }
        (_, Some("running" | "not run" | "not started")) => Err(running()),
        // Bootstrap data may itself switch cloud-init off, for later boots.
        (_, Some("disabled")) if instance == Some(uuid) => has_finished.then_some(()).ok_or_else(running),
        (_, Some("disabled")) => failed(
            "cloud-init is disabled, so the guest has not read its bootstrap ISO. Run `cloud-init status --long` in the \
             guest to see why, mend the VM template, and delete the Machine.",
        ),
        _ if instance == Some(NO_DATA_SOURCE) => failed(
            "cloud-init found no data source, so the guest has not read its bootstrap ISO. Put NoCloud in the VM \
             template's datasource_list, make sure that it has a driver for the CD-ROM, and delete the Machine.",
        ),
        _ if instance.is_some_and(|instance| !instance.eq_ignore_ascii_case(uuid)) => failed(
            "cloud-init has set up another instance than the one on the bootstrap ISO. Run `cloud-init clean --seed` in \
             the VM template, and delete the Machine.",
        ),
        // 2 means done, with warnings such as a deprecated key.
        (Some(0 | 2), _) if status != Some("error") => Ok(()),
        _ => failed("cloud-init failed. See /var/log/cloud-init-output.log in the guest."),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FINISHED: &str = "/var/lib/cloud/instance/boot-finished\n";

    fn reason(code: u64, output: &str) -> Option<&'static str> {
        read_status(&Exit { code: Some(code), output: output.into() }, "ours").err().map(|it| it.reason.as_str())
    }

    #[test]
    fn cloud_init_is_awaited_until_it_is_done_and_warnings_are_no_failure() {
        assert_eq!(reason(0, "status: not started"), Some("WaitingForCloudInit"));
        assert_eq!(reason(2, "status: running"), Some("WaitingForCloudInit"));
        assert_eq!(reason(2, "status: done"), None);
        assert_eq!(reason(1, "status: error"), Some("CloudInitFailed"));
        assert_eq!(reason(0, "status: error"), Some("CloudInitFailed"));
        assert_eq!((reason(NOT_FOUND, ""), reason(NOT_EXECUTABLE, "")), (None, Some("GuestCheckFailed")));
    }

    #[test]
    fn disabled_is_a_success_only_after_a_whole_run_on_the_vms_own_iso() {
        let disabled =
            |instance, rest| reason(0, &format!("/var/lib/cloud/instances/{instance}\n{rest}status: disabled\n"));
        assert_eq!(reason(0, "status: disabled\n"), Some("CloudInitFailed"));
        assert_eq!(disabled("the-templates", FINISHED), Some("CloudInitFailed"));
        assert_eq!(disabled("ours", ""), Some("WaitingForCloudInit"));
        assert_eq!(disabled("ours", FINISHED), None);
    }

    #[test]
    fn done_is_no_success_for_another_instance() {
        let done = |instance| reason(0, &format!("/var/lib/cloud/instances/{instance}\n{FINISHED}status: done\n"));
        assert_eq!((done("ours"), done("the-templates")), (None, Some("CloudInitFailed")));
    }
}
