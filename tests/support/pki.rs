//! The cluster's certificate authority and keys.

use std::path::Path;
use std::sync::Arc;

use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose,
};
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};

/// For a program that wants the cluster to have a domain. Nothing resolves it.
pub const DOMAIN: &str = "cluster.example.test";

pub struct Pki {
    authority: CertifiedIssuer<'static, KeyPair>,
    /// Signs service account tokens.
    pub token_key: KeyPair,
}

impl Pki {
    /// Writes `ca.crt`, `ca.key`, `server.crt`, `server.key`, `token.key` and `token.pub` into `directory`.
    pub fn create(directory: &Path) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        params.distinguished_name.push(DnType::CommonName, "kubernetes-ca");
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let pki = Self { authority, token_key: KeyPair::generate().unwrap() };

        let (certificate, key) = pki.issue("server");
        for (name, pem) in [
            ("ca.crt", pki.authority_pem()),
            ("ca.key", pki.authority.key().serialize_pem()),
            ("server.crt", certificate.pem()),
            ("server.key", key.serialize_pem()),
            ("token.key", pki.token_key.serialize_pem()),
            ("token.pub", pki.token_key.public_key_pem()),
        ] {
            std::fs::write(directory.join(name), pem).unwrap();
        }
        pki
    }

    pub fn authority_pem(&self) -> String {
        self.authority.pem()
    }

    /// A certificate that serves loopback, and logs in as the user `name`.
    pub fn issue(&self, name: &str) -> (Certificate, KeyPair) {
        let inside = format!("api.internal.{DOMAIN}");
        let mut params = CertificateParams::new(["127.0.0.1", "localhost", &inside].map(String::from)).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        let key = KeyPair::generate().unwrap();
        (params.signed_by(&key, &self.authority).unwrap(), key)
    }
}

// rustls deprecates ring for having no post-quantum key exchange. It is the one provider that this package builds.
#[allow(deprecated)]
pub fn crypto() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}
