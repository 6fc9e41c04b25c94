//! What no real client can be made to do, such as to show a trusted certificate without having its
//! key. The interoperability suite compares all other verdicts with Java's.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use der::{Any, Encode, Tag, TagNumber};
use ring::rand::SystemRandom;
use ring::signature::{Ed25519KeyPair, KeyPair};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime, alg_id};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConnection, Connection, Error, ServerConnection};

use super::certificate::{Certificate, Role};
use super::provider::{builder, signing_key};
use super::trust::Trust;
use super::verifier::{ClientVerifier, ServerVerifier};
use crate::base::config::{ClientAuth, ClientConfig, ClientTls, Config};
use crate::security::tls_error::describe_certificate;

fn tagged(tag: Tag, parts: &[&[u8]]) -> Vec<u8> {
    Any::new(tag, parts.concat()).unwrap().to_der().unwrap()
}

/// A key in PKCS #8, and its certificate.
struct Holder {
    name: Vec<u8>,
    key: Vec<u8>,
    certificate: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Version1,
    Authority,
}

impl Holder {
    /// It is self-signed if it has no `issuer`.
    fn new(name: &str, issuer: Option<&Self>, kind: Kind) -> Self {
        let sequence = |parts: &[&[u8]]| tagged(Tag::Sequence, parts);
        let bits = |bytes: &[u8]| tagged(Tag::BitString, &[&[0], bytes]);
        let field = |number, value: &[u8]| {
            let tag = Tag::ContextSpecific { constructed: true, number: TagNumber(number) };
            if kind == Kind::Version1 { Vec::new() } else { tagged(tag, &[value]) }
        };
        let key = Ed25519KeyPair::generate_pkcs8(&SystemRandom::new()).unwrap().as_ref().to_vec();
        let pair = |key| Ed25519KeyPair::from_pkcs8(key).unwrap();
        let name = format!("CN={name}").parse::<x509_cert::name::Name>().unwrap().to_der().unwrap();
        let algorithm = sequence(&[&alg_id::ED25519]);
        let from = tagged(Tag::UtcTime, &[b"700101000000Z"]);
        let until = tagged(Tag::GeneralizedTime, &[b"99991231235959Z"]);
        let is_authority = tagged(Tag::OctetString, &[&sequence(&[&true.to_der().unwrap()])]);
        let basic_constraints = tagged(Tag::ObjectIdentifier, &[&[85, 29, 19]]);
        let body = sequence(&[
            &field(0, &2u8.to_der().unwrap()),
            &1u8.to_der().unwrap(),
            &algorithm,
            issuer.map_or(&name, |issuer| &issuer.name),
            &sequence(&[&from, &until]),
            &name,
            &sequence(&[&algorithm, &bits(pair(&key).public_key().as_ref())]),
            &field(3, &sequence(&[&sequence(&[&basic_constraints, &is_authority])])),
        ]);
        let signature = pair(issuer.map_or(&key, |issuer| &issuer.key)).sign(&body);
        let certificate = sequence(&[&body, &algorithm, &bits(signature.as_ref())]);
        Self { name, key, certificate }
    }
}

fn trusting(certificate: &[u8], version: &str) -> ClientTls {
    let base64 = BASE64.encode(certificate);
    let pem = format!("-----BEGIN CERTIFICATE-----{base64}-----END CERTIFICATE-----");
    let config = Config::new().set("ssl.ca.pem", pem).set("ssl.enabled.protocols", version);
    ClientConfig::from(config).tls().unwrap()
}

/// A client's chain, as a broker that trusts `root` judges it.
fn judge(root: &Holder, own: &[u8], issuers: &[Vec<u8>]) -> Result<(), CertificateError> {
    let trust = Trust::load(&trusting(&root.certificate, "TLSv1.3").trust.unwrap()).unwrap();
    let issuers = Vec::from_iter(issuers.iter().map(|der| CertificateDer::from(&der[..])));
    trust.check(&own.into(), &issuers, Role::Client, None, UnixTime::now())
}

/// Both sides trust `certificate` and show it, and each signs with its own key.
fn handshake(version: &str, certificate: &[u8], keys: [&[u8]; 2]) -> Result<(), Error> {
    let config = trusting(certificate, version);
    let auth = ClientAuth { trust: config.trust.clone().unwrap(), is_required: true };
    let [clients, servers] = keys.map(|key| {
        let key = PrivateKeyDer::Pkcs8(key.to_vec().into());
        let key = signing_key(&key).unwrap();
        Arc::new(SingleCertAndKey::from(CertifiedKey::new(vec![certificate.to_vec().into()], key)))
    });
    let client = (builder(&config.tls, rustls::ClientConfig::builder_with_provider).unwrap())
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(ServerVerifier::load(&config).unwrap()))
        .with_client_cert_resolver(clients);
    let server = (builder(&config.tls, rustls::ServerConfig::builder_with_provider).unwrap())
        .with_client_cert_verifier(Arc::new(ClientVerifier::load(&auth).unwrap()))
        .with_cert_resolver(servers);

    let host = "localhost".try_into().unwrap();
    let mut sender = Connection::from(ClientConnection::new(client.into(), host)?);
    let mut receiver = Connection::from(ServerConnection::new(server.into())?);
    while sender.is_handshaking() || receiver.is_handshaking() {
        let mut flight = Vec::new();
        assert!(sender.write_tls(&mut flight).unwrap() > 0, "the handshake is stuck");
        let mut rest = &flight[..];
        while !rest.is_empty() {
            receiver.read_tls(&mut rest).unwrap();
            receiver.process_new_packets()?;
        }
        std::mem::swap(&mut sender, &mut receiver);
    }
    Ok(())
}

#[test]
fn a_trusted_certificate_is_of_no_use_without_its_key() {
    let Holder { key, certificate, .. } = Holder::new("localhost", None, Kind::Version1);
    let other = Holder::new("localhost", None, Kind::Version1).key;
    for version in ["TLSv1.2", "TLSv1.3"] {
        assert_eq!(handshake(version, &certificate, [&key, &key]), Ok(()));
        for keys in [[&other[..], &key], [&key, &other]] {
            let refusal = Err(CertificateError::BadSignature.into());
            assert_eq!(handshake(version, &certificate, keys), refusal, "{version}");
        }
    }
}

/// Both kinds are restated, so what webpki reads is not what has been signed.
#[test]
fn no_change_to_a_peers_certificate_panics_or_is_trusted() {
    let root = Holder::new("root", None, Kind::Authority);
    for kind in [Kind::Version1, Kind::Authority] {
        let der = Holder::new("alice", Some(&root), kind).certificate;
        assert_eq!(judge(&root, &der, &[]), Ok(()));
        for bit in 0..der.len() * 8 {
            let mut changed = der.clone();
            changed[bit / 8] ^= 1 << (bit % 8);
            assert!(judge(&root, &changed, &[]).is_err(), "{kind:?}, bit {bit}");
        }
    }
}

#[test]
fn a_restated_certificate_is_no_issuer() {
    let root = Holder::new("root", None, Kind::Authority);
    let alice = Holder::new("alice", Some(&root), Kind::Version1);
    let restated = Certificate::parse(&alice.certificate).unwrap().restated(true).unwrap().unwrap();
    let admin = Holder::new("admin", Some(&alice), Kind::Version1);
    let issuers = [restated.der.to_vec(), alice.certificate];
    assert!(judge(&root, &admin.certificate, &issuers).is_err());
    assert_eq!(judge(&root, &restated.der, &[]), Err(CertificateError::BadSignature));
}

#[test]
fn the_search_for_a_chain_follows_a_long_one_but_not_every_order_of_a_few() {
    let root = Holder::new("root", None, Kind::Authority);
    let mut last = Holder::new("0", Some(&root), Kind::Authority);
    let mut issuers = Vec::new();
    for level in 1..=6 {
        issuers.push(last.certificate.clone());
        last = Holder::new(&level.to_string(), Some(&last), Kind::Authority);
    }
    assert_eq!(judge(&root, &last.certificate, &issuers), Ok(()));

    // By their names, each of these could have issued any other.
    let [own, issuers @ ..] = [(); 7].map(|()| Holder::new("x", None, Kind::Authority).certificate);
    let refusal = describe_certificate(&judge(&root, &own, &issuers).unwrap_err());
    assert!(refusal.contains("too many issuers"), "{refusal}");
}
