//! ECDSA on the curve P-521, which Go has and ring does not. A company's own authority may well use it.

use std::sync::{Arc, OnceLock};

use p521::SecretKey;
use p521::ecdsa::signature::Signer as _;
use p521::ecdsa::signature::hazmat::PrehashVerifier;
use p521::ecdsa::{Signature, VerifyingKey};
use p521::pkcs8::DecodePrivateKey;
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{AlgorithmIdentifier, InvalidSignature, PrivateKeyDer, SignatureVerificationAlgorithm, alg_id};
use rustls::sign::{Signer, SigningKey};
use rustls::{SignatureAlgorithm, SignatureScheme};
use sha2::{Digest, Sha256, Sha384, Sha512};

const SCHEME: SignatureScheme = SignatureScheme::ECDSA_NISTP521_SHA512;

type Algorithms = &'static [&'static dyn SignatureVerificationAlgorithm];

/// A provider that also verifies this curve's signatures, in certificates and in the handshake.
pub fn added_to(usual: &CryptoProvider) -> CryptoProvider {
    const IN_CERTIFICATES: Algorithms = &[&P521With::Sha256, &P521With::Sha384, &P521With::Sha512];
    const IN_HANDSHAKES: Algorithms = &[&P521With::Sha512];
    static ALGORITHMS: OnceLock<WebPkiSupportedAlgorithms> = OnceLock::new();
    let WebPkiSupportedAlgorithms { all, mapping } = usual.signature_verification_algorithms;
    let algorithms = ALGORITHMS.get_or_init(|| WebPkiSupportedAlgorithms {
        all: [all, IN_CERTIFICATES].concat().leak(),
        mapping: [mapping, &[(SCHEME, IN_HANDSHAKES)]].concat().leak(),
    });
    CryptoProvider { signature_verification_algorithms: *algorithms, ..usual.clone() }
}

#[derive(Debug)]
enum P521With {
    Sha256,
    Sha384,
    Sha512,
}

impl SignatureVerificationAlgorithm for P521With {
    fn verify_signature(&self, public_key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        let hash = match self {
            Self::Sha256 => Sha256::digest(message).to_vec(),
            Self::Sha384 => Sha384::digest(message).to_vec(),
            Self::Sha512 => Sha512::digest(message).to_vec(),
        };
        // The library refuses a hash of under half the curve's size. Leading zeros leave it the same number.
        let hash = [vec![0; Sha512::output_size() - hash.len()], hash].concat();
        let verify =
            || VerifyingKey::from_sec1_bytes(public_key)?.verify_prehash(&hash, &Signature::from_der(signature)?);
        verify().map_err(|_| InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        alg_id::ECDSA_P521
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        match self {
            Self::Sha256 => alg_id::ECDSA_SHA256,
            Self::Sha384 => alg_id::ECDSA_SHA384,
            Self::Sha512 => alg_id::ECDSA_SHA512,
        }
    }
}

/// `None` for a key of another kind.
pub fn client_key(der: &PrivateKeyDer) -> Option<Arc<dyn SigningKey>> {
    let secret = match der {
        PrivateKeyDer::Sec1(key) => SecretKey::from_sec1_der(key.secret_sec1_der()).ok()?,
        other => SecretKey::from_pkcs8_der(other.secret_der()).ok()?,
    };
    Some(Arc::new(P521Key(secret.into())))
}

#[derive(Clone, Debug)]
struct P521Key(p521::ecdsa::SigningKey);

impl SigningKey for P521Key {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        offered.contains(&SCHEME).then(|| Box::new(self.clone()) as _)
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ECDSA
    }
}

impl Signer for P521Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        let signature: Signature =
            self.0.try_sign(message).map_err(|error| rustls::Error::General(error.to_string()))?;
        Ok(signature.to_der().as_bytes().to_vec())
    }

    fn scheme(&self) -> SignatureScheme {
        SCHEME
    }
}
