//! The format of the ID by which Cluster API matches a Machine to its Node.

use super::{Level, Reporter, Review, Rule, Scope};
use crate::api::ProviderIdFormat;
use crate::facts::CredentialSource;

pub const RULES: &[Rule] = &[NEEDS_REGION];

const NEEDS_REGION: Rule = Rule {
    name: "provider-id-needs-region",
    level: Level::Deny,
    scope: Scope::Object,
    summary: "`providerIDFormat` is `Region`, but the cluster names no region anywhere.",
    about: "The ID is `proxmox://<region>/<VMID>`, where the region is the name of a ProxmoxRegion.",
    bad: "
kind: ProxmoxCluster
spec: {providerIDFormat: Region}",
    good: "
kind: ProxmoxCluster
spec: {providerIDFormat: Region, region: east}",
    check: needs_region,
};

fn needs_region(review: &Review, report: &mut Reporter) {
    let Some(cluster) = review.cluster().filter(|it| it.provider_id_format == ProviderIdFormat::Region) else { return };
    if CredentialSource::all_of_cluster("", cluster).iter().all(|(source, _)| source.region().is_none()) {
        report
            .fault("providerIDFormat", "Region", "the format Region needs a region, and the cluster names none")
            .hint("set region on the cluster or on its zones, or use the format UUID");
    }
}
