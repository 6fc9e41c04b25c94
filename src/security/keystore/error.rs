//! Why a store cannot be read. Each message follows the name of the store's setting.

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// A checksum or a decryption has failed. Damage looks the same.
    #[error("does not open with its password")]
    WrongPassword,
    #[error("is cut short or damaged, or is no JKS, PKCS #12 or PEM file; copy it again")]
    Damaged,
    #[error(
        "uses {0}, which sapwood cannot read; export the key and its certificates again with the \
         defaults of keytool or openssl"
    )]
    Unsupported(String),
}

/// The parser's own error is dropped, since it may quote a key.
impl From<der::Error> for StoreError {
    fn from(_: der::Error) -> Self {
        Self::Damaged
    }
}

impl From<bytes::TryGetError> for StoreError {
    fn from(_: bytes::TryGetError) -> Self {
        Self::Damaged
    }
}
