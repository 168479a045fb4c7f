//! Checks a server's certificate. rustls decides, and only a CA that the user named gets the
//! exceptions that psql and redis-cli make.

use super::exceptions::{self, has_signed};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};
use std::sync::Arc;
use x509_cert::Certificate;
use x509_cert::der::{Decode, Encode};

/// Which hosts a certificate may be for.
#[derive(Clone, Debug, Default)]
pub enum Names {
    Any,
    /// The one that was dialled.
    #[default]
    Host,
    /// That one, or any of these: Redis servers name one another by address, and often share one
    /// certificate. From a named CA, it may also be for no host at all.
    Group(Vec<String>),
}

#[derive(Debug)]
pub struct Verifier {
    pub algorithms: WebPkiSupportedAlgorithms,
    /// With none, any certificate is accepted.
    pub trust: Option<Trust>,
    pub names: Names,
}

#[derive(Debug)]
pub struct Trust {
    pub web: Arc<WebPkiServerVerifier>,
    /// Empty if the roots are the system's.
    pub named_roots: Vec<CertificateDer<'static>>,
    /// Only `web` can honour a revocation list.
    pub has_revocations: bool,
}

impl Verifier {
    fn is_for(&self, trust: &Trust, der: &CertificateDer, dialled: &ServerName) -> bool {
        let others = match &self.names {
            Names::Any => return true,
            Names::Host => &[][..],
            Names::Group(hosts) => hosts,
        };
        let others = others.iter().filter_map(|host| ServerName::try_from(host.as_str()).ok());
        let parsed = ParsedCertificate::try_from(der).ok();
        let excepted = parse(der).ok().filter(|_| !trust.named_roots.is_empty());
        let is_named = others.chain([dialled.clone()]).any(|name| {
            parsed.as_ref().is_some_and(|parsed| verify_server_name(parsed, &name).is_ok())
                || excepted.as_ref().is_some_and(|leaf| exceptions::is_for(leaf, &name))
        });
        is_named
            || matches!(self.names, Names::Group(_))
                && excepted.as_ref().is_some_and(exceptions::is_for_no_host)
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
        let wrong_name = match trust.web.verify_server_cert(der, intermediates, name, ocsp, now) {
            Ok(verified) => return Ok(verified),
            // rustls checks the name last, so this error means that the chain is good.
            Err(Error::InvalidCertificate(
                error @ CertificateError::NotValidForNameContext { .. },
            )) => error,
            Err(error) if trust.has_revocations || trust.named_roots.is_empty() => {
                return Err(error);
            }
            Err(error) => {
                let roots = &trust.named_roots;
                exceptions::verify_chain(der, intermediates, roots, &self.algorithms, now)
                    .map_err(|reason| reason.map_or(error, Error::from))?;
                CertificateError::NotValidForName
            }
        };
        self.is_for(trust, der, name).then(ServerCertVerified::assertion).ok_or(wrong_name.into())
    }

    // rustls's own two checks of the handshake would refuse a certificate of version 1.
    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let algorithms = schemes.flat_map(|(_, algorithms)| *algorithms);
        has_signed(&parse(der)?, algorithms, message, signed.signature())
            .then(HandshakeSignatureValid::assertion)
            .ok_or(CertificateError::BadSignature.into())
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
