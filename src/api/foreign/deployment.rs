//! Cluster API's MachineDeployment, and the rollout strategy that control planes share with it.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::Reference;
use crate::api::{LabelSelector, Object};

pub type MachineDeployment = Object<DeploymentSpec>;

lenient! {
    pub struct DeploymentSpec {
        pub cluster_name: String,
        pub replicas: Option<i64>,
        pub selector: LabelSelector,
        pub template: MachineTemplate,
        rollout: Rollout,
        strategy: Option<RolloutStrategy>,
    }

    pub struct MachineTemplate {
        pub metadata: Labels,
        pub spec: MachineTemplateSpec,
    }

    pub struct Labels {
        pub labels: BTreeMap<String, String>,
    }

    pub struct MachineTemplateSpec {
        pub cluster_name: String,
        pub version: Option<String>,
        pub failure_domain: Option<String>,
        pub bootstrap: BootstrapTemplateRef,
        pub infrastructure_ref: Reference,
    }

    pub struct BootstrapTemplateRef {
        pub config_ref: Reference,
    }

    struct Rollout {
        strategy: Option<RolloutStrategy>,
    }

    pub(super) struct RolloutStrategy {
        r#type: String,
        rolling_update: RollingUpdate,
    }

    struct RollingUpdate {
        max_surge: Option<Amount>,
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged)]
enum Amount {
    Count(i64),
    Percent(String),
}

impl DeploymentSpec {
    /// How many extra machines a rollout makes.
    pub fn surge(&self) -> i64 {
        let strategy = self.rollout.strategy.as_ref().or(self.strategy.as_ref());
        strategy.unwrap_or(&RolloutStrategy::default()).surge(self.replicas.unwrap_or(1))
    }
}

impl RolloutStrategy {
    pub(super) fn surge(&self, replicas: i64) -> i64 {
        match &self.rolling_update.max_surge {
            _ if replicas == 0 || self.r#type == "OnDelete" => 0,
            None => 1,
            Some(Amount::Count(count)) => *count,
            Some(Amount::Percent(text)) => match text.strip_suffix('%').map(str::parse::<i64>) {
                Some(Ok(percent)) => percent.saturating_mul(replicas).saturating_add(99) / 100,
                _ => text.parse().unwrap_or(1),
            },
        }
    }
}
