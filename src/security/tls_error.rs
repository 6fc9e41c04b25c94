//! The failures of TLS, in words that say what to do. rustls's own name only its enums' variants.

use std::io;
use std::sync::Arc;

use rustls::pki_types::UnixTime;
use rustls::{AlertDescription as Alert, CertificateError, Error, OtherError};

/// A reason to refuse a certificate that rustls has no variant for. It follows "its certificate".
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Refusal(String);

pub fn refusal(why: impl Into<String>) -> CertificateError {
    CertificateError::Other(OtherError(Arc::new(Refusal(why.into()))))
}

/// Rewords an error of a TLS stream, in which "it" is the other side. The result's kind is
/// `InvalidData` only if another attempt would fail in the same way.
pub fn explain(error: io::Error) -> io::Error {
    let Some(cause) = error.get_ref().and_then(|inner| inner.downcast_ref::<Error>()) else {
        return error;
    };
    let is_passing = matches!(
        cause,
        Error::DecryptError
            | Error::AlertReceived(
                Alert::CloseNotify
                    | Alert::UserCanceled
                    | Alert::InternalError
                    | Alert::BadRecordMac
            )
    );
    let kind =
        if is_passing { io::ErrorKind::ConnectionAborted } else { io::ErrorKind::InvalidData };
    io::Error::new(kind, describe(cause))
}

fn describe(error: &Error) -> String {
    const COMPARE: &str = "compare ssl.enabled.protocols and ssl.cipher.suites on both sides";
    match error {
        Error::InvalidCertificate(why) => format!("its certificate {}", describe_certificate(why)),
        Error::NoCertificatesPresented => "it has shown no certificate; give it a key store with \
                                           one that this side's trust store vouches for"
            .into(),
        Error::AlertReceived(Alert::CertificateRequired) => {
            "it requires a certificate; set ssl.keystore.location".into()
        }
        Error::AlertReceived(Alert::CertificateExpired) => {
            "it finds our certificate expired or not valid yet; renew that, or check the clocks"
                .into()
        }
        Error::AlertReceived(
            alert @ (Alert::BadCertificate
            | Alert::CertificateUnknown
            | Alert::DecryptError
            | Alert::UnknownCA
            | Alert::UnsupportedCertificate),
        ) => format!(
            "it does not accept our certificate (alert {alert:?}); check its trust store, and see \
             its log"
        ),
        Error::AlertReceived(alert @ (Alert::HandshakeFailure | Alert::ProtocolVersion)) => {
            format!("it has refused the handshake (alert {alert:?}); {COMPARE}, and see its log")
        }
        Error::AlertReceived(alert) => format!("it has ended the connection (alert {alert:?})"),
        Error::PeerIncompatible(why) => {
            format!("it has too little in common with this side ({why:?}); {COMPARE}")
        }
        Error::InvalidMessage(_) => {
            "what it has sent is not TLS; check security.protocol and the port".into()
        }
        other => other.to_string(),
    }
}

/// What follows "its certificate".
pub fn describe_certificate(error: &CertificateError) -> String {
    let date = |time: &UnixTime| {
        jiff::Timestamp::from_second(time.as_secs() as i64).unwrap_or(jiff::Timestamp::MAX)
    };
    match error {
        CertificateError::ExpiredContext { not_after, .. } => {
            format!("or an issuer's expired at {}; renew it", date(not_after))
        }
        CertificateError::NotValidYetContext { not_before, .. } => {
            format!("or an issuer's is not valid before {}; check the clocks", date(not_before))
        }
        CertificateError::UnknownIssuer => {
            "is not trusted; add it, or the authority that issued it, to the trust store".into()
        }
        CertificateError::BadSignature => {
            "comes with a signature that does not verify; check that \
            the trust store has the right authority, and that no RSA key has under 2,048 bits"
                .into()
        }
        CertificateError::NotValidForNameContext { expected, presented } => format!(
            "is not valid for name {:?}, only for {presented:?}; connect by one of those, or issue \
             it again with this name",
            expected.to_str()
        ),
        CertificateError::BadEncoding => "is not valid X.509; issue it again".into(),
        CertificateError::Other(OtherError(why)) if why.is::<Refusal>() => why.to_string(),
        CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            "has a key that is not RSA, P-256, P-384, P-521 or Ed25519; issue it again with one"
                .into()
        }
        _ => "cannot be verified; issue it again".into(),
    }
}
