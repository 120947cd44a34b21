//! The in-cluster IPAM provider.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use serde_json::{Value, json};

use super::cache::{Pass, cluster_name, controller, is_deleting, is_paused};
use crate::json::{items, merged, name, text};
use crate::kube::{Kube, plural};

const RELEASE: &str = "ipam.cluster.x-k8s.io/ReleaseAddress";
const PROTECT_ADDRESS: &str = "ipam.cluster.x-k8s.io/ProtectAddress";
const PROTECT_POOL: &str = "ipam.cluster.x-k8s.io/ProtectPool";

/// Has the API server refuse to delete a pool that has IPAddresses, as the provider's webhook does.
pub(super) fn protect_pools(kube: &Kube) {
    let rule = json!({
        "apiGroups": ["ipam.cluster.x-k8s.io"], "apiVersions": ["*"], "operations": ["DELETE"],
        "resources": ["inclusterippools", "globalinclusterippools"],
    });
    let validation = json!({
        "expression": "oldObject.?status.?ipAddresses.?used.orValue(0) == 0 || \
                       oldObject.metadata.?annotations[?'ipam.cluster.x-k8s.io/skip-validate-delete-webhook'].hasValue()",
        "message": "the pool has IPAddresses allocated",
    });
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]});
    let binding = json!({"policyName": "lab-ipam", "validationActions": ["Deny"]});
    for (kind, spec) in [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)] {
        let version = "admissionregistration.k8s.io/v1";
        let object = json!({"apiVersion": version, "kind": kind, "metadata": {"name": "lab-ipam"}, "spec": spec});
        let reply = kube.request("POST", &format!("/apis/{version}/{}", plural(kind)), Some(&object));
        assert!(reply.is_ok() || reply.code == 409, "cannot create the {kind}: {reply}");
    }
}

pub(super) fn reconcile(pass: &mut Pass, grace_second: Duration) {
    for claim in pass.all("IPAddressClaim") {
        let (cluster, pool) = (pass.get("Cluster", cluster_name(&claim)), pass.follow(&claim["spec"]["poolRef"]));
        if [&cluster, &pool].into_iter().flatten().chain([&claim]).any(|object| is_paused(object)) {
            continue;
        }
        if is_deleting(&claim) {
            let pool = pool.filter(|pool| !is_deleting(pool));
            let seconds = pool.and_then(|pool| pool["spec"]["addressReuseGracePeriodSeconds"].as_u64()).unwrap_or(0);
            release(pass, &claim, grace_second * seconds as u32);
        } else if cluster.is_some() || cluster_name(&claim).is_empty() {
            pass.hold(&claim, RELEASE);
            pool.and_then(|pool| answer(pass, &claim, &pool));
        }
    }
    for pool in pass.all("InClusterIPPool").into_iter().chain(pass.in_any_namespace("GlobalInClusterIPPool")) {
        let (space, used) = (Space::of(&pool["spec"]), allocated(pass, &pool));
        let total = i64::try_from(space.size()).unwrap_or(i64::MAX);
        let inside = used.iter().filter(|address| space.contains(**address)).count();
        let counts = json!({"total": total, "used": used.len(), "free": total - inside as i64, "outOfRange": used.len() - inside});
        pass.report(&pool, json!({"ipAddresses": counts}));
        if !is_deleting(&pool) {
            pass.hold(&pool, PROTECT_POOL);
        } else if used.is_empty() {
            pass.release(&pool, PROTECT_POOL);
        }
    }
}

/// Like the real provider, it deletes the address whatever other finalizers the claim has.
fn release(pass: &mut Pass, claim: &Value, grace: Duration) {
    if !items(&claim["metadata"]["finalizers"]).contains(&RELEASE.into()) {
        return;
    }
    if pass.deleting_for(claim) < grace {
        pass.failed = true;
        return;
    }
    let failed_before = std::mem::take(&mut pass.failed);
    if let Some(address) = pass.get("IPAddress", name(claim)) {
        pass.release(&address, PROTECT_ADDRESS);
        pass.delete(&address);
    }
    if !pass.failed {
        pass.release(claim, RELEASE);
    }
    pass.failed |= failed_before;
}

/// An exhausted pool leaves the claim as it is, with no condition.
fn answer(pass: &mut Pass, claim: &Value, pool: &Value) -> Option<()> {
    if pass.get("IPAddress", name(claim)).is_none() {
        let address = Space::of(&pool["spec"]).lowest_free(&allocated(pass, pool))?;
        let spec = json!({
            "address": address.to_string(), "prefix": pool["spec"]["prefix"], "gateway": pool["spec"]["gateway"],
            "claimRef": {"name": name(claim)}, "poolRef": claim["spec"]["poolRef"],
        });
        let owners = [controller(claim), merged(&controller(pool), json!({"controller": false}))];
        let metadata =
            json!({"labels": claim["metadata"]["labels"], "ownerReferences": owners, "finalizers": [PROTECT_ADDRESS]});
        pass.create("IPAddress", name(claim), json!({"metadata": metadata, "spec": spec}))?;
    }
    pass.report(claim, json!({"addressRef": {"name": name(claim)}}));
    Some(())
}

/// An IPAddress counts until it is gone, also while it is being deleted.
fn allocated(pass: &Pass, pool: &Value) -> BTreeSet<u128> {
    let addresses =
        if pool["kind"] == "InClusterIPPool" { pass.all("IPAddress") } else { pass.in_any_namespace("IPAddress") };
    let specs = addresses.iter().map(|address| &address["spec"]);
    let from_pool =
        specs.filter(|spec| spec["poolRef"]["kind"] == pool["kind"] && spec["poolRef"]["name"] == name(pool));
    from_pool.filter_map(|spec| number(text(&spec["address"]))).collect()
}

/// What a pool can give out: inclusive ranges, in order and apart.
struct Space {
    ranges: Vec<(u128, u128)>,
    is_v6: bool,
}

impl Space {
    fn of(spec: &Value) -> Self {
        let entries = |list: &str| items(&spec[list]).iter().filter_map(|entry| range(text(entry))).collect::<Vec<_>>();
        let mut space = Self { ranges: Vec::new(), is_v6: text(&spec["addresses"][0]).contains(':') };
        for entry in entries("addresses") {
            space.remove(entry);
            space.ranges.push(entry);
        }
        space.ranges.sort_unstable();

        if let Some((lowest, _)) = space.ranges.first().filter(|_| spec["allocateReservedIPAddresses"] != true) {
            let (first, last) = subnet(*lowest, spec["prefix"].as_u64().unwrap_or(0) as u32, space.is_v6);
            space.remove((first, first));
            if !space.is_v6 {
                space.remove((last, last));
            }
        }
        entries("excludedAddresses")
            .into_iter()
            .chain(range(text(&spec["gateway"])))
            .for_each(|entry| space.remove(entry));
        space
    }

    fn remove(&mut self, (from, to): (u128, u128)) {
        let around = |&(first, last): &(u128, u128)| {
            [(first < from).then(|| (first, last.min(from - 1))), (last > to).then(|| (first.max(to + 1), last))]
        };
        self.ranges = self.ranges.iter().flat_map(around).flatten().collect();
    }

    fn size(&self) -> u128 {
        self.ranges.iter().map(|(first, last)| (last - first).saturating_add(1)).sum()
    }

    fn contains(&self, address: u128) -> bool {
        self.ranges.iter().any(|(first, last)| (*first..=*last).contains(&address))
    }

    fn lowest_free(&self, used: &BTreeSet<u128>) -> Option<IpAddr> {
        let free =
            self.ranges.iter().flat_map(|(first, last)| *first..=*last).find(|address| !used.contains(address))?;
        Some(if self.is_v6 { Ipv6Addr::from(free).into() } else { Ipv4Addr::from(u32::try_from(free).ok()?).into() })
    }
}

fn number(address: &str) -> Option<u128> {
    Some(match address.parse().ok()? {
        IpAddr::V4(address) => u32::from(address).into(),
        IpAddr::V6(address) => address.into(),
    })
}

fn range(entry: &str) -> Option<(u128, u128)> {
    if let Some((address, prefix)) = entry.split_once('/') {
        return Some(subnet(number(address)?, prefix.parse().ok()?, entry.contains(':')));
    }
    let (first, last) = entry.split_once('-').unwrap_or((entry, entry));
    Some((number(first)?, number(last)?)).filter(|(first, last)| first <= last)
}

fn subnet(address: u128, prefix: u32, is_v6: bool) -> (u128, u128) {
    let hosts = u128::MAX.checked_shr(if is_v6 { prefix } else { prefix.saturating_add(96) }).unwrap_or(0);
    (address & !hosts, address | hosts)
}
