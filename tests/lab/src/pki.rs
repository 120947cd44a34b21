//! Throwaway certificates for servers on loopback.

use std::sync::Arc;

use aws_lc_rs::digest;
use rcgen::{BasicConstraints, CertificateParams, DnType, DnValue, IsCa, Issuer, KeyPair, KeyUsagePurpose};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    pem: String,
}

pub struct Identity {
    pub certificate: rcgen::Certificate,
    pub key: KeyPair,
}

pub(crate) fn new_key() -> KeyPair {
    KeyPair::generate().expect("a new key")
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, format!("{name} CA"));
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let key = new_key();
        Self { pem: params.self_signed(&key).expect("a CA certificate").pem(), issuer: Issuer::new(params, key) }
    }

    /// A CA that Cluster API has made. All of those have the subject `CN=kubernetes`.
    pub fn from_cluster_api(certificate: &str, key: &str) -> Self {
        let mut params = CertificateParams::default();
        let subject = DnValue::PrintableString("kubernetes".try_into().expect("printable text"));
        params.distinguished_name.push(DnType::CommonName, subject);
        Self { issuer: Issuer::new(params, KeyPair::from_pem(key).expect("a key in PEM")), pem: certificate.into() }
    }

    pub fn pem(&self) -> String {
        self.pem.clone()
    }

    pub fn key_pem(&self) -> String {
        self.issuer.key().serialize_pem()
    }

    /// A serving certificate for `name` and for loopback.
    pub fn issue(&self, name: &str) -> Identity {
        self.issue_as(name, name)
    }

    /// The same with a common name that is not the host's.
    pub(crate) fn issue_as(&self, name: &str, host: &str) -> Identity {
        let names = [host, "localhost", "127.0.0.1"].map(String::from);
        let mut params = CertificateParams::new(names).expect("valid host names");
        params.distinguished_name.push(DnType::CommonName, name);
        let key = new_key();
        Identity { certificate: params.signed_by(&key, &self.issuer).expect("a serving certificate"), key }
    }
}

impl Identity {
    /// SHA-256, as Proxmox prints it.
    pub(crate) fn fingerprint(&self) -> String {
        let hash = digest::digest(&digest::SHA256, self.certificate.der());
        hash.as_ref().iter().map(|byte| format!("{byte:02X}")).collect::<Vec<_>>().join(":")
    }

    pub fn server_config(&self) -> Arc<ServerConfig> {
        let key = PrivatePkcs8KeyDer::from(self.key.serialize_der());
        let config = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .and_then(|builder| {
                builder.with_no_client_auth().with_single_cert(vec![self.certificate.der().clone()], key.into())
            });
        Arc::new(config.expect("a TLS configuration"))
    }
}

/// An HTTP client that trusts `ca` alone (or nothing), and goes through no proxy.
pub(crate) fn client(ca: Option<&str>) -> reqwest::Client {
    let roots = ca.map(|pem| reqwest::Certificate::from_pem(pem.as_bytes()).expect("a CA in PEM"));
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only(roots);
    builder.pool_idle_timeout(std::time::Duration::from_secs(2)).build().expect("an HTTP client")
}
