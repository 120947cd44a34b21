//! A cluster's conditions, from what was observed.

use crate::api::{Condition, READY};

const PROXMOX_AVAILABLE: &str = "ProxmoxAvailable";
const POOLS_READY: &str = "PoolsReady";
const PROVISIONED: &str = "Provisioned";

/// Why a cluster is not ready.
#[derive(Clone, Debug)]
pub enum Blocker {
    NoOwner,
    Invalid(String),
    IpamMissing,
    PoolRefused(String),
    NoCredentials(String),
    Unreachable(String),
    NoEndpoint,
    MachinesLeft(usize),
}

/// Whether the Proxmox behind one source of credentials answers.
pub enum Reach {
    Answers,
    /// The first read has not ended.
    Pending,
    Blocked(Blocker),
}

impl Blocker {
    pub fn condition(&self, kind: &str) -> Condition {
        let (reason, message) = match self {
            Blocker::NoOwner => {
                ("WaitingForCluster", "no Cluster owns it yet; one must name it in spec.infrastructureRef".into())
            }
            Blocker::Invalid(denial) => ("ValidationFailed", denial.clone()),
            Blocker::IpamMissing => {
                ("IPAMNotInstalled", "there is no kind InClusterIPPool; run `clusterctl init --ipam in-cluster`".into())
            }
            Blocker::PoolRefused(why) => ("PoolRefused", why.clone()),
            Blocker::NoCredentials(why) => ("CredentialsNotFound", why.clone()),
            Blocker::Unreachable(why) => ("ProxmoxUnreachable", why.clone()),
            Blocker::NoEndpoint => (
                "MissingControlPlaneEndpoint",
                "waiting for the control plane provider to set spec.controlPlaneEndpoint, here or on the Cluster"
                    .into(),
            ),
            Blocker::MachinesLeft(count) => ("Deleting", format!("waiting for {count} ProxmoxMachines to be deleted")),
        };
        Condition::new(kind, false, reason, message)
    }
}

/// Whether a `Ready` condition needs someone to act, as opposed to being the normal course.
pub fn is_trouble(ready: &Condition) -> bool {
    ![PROVISIONED, "MissingControlPlaneEndpoint", "Deleting"].contains(&ready.reason.as_str())
}

/// `Ready` false suspends a cluster's health checks. So a cluster that runs stays ready when a pool edit is refused, and
/// while any of its regions answers.
pub fn conditions(
    was_provisioned: bool,
    pools: Option<Blocker>,
    reaches: &[Reach],
    has_endpoint: bool,
) -> Vec<Condition> {
    let condition = |kind, blocker: Option<&Blocker>| match blocker {
        Some(blocker) => blocker.condition(kind),
        None => Condition::new(kind, true, PROVISIONED, ""),
    };
    let mut conditions = vec![condition(POOLS_READY, pools.as_ref())];
    let blocked =
        reaches.iter().find_map(|reach| if let Reach::Blocked(blocker) = reach { Some(blocker) } else { None });
    let any_answers = reaches.iter().any(|reach| matches!(reach, Reach::Answers));
    let slow = Blocker::Unreachable("Proxmox has not answered yet".into());
    let proxmox = blocked.or((!any_answers).then_some(&slow));
    let endpoint = (!has_endpoint).then_some(&Blocker::NoEndpoint);
    // CAPMOX reports the missing endpoint here, and people's scripts wait on that.
    conditions.push(condition(PROXMOX_AVAILABLE, proxmox.or(endpoint)));
    let first = pools.as_ref().filter(|_| !was_provisioned).or(proxmox.filter(|_| !any_answers)).or(endpoint);
    conditions.push(condition(READY, first));
    conditions
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ready(was_provisioned: bool, pools: Option<Blocker>, reaches: &[Reach], has_endpoint: bool) -> String {
        conditions(was_provisioned, pools, reaches, has_endpoint).pop().unwrap().reason
    }

    #[test]
    fn the_endpoint_is_waited_for_last() {
        let dead = || Reach::Blocked(Blocker::Unreachable(String::new()));
        assert_eq!(ready(false, Some(Blocker::IpamMissing), &[dead()], false), "IPAMNotInstalled");
        assert_eq!(ready(false, None, &[dead()], false), "ProxmoxUnreachable");
        assert_eq!(ready(false, None, &[Reach::Answers], false), "MissingControlPlaneEndpoint");
        assert_eq!(
            ready(true, Some(Blocker::PoolRefused(String::new())), &[dead(), Reach::Answers], true),
            "Provisioned"
        );
    }
}
