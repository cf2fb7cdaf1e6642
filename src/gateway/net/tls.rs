//! The certificate that one of the gateway's ports presents.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;
use x509_cert::der::Decode;

use super::file::{self, Reloaded, Reloader};
use crate::error::Result;
use crate::transport::{crypto_provider, obsolete_certificate};

/// A certificate and its key, as PEM files.
#[derive(Clone, Debug)]
pub struct Certificate {
    pub(crate) chain_file: PathBuf,
    pub(crate) key_file: PathBuf,
}

impl Certificate {
    /// The files are read when the gateway starts, and again when they change.
    pub fn new(chain_file: impl Into<PathBuf>, key_file: impl Into<PathBuf>) -> Self {
        Self { chain_file: chain_file.into(), key_file: key_file.into() }
    }

    pub(crate) fn files(&self) -> [&Path; 2] {
        [&self.chain_file, &self.key_file]
    }
}

pub(crate) struct ServerTls {
    pub(crate) acceptor: TlsAcceptor,
    /// The earliest end of validity in the chain.
    pub(crate) expires: Option<SystemTime>,
}

impl ServerTls {
    /// Offers `protocols` by ALPN, the best first.
    pub(crate) fn watch(
        name: &'static str,
        certificate: &Certificate,
        protocols: &'static [&str],
        reloader: &Reloader,
    ) -> Result<Reloaded<Self>> {
        let (current, own) = (Self::load(certificate, protocols)?, certificate.clone());
        Ok(reloader.watch(name, certificate.files(), current, move || Self::load(&own, protocols)))
    }

    fn load(certificate: &Certificate, protocols: &[&str]) -> Result<Self> {
        let chain = file::read("certificate", &certificate.chain_file, |text| {
            let chain: Result<Vec<_>, _> =
                CertificateDer::pem_slice_iter(text.as_bytes()).collect();
            let chain = chain.ok().filter(|chain| !chain.is_empty());
            let chain = chain.ok_or("it holds no PEM certificate")?;
            match rustls::server::ParsedCertificate::try_from(&chain[0]) {
                Err(rustls::Error::InvalidCertificate(cause)) => {
                    Err(obsolete_certificate(&cause).unwrap_or("its first certificate is damaged"))
                }
                _ => Ok(chain),
            }
        })?;
        let expires = chain.iter().filter_map(expiry).min();
        let mut config = file::read("private key", &certificate.key_file, |text| {
            // The parser's own error could quote the key.
            let key = PrivateKeyDer::from_pem_slice(text.as_bytes())
                .map_err(|_| "it holds no unencrypted PEM private key".to_owned())?;
            rustls::ServerConfig::builder_with_provider(crypto_provider())
                .with_safe_default_protocol_versions()
                .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
                .map_err(|cause| format!("{cause}; it must be the certificate's own key"))
        })?;
        config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
        Ok(Self { acceptor: Arc::new(config).into(), expires })
    }
}

fn expiry(certificate: &CertificateDer) -> Option<SystemTime> {
    let certificate = x509_cert::Certificate::from_der(certificate).ok()?;
    let end = certificate.tbs_certificate().validity().not_after;
    SystemTime::UNIX_EPOCH.checked_add(end.to_unix_duration())
}
