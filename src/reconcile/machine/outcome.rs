//! How a pass ends.

use std::time::Duration;

use crate::api::Reason;
use crate::proxmox::Error;
use crate::scheduler::Obstacle;
use crate::sources::KubeError;

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Ready,
    /// The finalizer is off, so there is no status left to write.
    Released,
    NotReady(NotReady),
}

/// Why a machine cannot go on for now.
#[derive(Clone, Debug, PartialEq)]
pub struct NotReady {
    pub severity: Severity,
    pub reason: Reason,
    pub message: String,
    /// How long to leave Proxmox alone, if the machine waits for something that no watch or poll reports.
    pub pause: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// The normal course. Not worth a write if it passes quickly.
    Working,
    /// Nothing can be done until an object or the inventory changes.
    Blocked,
    /// To be tried again, after a pause that grows.
    Failed,
}

/// Why a step could not be taken. Proxmox's errors are put into words later, by the step that met them.
pub enum StepError {
    Proxmox(Error),
    NotReady(NotReady),
}

impl Outcome {
    pub fn not_ready(&self) -> Option<&NotReady> {
        if let Outcome::NotReady(why) = self { Some(why) } else { None }
    }

    pub fn has_reason(&self, reason: Reason) -> bool {
        self.not_ready().is_some_and(|why| why.reason == reason)
    }

    pub fn has_severity(&self, severity: Severity) -> bool {
        self.not_ready().is_some_and(|why| why.severity == severity)
    }

    /// Whether it says how a provisioned VM is, rather than why that cannot be told.
    pub fn tells_health(&self) -> bool {
        let of_the_vm = [Reason::VMStopped, Reason::VMNotFound, Reason::NodeOffline];
        *self == Outcome::Ready || of_the_vm.into_iter().any(|reason| self.has_reason(reason))
    }
}

impl NotReady {
    fn new(severity: Severity, reason: Reason, message: impl Into<String>) -> NotReady {
        NotReady { severity, reason, message: message.into(), pause: None }
    }

    pub fn working(reason: Reason, message: impl Into<String>) -> NotReady {
        NotReady::new(Severity::Working, reason, message)
    }

    pub fn blocked(reason: Reason, message: impl Into<String>) -> NotReady {
        NotReady::new(Severity::Blocked, reason, message)
    }

    pub fn failed(reason: Reason, message: impl Into<String>) -> NotReady {
        NotReady::new(Severity::Failed, reason, message)
    }

    /// `doing` begins the message, as in "Cloning".
    pub fn refused(reason: Reason, doing: &str, error: &Error) -> NotReady {
        if error.is_outage() {
            return NotReady::failed(Reason::ProxmoxUnreachable, error.to_string());
        }
        NotReady::failed(reason, format!("{doing} failed, and will be tried again: {error}"))
    }

    /// The inventory cannot be read. The poll that succeeds again wakes the machine, so there is nothing to retry.
    pub fn outage(error: &dyn std::fmt::Display) -> NotReady {
        NotReady::blocked(Reason::ProxmoxUnreachable, error.to_string())
    }

    pub fn pausing(self, pause: Duration) -> NotReady {
        NotReady { pause: Some(pause), ..self }
    }

    /// Whether it is about a write of ours that failed, which says nothing about the VM's health.
    pub fn is_failed_write(&self) -> bool {
        [Reason::KubernetesError, Reason::AdoptionFailed].contains(&self.reason)
    }
}

impl From<NotReady> for Outcome {
    fn from(why: NotReady) -> Outcome {
        Outcome::NotReady(why)
    }
}

impl From<KubeError> for NotReady {
    fn from(error: KubeError) -> NotReady {
        if error.is_conflict() {
            return NotReady::working(Reason::Updating, "An object changed meanwhile.")
                .pausing(Duration::from_millis(50));
        }
        NotReady::failed(Reason::KubernetesError, error.to_string())
    }
}

impl From<Obstacle> for NotReady {
    fn from(obstacle: Obstacle) -> NotReady {
        NotReady::blocked(obstacle.reason, obstacle.message)
    }
}

impl From<Error> for StepError {
    fn from(error: Error) -> StepError {
        StepError::Proxmox(error)
    }
}

impl<T: Into<NotReady>> From<T> for StepError {
    fn from(why: T) -> StepError {
        StepError::NotReady(why.into())
    }
}
