//! The serving certificate and the client CA, reloaded while we run.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use arc_swap::ArcSwap;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection};
use secrecy::ExposeSecret;
use tokio_rustls::TlsAcceptor;
use tracing::{info, warn};

use super::{Issued, metrics};

const POLL: Duration = Duration::from_secs(1);

/// Where the serving certificate comes from.
pub enum Certificate {
    /// `tls.crt` and `tls.key` in this directory.
    Directory(PathBuf),
    Issued(Issued),
}

/// The TLS settings for new connections. Only a whole, matching set of files ever replaces them.
pub(super) struct Tls {
    certificate: Certificate,
    client_ca: Option<PathBuf>,
    current: ArcSwap<Loaded>,
}

struct Loaded {
    pem: Pem,
    config: Arc<ServerConfig>,
}

#[derive(PartialEq)]
struct Pem {
    chain: Vec<u8>,
    key: Vec<u8>,
    client_ca: Option<Vec<u8>>,
}

impl Tls {
    pub fn load(certificate: Certificate, client_ca: Option<PathBuf>) -> Result<Self> {
        let loaded = Pem::read(&certificate, client_ca.as_deref())?.load()?;
        Ok(Self { certificate, client_ca, current: ArcSwap::from_pointee(loaded) })
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.current.load().config.clone().into()
    }

    /// Whether the client is who it has to be. A certificate that it showed has passed the handshake's check.
    pub fn knows(&self, client: &ServerConnection) -> bool {
        self.client_ca.is_none() || client.peer_certificates().is_some()
    }

    /// Polls by path, because kubelet swaps a symlink above the files and a watch on them would see nothing.
    pub async fn keep_fresh(self: Arc<Self>) {
        let mut last_fault = None;
        loop {
            tokio::time::sleep(POLL).await;
            let tls = self.clone();
            let Ok(outcome) = tokio::task::spawn_blocking(move || tls.reload()).await else { return };
            let fault = outcome.err().map(|error| format!("{error:#}"));
            if let Some(error) = fault.as_ref().filter(|_| fault != last_fault) {
                warn!(error, "keeping the last good certificate");
            }
            last_fault = fault;
        }
    }

    fn reload(&self) -> Result<()> {
        let pem = Pem::read(&self.certificate, self.client_ca.as_deref())?;
        if pem != self.current.load().pem {
            self.current.store(Arc::new(pem.load()?));
        }
        Ok(())
    }
}

impl Pem {
    fn read(certificate: &Certificate, client_ca: Option<&Path>) -> Result<Self> {
        let read = |path: &Path| fs::read(path).with_context(|| format!("cannot read {}", path.display()));
        let (chain, key) = match certificate {
            Certificate::Directory(dir) => (read(&dir.join("tls.crt"))?, read(&dir.join("tls.key"))?),
            Certificate::Issued(issued) => (issued.certificate.clone().into(), issued.key.expose_secret().into()),
        };
        Ok(Self { chain, key, client_ca: client_ca.map(read).transpose()? })
    }

    fn load(self) -> Result<Loaded> {
        let chain = certificates(&self.chain).context("cannot use tls.crt")?;
        let (_, leaf) = x509_parser::parse_x509_certificate(&chain[0]).context("cannot use tls.crt")?;
        let validity = leaf.validity().clone();
        // The parser's own error can quote a line of the key.
        let key = PrivateKeyDer::from_pem_slice(&self.key)
            .map_err(|_| anyhow!("tls.key holds no whole, unencrypted PKCS#1, PKCS#8 or SEC1 key in PEM"))?;

        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let clients = match &self.client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(pem) => {
                let roots = roots(pem).context("cannot use the file of --client-ca")?;
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                    .allow_unauthenticated()
                    .build()?
            }
        };
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients)
            .with_single_cert(chain, key)
            .context("tls.crt and tls.key are not a usable pair")?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];

        metrics::certificate_expiry(validity.not_after.timestamp());
        if validity.is_valid() {
            info!(expires = %validity.not_after, "loaded the serving certificate");
        } else {
            warn!(from = %validity.not_before, until = %validity.not_after, "the serving certificate is not valid now");
        }
        Ok(Loaded { pem: self, config: Arc::new(config) })
    }
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let all: Vec<_> = CertificateDer::pem_slice_iter(pem)
        .collect::<Result<_, _>>()
        .map_err(|_| anyhow!("its PEM is cut short or damaged"))?;
    ensure!(!all.is_empty(), "it holds no certificate in PEM");
    Ok(all)
}

pub(super) fn roots(pem: &[u8]) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(pem)? {
        roots.add(certificate)?;
    }
    Ok(roots)
}

#[cfg(test)]
mod tests {
    use base64::prelude::*;
    use rcgen::{CertificateParams, KeyPair};

    use super::*;
    use crate::runtime::issue;

    fn write(dir: &Path, certificate: &str, key: &str) {
        fs::write(dir.join("tls.crt"), certificate).unwrap();
        fs::write(dir.join("tls.key"), key).unwrap();
    }

    /// The PKCS#1 or SEC1 key that a PKCS#8 document wraps: its third field.
    fn unwrapped(key: &KeyPair, label: &str) -> String {
        let (_, document) = x509_parser::der_parser::parse_der(key.serialized_der()).unwrap();
        let inner = document.as_sequence().unwrap()[2].as_slice().unwrap();
        format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(inner))
    }

    #[test]
    fn reads_keys_in_every_encoding_that_cert_manager_writes() {
        let dir = tempfile::tempdir().unwrap();
        for (algorithm, label) in
            [(&rcgen::PKCS_RSA_SHA256, "RSA PRIVATE KEY"), (&rcgen::PKCS_ECDSA_P256_SHA256, "EC PRIVATE KEY")]
        {
            let key = KeyPair::generate_for(algorithm).unwrap();
            let certificate = CertificateParams::default().self_signed(&key).unwrap().pem();
            for pem in [key.serialize_pem(), unwrapped(&key, label)] {
                write(dir.path(), &certificate, &pem);
                Tls::load(Certificate::Directory(dir.path().into()), None).unwrap();
            }
        }
    }

    #[test]
    fn a_half_written_pair_leaves_the_last_good_one_in_place() {
        let dir = tempfile::tempdir().unwrap();
        let [old, new] = [(); 2].map(|()| issue(&["localhost".into()], 1).unwrap());
        let new_key = new.key.expose_secret();
        write(dir.path(), &old.certificate, old.key.expose_secret());
        let tls = Tls::load(Certificate::Directory(dir.path().into()), None).unwrap();

        for (certificate, key, complaint) in [
            (&*new.certificate, old.key.expose_secret(), "not a usable pair"),
            (&new.certificate[..200], new_key, "cut short"),
            ("", new_key, "no certificate"),
            (&new.certificate, &new_key[..100], "tls.key holds no whole"),
        ] {
            write(dir.path(), certificate, key);
            let error = format!("{:#}", tls.reload().unwrap_err());
            assert!(error.contains(complaint), "{error}");
            assert_eq!(tls.current.load().pem.chain, old.certificate.as_bytes());
        }

        write(dir.path(), &new.certificate, new_key);
        tls.reload().unwrap();
        assert_eq!(tls.current.load().pem.chain, new.certificate.as_bytes());
    }
}
