//! What a Secret says about a Proxmox.

use std::collections::BTreeMap;

use base64::Engine;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use crate::api::Key;
use crate::facts::Credentials;
use crate::proxmox;

const REQUIRED: [&str; 3] = ["url", "token", "secret"];
const OPTIONAL: [&str; 3] = ["insecure", "root_ca", "fingerprint"];

/// Only the keys that concern Proxmox. One that is there but cannot be decoded is empty.
pub struct Secret {
    values: BTreeMap<&'static str, SecretString>,
    /// The kind of the object that stands for it in the files.
    made_by: Option<&'static str>,
}

impl Secret {
    pub fn new(object: &Value) -> Self {
        let decoded = |value: &Value| {
            let bytes =
                base64::engine::general_purpose::STANDARD.decode(value.as_str()?.replace(['\r', '\n'], "")).ok()?;
            String::from_utf8(bytes).ok()
        };
        let value = |key| match object["stringData"].get(key) {
            Some(plain) => Some(plain.as_str().map_or_else(|| plain.to_string(), str::to_owned)),
            None => object["data"].get(key).map(|encoded| decoded(encoded).unwrap_or_default()),
        };
        let values = REQUIRED.into_iter().chain(OPTIONAL).filter_map(|key| Some((key, value(key)?.into())));
        Self { values: values.collect(), made_by: None }
    }

    /// One that a controller will make. Where its keys cannot be told, none is taken to be missing.
    pub fn made_by(kind: &'static str, keys: Option<Vec<&str>>) -> Self {
        let present = REQUIRED.into_iter().filter(|key| keys.as_ref().is_none_or(|keys| keys.contains(key)));
        Self { values: present.map(|key| (key, "".into())).collect(), made_by: Some(kind) }
    }

    pub fn get(&self, key: &str) -> Option<String> {
        self.values.get(key).map(|value| value.expose_secret().to_owned())
    }

    /// In Git the values are often encrypted or placeholders, so only a key's absence counts against it.
    pub fn credentials(&self, key: &Key) -> Credentials {
        let missing: Vec<_> = REQUIRED.into_iter().filter(|name| !self.values.contains_key(name)).collect();
        if !missing.is_empty() {
            let maker = self.made_by.map(|kind| format!(", as its {kind} makes it,")).unwrap_or_default();
            let why = format!("the Secret {}{maker} lacks {}", key.to_string().escape_debug(), missing.join(" and "));
            return Credentials::Missing(why.into());
        }
        let url = self.get("url").and_then(|url| proxmox::base_url(url.trim()).ok());
        url.map_or(Credentials::Unknown, |url| Credentials::Found { url })
    }
}
