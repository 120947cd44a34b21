//! What a bootstrap configuration says that a rule needs. Its text can hold secrets, and none of it is kept.

use std::borrow::Cow;

use base64::Engine;
use serde_json::Value;

use super::vip::{self, Vip};
use crate::api::{FieldPath, Kind, Object, field};

pub type ConfigTemplate = Object<ConfigTemplateSpec>;

/// No provider ID is longer.
const MAX_ARGUMENT: usize = 512;
const PROVIDER_ID: [&str; 5] = ["provider-id", "provider_id", "providerid", "cloud-provider", "cloud_provider"];
/// What puts a port other than the API server's on a node.
const PROXIES: [&str; 6] = ["haproxy", "nginx", "envoy", "socat", "--dport", "nft add"];
/// How Kubernetes gets onto a machine at boot: by package, download or system extension.
const INSTALLERS: [&str; 12] = [
    "apt-get ",
    "apt ",
    "dnf ",
    "yum ",
    "zypper ",
    "apk add",
    "curl ",
    "wget ",
    "sysext",
    "/extensions/",
    "ansible",
    "install",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BootstrapProvider {
    Kubeadm,
    Talos,
    Rke2,
    K3s,
    K0s,
}

impl BootstrapProvider {
    /// By the kind of a configuration, or of its template.
    pub fn of_config(kind: &str) -> Option<BootstrapProvider> {
        match kind.strip_suffix("Template").unwrap_or(kind) {
            "KubeadmConfig" => Some(BootstrapProvider::Kubeadm),
            "TalosConfig" => Some(BootstrapProvider::Talos),
            "RKE2Config" => Some(BootstrapProvider::Rke2),
            "KThreesConfig" => Some(BootstrapProvider::K3s),
            "K0sWorkerConfig" | "K0sControllerConfig" => Some(BootstrapProvider::K0s),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ConfigTemplateSpec {
    pub kind: Kind,
    pub config: Option<BootstrapConfig>,
}

impl ConfigTemplateSpec {
    pub(in crate::api) fn read(kind: Kind, spec: &Value) -> ConfigTemplateSpec {
        let read = |provider| BootstrapConfig::read(provider, &spec["template"]["spec"], field!(spec.template.spec));
        ConfigTemplateSpec { kind, config: BootstrapProvider::of_config(kind.name()).and_then(read) }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct BootstrapConfig {
    /// Where it stands, from its object's root.
    pub field: FieldPath,
    /// Some of it is in a Secret or compressed, so it may do anything.
    pub is_partial: bool,
    pub init: KubeadmPhase,
    pub join: KubeadmPhase,
    /// Something outside those two names a provider ID or a cloud provider.
    pub mentions_provider_id: bool,
    pub mentions_super_admin: bool,
    pub mentions_proxy: bool,
    /// A command or a file may install Kubernetes, so that the image need not have it.
    pub may_install: bool,
    /// Where the API server listens, if it says.
    pub api_ports: Vec<i32>,
    pub vips: Vec<Vip>,
}

/// kubeadm's `initConfiguration` or `joinConfiguration`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct KubeadmPhase {
    /// The kubelet's `provider-id` argument.
    pub provider_id: Option<String>,
    /// It names a provider ID or a cloud provider, in any way.
    pub mentions_provider_id: bool,
    /// Its `ignorePreflightErrors` cover the number of CPUs.
    pub ignores_cpus: bool,
    pub ignores_memory: bool,
}

impl BootstrapConfig {
    pub const INIT: &str = "initConfiguration";
    pub const JOIN: &str = "joinConfiguration";

    /// None if there is no configuration.
    pub(super) fn read(provider: BootstrapProvider, config: &Value, field: FieldPath) -> Option<BootstrapConfig> {
        let mut read = BootstrapConfig { field, ..BootstrapConfig::default() };
        for (name, part) in config.as_object()? {
            let mut text = String::new();
            read.gather(part, &mut text);
            text.make_ascii_lowercase();
            let mentions = |words: &[&str]| words.iter().any(|word| text.contains(word));
            let phase = || KubeadmPhase {
                provider_id: provider_id(part),
                mentions_provider_id: mentions(&PROVIDER_ID),
                ignores_cpus: ignores(part, "NumCPU"),
                ignores_memory: ignores(part, "Mem"),
            };
            match name.as_str() {
                Self::INIT => read.init = phase(),
                Self::JOIN => read.join = phase(),
                _ => read.mentions_provider_id |= mentions(&PROVIDER_ID),
            }
            read.mentions_super_admin |= mentions(&["super-admin"]);
            read.mentions_proxy |= mentions(&PROXIES);
            let runs = name.starts_with("pre") || ["files", "ignition", "bootCommands"].contains(&name.as_str());
            read.may_install |= runs && mentions(&INSTALLERS);
        }
        let found = vip::find(provider, config, &read.field);
        (read.vips, read.api_ports) = (found.vips, found.api_ports);
        Some(read)
    }

    /// Each phase with its name.
    pub fn phases(&self) -> [(&'static str, &KubeadmPhase); 2] {
        [(Self::INIT, &self.init), (Self::JOIN, &self.join)]
    }

    /// Adds all names and strings in a value to `text`.
    fn gather(&mut self, value: &Value, text: &mut String) {
        match value {
            Value::String(string) => text.extend([string, "\n"]),
            Value::Array(items) => items.iter().for_each(|item| self.gather(item, text)),
            Value::Object(fields) => {
                self.is_partial |=
                    ["contentFrom", "secretRef", "patchesFrom"].iter().any(|name| !value[name].is_null());
                if value["encoding"].is_string() {
                    let content = file_content(value);
                    self.is_partial |= content.is_none();
                    text.extend(content);
                }
                for (name, field) in fields {
                    text.extend([name, "\n"]);
                    self.gather(field, text);
                }
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }
}

/// The text of an entry of `files`. None if it has none, or that is compressed.
pub(super) fn file_content(file: &Value) -> Option<Cow<'_, str>> {
    let content = file["content"].as_str()?;
    match file["encoding"].as_str().unwrap_or_default() {
        "" => Some(content.into()),
        "base64" => {
            let bytes =
                base64::engine::general_purpose::STANDARD.decode(content.replace(['\n', '\r', ' '], "")).ok()?;
            String::from_utf8(bytes).ok().map(Cow::Owned)
        }
        _ => None,
    }
}

fn ignores(phase: &Value, check: &str) -> bool {
    let ignored = phase["nodeRegistration"]["ignorePreflightErrors"].as_array().into_iter().flatten();
    ignored.filter_map(Value::as_str).any(|it| it.eq_ignore_ascii_case(check) || it.eq_ignore_ascii_case("all"))
}

/// The arguments are a list in v1beta2, and a map in v1beta1.
fn provider_id(phase: &Value) -> Option<String> {
    let argument = match &phase["nodeRegistration"]["kubeletExtraArgs"] {
        Value::Array(list) => &list.iter().rfind(|argument| argument["name"] == "provider-id")?["value"],
        map => &map["provider-id"],
    };
    argument.as_str().map(|text| text[..text.floor_char_boundary(MAX_ARGUMENT)].to_owned())
}
