//! Certificates made on the spot.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{RootCertStore, ServerConfig};

/// A certificate and its key, as PEM.
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

impl Identity {
    /// `openssl req -x509` marks its certificates as CAs; the stock proxy does not.
    pub fn self_signed(name: &str, marked_as_ca: bool) -> Self {
        let key = KeyPair::generate().unwrap();
        let certificate = params(name, marked_as_ca).self_signed(&key).unwrap().pem();
        Self { certificate, key: key.serialize_pem() }
    }

    /// The generator makes only version 3, so this changes that field. The signature no longer
    /// fits, which a client never comes to check.
    pub fn self_signed_version_1() -> Self {
        const VERSION_3: &[u8] = &[0xa0, 3, 2, 1, 2];
        let key = KeyPair::generate().unwrap();
        let mut der = params("old.test", false).self_signed(&key).unwrap().der().to_vec();
        let at = der.windows(VERSION_3.len()).position(|field| field == VERSION_3).unwrap();
        der[at + VERSION_3.len() - 1] = 0;
        let body = BASE64_STANDARD.encode(der);
        let certificate =
            format!("-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n");
        Self { certificate, key: key.serialize_pem() }
    }
}

/// A private CA.
pub struct Authority {
    /// As PEM.
    pub certificate: String,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub fn new() -> Self {
        let (params, key) = (params("authority.test", true), KeyPair::generate().unwrap());
        let certificate = params.self_signed(&key).unwrap().pem();
        Self { certificate, issuer: Issuer::new(params, key) }
    }

    /// For a host name or an IP address.
    pub fn issue(&self, name: &str) -> Identity {
        self.sign(params(name, false))
    }

    /// With a common name alone.
    pub fn issue_without_names(&self) -> Identity {
        let mut params = params("127.0.0.1", false);
        params.subject_alt_names.clear();
        self.sign(params)
    }

    pub fn issue_expired(&self, name: &str) -> Identity {
        let mut params = params(name, false);
        params.not_after = rcgen::date_time_ymd(2001, 1, 1);
        self.sign(params)
    }

    fn sign(&self, params: CertificateParams) -> Identity {
        let key = KeyPair::generate().unwrap();
        let certificate = params.signed_by(&key, &self.issuer).unwrap().pem();
        Identity { certificate, key: key.serialize_pem() }
    }
}

fn params(name: &str, is_ca: bool) -> CertificateParams {
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    if is_ca {
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    }
    params
}

pub(super) fn server_config(identity: &Identity, clients: Option<&Authority>) -> Arc<ServerConfig> {
    let der = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
    // The same provider as the client, so that no second crypto library is built.
    #[allow(deprecated)]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let verifier = clients.map_or_else(WebPkiClientVerifier::no_client_auth, |authority| {
        let mut roots = RootCertStore::empty();
        roots.add(der(&authority.certificate)).unwrap();
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap()
    });
    let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).unwrap();
    // Unlike `with_single_cert`, this takes a certificate that rustls cannot parse.
    let key = provider.key_provider.load_private_key(key).unwrap();
    let own = SingleCertAndKey::from(CertifiedKey::new(vec![der(&identity.certificate)], key));
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(own));
    config.alpn_protocols = vec![b"h2".to_vec()];
    Arc::new(config)
}
