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
pub struct Secret(BTreeMap<&'static str, SecretString>);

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
        Self(REQUIRED.into_iter().chain(OPTIONAL).filter_map(|key| Some((key, value(key)?.into()))).collect())
    }

    pub fn get(&self, key: &str) -> Option<String> {
        self.0.get(key).map(|value| value.expose_secret().to_owned())
    }

    /// In Git the values are often encrypted or placeholders, so only a key's absence counts against it.
    pub fn credentials(&self, key: &Key) -> Credentials {
        let missing: Vec<_> = REQUIRED.into_iter().filter(|name| !self.0.contains_key(name)).collect();
        if !missing.is_empty() {
            let why = format!("the Secret {} lacks {}", key.to_string().escape_debug(), missing.join(" and "));
            return Credentials::Missing(why.into());
        }
        let url = self.get("url").and_then(|url| proxmox::base_url(url.trim()).ok());
        url.map_or(Credentials::Unknown, |url| Credentials::Found { url })
    }
}
