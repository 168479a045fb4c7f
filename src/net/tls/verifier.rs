//! Checks a server's certificate as psql and redis-cli do.
//!
//! rustls applies the web's rules. Those refuse three things that the servers' own manuals tell
//! people to make: a self-signed CA certificate used by the server itself, a version 1
//! certificate, and a host named only in the common name.

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{
    CertificateDer, CertificateRevocationListDer, ServerName, SignatureVerificationAlgorithm,
    UnixTime,
};
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use std::sync::Arc;
use x509_cert::Certificate;
use x509_cert::der::oid::db::{rfc4519::COMMON_NAME, rfc5280::ID_CE_SUBJECT_ALT_NAME};
use x509_cert::der::{Decode, Encode, EncodeValue};
use x509_cert::spki::AlgorithmIdentifierOwned;

#[derive(Debug)]
pub struct Verifier {
    algorithms: WebPkiSupportedAlgorithms,
    trust: Option<Trust>,
    check_name: bool,
}

#[derive(Debug)]
struct Trust {
    web: Arc<WebPkiServerVerifier>,
    /// The roots for certificates that `web` cannot judge. Empty if there is a revocation list to honour.
    direct_signers: Vec<CertificateDer<'static>>,
}

impl Verifier {
    pub fn new(
        provider: &Arc<CryptoProvider>,
        roots: Option<Vec<CertificateDer<'static>>>,
        revocations: Vec<CertificateRevocationListDer<'static>>,
        check_name: bool,
    ) -> anyhow::Result<Self> {
        let trust = roots.map(|roots| {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(roots.iter().cloned());
            let direct_signers = if revocations.is_empty() { roots } else { Vec::new() };
            let web = WebPkiServerVerifier::builder_with_provider(store.into(), provider.clone())
                .with_crls(revocations);
            web.build().map(|web| Trust { web, direct_signers })
        });
        Ok(Self {
            algorithms: provider.signature_verification_algorithms,
            trust: trust.transpose()?,
            check_name,
        })
    }

    /// Whether the certificate is itself a root, or is of version 1 and signed by one.
    fn is_trusted_directly(
        &self,
        trust: &Trust,
        der: &CertificateDer,
        leaf: &Certificate,
        now: UnixTime,
    ) -> bool {
        let content = &leaf.tbs_certificate;
        let [from, until] = [content.validity.not_before, content.validity.not_after]
            .map(|time| time.to_unix_duration().as_secs());
        let signed_by = |root: Certificate| {
            let algorithm = encoded(&leaf.signature_algorithm);
            let candidates = self
                .algorithms
                .all
                .iter()
                .filter(|candidate| *candidate.signature_alg_id() == algorithm);
            root.tbs_certificate.subject == content.issuer
                && content.to_der().is_ok_and(|signed| {
                    has_signed(&root, candidates, &signed, leaf.signature.raw_bytes())
                })
        };
        let is_version_1 = content.version == x509_cert::Version::V1;
        (from..=until).contains(&now.as_secs())
            && trust
                .direct_signers
                .iter()
                .any(|root| root == der || is_version_1 && parse(root).is_ok_and(signed_by))
    }

    fn verify_handshake(
        &self,
        message: &[u8],
        der: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let valid = has_signed(
            &parse(der)?,
            schemes.flat_map(|(_, algorithms)| *algorithms),
            message,
            signed.signature(),
        );
        valid.then(HandshakeSignatureValid::assertion).ok_or(CertificateError::BadSignature.into())
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(trust) = &self.trust else { return Ok(ServerCertVerified::assertion()) };
        let Err(error) = trust.web.verify_server_cert(der, intermediates, name, ocsp, now) else {
            return Ok(ServerCertVerified::assertion());
        };
        let leaf = parse(der)?;
        // rustls checks the name last, so this error means that the chain is good.
        let only_the_name = matches!(
            error,
            Error::InvalidCertificate(CertificateError::NotValidForNameContext { .. })
        );
        if !only_the_name && !self.is_trusted_directly(trust, der, &leaf, now) {
            return Err(error);
        }
        if self.check_name && !common_name_is(&leaf, name) {
            let parsed = rustls::server::ParsedCertificate::try_from(der)
                .map_err(|_| CertificateError::NotValidForName)?;
            rustls::client::verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.verify_handshake(message, der, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = parse(der)?
            .tbs_certificate
            .subject_public_key_info
            .to_der()
            .map_err(|_| CertificateError::BadEncoding)?;
        rustls::crypto::verify_tls13_signature_with_raw_key(
            message,
            &key.into(),
            signed,
            &self.algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn parse(der: &CertificateDer) -> Result<Certificate, Error> {
    Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding.into())
}

fn encoded(algorithm: &AlgorithmIdentifierOwned) -> Vec<u8> {
    let mut bytes = Vec::new();
    algorithm.encode_value(&mut bytes).map_or(Vec::new(), |()| bytes)
}

fn has_signed<'a>(
    signer: &Certificate,
    candidates: impl Iterator<Item = &'a &'static dyn SignatureVerificationAlgorithm>,
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = &signer.tbs_certificate.subject_public_key_info;
    candidates.filter(|candidate| *candidate.public_key_alg_id() == encoded(&key.algorithm)).any(
        |algorithm| {
            algorithm
                .verify_signature(key.subject_public_key.raw_bytes(), message, signature)
                .is_ok()
        },
    )
}

/// The common name counts only in a certificate that has no alternative names.
fn common_name_is(certificate: &Certificate, name: &ServerName) -> bool {
    let content = &certificate.tbs_certificate;
    let host = name.to_str();
    let wildcard = host
        .split_once('.')
        .filter(|_| matches!(name, ServerName::DnsName(_)))
        .map(|(_, domain)| format!("*.{domain}"));
    let mut common_names = content
        .subject
        .0
        .iter()
        .flat_map(|part| part.0.iter())
        .filter(|part| part.oid == COMMON_NAME);
    !content
        .extensions
        .iter()
        .flatten()
        .any(|extension| extension.extn_id == ID_CE_SUBJECT_ALT_NAME)
        && common_names.next().is_some_and(|common| {
            [Some(&*host), wildcard.as_deref()]
                .into_iter()
                .flatten()
                .any(|wanted| common.value.value().eq_ignore_ascii_case(wanted.as_bytes()))
        })
}
