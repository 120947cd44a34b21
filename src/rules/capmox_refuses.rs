//! What proxgate accepts and CAPMOX's own admission does not. What another rule denies anyway is left to that rule.

use super::endpoint::HOST;
use super::text::quoted;
use super::{Level, Reporter, Review, Rule, Scope};
use crate::api::{AnyObject, ClusterSpec, MachineSpec, Nic, ProxmoxMachine, field, given};
use crate::net::is_dns_name;

pub const RULES: &[Rule] = &[REFUSES];

/// CAPMOX sorts NICs by name as text, so `net10` comes before `net2` and looks like a gap.
const MOST_NICS: usize = 10;

const REFUSES: Rule = Rule {
    name: "capmox-refuses",
    level: Level::Deny,
    scope: Scope::Guard,
    summary: "CAPMOX's own webhook or schema would refuse it, or every machine made from it.",
    about: "CAPMOX refuses a host name whose last label is not two or more letters, such as `api.k8s`; a host without a \
            port; a cluster with neither `ipv4Config` nor `ipv6Config`; an endpoint among a pool's `addresses`, even as a \
            reserved one; NIC numbers that do not run from `net0` without a gap; more than ten NICs; a VRF's rule with \
            `table: 0`; a `providerID` that holds no uuid; and an edit of a machine's `tags` or `bootVolume`.\n\n\
            Its webhook judges every update, so such an object that is stored when you go back to CAPMOX cannot lose its \
            finalizer, and cannot be deleted. NIC numbers in v1alpha1 are a warning, since CAPMOX 0.7 takes any.",
    bad: "
kind: ProxmoxMachine
spec:
  network:
    networkDevices: [{name: net0, bridge: vmbr0}, {name: net2, bridge: vmbr1}]",
    good: "
kind: ProxmoxMachine
spec:
  network:
    networkDevices: [{name: net0, bridge: vmbr0}, {name: net1, bridge: vmbr1}]",
    check: refuses,
};

fn refuses(review: &Review, report: &mut Reporter) {
    if let Some(cluster) = review.cluster() {
        endpoint(review, cluster, report);
        if cluster.ipv4_config.is_none() && cluster.ipv6_config.is_none() {
            report
                .fault("ipv4Config", "no pool", "CAPMOX refuses a cluster with neither ipv4Config nor ipv6Config")
                .hint("set one, even if all machines draw from zones or other pools");
        }
    }
    if let Some(machine) = review.machine() {
        nic_numbers(review, &machine.network.devices, report);
        vrf_rules(machine, report);
    }
    if let Some(machine) = review.get::<ProxmoxMachine>() {
        if let Some(id) = given(&machine.spec.provider_id).filter(|id| id.matches('/').count() > 2) {
            report
                .fault("providerID", id, format!("CAPMOX refuses the provider ID {}, which holds no uuid", quoted(id)))
                .hint("replace the machine with one that is built with providerIDFormat: UUID");
        }
        if let Some(old) = review.old().and_then(AnyObject::machine_spec) {
            edits(old, &machine.spec, report);
        }
    }
}

fn endpoint(review: &Review, cluster: &ClusterSpec, report: &mut Reporter) {
    let endpoint = &cluster.control_plane_endpoint;
    let host = &endpoint.host;
    if !host.is_empty() && endpoint.port == 0 {
        report
            .fault("controlPlaneEndpoint.port", "no port", "CAPMOX refuses a host without a port")
            .hint("set port: 6443");
    }
    if cluster.external_managed_control_plane {
        return;
    }
    let is_top_level_domain = |label: &str| label.len() >= 2 && label.bytes().all(|byte| byte.is_ascii_alphabetic());
    if is_dns_name(host) && host.rsplit_once('.').is_some_and(|(_, last)| !is_top_level_domain(last)) {
        report
            .fault(HOST, host, format!("CAPMOX refuses the host name {}, for the way that it ends", quoted(host)))
            .hint("use an IP address, or a name that ends in a label of two or more letters, such as api.example.com");
    }
    let Some(address) = endpoint.address() else { return };
    for (declared, pool) in review.pools().iter().filter(|(declared, _)| declared.zone.is_none()) {
        if pool.entries.iter().flatten().any(|span| span.contains(address)) && !pool.allocatable.contains(address) {
            let message = format!("CAPMOX refuses {address}, which lies in {}.addresses", declared.field());
            report.fault(HOST, address, message).hint("narrow those addresses, or choose an endpoint outside them");
        }
    }
}

fn nic_numbers(review: &Review, nics: &[Nic], report: &mut Reporter) {
    let mut slots: Vec<(u8, usize)> = nics.iter().enumerate().filter_map(|(at, nic)| Some((nic.slot()?, at))).collect();
    slots.sort_unstable();
    slots.dedup_by_key(|(slot, _)| *slot);
    // A malformed or repeated name is denied as such.
    if slots.len() < nics.len() {
        return;
    }
    let subject = if review.kind().is_template() { "each machine made from this template" } else { "the machine" };
    let gap = (0..).zip(&slots).find(|(expected, (slot, _))| slot != expected);
    let (at, problem, hint) = match (slots.get(MOST_NICS), gap) {
        (Some((_, at)), _) => (at, format!("it has over {MOST_NICS} NICs"), format!("keep to {MOST_NICS} NICs")),
        (None, Some((missing, (slot, at)))) => (
            at,
            format!("it lists net{slot} and no net{missing}"),
            format!("list a net{missing}, or number the NICs from net0 without a gap"),
        ),
        (None, None) => return,
    };
    let message = format!("CAPMOX 0.8 and later refuse {subject}, since {problem}");
    report
        .fault(field!(network.networkDevices[*at].name), &nics[*at].name, message)
        .hint(hint)
        .warn_if(review.meta().in_v1alpha1);
}

/// To proxgate, a table of 0 is no table.
fn vrf_rules(machine: &MachineSpec, report: &mut Reporter) {
    for (index, vrf) in machine.network.vrfs.iter().enumerate() {
        for (at, _) in vrf.routing_policy.iter().enumerate().filter(|(_, rule)| rule.table == Some(0)) {
            let message = format!("CAPMOX refuses the table 0 in a VRF whose table is {}", vrf.table);
            report
                .fault(field!(network.vrfs[index].routingPolicy[at].table), &vrf.name, message)
                .hint("leave table out");
        }
    }
}

fn edits(old: &MachineSpec, new: &MachineSpec, report: &mut Reporter) {
    let volumes = old.disks.boot_volume.as_ref().zip(new.disks.boot_volume.as_ref());
    let fields = [("tags", old.tags != new.tags), ("disks.bootVolume", volumes.is_some_and(|(old, new)| old != new))];
    for (field, _) in fields.into_iter().filter(|(_, is_edited)| *is_edited) {
        report
            .fault(field, field, format!("CAPMOX refuses an edit of a machine's {field}"))
            .hint("put the change in a new machine template, and roll the machines out");
    }
}

#[cfg(test)]
mod tests {
    use crate::rules::examples::found;

    fn refused(manifests: &str) -> Vec<String> {
        found("capmox-refuses", manifests)
    }

    fn cluster(rest: &str) -> Vec<String> {
        let pool = "{addresses: [10.0.0.0/25], prefix: 24, gateway: 10.0.0.1}";
        refused(&format!("kind: ProxmoxCluster\nspec: {{ipv4Config: {pool}, {rest}}}"))
    }

    #[test]
    fn a_host_is_refused_by_its_last_label_or_for_lying_among_the_addresses() {
        let host = |host: &str| cluster(&format!("controlPlaneEndpoint: {{host: '{host}', port: 6443}}"));
        for bad in ["api.k8s", "api.cluster1", "api.my-lab", "api.xn--p1ai", "example.com.", "api.x", "10.0.0.1"] {
            assert_eq!(host(bad), ["deny spec.controlPlaneEndpoint.host"], "{bad}");
        }
        for good in ["k8s", "my-lab1", "API.Example.COM", "1.k8s.lan", "10.0.0.200", "2001:db8::1"] {
            assert_eq!(host(good), [""; 0], "{good}");
        }
        for denied_by_another_rule in ["10.0.0.20", "https://api.k8s"] {
            assert_eq!(host(denied_by_another_rule), [""; 0]);
        }
        assert_eq!(
            cluster("externalManagedControlPlane: true, controlPlaneEndpoint: {host: api.k8s, port: 1}"),
            [""; 0]
        );
    }

    #[test]
    fn a_cluster_needs_a_port_and_a_pool_of_its_own() {
        assert_eq!(cluster("controlPlaneEndpoint: {host: api}"), ["deny spec.controlPlaneEndpoint.port"]);
        assert_eq!(
            refused("kind: ProxmoxCluster\nspec: {externalManagedControlPlane: true}"),
            ["deny spec.ipv4Config"]
        );
    }

    #[test]
    fn nics_are_numbered_from_zero_in_any_order_and_are_at_most_ten() {
        let nics = |slots: &[u8]| {
            let list: Vec<_> = slots.iter().map(|slot| format!("{{name: net{slot}}}")).collect();
            let spec = format!("{{network: {{networkDevices: [{}]}}}}", list.join(", "));
            refused(&format!("kind: ProxmoxMachineTemplate\nspec: {{template: {{spec: {spec}}}}}"))
        };
        let at = |index| [format!("deny spec.template.spec.network.networkDevices[{index}].name")];
        assert_eq!(nics(&[1]), at(0));
        assert_eq!(nics(&[3, 0, 1]), at(0));
        assert_eq!(nics(&Vec::from_iter(0..=10)), at(10));
        for fine in [&[][..], &[1, 0], &Vec::from_iter(0..10), &[0, 40]] {
            assert_eq!(nics(fine), [""; 0], "{fine:?}");
        }
    }

    #[test]
    fn a_gap_in_v1alpha1_is_only_a_warning_since_0_7_takes_it() {
        let manifests = "
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: ProxmoxMachine
spec: {network: {default: {bridge: vmbr0}, additionalDevices: [{name: net2, bridge: vmbr1}]}}";
        assert_eq!(refused(manifests), ["warn spec.network.networkDevices[1].name"]);
    }

    #[test]
    fn a_machine_is_refused_for_its_provider_id_a_table_of_zero_and_some_edits() {
        let machine = |spec: &str| format!("kind: ProxmoxMachine\nspec: {{{spec}}}\n");
        assert_eq!(refused(&machine("providerID: 'proxmox://east/101'")), ["deny spec.providerID"]);
        assert_eq!(refused(&machine("providerID: 'proxmox://12345678-1234-1234-1234-123456789012'")), [""; 0]);
        assert_eq!(
            refused(&machine("network: {vrfs: [{name: blue, table: 5, routingPolicy: [{table: 5}, {table: 0}, {}]}]}")),
            ["deny spec.network.vrfs[0].routingPolicy[1].table"]
        );
        let edit = |old: &str, new: &str| refused(&[machine(old), machine(new)].join("---\n"));
        let disk = |size| format!("disks: {{bootVolume: {{disk: scsi0, sizeGb: {size}}}}}");
        assert_eq!(edit("tags: [a]", "tags: [a, b]"), ["deny spec.tags"]);
        assert_eq!(edit(&disk(20), &disk(30)), ["deny spec.disks.bootVolume"]);
        assert_eq!(edit("tags: [a]", &format!("tags: [a], {}", disk(30))), [""; 0]);
    }
}
