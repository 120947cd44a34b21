//! The few fields that we read of Cluster API's and IPAM's kinds. Each type reads both v1beta2 and v1beta1.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{Endpoint, Kind, LocalRef, Object, PoolRef, Unread, names};
use crate::net::{AddressSet, Pool, Span};

pub type Cluster = Object<ClusterSpec, ClusterStatus>;
pub type Machine = Object<MachineSpec, MachineStatus>;
pub type MachineDeployment = Object<DeploymentSpec>;
pub type KubeadmControlPlane = Object<ControlPlaneSpec>;
pub type KubeadmConfigTemplate = Object<ConfigTemplateSpec>;
/// An InClusterIPPool, or a GlobalInClusterIPPool if it has no namespace.
pub type IpPool = Object<PoolSpec, PoolStatus>;
pub type IpAddressClaim = Object<ClaimSpec, ClaimStatus>;
pub type IpAddress = Object<AddressSpec>;
pub type Namespace = Object<Unread>;

/// Gives each struct what it needs to be read from whatever fields are there.
macro_rules! lenient {
    ($($item:item)*) => {
        $(#[derive(Clone, Debug, Default, PartialEq, Deserialize)] #[serde(default, rename_all = "camelCase")] $item)*
    };
}

lenient! {
    pub struct Reference {
        pub kind: String,
        pub name: String,
    }

    pub struct ClusterSpec {
        pub paused: bool,
        pub infrastructure_ref: Reference,
        pub control_plane_ref: Reference,
        pub control_plane_endpoint: Endpoint,
        pub cluster_network: ClusterNetwork,
        topology: Topology,
    }

    struct Topology {
        class_ref: ClassRef,
        class_namespace: String,
    }

    struct ClassRef {
        namespace: String,
    }

    pub struct ClusterNetwork {
        pub pods: Ranges,
        pub services: Ranges,
    }

    pub struct Ranges {
        pub cidr_blocks: Vec<String>,
    }

    pub struct ClusterStatus {
        initialization: ClusterInitialization,
        infrastructure_ready: bool,
        failure_domains: Option<Domains>,
    }

    struct Domain {
        name: String,
        control_plane: bool,
    }

    struct ClusterInitialization {
        infrastructure_provisioned: bool,
    }

    pub struct MachineSpec {
        pub cluster_name: String,
        pub version: Option<String>,
        pub failure_domain: Option<String>,
        #[serde(rename = "providerID")]
        pub provider_id: Option<String>,
        pub bootstrap: Bootstrap,
        pub infrastructure_ref: Reference,
    }

    pub struct Bootstrap {
        pub config_ref: Reference,
        pub data_secret_name: Option<String>,
    }

    pub struct MachineStatus {
        pub node_ref: Option<LocalRef>,
        pub conditions: Vec<BareCondition>,
    }

    pub struct BareCondition {
        pub r#type: String,
        pub status: String,
    }

    pub struct DeploymentSpec {
        pub cluster_name: String,
        pub replicas: Option<i64>,
        pub template: MachineTemplate,
        rollout: Rollout,
        strategy: RolloutStrategy,
    }

    pub struct MachineTemplate {
        pub spec: MachineSpec,
    }

    struct Rollout {
        strategy: RolloutStrategy,
    }

    struct RolloutStrategy {
        r#type: String,
        rolling_update: RollingUpdate,
    }

    struct RollingUpdate {
        max_surge: Option<Amount>,
    }

    pub struct ControlPlaneSpec {
        pub replicas: Option<i64>,
        pub kubeadm_config_spec: KubeadmConfig,
        machine_template: ControlPlaneMachines,
        rollout: Rollout,
        rollout_strategy: RolloutStrategy,
    }

    struct ControlPlaneMachines {
        spec: InfrastructureOnly,
        infrastructure_ref: Reference,
    }

    struct InfrastructureOnly {
        infrastructure_ref: Option<Reference>,
    }

    pub struct ConfigTemplateSpec {
        pub template: ConfigTemplate,
    }

    pub struct ConfigTemplate {
        pub spec: KubeadmConfig,
    }

    pub struct KubeadmConfig {
        pub init_configuration: KubeadmPhase,
        pub join_configuration: KubeadmPhase,
    }

    pub struct KubeadmPhase {
        node_registration: NodeRegistration,
    }

    struct NodeRegistration {
        kubelet_extra_args: Option<Arguments>,
    }

    struct Argument {
        name: String,
        value: String,
    }

    pub struct PoolSpec {
        pub addresses: Vec<String>,
        pub prefix: i32,
        pub gateway: String,
        pub excluded_addresses: Vec<String>,
        #[serde(rename = "allocateReservedIPAddresses")]
        pub allocate_reserved: bool,
    }

    pub struct PoolStatus {
        pub ip_addresses: Option<PoolCounts>,
    }

    pub struct PoolCounts {
        pub free: i64,
    }

    pub struct ClaimSpec {
        pub pool_ref: PoolRef,
    }

    pub struct ClaimStatus {
        pub address_ref: LocalRef,
    }

    pub struct AddressSpec {
        pub address: String,
        pub prefix: i32,
        pub gateway: String,
        pub claim_ref: LocalRef,
        pub pool_ref: PoolRef,
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged)]
enum Amount {
    Count(i64),
    Percent(String),
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged)]
enum Arguments {
    List(Vec<Argument>),
    Map(BTreeMap<String, String>),
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged)]
enum Domains {
    List(Vec<Domain>),
    Map(BTreeMap<String, Domain>),
}

impl Reference {
    /// The name referred to, if it is of this kind.
    pub fn to(&self, kind: Kind) -> Option<&str> {
        (self.kind == kind.name()).then_some(&self.name)
    }
}

impl ClusterSpec {
    /// The namespace of its ClusterClass, if it names one.
    pub fn class_namespace(&self) -> Option<&str> {
        let spellings = [&self.topology.class_ref.namespace, &self.topology.class_namespace];
        spellings.into_iter().map(String::as_str).find(|namespace| !namespace.is_empty())
    }
}

impl ClusterStatus {
    pub fn infrastructure_provisioned(&self) -> bool {
        self.initialization.infrastructure_provisioned || self.infrastructure_ready
    }

    /// Whether a control plane provider may pick this failure domain.
    pub fn offers_to_control_plane(&self, zone: &str) -> bool {
        match &self.failure_domains {
            Some(Domains::List(list)) => list.iter().any(|domain| domain.name == zone && domain.control_plane),
            Some(Domains::Map(map)) => map.get(zone).is_some_and(|domain| domain.control_plane),
            None => false,
        }
    }
}

impl MachineStatus {
    /// Whether a condition is true; none if it is not reported.
    pub fn holds(&self, kind: &str) -> Option<bool> {
        self.conditions.iter().find(|condition| condition.r#type == kind).map(|condition| condition.status == "True")
    }
}

impl DeploymentSpec {
    /// How many extra machines a rollout makes.
    pub fn surge(&self) -> i64 {
        surge([&self.rollout.strategy, &self.strategy], self.replicas.unwrap_or(1))
    }
}

impl ControlPlaneSpec {
    pub fn infrastructure_ref(&self) -> &Reference {
        self.machine_template.spec.infrastructure_ref.as_ref().unwrap_or(&self.machine_template.infrastructure_ref)
    }

    /// How many extra machines a rollout makes.
    pub fn surge(&self) -> i64 {
        surge([&self.rollout.strategy, &self.rollout_strategy], self.replicas.unwrap_or(1))
    }
}

fn surge(spellings: [&RolloutStrategy; 2], replicas: i64) -> i64 {
    if replicas == 0 || spellings.iter().any(|strategy| strategy.r#type == "OnDelete") {
        return 0;
    }
    match spellings.iter().find_map(|strategy| strategy.rolling_update.max_surge.as_ref()) {
        None => 1,
        Some(Amount::Count(count)) => *count,
        Some(Amount::Percent(text)) => match text.strip_suffix('%').map(str::parse::<i64>) {
            Some(Ok(percent)) => percent.saturating_mul(replicas).saturating_add(99) / 100,
            _ => text.parse().unwrap_or(1),
        },
    }
}

impl KubeadmPhase {
    pub fn kubelet_argument(&self, name: &str) -> Option<&str> {
        match self.node_registration.kubelet_extra_args.as_ref()? {
            Arguments::List(list) => {
                list.iter().rfind(|argument| argument.name == name).map(|argument| argument.value.as_str())
            }
            Arguments::Map(map) => map.get(name).map(String::as_str),
        }
    }
}

impl IpPool {
    /// What IPAM could hand out. None if the first entry, which gives the family, cannot be read.
    pub fn allocatable(&self) -> Option<AddressSet> {
        let PoolSpec { addresses, prefix, gateway, excluded_addresses, allocate_reserved } = &self.spec;
        let family = addresses.first()?.parse::<Span>().ok()?.family;
        let mut set = Pool::new(family, addresses, *prefix, gateway, *allocate_reserved).allocatable;
        excluded_addresses.iter().filter_map(|entry| entry.parse().ok()).for_each(|span| set.remove(span));
        Some(set)
    }

    /// The metric of the default route through the pool's gateway.
    pub fn metric(&self) -> Option<i64> {
        [names::POOL_METRIC, names::OLD_POOL_METRIC]
            .into_iter()
            .find_map(|name| self.metadata.annotation(name)?.parse().ok())
    }
}
