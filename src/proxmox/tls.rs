//! Deciding whether a certificate is Proxmox's.

use std::sync::{Arc, LazyLock};

use aws_lc_rs::digest::{SHA256, digest};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

#[derive(Clone, Debug)]
pub enum Trust {
    /// These, and the system's.
    Roots(Vec<CertificateDer<'static>>),
    /// Only a certificate with one of these SHA-256 digests, whatever its names and dates.
    Pinned(Vec<[u8; 32]>),
    Anything,
}

static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| rustls::crypto::aws_lc_rs::default_provider().into());

/// Loaded when first needed, and shared by all clients. `None` in an image without any.
static SYSTEM: LazyLock<Option<Arc<WebPkiServerVerifier>>> =
    LazyLock::new(|| verifier_of(rustls_native_certs::load_native_certs().certs));

fn verifier_of(roots: Vec<CertificateDer<'static>>) -> Option<Arc<WebPkiServerVerifier>> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(roots);
    WebPkiServerVerifier::builder_with_provider(store.into(), PROVIDER.clone()).build().ok()
}

pub fn client_config(trust: &Trust) -> ClientConfig {
    let own = if let Trust::Roots(roots) = trust { verifier_of(roots.clone()) } else { None };
    ClientConfig::builder_with_provider(PROVIDER.clone())
        .with_safe_default_protocol_versions()
        .expect("the default provider supports the default versions")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { trust: trust.clone(), own }))
        .with_no_client_auth()
}

/// Our words for a failed handshake; rustls's would repeat the names in a stranger's certificate.
pub fn explain(error: &Error) -> &'static str {
    use CertificateError::*;
    match error {
        Error::InvalidCertificate(UnknownIssuer | BadSignature) => {
            "no trusted CA signed its certificate; set root_ca to /etc/pve/pve-root-ca.pem, or set fingerprint"
        }
        Error::InvalidCertificate(ApplicationVerificationFailure) => "its certificate does not match fingerprint",
        Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => {
            "its certificate is not for the host in the URL; use a name that it lists, or set fingerprint"
        }
        Error::InvalidCertificate(Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. }) => {
            "its certificate has expired, or is not valid yet"
        }
        Error::InvalidCertificate(_) => "its certificate cannot be verified; check root_ca, or set fingerprint",
        _ => "the handshake broke down; check the port in the URL",
    }
}

#[derive(Debug)]
struct Verifier {
    trust: Trust,
    own: Option<Arc<WebPkiServerVerifier>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let roots = match &self.trust {
            Trust::Anything => return Ok(ServerCertVerified::assertion()),
            Trust::Pinned(pins) => {
                let seen = digest(&SHA256, leaf);
                let pinned = pins.iter().any(|pin| pin == seen.as_ref()).then(ServerCertVerified::assertion);
                return pinned.ok_or(CertificateError::ApplicationVerificationFailure.into());
            }
            Trust::Roots(roots) => roots,
        };
        let ask = |verifier: Option<&WebPkiServerVerifier>| {
            verifier.ok_or(CertificateError::UnknownIssuer)?.verify_server_cert(leaf, chain, name, ocsp, now)
        };
        match ask(self.own.as_deref()) {
            // `openssl req -x509` marks its certificate as a CA, which webpki refuses to see on a server. Go, and so
            // CAPMOX, takes it if it is itself among the roots. webpki has checked its dates by then.
            Err(Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::Other(_)))
                if roots.iter().any(|root| root == leaf) =>
            {
                rustls::client::verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            Err(Error::InvalidCertificate(CertificateError::UnknownIssuer)) => ask(SYSTEM.as_deref()),
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        rustls::crypto::verify_tls12_signature(
            message,
            certificate,
            signed,
            &PROVIDER.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        rustls::crypto::verify_tls13_signature(
            message,
            certificate,
            signed,
            &PROVIDER.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};

    use super::*;

    fn self_signed_ca(until_year: i32) -> CertificateDer<'static> {
        let mut params = CertificateParams::new(["pve.example".to_owned()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = date_time_ymd(until_year, 1, 1);
        params.self_signed(&KeyPair::generate().unwrap()).unwrap().der().clone()
    }

    fn accepts(root: &CertificateDer<'static>, leaf: &CertificateDer<'_>, host: &'static str) -> bool {
        let verifier = Verifier { trust: Trust::Roots(vec![root.clone()]), own: verifier_of(vec![root.clone()]) };
        verifier.verify_server_cert(leaf, &[], &host.try_into().unwrap(), &[], UnixTime::now()).is_ok()
    }

    #[test]
    fn a_self_signed_certificate_may_be_its_own_root_while_its_name_and_dates_fit() {
        let (current, expired) = (self_signed_ca(4000), self_signed_ca(2001));
        assert!(accepts(&current, &current, "pve.example"));
        assert!(!accepts(&current, &current, "other.example"));
        assert!(!accepts(&current, &self_signed_ca(4000), "pve.example"));
        assert!(!accepts(&expired, &expired, "pve.example"));
    }
}
