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
        max_unavailable: Option<Amount>,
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
        self.strategy().unwrap_or(&RolloutStrategy::default()).surge(self.replicas.unwrap_or(1))
    }

    /// How many machines a rollout may do without.
    pub fn max_unavailable(&self) -> i64 {
        let amount = self.strategy().and_then(|it| it.rolling_update.max_unavailable.as_ref());
        amount.and_then(|it| it.hundredths(self.replicas.unwrap_or(1))).unwrap_or(0) / 100
    }

    /// Whether a rollout waits for somebody to delete each machine.
    pub fn is_on_delete(&self) -> bool {
        self.strategy().is_some_and(|it| it.r#type == "OnDelete")
    }

    fn strategy(&self) -> Option<&RolloutStrategy> {
        self.rollout.strategy.as_ref().or(self.strategy.as_ref())
    }
}

impl Amount {
    fn hundredths(&self, replicas: i64) -> Option<i64> {
        match self {
            Amount::Count(count) => Some(count.saturating_mul(100)),
            Amount::Percent(text) => match text.strip_suffix('%') {
                Some(percent) => Some(percent.parse::<i64>().ok()?.saturating_mul(replicas)),
                None => Some(text.parse::<i64>().ok()?.saturating_mul(100)),
            },
        }
    }
}

impl RolloutStrategy {
    pub(super) fn surge(&self, replicas: i64) -> i64 {
        if replicas == 0 || self.r#type == "OnDelete" {
            return 0;
        }
        let amount = self.rolling_update.max_surge.as_ref().and_then(|it| it.hundredths(replicas));
        amount.map_or(1, |it| it.saturating_add(99) / 100)
    }
}
