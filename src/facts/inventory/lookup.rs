//! A fact that is present, absent or unknown.

/// The answer to "is it there?".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookup<T> {
    Present(T),
    /// Not listed, and the token would have seen it.
    Absent,
    /// Not listed, but the token or the read did not reach that far.
    Unknown,
}

impl<T> Lookup<T> {
    pub fn is_absent(&self) -> bool {
        matches!(self, Self::Absent)
    }

    pub(super) fn or_absent_if(found: Option<T>, sure: impl FnOnce() -> bool) -> Self {
        match found {
            Some(found) => Self::Present(found),
            None if sure() => Self::Absent,
            None => Self::Unknown,
        }
    }
}
