//! Cluster API's Machine.

use super::KindAndName;
use crate::api::{LocalRef, Object};

pub type Machine = Object<MachineSpec, MachineStatus>;

lenient! {
    pub struct MachineSpec {
        pub cluster_name: String,
        pub version: Option<String>,
        pub failure_domain: Option<String>,
        #[serde(rename = "providerID")]
        pub provider_id: Option<String>,
        pub bootstrap: Bootstrap,
        pub infrastructure_ref: KindAndName,
    }

    pub struct Bootstrap {
        pub config_ref: KindAndName,
        pub data_secret_name: Option<String>,
    }

    pub struct MachineStatus {
        pub node_ref: Option<LocalRef>,
        pub conditions: Vec<BareCondition>,
    }

    pub struct BareCondition {
        pub r#type: String,
        pub status: String,
    }

}

impl MachineStatus {
    /// Whether a condition is true; none if it is not reported.
    pub fn holds(&self, kind: &str) -> Option<bool> {
        self.conditions.iter().find(|condition| condition.r#type == kind).map(|condition| condition.status == "True")
    }
}
