//! Why a call failed, sorted by what the caller may conclude from it.

/// The texts are fit for a condition or a warning: one line, no secret, and nothing from a server that has not shown
/// itself to be Proxmox.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A write did not run.
    #[error("Proxmox is unreachable: {0}")]
    Unreachable(&'static str),
    #[error("TLS to Proxmox failed: {0}")]
    Tls(&'static str),
    #[error("Proxmox refused the API token (HTTP 401); check the token's ID, secret and expiry")]
    Unauthorized,
    /// Privileges are checked first, so this says nothing about whether the object exists.
    #[error("the API token lacks a privilege: {0}")]
    Forbidden(String),
    /// The API answered, but could not pass the call to its node (595). A write did not run.
    #[error("the Proxmox node is unreachable from the rest of its cluster")]
    NodeUnreachable,
    /// A write may have run, or may still be running: look before trying again.
    #[error("the outcome of the call to Proxmox is unknown: {0}")]
    OutcomeUnknown(&'static str),
    /// For a VM this means "not on that node": it may have moved.
    #[error("{0}")]
    DoesNotExist(String),
    /// The VMID or storage ID is taken, perhaps by somebody else.
    #[error("{0}")]
    AlreadyExists(String),
    /// Proxmox is busy. Try again, with less in parallel.
    #[error("{0}")]
    LockTimeout(String),
    /// Any other refusal, in Proxmox's words.
    #[error("{0}")]
    Refused(String),
    /// Whatever answered a read is not the Proxmox API.
    #[error("the URL does not answer like the Proxmox API: {0}")]
    NotProxmox(String),
    /// Nothing was sent.
    #[error("{0}")]
    Invalid(&'static str),
}

impl Error {
    /// Sorts the text of a refusal, or a task's exit status. `shown` is what may be repeated of it.
    pub(super) fn from_text(text: &str, shown: String) -> Self {
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
        if says(&["got lock request timeout"]) || (says(&["can't lock file", "cfs-lock"]) && says(&["timeout"])) {
            Self::LockTimeout(shown)
        } else if says(&["already exists", "already defined", "File exists"]) {
            Self::AlreadyExists(shown)
        } else if says(&["does not exist", "no such task"]) && !says(&["unable to activate", "or is unreachable"]) {
            Self::DoesNotExist(shown)
        } else {
            Self::Refused(shown)
        }
    }

    /// Whether Proxmox's own words contain `phrase`.
    pub fn says(&self, phrase: &str) -> bool {
        match self {
            Self::Forbidden(text)
            | Self::DoesNotExist(text)
            | Self::AlreadyExists(text)
            | Self::LockTimeout(text)
            | Self::Refused(text) => text.contains(phrase),
            _ => false,
        }
    }

    /// Whether the API itself gave no answer, so that no other call would fare better.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Tls(_) | Self::Unauthorized | Self::NotProxmox(_))
    }

    /// Whether the datacenter's `user-tag-access` refused a tag that begins so, and with it the whole write.
    pub fn refuses_tag(&self, prefix: &str) -> bool {
        matches!(self, Self::Forbidden(text) if text.contains(&format!("for modifying tag '{prefix}")))
    }

    /// One word, for metrics.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Unreachable(_) | Self::NodeUnreachable => "unreachable",
            Self::Tls(_) => "tls",
            Self::Unauthorized => "unauthorized",
            Self::Forbidden(_) => "forbidden",
            Self::OutcomeUnknown(_) => "unknown",
            Self::DoesNotExist(_) => "absent",
            Self::LockTimeout(_) => "lock",
            Self::AlreadyExists(_) | Self::Refused(_) => "refused",
            Self::NotProxmox(_) | Self::Invalid(_) => "invalid",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refusals_are_sorted_by_their_text() {
        let sorted = |text: &str| Error::from_text(text, String::new());
        for text in ["can't lock file '/var/lock/qemu-server/lock-1.conf' - got timeout", "got lock request timeout"] {
            assert!(matches!(sorted(text), Error::LockTimeout(_)), "{text}");
        }
        for text in ["unable to create VM 1: config file already exists", "storage ID 'a' already defined"] {
            assert!(matches!(sorted(text), Error::AlreadyExists(_)), "{text}");
        }
        assert!(matches!(
            sorted("Configuration file 'nodes/a/qemu-server/1.conf' does not exist"),
            Error::DoesNotExist(_)
        ));
        let unmounted = "unable to activate storage 'a' - directory '/a' does not exist or is unreachable";
        assert!(matches!(sorted(unmounted), Error::Refused(_)));
        assert!(matches!(sorted("VM quit/powerdown failed - got timeout"), Error::Refused(_)));
    }
}
