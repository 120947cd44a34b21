//! The constraints on where a VM runs, one subject to a file.

pub mod capacity;
pub mod cpu;
pub mod devices;
pub mod network;
pub mod node;
pub mod pool;
pub mod storage;
pub mod template;

use std::collections::BTreeSet;

use super::request::CloneSource;
use super::{Candidate, Permanence, Request, Unfit};
use crate::api::given;
use crate::facts::inventory::{Lookup, Node, Template};

/// In the order in which a condition would name their reasons.
pub(super) const FILTERS: &[&dyn Filter] = &[
    &node::NodeFilter,
    &template::TemplateFilter,
    &storage::StorageFilter,
    &network::NetworkFilter,
    &capacity::CapacityFilter,
    &cpu::CpuTypeFilter,
    &devices::DeviceFilter,
    &pool::PoolFilter,
];

/// What a request comes to in its zone.
pub(super) struct ZoneFacts<'s, 'a> {
    pub templates: &'s Lookup<Vec<&'a Template>>,
    pub sources: &'s [CloneSource<'a>],
    /// Some may not exist.
    pub nodes: &'s BTreeSet<&'a str>,
}

/// A filter says all that it finds, and knows nothing of waivers.
pub(super) trait Filter {
    /// For what holds on every node alike.
    fn check_zone<'a>(&self, _: &Request<'a>, _: &ZoneFacts<'_, 'a>, _: &mut Vec<Unfit<'a>>) {}

    /// For what holds of every new clone of this copy of the template.
    fn check_source<'a>(&self, _: &Request<'a>, _: CloneSource<'a>, _: &mut Vec<Unfit<'a>>) {}

    /// It runs for each node that exists, so it must not walk the nodes, the guests or the templates. Of another node's
    /// copy of the template it may read only what [`CloneSource::is_like`] compares.
    fn check_node<'a>(&self, _: &Request<'a>, _: &Candidate<'a>, _: &'a Node, _: &mut Vec<Unfit<'a>>) {}

    /// For what one node's reasons owe to the other nodes. It runs once, when all have been checked.
    fn compare_nodes(&self, _: &Request, _: &mut [Candidate]) {}
}

/// For what rests on a template's hardware, which may have been different when its snapshot was taken.
fn unless_snapshot(request: &Request) -> Permanence {
    Permanence::permanent_or(given(&request.spec().snap_name).is_none(), Permanence::Unknown)
}
