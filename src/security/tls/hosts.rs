//! The hosts that a broker's certificate is valid for, and which of them to give to a client.

use std::net::IpAddr;

use rustls::CertificateError;
use rustls::pki_types::ServerName;

use super::certificate::Certificate;

const LOCALHOST: &str = "localhost";

#[derive(Debug)]
pub struct Hosts {
    /// The DNS names, in lower case. One may have a `*` in its first label.
    names: Vec<String>,
    addresses: Vec<IpAddr>,
    /// This machine's own name, which Kafka would advertise.
    machine: String,
}

impl Hosts {
    pub fn new(certificate: &Certificate) -> Self {
        let machine = rustix::system::uname().nodename().to_string_lossy().to_lowercase();
        Self { names: certificate.dns_names(), addresses: certificate.addresses(), machine }
    }

    /// Checks that the certificate is valid for the `host` that a client has connected to.
    pub fn check(&self, host: &ServerName<'_>) -> Result<(), CertificateError> {
        let is_valid = match host {
            ServerName::IpAddress(address) => self.addresses.contains(&(*address).into()),
            name => self.covers(name.to_str().to_ascii_lowercase().trim_end_matches('.')),
        };
        if is_valid {
            return Ok(());
        }
        let names = self.names.iter().map(|name| format!("DNS:{name}"));
        let addresses = self.addresses.iter().map(|address| format!("IP:{address}"));
        let presented = names.chain(addresses).collect();
        Err(CertificateError::NotValidForNameContext { expected: host.to_owned(), presented })
    }

    /// The name to advertise to a client that has `reached` this address, and `asked` for a name in
    /// its handshake. `None` if the address itself will do, or nothing better is known.
    pub fn name_for(&self, reached: IpAddr, asked: Option<&str>) -> Option<String> {
        if self.addresses.contains(&reached) {
            return None;
        }
        if let Some(asked) = asked {
            // A client that goes on despite another name in the certificate checks no names.
            return self.covers(asked).then(|| asked.into());
        }
        // Java sends no SNI for a name without a dot, so its client may well have used one of
        // these.
        let local = reached.is_loopback().then_some(LOCALHOST);
        let listed = self.names.iter().map(String::as_str).filter(|name| !name.contains('*'));
        let is_this_machines = |name: &&str| name.split('.').next() == Some(&self.machine);
        let mut candidates = (local.into_iter().chain([&*self.machine]))
            .chain(listed.clone().filter(is_this_machines))
            .chain(listed.clone().filter(|name| *name != LOCALHOST))
            .chain(listed);
        candidates.find(|name| self.covers(name)).map(Into::into)
    }

    /// Whether the certificate is valid for the name `host`. A wildcard stands for the first label,
    /// or for a part of it.
    pub fn covers(&self, host: &str) -> bool {
        let matches_wildcard = |name: &str| {
            let (pattern, domain) = name.split_once('.')?;
            let (before, after) = pattern.split_once('*')?;
            let label = host.strip_suffix(domain)?.strip_suffix('.')?;
            let wild = label.strip_prefix(before)?.strip_suffix(after)?;
            Some(!wild.contains('.'))
        };
        self.names.iter().any(|name| name == host || matches_wildcard(name) == Some(true))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_is_given_a_host_that_the_certificate_is_valid_for() {
        let far = "192.0.2.1";
        for (names, reached, asked, expected) in [
            ("a.example b.example", far, Some("b.example"), Some("b.example")),
            ("*.example", far, Some("b.example"), Some("b.example")),
            ("*.example", far, Some("c.b.example"), None),
            ("*.example", far, Some("example"), None),
            ("*", far, Some("example"), None),
            ("a.*", far, Some("a.example"), None),
            ("b-*.example", far, Some("b-1.example"), Some("b-1.example")),
            ("b-*.example", far, Some("c-1.example"), None),
            ("*.example", far, None, None),
            ("a.example localhost", "127.0.0.1", None, Some("localhost")),
            ("localhost a.example", far, None, Some("a.example")),
            ("localhost", far, None, Some("localhost")),
            ("a.example oak.example", far, None, Some("oak.example")),
            ("a.example oak", far, None, Some("oak")),
            ("a.example", "192.0.2.9", Some("a.example"), None),
        ] {
            let hosts = Hosts {
                names: names.split(' ').map(Into::into).collect(),
                addresses: vec!["192.0.2.9".parse().unwrap()],
                machine: "oak".into(),
            };
            let found = hosts.name_for(reached.parse().unwrap(), asked);
            assert_eq!(found.as_deref(), expected, "{names} {reached} {asked:?}");
        }
    }
}
