//! Certificates that psql or redis-cli accept and rustls does not.
//!
//! rustls applies the web's rules. Those refuse what the servers' own manuals tell people to make:
//! a server's certificate that is marked as a CA or is of version 1, and one that names its host
//! only in the common name, or not at all.

use rustls::CertificateError;
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::oid::db::{rfc4519::COMMON_NAME, rfc5280::ID_KP_SERVER_AUTH};
use x509_cert::der::{Decode, Encode, EncodeValue};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{
    BasicConstraints, ExtendedKeyUsage, KeyUsage, NameConstraints, SubjectAltName,
};
use x509_cert::spki::AlgorithmIdentifierOwned;
use x509_cert::{Certificate, Version};

const MOST_INTERMEDIATES: usize = 4;

/// Accepts a certificate that is itself among `roots`, or that leads to one and is marked as a CA
/// or is of version 1. An error with no reason leaves rustls's standing.
pub fn verify_chain(
    leaf: &CertificateDer,
    intermediates: &[CertificateDer],
    roots: &[CertificateDer],
    algorithms: &WebPkiSupportedAlgorithms,
    now: UnixTime,
) -> Result<(), Option<CertificateError>> {
    let parse = |der: &CertificateDer| Certificate::from_der(der).ok();
    let roots: Vec<_> = roots.iter().filter_map(parse).collect();
    let intermediates: Vec<_> =
        intermediates.iter().take(MOST_INTERMEDIATES).filter_map(parse).collect();
    let mut current = &parse(leaf).ok_or(None)?;
    if !(roots.contains(current) || is_version_1(current) || constraints(current).ca) {
        return Err(None);
    }
    for depth in 0..=MOST_INTERMEDIATES as u8 + 1 {
        check_alone(current, now)?;
        if roots.contains(current) {
            return Ok(());
        }
        let old_roots = roots.iter().filter(|root| is_version_1(root));
        let authorities = roots.iter().chain(&intermediates).filter(|ca| may_sign(ca, depth));
        current = old_roots
            .chain(authorities)
            .find(|issuer| has_issued(issuer, current, algorithms))
            .ok_or(CertificateError::UnknownIssuer)?;
    }
    Err(Some(CertificateError::UnknownIssuer))
}

/// Checks the dates and the purpose, and that no extension asks for a check that is not made here.
fn check_alone(certificate: &Certificate, now: UnixTime) -> Result<(), CertificateError> {
    let content = &certificate.tbs_certificate;
    let understood =
        [BasicConstraints::OID, KeyUsage::OID, ExtendedKeyUsage::OID, SubjectAltName::OID];
    let asks_more = content.extensions.iter().flatten().any(|extension| {
        extension.extn_id == NameConstraints::OID
            || extension.critical && !understood.contains(&extension.extn_id)
    });
    let is_for_servers = content
        .get::<ExtendedKeyUsage>()
        .is_ok_and(|found| found.is_none_or(|(_, usage)| usage.0.contains(&ID_KP_SERVER_AUTH)));
    if now.as_secs() < content.validity.not_before.to_unix_duration().as_secs() {
        Err(CertificateError::NotValidYet)
    } else if now.as_secs() > content.validity.not_after.to_unix_duration().as_secs() {
        Err(CertificateError::Expired)
    } else if asks_more {
        Err(CertificateError::UnhandledCriticalExtension)
    } else if !is_for_servers {
        Err(CertificateError::InvalidPurpose)
    } else {
        Ok(())
    }
}

fn is_version_1(certificate: &Certificate) -> bool {
    certificate.tbs_certificate.version == Version::V1
}

fn constraints(certificate: &Certificate) -> BasicConstraints {
    let found = certificate.tbs_certificate.get().ok().flatten();
    found.map_or(BasicConstraints { ca: false, path_len_constraint: None }, |(_, found)| found)
}

/// `below` counts the intermediates between this certificate and the server's.
fn may_sign(certificate: &Certificate, below: u8) -> bool {
    let BasicConstraints { ca, path_len_constraint } = constraints(certificate);
    let usage = certificate.tbs_certificate.get::<KeyUsage>();
    ca && path_len_constraint.is_none_or(|most| below <= most)
        && usage.is_ok_and(|found| found.is_none_or(|(_, usage)| usage.key_cert_sign()))
}

fn has_issued(
    issuer: &Certificate,
    subject: &Certificate,
    algorithms: &WebPkiSupportedAlgorithms,
) -> bool {
    let algorithm = encoded(&subject.signature_algorithm);
    let candidates =
        algorithms.all.iter().filter(|candidate| *candidate.signature_alg_id() == algorithm);
    issuer.tbs_certificate.subject == subject.tbs_certificate.issuer
        && subject.tbs_certificate.to_der().is_ok_and(|signed| {
            has_signed(issuer, candidates, &signed, subject.signature.raw_bytes())
        })
}

pub fn has_signed<'a>(
    signer: &Certificate,
    candidates: impl Iterator<Item = &'a &'static dyn SignatureVerificationAlgorithm>,
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = &signer.tbs_certificate.subject_public_key_info;
    let (kind, key) = (encoded(&key.algorithm), key.subject_public_key.raw_bytes());
    candidates
        .filter(|candidate| *candidate.public_key_alg_id() == kind)
        .any(|algorithm| algorithm.verify_signature(key, message, signature).is_ok())
}

fn encoded(algorithm: &AlgorithmIdentifierOwned) -> Vec<u8> {
    let mut bytes = Vec::new();
    algorithm.encode_value(&mut bytes).map_or(Vec::new(), |()| bytes)
}

/// libpq's rule: the common name counts unless there is an alternative name of the host's own
/// kind, and an address may be written as a DNS name.
pub fn is_for(certificate: &Certificate, name: &ServerName) -> bool {
    let Some(alternatives) = alternative_names(certificate) else { return false };
    let (host, is_address) = (name.to_str(), matches!(name, ServerName::IpAddress(_)));
    let wildcard =
        host.split_once('.').filter(|_| !is_address).map(|(_, domain)| format!("*.{domain}"));
    let matches = |written: &[u8]| {
        let mut wanted = [Some(&*host), wildcard.as_deref()].into_iter().flatten();
        wanted.any(|wanted| written.eq_ignore_ascii_case(wanted.as_bytes()))
    };
    let has_own_kind = alternatives.iter().any(|alternative| match alternative {
        GeneralName::IpAddress(_) => is_address,
        GeneralName::DnsName(_) => !is_address,
        _ => false,
    });
    !has_own_kind && common_name(certificate).is_some_and(matches)
        || alternatives.iter().any(
            |alternative| matches!(alternative, GeneralName::DnsName(name) if matches(name.as_bytes())),
        )
}

/// Redis's own script makes these, with a common name such as `Generic-cert`.
pub fn is_for_no_host(certificate: &Certificate) -> bool {
    alternative_names(certificate).is_some_and(|names| names.is_empty())
        && common_name(certificate).is_none_or(|name| !name.contains(&b'.'))
}

/// `None` if they cannot be read.
fn alternative_names(certificate: &Certificate) -> Option<Vec<GeneralName>> {
    let found = certificate.tbs_certificate.get::<SubjectAltName>().ok()?;
    Some(found.map_or(Vec::new(), |(_, names)| names.0))
}

fn common_name(certificate: &Certificate) -> Option<&[u8]> {
    let mut parts = certificate.tbs_certificate.subject.0.iter().flat_map(|part| part.0.iter());
    parts.find(|part| part.oid == COMMON_NAME).map(|part| part.value.value())
}
