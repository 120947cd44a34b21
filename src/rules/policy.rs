//! What the operator has decided: the flags that bear on verdicts, and the file of `--config`.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::text::quoted;
use super::{Level, Rule};

pub const DEFAULT_STORAGE_ROOT: &str = "/var/lib/vz";

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Mode {
    /// The webhooks and the reconcilers, on proxgate's CRDs.
    #[default]
    Provider,
    /// The validating webhook and the audit alone, beside CAPMOX.
    Guard,
}

#[derive(Clone, Debug)]
pub struct Policy {
    pub mode: Mode,
    /// Snippet storages are created only below this directory.
    pub storage_root: String,
    config: Config,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Config {
    rules: Option<BTreeMap<String, Setting>>,
    credentials: Option<Vec<CredentialKind>>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Setting {
    Deny,
    Warn,
    /// Tools that pass a file through YAML 1.1, as Helm does, turn `off` into `false`.
    #[serde(alias = "false")]
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CredentialKind {
    Region,
    Secret,
    ForeignSecret,
    Process,
}

impl Default for Policy {
    fn default() -> Policy {
        Policy { mode: Mode::Provider, storage_root: DEFAULT_STORAGE_ROOT.to_owned(), config: Config::default() }
    }
}

impl Policy {
    /// `config` is the text of the file, or empty.
    pub fn new(mode: Mode, storage_root: &str, config: &str) -> Result<Policy, String> {
        let config: Option<Config> = serde_saphyr::from_str(config).map_err(|error| error.to_string())?;
        let config = config.unwrap_or_default();
        if let Some(name) = config.rules.iter().flat_map(BTreeMap::keys).find(|name| super::find(name).is_none()) {
            return Err(format!("rules: there is no rule {}; {}", quoted(name), super::advice_on(name)));
        }
        Ok(Policy { mode, storage_root: storage_root.trim_end_matches('/').to_owned(), config })
    }

    /// Whether the configuration gives any rule a level of its own.
    pub(super) fn has_levels(&self) -> bool {
        self.config.rules.is_some()
    }

    /// The level of a rule's findings; none if it is off.
    pub fn level(&self, rule: &Rule) -> Option<Level> {
        match self.config.rules.as_ref().and_then(|rules| rules.get(rule.name)) {
            None => Some(rule.level),
            Some(Setting::Deny) => Some(Level::Deny),
            Some(Setting::Warn) => Some(Level::Warn),
            Some(Setting::Off) => None,
        }
    }

    pub fn allows(&self, kind: CredentialKind) -> bool {
        self.config.credentials.as_ref().is_none_or(|allowed| allowed.contains(&kind))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(config: &str) -> Result<Policy, String> {
        Policy::new(Mode::Provider, DEFAULT_STORAGE_ROOT, config)
    }

    #[test]
    fn a_config_sets_levels_and_sources() {
        let rule = crate::rules::find("waiver-unknown").unwrap();
        for (config, level) in [
            ("", Some(Level::Warn)),
            ("# nothing yet\n", Some(Level::Warn)),
            ("rules:\n", Some(Level::Warn)),
            ("rules: {waiver-unknown: deny}", Some(Level::Deny)),
            ("rules: {waiver-unknown: off}", None),
            ("rules: {waiver-unknown: false}", None),
        ] {
            assert_eq!(read(config).unwrap().level(rule), level, "{config}");
        }
        let strict = read("credentials: [region]").unwrap();
        assert!(strict.allows(CredentialKind::Region) && !strict.allows(CredentialKind::Process));
    }

    #[test]
    fn a_slip_in_the_config_is_named() {
        assert!(read("rules: {waiver-unkown: warn}").unwrap_err().contains("did you mean waiver-unknown?"));
        assert!(read("rule: {}").unwrap_err().contains("unknown field `rule`"));
        assert!(read("credentials: [regions]").unwrap_err().contains("foreign-secret"));
    }
}
