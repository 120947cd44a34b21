//! The input of a rule: the object, the operation and the facts.

use std::cell::OnceCell;

use super::permit::permit;
use super::{Finding, Policy};
use crate::api::{AnyObject, ClusterSpec, DeclaredPool, Kind, MachineSpec, Meta, Typed};
use crate::facts::{self, CredentialSource, Credentials, Facts, InventoryState, Store};
use crate::net::Pool;
use crate::scheduler::{self, Target};

#[derive(Clone, Copy)]
pub enum Occasion<'a> {
    Create {
        dry_run: bool,
    },
    Update {
        old: &'a AnyObject,
        dry_run: bool,
        /// Whether the new object was written in v1alpha1.
        in_v1alpha1: bool,
    },
    /// The object is stored, and validated as it stands.
    Audit,
}

pub struct Review<'a> {
    pub object: &'a AnyObject,
    pub occasion: Occasion<'a>,
    pub store: &'a Store,
    pub policy: &'a Policy,
    pub(super) facts: Facts<'a>,
    pools: OnceCell<Vec<(DeclaredPool<'a>, Pool)>>,
    targets: OnceCell<Vec<Target<'a>>>,
    /// What keeps a machine from being built, which the inventory's rules work out together.
    pub(super) faults: OnceCell<Vec<super::inventory::Fault>>,
}

impl<'a> Review<'a> {
    pub(super) fn new(
        object: &'a AnyObject,
        occasion: Occasion<'a>,
        facts: Facts<'a>,
        policy: &'a Policy,
    ) -> Review<'a> {
        Review {
            object,
            occasion,
            store: facts.store,
            policy,
            facts,
            pools: OnceCell::new(),
            targets: OnceCell::new(),
            faults: OnceCell::new(),
        }
    }

    pub fn kind(&self) -> Kind {
        self.object.kind()
    }

    pub fn meta(&self) -> &'a Meta {
        self.object.meta()
    }

    /// The object, if it is of this type.
    pub fn get<T: Typed>(&self) -> Option<&'a T> {
        self.object.get()
    }

    /// The spec of a ProxmoxCluster, or the one in its template.
    pub fn cluster(&self) -> Option<&'a ClusterSpec> {
        self.object.cluster_spec()
    }

    /// The spec of a ProxmoxMachine, or the one in its template.
    pub fn machine(&self) -> Option<&'a MachineSpec> {
        self.object.machine_spec()
    }

    /// The object before an update.
    pub fn old(&self) -> Option<&'a AnyObject> {
        if let Occasion::Update { old, .. } = self.occasion { Some(old) } else { None }
    }

    pub fn is_dry_run(&self) -> bool {
        matches!(self.occasion, Occasion::Create { dry_run: true } | Occasion::Update { dry_run: true, .. })
    }

    /// The pools that a cluster or its template declares, each with what IPAM would make of it.
    pub fn pools(&self) -> &[(DeclaredPool<'a>, Pool)] {
        self.pools
            .get_or_init(|| self.cluster().into_iter().flat_map(ClusterSpec::pools).map(|it| (it, it.read())).collect())
    }

    /// Every place that a machine, or one from a template, may land in.
    pub fn targets(&self) -> &[Target<'a>] {
        let same = |one: &CredentialSource, other: &CredentialSource| self.same_proxmox(one, other);
        let find =
            || self.machine().map(|spec| scheduler::targets_with(self.kind(), self.meta(), spec, self.facts, &same));
        self.targets.get_or_init(|| find().unwrap_or_default())
    }

    /// Unknown if this object's namespace may not use the source.
    pub fn credentials(&self, source: &CredentialSource) -> Credentials {
        if self.may_use(source) { self.facts.remote.credentials(source) } else { Credentials::Unknown }
    }

    /// Unknown if this object's namespace may not use the source.
    pub fn inventory_state(&self, source: &CredentialSource) -> InventoryState {
        if self.may_use(source) { self.facts.remote.inventory_state(source) } else { InventoryState::Unknown }
    }

    /// None if that cannot be told, as when this object's namespace may not use one of them.
    pub fn same_proxmox(&self, one: &CredentialSource, other: &CredentialSource) -> Option<bool> {
        facts::same_proxmox(one, other, |source| self.credentials(source), |source| self.inventory_state(source))
    }

    /// Whether the store certainly lacks an object. If so, the watch is given a moment to catch up.
    pub fn lacks(&self, kind: Kind, key: &crate::api::Key) -> bool {
        let absent = self.store.is_absent(kind, key);
        if absent {
            self.facts.remote.missed(kind, key);
        }
        absent
    }

    /// Hides a related object of another namespace, unless the requester may read it.
    pub(super) fn disclose(&self, finding: &mut Finding) {
        let Some(related) = &finding.related else { return };
        if finding.denies() {
            self.facts.remote.relies_on(related.kind, &related.key);
        }
        let is_foreign = !related.key.namespace.is_empty() && related.key.namespace != self.meta().namespace;
        if is_foreign && !self.facts.remote.may_read(related.kind, &related.key) {
            finding.related = None;
        }
    }

    fn may_use(&self, source: &CredentialSource) -> bool {
        permit(source, &self.meta().namespace, self.store, self.policy).is_ok()
    }
}
