//! The reasons of a maintenance's `Drained` condition.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Drained,
    Cordoned,
    Migrating,
    Replacing,
    AwaitingDeletion,
    MigrationFailed,
    DeletionRefused,
    NowhereToGo,
    NotMigratable,
    NotReplaceable,
    QuorumAtRisk,
    NodeOffline,
    NodeUnknown,
    ProxmoxUnreachable,
}

impl Reason {
    pub fn as_str(self) -> &'static str {
        match self {
            Reason::Drained => "Drained",
            Reason::Cordoned => "Cordoned",
            Reason::Migrating => "Migrating",
            Reason::Replacing => "Replacing",
            Reason::AwaitingDeletion => "AwaitingDeletion",
            Reason::MigrationFailed => "MigrationFailed",
            Reason::DeletionRefused => "DeletionRefused",
            Reason::NowhereToGo => "NowhereToGo",
            Reason::NotMigratable => "NotMigratable",
            Reason::NotReplaceable => "NotReplaceable",
            Reason::QuorumAtRisk => "QuorumAtRisk",
            Reason::NodeOffline => "NodeOffline",
            Reason::NodeUnknown => "NodeUnknown",
            Reason::ProxmoxUnreachable => "ProxmoxUnreachable",
        }
    }

    /// Whether someone has to act, as opposed to this being the normal course.
    pub fn is_trouble(self) -> bool {
        use Reason::*;
        !matches!(self, Drained | Cordoned | Migrating | Replacing | AwaitingDeletion)
    }
}
