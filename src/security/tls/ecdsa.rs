//! What Java can do with ECDSA and ring cannot: the curve P-521, the hash SHA-512, and a private key
//! that is stored without its public half.

use std::sync::Arc;

use p521::ecdsa::signature::Signer as _;
use p521::ecdsa::signature::hazmat::PrehashVerifier;
use ring::digest::{self, SHA256, SHA384, SHA512};
use rustls::pki_types::{
    AlgorithmIdentifier, InvalidSignature, PrivateKeyDer, SignatureVerificationAlgorithm,
    SubjectPublicKeyInfoDer, alg_id,
};
use rustls::sign::{Signer, SigningKey, public_key_to_spki};
use rustls::{SignatureAlgorithm, SignatureScheme};

/// The scheme that a P-521 key signs a handshake by.
pub const SCHEME: SignatureScheme = SignatureScheme::ECDSA_NISTP521_SHA512;

/// Defines the [`Verification`] for the curve of a crate, and a hash.
macro_rules! verification {
    ($curve:ident, $key_id:ident, $signature_id:ident, $hash:ident) => {
        &Verification {
            key_id: alg_id::$key_id,
            signature_id: alg_id::$signature_id,
            hash: &$hash,
            verify: |key, hash, signature| {
                let signature = $curve::ecdsa::Signature::from_der(signature)?;
                $curve::ecdsa::VerifyingKey::from_sec1_bytes(key)?.verify_prehash(hash, &signature)
            },
        }
    };
}

/// The first is the one that [`SCHEME`] stands for in TLS 1.3.
pub static VERIFICATIONS: [&dyn SignatureVerificationAlgorithm; 5] = [
    verification!(p521, ECDSA_P521, ECDSA_SHA512, SHA512),
    verification!(p521, ECDSA_P521, ECDSA_SHA384, SHA384),
    verification!(p521, ECDSA_P521, ECDSA_SHA256, SHA256),
    verification!(p384, ECDSA_P384, ECDSA_SHA512, SHA512),
    verification!(p256, ECDSA_P256, ECDSA_SHA512, SHA512),
];

/// Verifies, by a public key, a hash's signature.
type Verify = fn(&[u8], &[u8], &[u8]) -> Result<(), p521::ecdsa::Error>;

#[derive(Debug)]
struct Verification {
    key_id: AlgorithmIdentifier,
    signature_id: AlgorithmIdentifier,
    hash: &'static digest::Algorithm,
    verify: Verify,
}

#[derive(Clone, Debug)]
struct P521Key(p521::ecdsa::SigningKey);

pub fn p521_key(key: &PrivateKeyDer<'_>) -> Option<Arc<dyn SigningKey>> {
    Some(Arc::new(P521Key(p521::SecretKey::from_der(key.secret_der()).ok()?.into())))
}

/// A P-256 or P-384 key with its public half, which Java leaves out and ring needs.
pub fn with_public_half(key: &PrivateKeyDer<'_>) -> Option<PrivateKeyDer<'static>> {
    let whole = match p256::SecretKey::from_der(key.secret_der()) {
        Ok(key) => key.to_sec1_der(),
        Err(_) => p384::SecretKey::from_der(key.secret_der()).ok()?.to_sec1_der(),
    };
    Some(PrivateKeyDer::Sec1(whole.ok()?.to_vec().into()))
}

impl SignatureVerificationAlgorithm for Verification {
    fn verify_signature(
        &self,
        public_key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let hash = digest::digest(self.hash, message);
        (self.verify)(public_key, hash.as_ref(), signature).map_err(|_| InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.key_id
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.signature_id
    }
}

impl SigningKey for P521Key {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        offered.contains(&SCHEME).then(|| Box::new(self.clone()) as _)
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        Some(public_key_to_spki(&alg_id::ECDSA_P521, self.0.verifying_key().to_sec1_point(false)))
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ECDSA
    }
}

impl Signer for P521Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        let signature: p521::ecdsa::DerSignature = (self.0.try_sign(message))
            .map_err(|_| rustls::Error::General("the P-521 key cannot sign".into()))?;
        Ok(signature.as_bytes().into())
    }

    fn scheme(&self) -> SignatureScheme {
        SCHEME
    }
}
