//! Reading keys and certificates in PEM, from a file or from a setting's own value, and tokens from
//! files. No error quotes what was read.

use encoding_rs::UTF_8;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::base::config::{ConfigEntry, ConfigError, PemSource, read_small_file};

const DASHES: &str = "-----";
const JAVA_STORE: &str = "is a Java keystore or other binary store, and sapwood reads PEM. For a PKCS #12 \
    store, run `openssl pkcs12 -nodes -in STORE -out store.pem`. For a JKS one, first run `keytool \
    -importkeystore -srckeystore STORE -destkeystore store.p12 -deststoretype PKCS12`";

fn read_file(entry: &ConfigEntry) -> Result<Vec<u8>, ConfigError> {
    read_small_file(entry.value.as_ref())
        .map_err(|error| entry.error(format!("cannot be read: {error}")))
}

/// The one word in the file that `entry` names.
pub fn read_secret(entry: &ConfigEntry) -> Result<String, ConfigError> {
    let bytes = read_file(entry)?;
    let (text, ..) = UTF_8.decode(&bytes);
    let word = text.trim();
    if word.is_empty() || !word.bytes().all(|byte| byte.is_ascii_graphic()) {
        let problem = "must hold one word of ASCII, such as `openssl rand -hex 32` gives";
        return Err(entry.error(problem));
    }
    Ok(word.into())
}

/// The PEM blocks of `source`, with each marker on a line of its own, which a value in a properties
/// file does not have. Text outside the blocks is dropped.
pub fn text(source: &PemSource) -> Result<String, ConfigError> {
    let bytes = match source {
        PemSource::File(entry) => read_file(entry)?,
        PemSource::Inline(entry) => entry.value.clone().into(),
    };
    // These are the first bytes of JKS, of JCEKS, and of DER, which PKCS #12 is in.
    if matches!(bytes[..], [0xfe, 0xed, ..] | [0xce, 0xce, ..] | [0x30, 0x80..=0xff, ..]) {
        return Err(source.setting().error(JAVA_STORE));
    }
    let (text, ..) = UTF_8.decode(&bytes);
    let mut tidy = String::new();
    let mut is_inside = false;
    for piece in text.split(DASHES) {
        if piece.starts_with("BEGIN ") || piece.starts_with("END ") {
            is_inside = piece.starts_with("BEGIN ");
            tidy.extend(["\n", DASHES, piece, DASHES, "\n"]);
        } else if is_inside {
            tidy.extend(piece.split_whitespace());
        }
    }
    Ok(tidy)
}

/// The certificates in `source`, in order. There is at least one.
pub fn certificates(source: &PemSource) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
    let text = text(source)?;
    let pieces = text.split_inclusive("END CERTIFICATE-----\n");
    let blocks =
        pieces.filter_map(|piece| Some(&piece[piece.rfind("-----BEGIN CERTIFICATE-----")?..]));
    let parsed = blocks.map(|block| CertificateDer::from_pem_slice(block.as_bytes()));
    // The parser's own errors are dropped, since they may quote a key.
    let problem = match parsed.collect::<Result<Vec<_>, _>>() {
        Ok(found) if !found.is_empty() => return Ok(found),
        Ok(_) => "has no BEGIN CERTIFICATE; give a PEM file that does",
        Err(_) => "has a certificate that is cut short or damaged; copy it again",
    };
    Err(source.setting().error(problem))
}

/// The first private key in `source`.
pub fn key(source: &PemSource) -> Result<PrivateKeyDer<'static>, ConfigError> {
    let text = text(source)?;
    let problem = if text.contains("BEGIN ENCRYPTED") || text.contains("4,ENCRYPTED") {
        "has an encrypted key. Decrypt it with `openssl pkey -in FILE`, and keep the result from other users"
    } else if text.contains("PRIVATE KEY-----") {
        "has a key that is cut short or damaged; copy it again"
    } else {
        "has no BEGIN PRIVATE KEY; put the key in it, or name its file in sapwood.ssl.key.location"
    };
    PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|_| source.setting().error(problem))
}
