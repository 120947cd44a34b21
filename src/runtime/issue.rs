//! A CA and a serving certificate, for installs without cert-manager.

use anyhow::{Context, Result, ensure};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::ServerName;
use secrecy::SecretString;
use time::{Duration, OffsetDateTime};

/// How far the API server's clock may be behind ours.
const CLOCK_SKEW: Duration = Duration::hours(1);
const PEM_END: &str = "-----END CERTIFICATE-----";

/// All in PEM. The CA's key is thrown away, so the CA can never vouch for anything else.
pub struct Issued {
    pub ca: String,
    pub certificate: String,
    pub key: SecretString,
}

/// Makes a CA, and under it a serving certificate for these DNS names and IP addresses.
pub fn issue(hosts: &[String], days: u16) -> Result<Issued> {
    for host in hosts {
        ensure!(ServerName::try_from(host.as_str()).is_ok(), "{host:?} is neither a DNS name nor an IP address");
    }
    let now = OffsetDateTime::now_utc();
    let params = |name: String, hosts: &[String]| -> Result<CertificateParams> {
        let mut params = CertificateParams::new(hosts)?;
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, name);
        params.not_before = now - CLOCK_SKEW;
        params.not_after = now + Duration::days(days.into());
        Ok(params)
    };

    // A bundle holds an old CA beside the new one, and some clients tell CAs apart by name alone.
    let mut ca = params(format!("proxgate CA {:08x}", fastrand::u32(..)), &[])?;
    ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    ca.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?).context("cannot sign the CA")?;

    let mut leaf = params("proxgate".into(), hosts)?;
    leaf.is_ca = IsCa::ExplicitNoCa;
    leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    leaf.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    let certificate = leaf.signed_by(&key, &ca).context("cannot sign the serving certificate")?;
    Ok(Issued { ca: ca.pem(), certificate: certificate.pem(), key: key.serialize_pem().into() })
}

/// The CA followed by the newest one of an earlier bundle, so that a server still on the old certificate stays trusted.
pub fn with_previous(ca: &str, earlier_bundle: &str) -> String {
    match earlier_bundle.split_once(PEM_END) {
        Some((previous, _)) => format!("{ca}{previous}{PEM_END}\n"),
        None => ca.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use x509_parser::pem::parse_x509_pem;

    use super::*;

    #[test]
    fn both_certificates_are_valid_from_an_hour_ago_for_the_days_asked() {
        let issued = issue(&["proxgate.example".into()], 30).unwrap();
        for pem in [issued.ca, issued.certificate] {
            let (_, pem) = parse_x509_pem(pem.as_bytes()).unwrap();
            let validity = pem.parse_x509().unwrap().validity().clone();
            assert!(validity.is_valid());
            assert_eq!(validity.not_after - validity.not_before, Some(Duration::days(30) + CLOCK_SKEW));
        }
    }

    #[test]
    fn a_host_that_no_client_could_ask_for_is_refused() {
        let error = issue(&["https://proxgate.example".into()], 1).err().unwrap();
        assert!(error.to_string().contains("neither a DNS name nor an IP address"));
    }

    #[test]
    fn a_bundle_never_grows_past_two() {
        let [first, second, third] = [(); 3].map(|()| issue(&[], 1).unwrap().ca);
        assert_eq!(with_previous(&first, ""), first);
        assert_eq!(with_previous(&third, &with_previous(&second, &first)), third + &second);
    }
}
