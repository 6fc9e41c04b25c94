//! A certificate for the brokers, made by `openssl`, and the clients' trust in it.

use std::path::Path;
use std::process::Command;

use sapwood::unstable::Security;

use crate::Result;

/// An address that starts with this is that of a broker with TLS.
pub const SCHEME: &str = "ssl://";
const DIR: &str = env!("CARGO_TARGET_TMPDIR");

/// Settings that Kafka and sapwood both take. They turn the listener named PLAINTEXT into TLS.
pub fn for_brokers() -> Result<Vec<String>> {
    let request = "req -x509 -nodes -newkey rsa:2048 -days 1 -keyout - -subj /CN=bench \
                   -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    let made = Command::new("openssl").args(request.split_whitespace()).output();
    let pem =
        String::from_utf8(made.map_err(|error| format!("cannot run openssl: {error}"))?.stdout)?;
    let certificate =
        &pem[pem.find("-----BEGIN CERTIFICATE").ok_or("openssl made no certificate")?..];
    let trust = format!("ssl.truststore.location={DIR}/trust.pem");
    let client = format!("security.protocol=SSL\n{trust}");
    for (name, text) in
        [("store.pem", &*pem), ("trust.pem", certificate), ("client.properties", &client)]
    {
        std::fs::write(Path::new(DIR).join(name), text)?;
    }
    let fixed = [
        "listener.security.protocol.map=PLAINTEXT:SSL,CONTROLLER:PLAINTEXT",
        "ssl.keystore.type=PEM",
        "ssl.truststore.type=PEM",
        "inter.broker.listener.name=PLAINTEXT",
    ];
    Ok(fixed
        .into_iter()
        .map(String::from)
        .chain([trust, format!("ssl.keystore.location={DIR}/store.pem")])
        .collect())
}

pub fn for_clients() -> Result<Security> {
    Ok(Security::read(&Path::new(DIR).join("client.properties"))?)
}
