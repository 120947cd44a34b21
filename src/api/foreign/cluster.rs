//! Cluster API's Cluster.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Reference;
use crate::api::class::Topology;
use crate::api::{Endpoint, FieldPath, Key, Object, field};

pub type Cluster = Object<ClusterSpec, ClusterStatus>;

lenient! {
    pub struct ClusterSpec {
        pub paused: bool,
        pub infrastructure_ref: Reference,
        pub control_plane_ref: Reference,
        pub control_plane_endpoint: Endpoint,
        pub cluster_network: ClusterNetwork,
        topology: Option<Box<Topology>>,
    }

    #[derive(Serialize)]
    pub struct ClusterNetwork {
        pub api_server_port: Option<i32>,
        pub pods: Ranges,
        pub services: Ranges,
        service_domain: Option<String>,
    }

    #[derive(Serialize)]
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
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged)]
enum Domains {
    List(Vec<Domain>),
    Map(BTreeMap<String, Domain>),
}

impl Cluster {
    pub fn topology(&self) -> Option<&Topology> {
        self.spec.topology.as_deref().filter(|topology| topology.is_given())
    }

    /// Whether Cluster API has yet to make the objects of its topology.
    pub fn awaits_its_objects(&self) -> bool {
        self.topology().is_some() && self.spec.infrastructure_ref.name.is_empty() && !self.metadata.is_deleting()
    }

    pub fn class_key(&self) -> Option<Key> {
        Some(self.topology()?.class_key(&self.metadata.namespace))
    }
}

impl ClusterSpec {
    /// The namespace of its ClusterClass, if it names one.
    pub fn class_namespace(&self) -> Option<&str> {
        Some(self.topology.as_ref()?.class_namespace()).filter(|namespace| !namespace.is_empty())
    }

    /// As Cluster API's controller leaves it once the topology's objects exist.
    pub fn referring_to(&self, infrastructure_ref: Reference, control_plane_ref: Reference) -> ClusterSpec {
        let (control_plane_endpoint, cluster_network) =
            (self.control_plane_endpoint.clone(), self.cluster_network.clone());
        ClusterSpec {
            infrastructure_ref,
            control_plane_ref,
            control_plane_endpoint,
            cluster_network,
            ..Default::default()
        }
    }
}

impl ClusterNetwork {
    /// Each block of `pods` and then of `services`, with that name and its field in the Cluster.
    pub fn blocks(&self) -> impl Iterator<Item = (&'static str, FieldPath, &str)> {
        [("pods", &self.pods), ("services", &self.services)].into_iter().flat_map(|(name, ranges)| {
            let field = move |index| field!(spec.clusterNetwork).child(name).child("cidrBlocks").index(index);
            ranges.cidr_blocks.iter().enumerate().map(move |(index, block)| (name, field(index), block.as_str()))
        })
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
