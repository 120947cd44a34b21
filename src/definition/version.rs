//! Kubernetes versions.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
}

impl Version {
    /// Reads `v1.34.3`, also without its `v` or its patch, and with a distribution's suffix such as `+rke2r1`.
    pub fn parse(text: &str) -> Option<Version> {
        let release = text.strip_prefix('v').unwrap_or(text).split(['+', '-']).next()?;
        let mut numbers = release.split('.').map(str::parse);
        let (major, minor) = (numbers.next()?.ok()?, numbers.next()?.ok()?);
        Some(Version { major, minor, patch: numbers.next().unwrap_or(Ok(0)).ok()? })
    }

    /// Without the patch, which no rule on skew looks at.
    pub fn minor_release(self) -> (u32, u32) {
        (self.major, self.minor)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}.{}.{}", self.major, self.minor, self.patch)
    }
}
