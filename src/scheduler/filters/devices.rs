//! Devices that are passed through from the host let the VM be cloned, or migrated.

use std::fmt;

use super::{Filter, ZoneFacts, unless_snapshot};
use crate::api::{MachineSpec, Reason};
use crate::facts::inventory::Node;
use crate::scheduler::request::CloneSource;
use crate::scheduler::{Candidate, Cause, Field, Permanence, Request, Unfit};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeviceUnfit<'a> {
    /// It is given by its address on the host, so only `root@pam` may clone it, and no token is that.
    Raw { template: u32, slot: &'a str, permanence: Permanence },
    /// Unknown if only the template shows it: the VM may be stopped, or Proxmox may be able to move the device live.
    Attached { slot: &'a str, permanence: Permanence },
    /// By Proxmox's own check of the migration.
    Barred,
}

pub(super) struct DeviceFilter;

impl Filter for DeviceFilter {
    fn check_zone<'a>(&self, request: &Request<'a>, zone_facts: &ZoneFacts<'_, 'a>, unfit: &mut Vec<Unfit<'a>>) {
        let inherited = |source: &CloneSource<'a>| source.hardware()?.devices.keys().next();
        let slot = match request.vm() {
            _ if request.is_clone() => None,
            Some(vm) => vm.local_devices.first(),
            // It is not known which copy the VM was cloned from.
            None if zone_facts.sources.iter().all(|source| inherited(source).is_some()) => {
                zone_facts.sources.first().and_then(inherited)
            }
            None => None,
        };
        let permanence = Permanence::permanent_or(request.vm().is_some(), Permanence::Unknown);
        unfit.extend(slot.map(|slot| Unfit::Device(DeviceUnfit::Attached { slot, permanence })));
    }

    fn check_source<'a>(&self, request: &Request<'a>, source: CloneSource<'a>, unfit: &mut Vec<Unfit<'a>>) {
        let mut devices = source.hardware().into_iter().flat_map(|hardware| &hardware.devices);
        if let Some((slot, _)) = devices.find(|(_, device)| device.mapping.is_none()) {
            let permanence = unless_snapshot(request);
            unfit.push(Unfit::Device(DeviceUnfit::Raw { template: source.id, slot, permanence }));
        }
    }

    fn check_node<'a>(&self, request: &Request<'a>, at: &Candidate<'a>, _: &'a Node, unfit: &mut Vec<Unfit<'a>>) {
        if request.vm().is_some_and(|vm| vm.barred_nodes.contains(at.name)) {
            unfit.push(Unfit::Device(DeviceUnfit::Barred));
        }
    }
}

impl Cause for DeviceUnfit<'_> {
    fn field(&self, spec: &MachineSpec) -> Field {
        Field::source(spec)
    }

    fn permanence(&self) -> Permanence {
        match *self {
            Self::Raw { permanence, .. } | Self::Attached { permanence, .. } => permanence,
            Self::Barred => Permanence::Permanent,
        }
    }

    fn reason(&self) -> Reason {
        match self {
            Self::Attached { .. } => Reason::NotMigratable,
            Self::Raw { .. } | Self::Barred => Reason::NoNodeFits,
        }
    }
}

impl fmt::Display for DeviceUnfit<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Raw { template, slot, .. } => {
                write!(f, "template {template} has the raw device {slot}, which no token may clone")
            }
            Self::Attached { slot, permanence: Permanence::Unknown } => {
                write!(f, "its VM was not read, and its template has the passed-through device {slot}")
            }
            Self::Attached { slot, .. } => write!(f, "the passed-through device {slot} ties it to its node"),
            Self::Barred => f.write_str("lacks one of its devices or storages, or is barred by an HA rule"),
        }
    }
}
