//! Why no ISO can be made.

/// Fit for a condition. Bootstrap data holds join secrets, so no variant carries any of it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("the bootstrap Secret's value is empty")]
    Empty,
    #[error("the bootstrap Secret's format is not cloud-config, ignition or talos")]
    UnknownFormat,
    #[error("the bootstrap Secret's format is ignition, but its value is not JSON (line {line}, column {column})")]
    IgnitionSyntax { line: usize, column: usize },
    #[error("the Ignition config's ignition.version is neither 2.x nor 3.x")]
    IgnitionVersion,
    #[error("the Ignition config's {0}.{1} is not a list")]
    IgnitionShape(&'static str, &'static str),
    #[error("the VM has no NIC {0:?} with a MAC address: add it to the template, or list it in network.networkDevices")]
    NoMac(String),
    #[error("{what} {problem}")]
    Invalid { what: String, problem: &'static str },
    #[error("the ISO could not be written")]
    Image,
}
