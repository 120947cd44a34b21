//! An object of any kind that we read.

use std::sync::Arc;

use super::foreign::*;
use super::json::{self, DecodeError};
use super::{
    ClusterSpec, Conditions, Kind, MachineSpec, Meta, ProxmoxAbandonedVm, ProxmoxCluster, ProxmoxClusterTemplate,
    ProxmoxMachine, ProxmoxMachineTemplate, ProxmoxMaintenance, ProxmoxRegion, ProxmoxStorage,
};

/// The Rust type of a kind.
pub trait Typed: Sized + 'static {
    const KIND: Kind;

    fn from_any(object: &AnyObject) -> Option<&Arc<Self>>;
}

macro_rules! any_object {
    ($($kind:ident $(| $also:ident)? => $type:ty,)*) => {
        /// Cheap to clone. Our kinds are always in v1alpha2.
        #[derive(Clone, Debug, PartialEq)]
        pub enum AnyObject { $($kind(Arc<$type>)),* }

        impl AnyObject {
            /// See [`json::parse_exact`].
            pub fn parse_exact(kind: Kind, text: &str) -> Result<AnyObject, DecodeError> {
                match kind {
                    $(Kind::$kind $(| Kind::$also)? => json::parse_exact(text).map(|object| AnyObject::$kind(Arc::new(object))),)*
                    Kind::Secret => Err(DecodeError { field: "kind".into(), cause: "Secrets are not kept".into() }),
                }
            }

            pub fn kind(&self) -> Kind {
                match self {
                    AnyObject::InClusterIPPool(pool) if pool.metadata.namespace.is_empty() => Kind::GlobalInClusterIPPool,
                    $(AnyObject::$kind(_) => Kind::$kind,)*
                }
            }

            pub fn meta(&self) -> &Meta {
                match self { $(AnyObject::$kind(object) => &object.metadata),* }
            }

            pub fn has_same_spec(&self, other: &AnyObject) -> bool {
                match (self, other) {
                    $((AnyObject::$kind(ours), AnyObject::$kind(theirs)) => ours.spec == theirs.spec,)*
                    ($(AnyObject::$kind(_))|*, _) => false,
                }
            }
        }

        $(impl Typed for $type {
            const KIND: Kind = Kind::$kind;

            fn from_any(object: &AnyObject) -> Option<&Arc<Self>> {
                if let AnyObject::$kind(object) = object { Some(object) } else { None }
            }
        })*
    };
}

any_object! {
    ProxmoxCluster => ProxmoxCluster,
    ProxmoxClusterTemplate => ProxmoxClusterTemplate,
    ProxmoxMachine => ProxmoxMachine,
    ProxmoxMachineTemplate => ProxmoxMachineTemplate,
    ProxmoxRegion => ProxmoxRegion,
    ProxmoxStorage => ProxmoxStorage,
    ProxmoxMaintenance => ProxmoxMaintenance,
    ProxmoxAbandonedVM => ProxmoxAbandonedVm,
    Cluster => Cluster,
    Machine => Machine,
    MachineDeployment => MachineDeployment,
    KubeadmControlPlane => KubeadmControlPlane,
    KubeadmConfigTemplate => KubeadmConfigTemplate,
    InClusterIPPool | GlobalInClusterIPPool => IpPool,
    IPAddressClaim => IpAddressClaim,
    IPAddress => IpAddress,
    Namespace => Namespace,
}

/// The objects of [`super::foreign_kind`], as a pattern.
macro_rules! foreign_object {
    () => {
        AnyObject::Cluster(_)
            | AnyObject::Machine(_)
            | AnyObject::MachineDeployment(_)
            | AnyObject::KubeadmControlPlane(_)
            | AnyObject::KubeadmConfigTemplate(_)
            | AnyObject::InClusterIPPool(_)
            | AnyObject::IPAddressClaim(_)
            | AnyObject::IPAddress(_)
            | AnyObject::Namespace(_)
    };
}

impl AnyObject {
    /// See [`json::parse`].
    pub fn parse(kind: Kind, text: &str) -> Result<AnyObject, DecodeError> {
        json::with_nearest_integers(text, |text| AnyObject::parse_exact(kind, text))
    }

    pub fn get<T: Typed>(&self) -> Option<&T> {
        T::from_any(self).map(Arc::as_ref)
    }

    /// The conditions of an object of one of our kinds.
    pub fn conditions(&self) -> Option<&Conditions> {
        match self {
            AnyObject::ProxmoxCluster(it) => Some(&it.status.conditions),
            AnyObject::ProxmoxClusterTemplate(it) => Some(&it.status.conditions),
            AnyObject::ProxmoxMachine(it) => Some(&it.status.conditions),
            AnyObject::ProxmoxMachineTemplate(it) => Some(&it.status.conditions),
            AnyObject::ProxmoxRegion(it) => Some(&it.status.conditions),
            AnyObject::ProxmoxStorage(it) => Some(&it.status.conditions),
            AnyObject::ProxmoxMaintenance(it) => Some(&it.status.conditions),
            AnyObject::ProxmoxAbandonedVM(it) => Some(&it.status.conditions),
            foreign_object!() => None,
        }
    }

    /// The spec of a ProxmoxCluster, or the one in its template.
    pub fn cluster_spec(&self) -> Option<&ClusterSpec> {
        match self {
            AnyObject::ProxmoxCluster(cluster) => Some(&cluster.spec),
            AnyObject::ProxmoxClusterTemplate(template) => Some(&template.spec.template.spec),
            AnyObject::ProxmoxMachine(_)
            | AnyObject::ProxmoxMachineTemplate(_)
            | AnyObject::ProxmoxRegion(_)
            | AnyObject::ProxmoxStorage(_)
            | AnyObject::ProxmoxMaintenance(_)
            | AnyObject::ProxmoxAbandonedVM(_)
            | foreign_object!() => None,
        }
    }

    /// The spec of a ProxmoxMachine, or the one in its template.
    pub fn machine_spec(&self) -> Option<&MachineSpec> {
        match self {
            AnyObject::ProxmoxMachine(machine) => Some(&machine.spec),
            AnyObject::ProxmoxMachineTemplate(template) => Some(&template.spec.template.spec),
            AnyObject::ProxmoxCluster(_)
            | AnyObject::ProxmoxClusterTemplate(_)
            | AnyObject::ProxmoxRegion(_)
            | AnyObject::ProxmoxStorage(_)
            | AnyObject::ProxmoxMaintenance(_)
            | AnyObject::ProxmoxAbandonedVM(_)
            | foreign_object!() => None,
        }
    }
}
