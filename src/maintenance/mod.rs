//! What a ProxmoxMaintenance means for the machines on its nodes. The rule and the reconciler go by the same [`plan()`].

mod domains;
mod drain;
mod group;
mod migrate;
mod plan;
mod replace;
mod residents;
pub mod returning;
mod scope;
#[cfg(test)]
mod tests;

pub use domains::{ProxmoxHealth, failure_domains};
pub use drain::{namespaces, plan, unknown_nodes, vms_to_read};
pub use group::can_spare;
pub use plan::{DrainAction, DrainBlocker, DrainPlan, ITS_TURN, MachineMove, Progress};
pub use residents::{Resident, is_silent, is_url_of, likely_sources, lives_in, recorded_node};
pub use returning::ReturnNodes;
