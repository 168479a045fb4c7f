//! TLS settings for both servers. No file is read until a connection needs TLS.

mod verifier;

use crate::model::{Error, Result};
use anyhow::{Context, ensure};
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use verifier::Verifier;

const ONLY_1_3: &[&rustls::SupportedProtocolVersion] = &[&rustls::version::TLS13];

#[derive(Clone, Debug, PartialEq)]
pub enum Roots {
    System,
    File(PathBuf),
}

#[derive(Clone, Default)]
pub struct Tls {
    /// With none, any certificate is accepted.
    pub roots: Option<Roots>,
    pub check_name: bool,
    pub revocations: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub only_1_3: bool,
}

impl Tls {
    pub fn client_config(&self) -> Result<ClientConfig> {
        self.load().map_err(|error| Error::refused(format!("{error:#}")))
    }

    fn load(&self) -> anyhow::Result<ClientConfig> {
        #[allow(
            deprecated,
            reason = "aws-lc-rs adds post-quantum key exchange, but is much slower to build and start"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let roots = match &self.roots {
            None => None,
            Some(Roots::System) => Some(rustls_native_certs::load_native_certs().certs),
            Some(Roots::File(path)) => Some(read_all(path, "CA certificate")?),
        };
        let revocations = self
            .revocations
            .as_deref()
            .map(|path| read_all(path, "revocation list"))
            .transpose()?;
        let verifier =
            Verifier::new(&provider, roots, revocations.unwrap_or_default(), self.check_name)?;
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(if self.only_1_3 {
                ONLY_1_3
            } else {
                rustls::DEFAULT_VERSIONS
            })?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match &self.identity {
            None => builder.with_no_client_auth(),
            Some((certificate, key)) => {
                let chain: Vec<CertificateDer> = read_all(certificate, "client certificate")?;
                let key = read_all::<PrivateKeyDer>(key, "unencrypted client key")?.remove(0);
                // `with_client_auth_cert` refuses the version 1 certificates that `openssl x509 -req` makes.
                let identity =
                    CertifiedKey::new(chain, provider.key_provider.load_private_key(key)?);
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
            }
        };
        config.resumption = rustls::client::Resumption::disabled();
        Ok(config)
    }
}

fn read_all<T: PemObject>(path: &Path, what: &str) -> anyhow::Result<Vec<T>> {
    let items = T::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let items = items.with_context(|| format!("cannot read the {what} in {}", path.display()))?;
    ensure!(!items.is_empty(), "there is no {what} in {}", path.display());
    Ok(items)
}

/// A failed handshake is the server's refusal, unless the connection just broke.
pub fn handshake_error(error: &std::io::Error) -> Error {
    match error.get_ref().and_then(|cause| cause.downcast_ref::<rustls::Error>()) {
        Some(cause) => {
            Error::refused(format!("TLS failed: {cause}; check the certificates and the host name"))
        }
        None => Error::down(format!("TLS failed: {error}; check that the port speaks TLS")),
    }
}
