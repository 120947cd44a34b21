//! A bootstrap Secret's content, and which system it is for.

use secrecy::{ExposeSecret, SecretSlice};

use super::{Error, ignition};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    CloudInit,
    Ignition,
    Talos,
}

impl Flavor {
    /// Whether `cloud-init status` can be asked in the guest.
    pub fn runs_cloud_init(self) -> bool {
        self == Flavor::CloudInit
    }

    /// Whether the QEMU guest agent can be expected to answer. On Talos it is an optional extension.
    pub fn has_guest_agent(self) -> bool {
        self != Flavor::Talos
    }
}

#[derive(Debug)]
pub struct Data {
    flavor: Flavor,
    value: SecretSlice<u8>,
}

impl Data {
    /// From the Secret's keys `value` and `format`.
    pub fn new(value: Vec<u8>, format: Option<&str>) -> Result<Data, Error> {
        if value.trim_ascii().is_empty() {
            return Err(Error::Empty);
        }
        let flavor = match format.unwrap_or_default() {
            // Talos's bootstrap provider need not name a format.
            "" | "cloud-config" if is_talos_config(&value) => Flavor::Talos,
            "" | "cloud-config" => Flavor::CloudInit,
            "talos" => Flavor::Talos,
            "ignition" => ignition::parse(&value).map(|_| Flavor::Ignition)?,
            _ => return Err(Error::UnknownFormat),
        };
        Ok(Data { flavor, value: value.into() })
    }

    pub fn flavor(&self) -> Flavor {
        self.flavor
    }

    pub(super) fn bytes(&self) -> &[u8] {
        self.value.expose_secret()
    }
}

/// Whether some YAML document in it has the top-level keys of a Talos machine config, and cloud-init would not claim it.
fn is_talos_config(value: &[u8]) -> bool {
    const CLOUD_INIT_HEADERS: [&str; 4] = ["#cloud-config", "## template:", "#!/", "Content-Type:"];
    let Ok(text) = str::from_utf8(value) else { return false };
    let top_level = |key: &str| text.lines().find_map(|line| line.strip_prefix(key));
    !CLOUD_INIT_HEADERS.iter().any(|header| text.trim_start().starts_with(header))
        && top_level("machine:").is_some()
        && top_level("version:").is_some_and(|version| version.contains("v1alpha1"))
}
