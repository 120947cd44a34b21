//! Validates stored objects again when their facts change.

mod auditor;
mod grace;
mod triggers;
mod verdict;

pub use self::auditor::Auditor;
pub use self::grace::BrokenReferences;
pub use self::triggers::woken_by;
pub use self::verdict::{ReportedVerdicts, Verdict};
