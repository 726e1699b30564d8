//! TLS that accepts two kinds of certificate which Go does and rustls by itself does not. `openssl` makes both
//! by default: a client certificate of X.509 version 1, and a self-signed server certificate marked as an authority.

use std::sync::Arc;

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use kube::client::ConfigExt;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use secrecy::ExposeSecret;

use super::p521;

pub fn settings(config: &mut kube::Config) -> anyhow::Result<ClientConfig> {
    let identity = (config.auth_info.client_certificate_data.take(), config.auth_info.client_key_data.take());
    let mut tls = config.rustls_client_config().context("its certificate authority cannot be used")?;
    let provider = Arc::new(p521::added_to(tls.crypto_provider()));
    match identity {
        (Some(chain), Some(key)) => {
            let chain: Vec<_> = CertificateDer::pem_slice_iter(&BASE64.decode(chain)?).flatten().collect();
            anyhow::ensure!(!chain.is_empty(), "its client certificate is not in PEM form");
            let key = PrivateKeyDer::from_pem_slice(&BASE64.decode(key.expose_secret())?).ok();
            let key = key.and_then(|key| {
                provider.key_provider.load_private_key(key.clone_key()).ok().or_else(|| p521::client_key(&key))
            });
            let key = key.context("its client key is not an unencrypted RSA, ECDSA or Ed25519 key in PEM form")?;
            tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key)));
        }
        (None, None) => {}
        _ => anyhow::bail!("it has only one of a client certificate and its key"),
    }
    if let Some(trusted) = config.root_cert.clone().filter(|roots| !roots.is_empty() && !config.accept_invalid_certs) {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().map(|root| root.as_slice().into()));
        let usual = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider).build()?;
        tls.dangerous().set_certificate_verifier(Arc::new(Verifier { usual, trusted }));
    }
    Ok(tls)
}

#[derive(Debug)]
struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    trusted: Vec<Vec<u8>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.usual.verify_server_cert(certificate, chain, name, ocsp, now) {
            // The dates are checked before this complaint is made, and the name after it.
            Err(Error::InvalidCertificate(CertificateError::Other(why)))
                if why.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity)
                    && self.trusted.iter().any(|root| **root == **certificate) =>
            {
                verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
