//! The client's TLS configuration.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};

use super::option_names::OptionNames;
use crate::config::{TlsOptions, format_size};
use crate::error::{Error, ErrorKind, Result, printable};

const MAX_PEM_BYTES: usize = 4 << 20;

/// rustls would rather have aws-lc-rs, for post-quantum key exchange. ring builds with only a C
/// compiler, and keeps the SDK packages small.
#[allow(deprecated)]
pub(crate) fn crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

/// Reads the files that `options` name, and the system's roots if it names no CA.
pub(super) fn client_config(options: &TlsOptions, names: &OptionNames) -> Result<ClientConfig> {
    let provider = crypto_provider();
    let verifier: Arc<dyn ServerCertVerifier> = match options.verify {
        true => Arc::new(Verifier::new(options.ca_file.as_deref(), names, &provider)?),
        false => Arc::new(AcceptAny(provider.clone())),
    };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|cause| Error::new(ErrorKind::Internal, cause.to_string()))?
        .dangerous()
        .with_custom_certificate_verifier(verifier);
    let mut config = match (&options.cert_file, &options.key_file, names.certificate) {
        (Some(cert_file), Some(key_file), Some([cert_name, key_name])) => {
            // The parser's own error could quote the key.
            let key =
                PrivateKeyDer::from_pem_slice(&read_pem(key_name, key_file)?).map_err(|_| {
                    bad_file(key_name, key_file, "it holds no unencrypted PEM private key")
                })?;
            builder.with_client_auth_cert(certificates(cert_name, cert_file)?, key).map_err(
                |cause| match cause {
                    rustls::Error::InvalidCertificate(cause) => {
                        let fix = obsolete_certificate(&cause).map(str::to_owned);
                        bad_file(cert_name, cert_file, fix.unwrap_or_else(|| cause.to_string()))
                    }
                    rustls::Error::InconsistentKeys(_) => bad_file(
                        key_name,
                        key_file,
                        format_args!("it is not the key of the first certificate in {cert_name}"),
                    ),
                    cause => bad_file(key_name, key_file, cause),
                },
            )?
        }
        _ => builder.with_no_client_auth(),
    };
    config.alpn_protocols.extend(names.is_http2.then(|| b"h2".to_vec()));
    Ok(config)
}

/// What is wrong with a certificate that no setting can make acceptable, though older tools issue
/// such ones by default.
pub(crate) fn obsolete_certificate(error: &CertificateError) -> Option<&'static str> {
    match error {
        CertificateError::NotValidForNameContext { presented, .. } if presented.is_empty() => Some(
            "the certificate has no subjectAltName, and its common name does not count; reissue it \
             with the host's name or address as a subjectAltName",
        ),
        CertificateError::Other(other)
            if matches!(other.0.downcast_ref(), Some(webpki::Error::UnsupportedCertVersion)) =>
        {
            Some(
                "the certificate is X.509 version 1, as `openssl x509 -req` makes without \
                 extensions; reissue it as version 3, with a subjectAltName",
            )
        }
        _ => None,
    }
}

fn certificates(key: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(&read_pem(key, path)?).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(bad_file(key, path, "it holds no PEM certificate (-----BEGIN CERTIFICATE-----)")),
    }
}

/// Without a byte-order mark, behind which the parser would skip the first block silently.
fn read_pem(key: &str, path: &Path) -> Result<Vec<u8>> {
    let mut pem = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_PEM_BYTES as u64 + 1).read_to_end(&mut pem))
        .map_err(|cause| bad_file(key, path, cause))?;
    if pem.len() > MAX_PEM_BYTES {
        return Err(bad_file(key, path, format_args!("it is over {}", format_size(MAX_PEM_BYTES))));
    }
    Ok(pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem).to_vec())
}

fn bad_file(key: &str, path: &Path, cause: impl Display) -> Error {
    Error::new(
        ErrorKind::Config,
        format!("cannot use {key} {}: {cause}", printable(&path.to_string_lossy())),
    )
}

/// The usual checks, which also accept a server that presents the very certificate in the CA
/// file: `openssl req -x509` marks self-signed ones as CAs, which webpki refuses in a server.
#[derive(Debug)]
struct Verifier {
    webpki: Arc<WebPkiServerVerifier>,
    pinned: Vec<CertificateDer<'static>>,
}

impl Verifier {
    fn new(
        ca_file: Option<&Path>,
        names: &OptionNames,
        provider: &Arc<CryptoProvider>,
    ) -> Result<Self> {
        let pinned = ca_file.map(|path| certificates(names.ca_file, path)).transpose()?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            pinned.clone().unwrap_or_else(|| rustls_native_certs::load_native_certs().certs),
        );
        let webpki =
            WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider.clone()).build();
        let webpki = webpki.map_err(|_| match ca_file {
            Some(path) => bad_file(names.ca_file, path, "none of its certificates can be parsed"),
            None => Error::new(
                ErrorKind::Tls,
                format!(
                    "this system has no root certificates; install them, set {} or {}{}",
                    names.ca_file,
                    names.tls_off,
                    names.or_skip_the_check()
                ),
            ),
        })?;
        Ok(Self { webpki, pinned: pinned.unwrap_or_default() })
    }
}

type Checked<T> = std::result::Result<T, rustls::Error>;

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Checked<ServerCertVerified> {
        match self.webpki.verify_server_cert(leaf, intermediates, name, ocsp, now) {
            // webpki checks the dates first, and reports them under variants of their own.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(_)))
                if self.pinned.contains(leaf) =>
            {
                verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            checked => checked,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        self.webpki.verify_tls12_signature(message, leaf, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        self.webpki.verify_tls13_signature(message, leaf, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.webpki.supported_verify_schemes()
    }
}

/// `tls.verify=false`. A signature by an unchecked key proves nothing, so none is checked either.
#[derive(Debug)]
struct AcceptAny(Arc<CryptoProvider>);

impl ServerCertVerifier for AcceptAny {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Checked<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}
