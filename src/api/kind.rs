//! Every kind that we read or write, and where the API server keeps it.

use std::fmt;

use super::names::{GROUP, IPAM_GROUP};

const CORE: &str = "cluster.x-k8s.io";
const TWO_ALPHAS: &[&str] = &["v1alpha2", "v1alpha1"];
const TWO_BETAS: &[&str] = &["v1beta2", "v1beta1"];

macro_rules! kinds {
    ($($kind:ident: $group:expr, $plural:literal, $versions:expr, $namespaced:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind { $($kind),* }

        impl Kind {
            pub const ALL: &[Kind] = &[$(Kind::$kind),*];

            pub const fn name(self) -> &'static str {
                match self { $(Kind::$kind => stringify!($kind)),* }
            }

            /// The API group; empty for the core group.
            pub const fn group(self) -> &'static str {
                match self { $(Kind::$kind => $group),* }
            }

            pub const fn plural(self) -> &'static str {
                match self { $(Kind::$kind => $plural),* }
            }

            /// The versions that we can read, the preferred one first.
            pub const fn versions(self) -> &'static [&'static str] {
                match self { $(Kind::$kind => $versions),* }
            }

            pub const fn namespaced(self) -> bool {
                match self { $(Kind::$kind => $namespaced),* }
            }
        }
    };
}

kinds! {
    ProxmoxCluster: GROUP, "proxmoxclusters", TWO_ALPHAS, true;
    ProxmoxClusterTemplate: GROUP, "proxmoxclustertemplates", TWO_ALPHAS, true;
    ProxmoxMachine: GROUP, "proxmoxmachines", TWO_ALPHAS, true;
    ProxmoxMachineTemplate: GROUP, "proxmoxmachinetemplates", TWO_ALPHAS, true;
    ProxmoxRegion: GROUP, "proxmoxregions", &["v1alpha2"], false;
    ProxmoxStorage: GROUP, "proxmoxstorages", &["v1alpha2"], false;
    ProxmoxMaintenance: GROUP, "proxmoxmaintenances", &["v1alpha2"], false;
    ProxmoxAbandonedVM: GROUP, "proxmoxabandonedvms", &["v1alpha2"], false;
    Cluster: CORE, "clusters", TWO_BETAS, true;
    Machine: CORE, "machines", TWO_BETAS, true;
    MachineDeployment: CORE, "machinedeployments", TWO_BETAS, true;
    KubeadmControlPlane: "controlplane.cluster.x-k8s.io", "kubeadmcontrolplanes", TWO_BETAS, true;
    KubeadmConfigTemplate: "bootstrap.cluster.x-k8s.io", "kubeadmconfigtemplates", TWO_BETAS, true;
    InClusterIPPool: IPAM_GROUP, "inclusterippools", &["v1alpha2"], true;
    GlobalInClusterIPPool: IPAM_GROUP, "globalinclusterippools", &["v1alpha2"], false;
    IPAddressClaim: IPAM_GROUP, "ipaddressclaims", TWO_BETAS, true;
    IPAddress: IPAM_GROUP, "ipaddresses", TWO_BETAS, true;
    Namespace: "", "namespaces", &["v1"], false;
    Secret: "", "secrets", &["v1"], true;
}

/// A pattern for the kinds of other projects. Used in place of `_`, it leaves a match incomplete when we add a kind.
macro_rules! foreign_kind {
    () => {
        Kind::Cluster
            | Kind::Machine
            | Kind::MachineDeployment
            | Kind::KubeadmControlPlane
            | Kind::KubeadmConfigTemplate
            | Kind::InClusterIPPool
            | Kind::GlobalInClusterIPPool
            | Kind::IPAddressClaim
            | Kind::IPAddress
            | Kind::Namespace
            | Kind::Secret
    };
}
pub(crate) use foreign_kind;

impl Kind {
    /// The kinds that CAPMOX has too.
    pub const SHARED: [Kind; 4] =
        [Kind::ProxmoxCluster, Kind::ProxmoxClusterTemplate, Kind::ProxmoxMachine, Kind::ProxmoxMachineTemplate];

    pub fn find(group: &str, name: &str) -> Option<Kind> {
        Kind::ALL.iter().copied().find(|kind| kind.name() == name && kind.group() == group)
    }

    /// The kind and version of a manifest with this `apiVersion` and `kind`.
    pub fn of<'a>(api_version: &'a str, name: &str) -> Option<(Kind, &'a str)> {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        Some((Kind::find(group, name)?, version))
    }

    pub fn api_version(self, version: &str) -> String {
        if self.group().is_empty() { version.to_owned() } else { format!("{}/{version}", self.group()) }
    }

    pub fn is_ours(self) -> bool {
        self.group() == GROUP
    }

    pub fn is_template(self) -> bool {
        matches!(self, Kind::ProxmoxClusterTemplate | Kind::ProxmoxMachineTemplate)
    }

    /// Where the cluster's or machine's spec stands in an object of this kind.
    pub fn spec_path(self) -> &'static str {
        if self.is_template() { "spec.template.spec" } else { "spec" }
    }

    /// [`Kind::spec_path`] as a JSON pointer.
    pub fn spec_pointer(self) -> &'static str {
        if self.is_template() { "/spec/template/spec" } else { "/spec" }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
