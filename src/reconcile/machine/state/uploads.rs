//! What is known of a machine's uploads.

use std::collections::BTreeMap;

use crate::bootstrap::{Address, Dhcp};
use crate::proxmox::Upid;

#[derive(Default)]
pub struct Uploads {
    /// The tasks that may still run. `None` if that is not known, as after a restart or a lost reply.
    pub tasks: Option<Vec<Upid>>,
    /// What the ISO of the last task was made from, until the VM has been told of it.
    pub inputs: Option<IsoInputs>,
}

#[derive(PartialEq)]
pub struct IsoInputs {
    pub generation: i64,
    pub node: String,
    pub macs: BTreeMap<String, String>,
    pub addresses: Vec<Address>,
    pub dhcp: Vec<Dhcp>,
}

impl Uploads {
    /// For a machine that has certainly had none, or whose ISO is to be uploaded afresh the next time.
    pub fn none() -> Uploads {
        Uploads { tasks: Some(Vec::new()), inputs: None }
    }
}
