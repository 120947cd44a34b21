//! What applying some manifests would do: where each machine lands, and what room is left.
//!
//! `groups` says what Cluster API would ask for. `simulation` then puts one machine after the other to the scheduler,
//! as the machine reconciler does, and `scaling` and `planner` keep the order in which Cluster API makes and
//! deletes them.

mod footprint;
mod groups;
mod moves;
mod outcome;
mod planner;
mod scaling;
mod simulation;
#[cfg(test)]
mod tests;
mod text;

pub use outcome::Plan;
pub use planner::plan;
pub use text::write;
