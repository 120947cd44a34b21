//! A plan. The serialized form is public: `plan --output json`.

use serde::Serialize;

use crate::scheduler::Size;
use crate::usage::Usage;

#[derive(Default, Serialize)]
pub struct Plan {
    /// All that the groups will have.
    pub machines: Vec<PlannedMachine>,
    /// The existing machines that will go.
    pub deleted: Vec<PlannedMachine>,
    pub groups: Vec<PlannedGroup>,
    pub maintenances: Vec<PlannedMaintenance>,
    #[serde(flatten)]
    pub usage: Usage,
    pub notes: Vec<String>,
}

impl Plan {
    pub fn without_place(&self) -> usize {
        let moves = self.maintenances.iter().flat_map(|it| &it.moves);
        self.machines.iter().filter(|it| it.node.is_none()).count()
            + moves.filter(|it| it.action == Action::Stuck).count()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Create,
    Stay,
    Delete,
    Migrate,
    Replace,
    /// It is being migrated or deleted already.
    Underway,
    Stuck,
}

#[derive(Clone, Serialize)]
pub struct PlannedMachine {
    /// Its group's place in [`Plan::groups`].
    #[serde(skip)]
    pub group_index: usize,
    pub namespace: String,
    pub cluster: String,
    pub group: String,
    /// None until Cluster API has named it.
    pub name: Option<String>,
    pub action: Action,
    pub region: Option<String>,
    pub zone: Option<String>,
    pub node: Option<String>,
    /// Why it has no place, as its condition would say.
    pub reason: Option<&'static str>,
    pub message: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Change {
    Create,
    Scale,
    Roll,
    Delete,
    None,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PlannedGroup {
    pub namespace: String,
    pub cluster: String,
    pub name: String,
    pub kind: &'static str,
    #[serde(skip)]
    pub is_control_plane: bool,
    pub change: Change,
    /// What is new about its machines.
    pub rolled_by: Vec<&'static str>,
    pub replicas_before: usize,
    pub replicas: usize,
    /// That of its machines, if one is known.
    #[serde(skip)]
    pub size: Option<Size>,
    /// None if a rollout makes no extra machine, the group's own machines do not fit, or Proxmox is not known.
    pub rollout: Option<Rollout>,
    /// The node whose loss would cost a control plane its quorum.
    pub quorum_lost_with: Option<String>,
}

/// Whether the next rollout has room, once the plan has been applied.
#[derive(Serialize)]
pub struct Rollout {
    pub surge: usize,
    /// For how many of those.
    pub room: usize,
    /// Why not for all.
    pub message: Option<String>,
}

#[derive(Serialize)]
pub struct PlannedMaintenance {
    pub name: String,
    pub region: String,
    pub strategy: String,
    pub nodes: Vec<String>,
    pub moves: Vec<PlannedMove>,
}

#[derive(Serialize)]
pub struct PlannedMove {
    pub namespace: String,
    pub name: String,
    pub action: Action,
    pub from: String,
    pub to: Option<String>,
    pub region: Option<String>,
    /// What it waits for, or why it is stuck.
    pub message: Option<String>,
}
