//! What the reference says of a name that a finding can carry, and the names that only `proxgate check` gives.

use super::{Level, Rule, Scope};

#[derive(Clone, Copy)]
pub struct Page {
    pub name: &'static str,
    pub level: Level,
    /// None for a name of `check`'s own, which no waiver or configuration reaches.
    pub scope: Option<Scope>,
    pub summary: &'static str,
    pub about: &'static str,
    pub bad: &'static str,
    pub good: &'static str,
}

impl From<&Rule> for Page {
    fn from(&Rule { name, level, scope, summary, about, bad, good, .. }: &Rule) -> Page {
        Page { name, level, scope: Some(scope), summary, about, bad, good }
    }
}

pub const OF_CHECK: [Page; 3] = [SCHEMA, UNREADABLE, UNRENDERED];

pub const SCHEMA: Page = Page {
    name: "schema",
    level: Level::Deny,
    scope: None,
    summary: "The API server would refuse the object: a type, a bound, an unknown field, a name or a version.",
    about: "Our kinds are held to the schemas that `proxgate crds` prints. Another project's object is held to its CRD, \
            where `--crds`, the other inputs or `--live` give one. The references in Cluster API's own kinds are held to \
            their version's shape even without. As a warning, a key or an object is given twice, and kubectl keeps the \
            last. No waiver applies, since the API server knows none.",
    bad: "
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: demo}
spec:
  infrastructureRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2, kind: ProxmoxCluster, name: demo}",
    good: "
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: demo}
spec:
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: ProxmoxCluster, name: demo}",
};

pub const UNREADABLE: Page = Page {
    name: "unreadable",
    level: Level::Deny,
    scope: None,
    summary: "A file or a document does not parse, or is past a limit.",
    about: "The objects in it were not judged, and the exit status is 2. All other documents were still checked. In a \
            folder, a file that names no Cluster API group is passed over instead. Leave out any other with `--exclude` \
            or in `.proxgateignore`.",
    bad: "
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
 metadata: {name: demo}",
    good: "
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: demo}",
};

pub const UNRENDERED: Page = Page {
    name: "unrendered",
    level: Level::Deny,
    scope: None,
    summary: "A field holds a variable that clusterctl, envsubst or Helm should have replaced.",
    about: "Check what you would apply, not its template. It denies where that text would be denied. Elsewhere it warns, but \
            only in our kinds, since bootstrap text has variables of its own.",
    bad: "
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxRegion
metadata: {name: '${REGION}'}
spec:
  credentialsRef: {name: proxmox, namespace: proxgate-system}",
    good: "
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxRegion
metadata: {name: east}
spec:
  credentialsRef: {name: proxmox, namespace: proxgate-system}",
};
