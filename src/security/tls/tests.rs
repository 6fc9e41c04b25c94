//! What no real client can be made to do: show a trusted certificate without having its key. The
//! interoperability suite compares all other verdicts with Java's.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use der::{Any, Encode, Tag};
use ring::rand::SystemRandom;
use ring::signature::{Ed25519KeyPair, KeyPair};
use rustls::pki_types::{PrivateKeyDer, alg_id};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConnection, Connection, Error, ServerConnection};

use super::certificate::{Certificate, Role};
use super::provider::{builder, provider};
use super::verifier::{ClientVerifier, ServerVerifier};
use crate::base::config::{ClientAuth, ClientConfig, Config};

fn tagged(tag: Tag, parts: &[&[u8]]) -> Vec<u8> {
    Any::new(tag, parts.concat()).unwrap().to_der().unwrap()
}

/// A new key in PKCS #8, and its self-signed certificate of version 1 for `localhost`.
fn self_signed() -> (Vec<u8>, Vec<u8>) {
    let key = Ed25519KeyPair::generate_pkcs8(&SystemRandom::new()).unwrap();
    let pair = Ed25519KeyPair::from_pkcs8(key.as_ref()).unwrap();
    let sequence = |parts: &[&[u8]]| tagged(Tag::Sequence, parts);
    let bits = |bytes: &[u8]| tagged(Tag::BitString, &[&[0], bytes]);
    let algorithm = sequence(&[&alg_id::ED25519]);
    let name = "CN=localhost".parse::<x509_cert::name::Name>().unwrap().to_der().unwrap();
    let from = tagged(Tag::UtcTime, &[b"700101000000Z"]);
    let until = tagged(Tag::GeneralizedTime, &[b"99991231235959Z"]);
    let public = sequence(&[&algorithm, &bits(pair.public_key().as_ref())]);
    let serial = 1u8.to_der().unwrap();
    let body = sequence(&[&serial, &algorithm, &name, &sequence(&[&from, &until]), &name, &public]);
    (key.as_ref().into(), sequence(&[&body, &algorithm, &bits(pair.sign(&body).as_ref())]))
}

/// Both sides trust `certificate` and show it, and each signs with its own key.
fn handshake(version: &str, certificate: &[u8], keys: [&[u8]; 2]) -> Result<(), Error> {
    let pem = format!(
        "-----BEGIN CERTIFICATE-----{}-----END CERTIFICATE-----",
        BASE64.encode(certificate)
    );
    let config = Config::new().set("ssl.ca.pem", pem).set("ssl.enabled.protocols", version);
    let config = ClientConfig::from(config).tls().unwrap();
    let auth = ClientAuth { trust: config.trust.clone().unwrap(), is_required: true };
    let [clients, servers] = keys.map(|key| {
        let key = PrivateKeyDer::Pkcs8(key.to_vec().into());
        let key = provider().key_provider.load_private_key(key).unwrap();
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
    let (key, certificate) = self_signed();
    let (other, _) = self_signed();
    for version in ["TLSv1.2", "TLSv1.3"] {
        assert_eq!(handshake(version, &certificate, [&key, &key]), Ok(()));
        for keys in [[&other[..], &key], [&key, &other]] {
            let refusal = Err(CertificateError::BadSignature.into());
            assert_eq!(handshake(version, &certificate, keys), refusal, "{version}");
        }
    }
}

#[test]
fn no_change_to_a_certificate_panics_or_keeps_its_signature() {
    let (_, der) = self_signed();
    let original = Certificate::parse(&der).unwrap();
    let algorithms = provider().signature_verification_algorithms.all;
    assert!(original.is_signed_by(&original, algorithms));
    for bit in 0..der.len() * 8 {
        let mut changed = der.clone();
        changed[bit / 8] ^= 1 << (bit % 8);
        let Ok(changed) = Certificate::parse(&changed) else { continue };
        let _ = (changed.restated(), changed.expiry(), changed.check_usage(Role::Client));
        assert!(!changed.is_signed_by(&original, algorithms), "bit {bit}");
    }
}
