//! An X.509 certificate of any version, and what its fields allow.
//!
//! Fields stay in their own DER until they are asked for. So an oddity in one that does not matter
//! refuses nothing, and names compare byte for byte.

use std::collections::HashSet;
use std::net::IpAddr;

use der::asn1::{BitString, ObjectIdentifier as Oid, OctetString};
use der::{Any, Decode, Encode, Sequence, Tag, TagNumber, Tagged};
use rustls::CertificateError;
use rustls::pki_types::{CertificateDer, UnixTime};
use x509_cert::Version;
use x509_cert::ext::pkix::KeyUsage;
use x509_cert::name::Name;
use x509_cert::time::Validity;

use super::provider::ALGORITHMS;
use crate::security::tls_error::refusal;

const COMMON_NAME: Oid = Oid::new_unwrap("2.5.4.3");
const KEY_USAGE: Oid = Oid::new_unwrap("2.5.29.15");
const ALTERNATIVE_NAMES: Oid = Oid::new_unwrap("2.5.29.17");
const BASIC_CONSTRAINTS: Oid = Oid::new_unwrap("2.5.29.19");
const NAME_CONSTRAINTS: Oid = Oid::new_unwrap("2.5.29.30");
const POLICIES: Oid = Oid::new_unwrap("2.5.29.32");
const EXTENDED_KEY_USAGE: Oid = Oid::new_unwrap("2.5.29.37");
const ANY_USAGE: Oid = Oid::new_unwrap("2.5.29.37.0");
const SERVER_AUTH: Oid = Oid::new_unwrap("1.3.6.1.5.5.7.3.1");
const CLIENT_AUTH: Oid = Oid::new_unwrap("1.3.6.1.5.5.7.3.2");
const NETSCAPE_TYPE: Oid = Oid::new_unwrap("2.16.840.1.113730.1.1");

/// The tags of two kinds of alternative name.
const DNS_NAME: Tag = Tag::ContextSpecific { constructed: false, number: TagNumber(2) };
const IP_ADDRESS: Tag = Tag::ContextSpecific { constructed: false, number: TagNumber(7) };

/// The side of a connection that shows a certificate.
#[derive(Clone, Copy, Debug)]
pub enum Role {
    Server,
    Client,
}

#[derive(Clone, Debug)]
pub struct Certificate {
    der: CertificateDer<'static>,
    signed: Signed,
    body: Body,
}

/// A certificate as webpki can take it. See [`Certificate::restated`].
#[derive(Debug)]
pub struct Restated {
    pub der: CertificateDer<'static>,
    pub body: Vec<u8>,
    /// The body of the real certificate, which is what its issuer has signed.
    pub signed_body: Vec<u8>,
}

#[derive(Clone, Debug, Sequence)]
struct Signed {
    body: Any,
    algorithm: Any,
    signature: BitString,
}

/// RFC 5280's `TBSCertificate`.
#[derive(Clone, Debug, Sequence)]
struct Body {
    #[asn1(context_specific = "0", default = "Default::default")]
    version: Version,
    serial: Any,
    algorithm: Any,
    issuer: Any,
    validity: Any,
    subject: Any,
    key: PublicKey,
    #[asn1(context_specific = "1", tag_mode = "IMPLICIT", optional = "true")]
    issuer_id: Option<BitString>,
    #[asn1(context_specific = "2", tag_mode = "IMPLICIT", optional = "true")]
    subject_id: Option<BitString>,
    #[asn1(context_specific = "3", optional = "true")]
    extensions: Option<Vec<Extension>>,
}

#[derive(Clone, Debug, Sequence)]
struct PublicKey {
    algorithm: Any,
    bits: BitString,
}

#[derive(Clone, Debug, PartialEq, Sequence)]
struct Extension {
    id: Any,
    is_critical: Option<bool>,
    value: OctetString,
}

impl Certificate {
    pub fn parse(der: &[u8]) -> Result<Self, CertificateError> {
        let signed = Signed::from_der(der).map_err(malformed)?;
        let body: Body = signed.body.decode_as().map_err(malformed)?;
        if signed.algorithm != body.algorithm {
            return Err(CertificateError::BadEncoding);
        }
        let mut ids = HashSet::new();
        let mut extensions = body.extensions.iter().flatten();
        // Only version 3 has extensions, and it has each at most once.
        if !extensions.all(|found| body.version == Version::V3 && ids.insert(found.id.value())) {
            return Err(CertificateError::BadEncoding);
        }
        Ok(Self { der: der.to_vec().into(), signed, body })
    }

    pub fn der(&self) -> &CertificateDer<'static> {
        &self.der
    }

    /// The contents of the subject's sequence.
    pub fn subject(&self) -> &[u8] {
        self.body.subject.value()
    }

    /// The contents of the issuer's sequence.
    pub fn issuer(&self) -> &[u8] {
        self.body.issuer.value()
    }

    pub fn is_self_issued(&self) -> bool {
        self.subject() == self.issuer()
    }

    /// The public key alone, without its algorithm.
    pub fn public_key(&self) -> &[u8] {
        self.body.key.bits.raw_bytes()
    }

    /// Whether this certifies the key in a `SubjectPublicKeyInfo`.
    pub fn has_key(&self, info: &[u8]) -> bool {
        PublicKey::from_der(info).is_ok_and(|key| key.bits == self.body.key.bits)
    }

    /// Whether `issuer`'s key has signed this. It only helps to put our own chain in order.
    pub fn is_signed_by(&self, issuer: &Self) -> bool {
        let Ok(body) = self.signed.body.to_der() else { return false };
        let Some(signature) = self.signed.signature.as_bytes() else { return false };
        ALGORITHMS.all.iter().any(|algorithm| {
            *algorithm.signature_alg_id() == *self.signed.algorithm.value()
                && algorithm.verify_signature(issuer.public_key(), &body, signature).is_ok()
        })
    }

    /// Whether this may issue certificates. Version 1 has no way to say, so there only a root may.
    pub fn is_authority(&self) -> bool {
        if self.body.version != Version::V3 {
            return self.is_self_issued();
        }
        self.extensions().any(Extension::says_authority) && self.allows(KeyUsage::key_cert_sign)
    }

    pub fn constrains_names(&self) -> bool {
        self.extensions().any(|extension| is_oid(&extension.id, NAME_CONSTRAINTS))
    }

    /// When this expires, in seconds since 1970. It is 0 if that cannot be read.
    pub fn expiry(&self) -> u64 {
        self.validity().map_or(0, |(_, not_after)| not_after.as_secs())
    }

    pub fn check_validity(&self, time: UnixTime) -> Result<(), CertificateError> {
        let (not_before, not_after) = self.validity()?;
        if time < not_before {
            Err(CertificateError::NotValidYetContext { time, not_before })
        } else if time > not_after {
            Err(CertificateError::ExpiredContext { time, not_after })
        } else {
            Ok(())
        }
    }

    /// Checks that the issuer has not ruled out this `role` in a handshake.
    pub fn check_usage(&self, role: Role) -> Result<(), CertificateError> {
        let (wanted, name, netscapes_bit) = match role {
            Role::Server => (SERVER_AUTH, "serverAuth", 1),
            Role::Client => (CLIENT_AUTH, "clientAuth", 0),
        };
        let lacks = |what| Err(refusal(format!("lacks {what}; issue it again with that")));
        let fits = |usage: &Any| is_oid(usage, wanted) || is_oid(usage, ANY_USAGE);
        let usages = self.extension::<Vec<Any>>(EXTENDED_KEY_USAGE)?;
        if usages.is_some_and(|usages| !usages.iter().any(fits)) {
            return lacks(format!("the extended key usage {name}"));
        }
        if !self.allows(KeyUsage::digital_signature) {
            return lacks("the key usage digitalSignature".into());
        }
        let types = self.extension::<BitString>(NETSCAPE_TYPE)?;
        if types.is_some_and(|types| types.bits().nth(netscapes_bit) != Some(true)) {
            return Err(refusal(format!("has an nsCertType that rules out {name}; drop that")));
        }
        Ok(())
    }

    /// The host names that this is valid for, in lower case. Without one among the alternative
    /// names, Java and OpenSSL go by the common name.
    pub fn dns_names(&self) -> Vec<String> {
        let names = self.names().unwrap_or_default();
        let names = names.iter().filter(|name| name.tag() == DNS_NAME);
        names.map(|name| String::from_utf8_lossy(name.value()).to_ascii_lowercase()).collect()
    }

    pub fn addresses(&self) -> Vec<IpAddr> {
        let names = self.names().unwrap_or_default();
        let addresses = names.iter().filter(|name| name.tag() == IP_ADDRESS).filter_map(|name| {
            let v4 = <[u8; 4]>::try_from(name.value()).map(IpAddr::from);
            v4.or(<[u8; 16]>::try_from(name.value()).map(IpAddr::from)).ok()
        });
        addresses.collect()
    }

    /// This certificate, rewritten to say to webpki what it says to Java when a peer shows it as
    /// its own. `None` if it says that already.
    ///
    /// - It is of version 3 and has no unique ids, since webpki reads no other.
    /// - It lacks `CA:TRUE`, any extended key usage that allows all, and critical policies. None of
    ///   them limits a peer.
    /// - If it is `with_common_name`, one that serves as a host's is among the alternative names,
    ///   so that the issuers' name constraints apply to it.
    pub fn restated(&self, with_common_name: bool) -> Result<Option<Restated>, CertificateError> {
        let kept = self.extensions().filter(|extension| !extension.stops_only_webpki());
        let mut extensions = Vec::from_iter(kept.cloned());
        let names = self.names()?;
        if with_common_name && names != self.alternative_names()? {
            let value = names.to_der().and_then(OctetString::new).map_err(malformed)?;
            let id = Any::encode_from(&ALTERNATIVE_NAMES).map_err(malformed)?;
            extensions.retain(|extension| extension.id != id);
            extensions.push(Extension { id, is_critical: None, value });
        }
        let has_ids = self.body.issuer_id.is_some() || self.body.subject_id.is_some();
        if self.body.version == Version::V3 && !has_ids && self.extensions().eq(&extensions) {
            return Ok(None);
        }
        self.with_extensions(Some(extensions)).map(Some).map_err(malformed)
    }

    /// A certificate of version 3 from which rustls can take this one's key.
    pub fn for_its_key(&self) -> Result<CertificateDer<'static>, CertificateError> {
        Ok(self.with_extensions(None).map_err(malformed)?.der)
    }

    fn with_extensions(&self, extensions: Option<Vec<Extension>>) -> der::Result<Restated> {
        let version = Version::V3;
        let body =
            Body { version, issuer_id: None, subject_id: None, extensions, ..self.body.clone() };
        let signed = Signed { body: Any::encode_from(&body)?, ..self.signed.clone() };
        Ok(Restated {
            der: signed.to_der()?.into(),
            body: signed.body.to_der()?,
            signed_body: self.signed.body.to_der()?,
        })
    }

    fn alternative_names(&self) -> Result<Vec<Any>, CertificateError> {
        self.extension(ALTERNATIVE_NAMES).map(Option::unwrap_or_default)
    }

    /// The alternative names, and the common name if it serves as a host's.
    fn names(&self) -> Result<Vec<Any>, CertificateError> {
        let mut names = self.alternative_names()?;
        if !names.iter().any(|name| name.tag() == DNS_NAME) {
            names.extend(self.common_name_as_host());
        }
        Ok(names)
    }

    /// Of several common names, Java takes the last, which is the most specific.
    fn common_name_as_host(&self) -> Option<Any> {
        let subject: Name = self.body.subject.decode_as().ok()?;
        let name = subject.iter().filter(|part| part.oid == COMMON_NAME).last()?.value.value();
        let is_host =
            name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-._*".contains(byte));
        let is_address = name.iter().all(|byte| byte.is_ascii_digit() || *byte == b'.');
        Any::new(DNS_NAME, name).ok().filter(|_| is_host && !is_address)
    }

    fn validity(&self) -> Result<(UnixTime, UnixTime), CertificateError> {
        let validity: Validity = self.body.validity.decode_as().map_err(malformed)?;
        let times = [validity.not_before, validity.not_after];
        Ok(times.map(|time| UnixTime::since_unix_epoch(time.to_unix_duration())).into())
    }

    /// A certificate that lists no key usages allows them all.
    fn allows(&self, usage: fn(&KeyUsage) -> bool) -> bool {
        self.extension(KEY_USAGE).is_ok_and(|usages| usages.as_ref().is_none_or(usage))
    }

    fn extensions(&self) -> impl Iterator<Item = &Extension> {
        self.body.extensions.iter().flatten()
    }

    fn extension<'a, T: Decode<'a>>(&'a self, id: Oid) -> Result<Option<T>, CertificateError> {
        let found = self.extensions().find(|extension| is_oid(&extension.id, id));
        found
            .map(|extension| T::from_der(extension.value.as_bytes()))
            .transpose()
            .map_err(malformed)
    }
}

impl Extension {
    /// Whether this says `CA:TRUE`. The path length after that may be any number.
    fn says_authority(&self) -> bool {
        let is_true = |field: &Any| field.tag() == Tag::Boolean && field.value() != [0];
        self.fields_of(BASIC_CONSTRAINTS).is_some_and(|fields| fields.first().is_some_and(is_true))
    }

    /// Whether webpki refuses a peer's certificate for this extension, and Java does not.
    fn stops_only_webpki(&self) -> bool {
        let has_any = |usages: Vec<Any>| usages.iter().any(|usage| is_oid(usage, ANY_USAGE));
        // A qualifier after a policy's id is for a person to read, so Java refuses a critical one.
        let is_bare = |policy: &Any| policy.decode_as::<Vec<Any>>().is_ok_and(|all| all.len() == 1);
        let are_bare = |policies: Vec<Any>| policies.iter().all(is_bare);
        self.says_authority()
            || self.fields_of(EXTENDED_KEY_USAGE).is_some_and(has_any)
            || (self.is_critical == Some(true) && self.fields_of(POLICIES).is_some_and(are_bare))
    }

    /// The fields of the sequence that is this extension's value, if the extension has this `id`.
    fn fields_of(&self, id: Oid) -> Option<Vec<Any>> {
        is_oid(&self.id, id).then(|| Vec::from_der(self.value.as_bytes()).ok())?
    }
}

fn is_oid(value: &Any, oid: Oid) -> bool {
    value.tag() == Tag::ObjectIdentifier && value.value() == oid.as_bytes()
}

fn malformed<E>(_: E) -> CertificateError {
    CertificateError::BadEncoding
}
