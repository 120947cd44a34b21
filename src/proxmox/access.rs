//! Where a Proxmox cluster is, the token for it, and how to trust it.

use std::sync::Arc;

use aws_lc_rs::digest::{Context, SHA256};
use reqwest::Url;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use secrecy::{ExposeSecret, SecretString};

use super::tls::Trust;

const MAX_URLS: usize = 16;

/// `Debug` leaves the secret out.
#[derive(Clone, Debug)]
pub struct Access {
    /// Normalised, without `/api2/json` or a final slash. Never empty.
    pub(super) urls: Vec<Arc<str>>,
    pub(super) token: String,
    pub(super) secret: SecretString,
    pub(super) trust: Trust,
}

/// What applies where the keys are silent about TLS.
#[derive(Clone, Debug, Default)]
pub struct TlsDefaults {
    pub insecure: bool,
}

impl Access {
    /// Reads the keys `url`, `token`, `secret`, `insecure`, `root_ca` and `fingerprint`.
    ///
    /// An error continues a sentence whose subject is where the keys came from. It never quotes a value: any of them
    /// may be the secret, pasted in the wrong place.
    pub fn from_keys(key: &dyn Fn(&str) -> Option<String>, defaults: &TlsDefaults) -> Result<Self, String> {
        // `echo … | base64` leaves a newline.
        let value = |name| key(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
        let (Some(url), Some(token), Some(secret)) = (value("url"), value("token"), value("secret")) else {
            let missing: Vec<_> = ["url", "token", "secret"].into_iter().filter(|name| value(name).is_none()).collect();
            return Err(format!("lacks {}", missing.join(" and ")));
        };
        let url = base_url(&url).map_err(|why| format!("has a url that {why}"))?;
        let printable = |text: &str| text.bytes().all(|byte| byte.is_ascii_graphic());
        if !token.contains('@') || !token.contains('!') || token.contains('=') || !printable(&token) {
            return Err("has a token that is not of the form user@realm!name".into());
        }
        if !printable(&secret) {
            return Err("has a secret with spaces or control characters in it".into());
        }
        let trust = match (key("insecure").map(|text| is_true(&text)), value("fingerprint")) {
            (Some(true), _) => Trust::Anything,
            (_, Some(list)) => Trust::Pinned(fingerprints(&list)?),
            (None, None) if defaults.insecure => Trust::Anything,
            (_, None) => Trust::Roots(value("root_ca").map_or(Ok(Vec::new()), |pem| certificates(&pem))?),
        };
        Ok(Self { urls: vec![url], token, secret: secret.into(), trust })
    }

    /// Adds URLs to fail over to.
    pub fn with_endpoints(mut self, endpoints: &[String]) -> Result<Self, String> {
        for (index, endpoint) in endpoints.iter().enumerate() {
            let url = base_url(endpoint).map_err(|why| format!("has endpoints[{index}], which {why}"))?;
            if !self.urls.contains(&url) {
                self.urls.push(url);
            }
            if self.urls.len() > MAX_URLS {
                return Err(format!("has more than {} endpoints", MAX_URLS - 1));
            }
        }
        Ok(self)
    }

    /// The first URL, spelled so that equal addresses compare equal.
    pub fn url(&self) -> &Arc<str> {
        &self.urls[0]
    }

    /// `user@realm!name`.
    pub fn token_id(&self) -> &str {
        &self.token
    }

    pub fn verifies_tls(&self) -> bool {
        !matches!(self.trust, Trust::Anything)
    }

    /// Equal only if URLs, token, secret and trust all are, so that nobody is shown what another's secret fetched.
    pub fn digest(&self) -> [u8; 32] {
        let mut hash = Context::new(&SHA256);
        let mut add = |part: &[u8]| {
            hash.update(&part.len().to_le_bytes());
            hash.update(part);
        };
        add(self.urls.join(" ").as_bytes());
        add(self.token.as_bytes());
        add(self.secret.expose_secret().as_bytes());
        match &self.trust {
            Trust::Anything => add(b"anything"),
            Trust::Pinned(pins) => [b"pinned", pins.as_flattened()].into_iter().for_each(add),
            Trust::Roots(roots) => roots.iter().for_each(|root| add(root)),
        }
        hash.finish().as_ref().try_into().expect("SHA-256 is 32 bytes")
    }
}

impl TlsDefaults {
    /// From the value of `PROXMOX_INSECURE`. `otherwise` applies if it is not set.
    pub fn from_variable(value: Option<&str>, otherwise: bool) -> Self {
        Self { insecure: value.map_or(otherwise, is_true) }
    }
}

fn is_true(text: &str) -> bool {
    ["1", "on", "true", "yes", "y"].iter().any(|word| text.trim().eq_ignore_ascii_case(word))
}

/// An API URL in its normal form. An error continues a sentence about the URL.
pub fn base_url(text: &str) -> Result<Arc<str>, &'static str> {
    let url = Url::parse(text).ok().filter(|url| url.scheme() == "https").ok_or("is not like https://HOST:8006")?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err("holds a user name or password");
    }
    if url.query().is_some() || url.fragment().is_some() {
        return Err("goes on after its path, with ? or #");
    }
    let base = url.as_str().trim_end_matches('/');
    Ok(base.strip_suffix("/api2/json").unwrap_or(base).into())
}

/// One for each node that may be dialled, since each has its own certificate.
fn fingerprints(list: &str) -> Result<Vec<[u8; 32]>, String> {
    let parse = |text: &str| {
        let digits: Vec<u32> = text.chars().filter(|&c| c != ':').map(|c| c.to_digit(16)).collect::<Option<_>>()?;
        let digits: [u32; 64] = digits.try_into().ok()?;
        Some(std::array::from_fn(|byte| (digits[2 * byte] * 16 + digits[2 * byte + 1]) as u8))
    };
    let texts = list.split(|c: char| c == ',' || c.is_whitespace()).filter(|text| !text.is_empty());
    let pins = texts.map(parse).collect::<Option<Vec<_>>>().filter(|pins| !pins.is_empty());
    pins.ok_or_else(|| "has a fingerprint that is not SHA-256, as 32 pairs of hex digits".into())
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let roots = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>().ok();
    roots.filter(|roots| !roots.is_empty()).ok_or_else(|| "has a root_ca that is not a PEM certificate".into())
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn access(changes: &[(&str, &str)], insecure: bool) -> Result<Access, String> {
        let keys = [("url", "https://pve.example:8006"), ("token", "capi@pve!t"), ("secret", "hunter2\n")];
        let key = |name: &str| changes.iter().chain(&keys).find(|(key, _)| *key == name).map(|(_, v)| v.to_string());
        Access::from_keys(&key, &TlsDefaults { insecure })
    }

    #[test]
    fn spellings_of_one_url_are_equal() {
        for url in
            ["https://PVE.example:8006/", "https://pve.example:8006/api2/json", "https://pve.example:8006/api2/json/"]
        {
            assert_eq!(&**access(&[("url", url)], false).unwrap().url(), "https://pve.example:8006");
        }
    }

    #[test]
    fn a_bad_key_is_named_and_never_quoted() {
        for (key, value) in [
            ("url", "http://hunter2"),
            ("url", "https://me:hunter2@pve"),
            ("url", "https://pve/x?hunter2"),
            ("token", "capi@pve!t=hunter2"),
            ("secret", "hunter2\r\nHost: x"),
            ("secret", ""),
            ("fingerprint", "hunter2"),
            ("root_ca", "hunter2"),
        ] {
            let why = access(&[(key, value)], false).unwrap_err();
            assert!(why.contains(key) && !why.contains("hunter2"), "{why}");
        }
        assert!(!format!("{:?}", access(&[], false)).contains("hunter2"));
    }

    #[test]
    fn the_keys_decide_on_tls_before_the_default_does() {
        let verifies = |keys: &[(&str, &str)], default| access(keys, default).unwrap().verifies_tls();
        assert!(verifies(&[], false) && !verifies(&[], true));
        assert!(verifies(&[("insecure", "false")], true) && !verifies(&[("insecure", "Yes")], false));
        assert!(verifies(&[("fingerprint", &["aB"; 32].join(":"))], true));
    }

    #[test]
    fn any_difference_changes_the_digest() {
        let digest = |keys: &[(&str, &str)]| access(keys, false).unwrap().digest();
        assert_eq!(digest(&[]), digest(&[("insecure", "no")]));
        for change in [("secret", "x"), ("token", "a@b!c"), ("url", "https://other"), ("insecure", "1")] {
            assert_ne!(digest(&[]), digest(&[change]));
        }
    }
}
