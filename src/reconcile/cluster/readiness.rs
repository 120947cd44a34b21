//! A cluster's conditions, from what was observed.

use crate::api::{Condition, READY, Reason};

const PROXMOX_AVAILABLE: &str = "ProxmoxAvailable";
const POOLS_READY: &str = "PoolsReady";

/// Why a cluster is not ready.
#[derive(Clone, Debug)]
pub enum Blocker {
    NoOwner,
    Invalid(String),
    IpamMissing,
    PoolRefused(String),
    PoolExhausted(String),
    EndpointPending(String),
    NoCredentials(String),
    Unreachable(String),
    NoEndpoint,
    MachinesLeft(usize),
}

/// Whether the Proxmox behind one source of credentials answers.
pub enum Availability {
    Answers,
    /// The first read has not ended.
    Pending,
    Blocked(Blocker),
}

impl Blocker {
    pub fn condition(&self, kind: &str) -> Condition {
        let (reason, message) = match self {
            Blocker::NoOwner => {
                (Reason::WaitingForCluster, "no Cluster owns it yet; one must name it in spec.infrastructureRef".into())
            }
            Blocker::Invalid(denial) => (Reason::ValidationFailed, denial.clone()),
            Blocker::IpamMissing => (
                Reason::IPAMNotInstalled,
                "there is no kind InClusterIPPool; run `clusterctl init --ipam in-cluster`".into(),
            ),
            Blocker::PoolRefused(why) => (Reason::PoolRefused, why.clone()),
            Blocker::PoolExhausted(why) => (Reason::PoolExhausted, why.clone()),
            Blocker::EndpointPending(why) => (Reason::MissingControlPlaneEndpoint, why.clone()),
            Blocker::NoCredentials(why) => (Reason::CredentialsNotFound, why.clone()),
            Blocker::Unreachable(why) => (Reason::ProxmoxUnreachable, why.clone()),
            Blocker::NoEndpoint => (
                Reason::MissingControlPlaneEndpoint,
                "waiting for the control plane provider to set spec.controlPlaneEndpoint, here or on the Cluster"
                    .into(),
            ),
            Blocker::MachinesLeft(count) => {
                (Reason::Deleting, format!("waiting for {count} ProxmoxMachines to be deleted"))
            }
        };
        Condition::new(kind, false, reason, message)
    }
}

/// Whether a `Ready` condition needs someone to act, as opposed to being the normal course.
pub fn is_trouble(ready: &Condition) -> bool {
    ![Reason::Provisioned, Reason::MissingControlPlaneEndpoint, Reason::Deleting]
        .into_iter()
        .any(|reason| ready.has_reason(reason))
}

#[derive(Default)]
pub struct Observed {
    pub was_provisioned: bool,
    pub was_ready: bool,
    pub pools: Option<Blocker>,
    /// Of the sources that the cluster names.
    pub own: Vec<Availability>,
    /// Of the regions that only its machines name.
    pub pinned: Vec<Availability>,
    pub has_endpoint: bool,
}

impl Observed {
    /// `Ready` false suspends a cluster's health checks. So a cluster that runs stays ready when a pool edit is refused,
    /// while any of its regions answers, and while a new process waits for its first answer.
    pub fn conditions(&self) -> [Condition; 3] {
        let condition = |kind, blocker: Option<&Blocker>| match blocker {
            Some(blocker) => blocker.condition(kind),
            None => Condition::new(kind, true, Reason::Provisioned, ""),
        };
        let is_well = |availability: &Availability| match availability {
            Availability::Answers => true,
            Availability::Pending => self.was_ready,
            Availability::Blocked(_) => false,
        };
        let blocked = self.own.iter().find_map(|availability| {
            if let Availability::Blocked(blocker) = availability { Some(blocker) } else { None }
        });
        let slow = Blocker::Unreachable("Proxmox has not answered yet".into());
        let proxmox = blocked.or((!self.own.iter().any(is_well)).then_some(&slow));
        let runs = self.own.iter().chain(&self.pinned).any(is_well);
        let of_claim =
            self.pools.as_ref().filter(|it| matches!(it, Blocker::EndpointPending(_) | Blocker::PoolExhausted(_)));
        let endpoint = (!self.has_endpoint).then(|| of_claim.unwrap_or(&Blocker::NoEndpoint));
        let first = self.pools.as_ref().filter(|_| !self.was_provisioned).or(proxmox.filter(|_| !runs)).or(endpoint);
        [
            condition(POOLS_READY, self.pools.as_ref()),
            // CAPMOX reports the missing endpoint here, and people's scripts wait on that.
            condition(PROXMOX_AVAILABLE, proxmox.or(endpoint)),
            condition(READY, first),
        ]
    }

    /// Whether there is a problem whose end no trigger would report.
    pub fn may_change_unseen(&self) -> bool {
        let is_open = |availability: &Availability| {
            matches!(availability, Availability::Pending | Availability::Blocked(Blocker::NoCredentials(_)))
        };
        self.pools.is_some() || self.own.iter().any(is_open)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ready(observed: Observed) -> String {
        let [.., ready] = observed.conditions();
        ready.reason
    }

    fn dead() -> Availability {
        Availability::Blocked(Blocker::Unreachable(String::new()))
    }

    fn running(own: Vec<Availability>) -> Observed {
        Observed { was_provisioned: true, was_ready: true, own, has_endpoint: true, ..Observed::default() }
    }

    #[test]
    fn the_endpoint_is_waited_for_last() {
        let new = |pools, availability| ready(Observed { pools, own: vec![availability], ..Observed::default() });
        assert_eq!(new(Some(Blocker::IpamMissing), dead()), "IPAMNotInstalled");
        assert_eq!(new(None, dead()), "ProxmoxUnreachable");
        assert_eq!(new(None, Availability::Pending), "ProxmoxUnreachable");
        assert_eq!(new(None, Availability::Answers), "MissingControlPlaneEndpoint");
    }

    #[test]
    fn a_running_cluster_is_ready_until_every_proxmox_has_failed() {
        let pools = Some(Blocker::PoolRefused(String::new()));
        assert_eq!(ready(Observed { pools, ..running(vec![dead(), Availability::Answers]) }), "Provisioned");
        assert_eq!(ready(running(vec![Availability::Pending])), "Provisioned");
        assert_eq!(ready(Observed { pinned: vec![Availability::Answers], ..running(vec![dead()]) }), "Provisioned");
        assert_eq!(ready(Observed { pinned: vec![dead()], ..running(vec![dead()]) }), "ProxmoxUnreachable");
    }
}
