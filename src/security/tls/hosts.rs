//! The hosts that a broker's certificate is valid for, and which of them to give to a client.

use std::net::IpAddr;

use x509_cert::Certificate;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

const LOCALHOST: &str = "localhost";

#[derive(Default)]
pub struct Hosts {
    /// The DNS names, in lower case. One may start with `*.`.
    names: Vec<String>,
    addresses: Vec<IpAddr>,
    /// This machine's own name, which Kafka would advertise.
    machine: String,
}

impl Hosts {
    pub fn new(certificate: &Certificate) -> Self {
        let machine = rustix::system::uname().nodename().to_string_lossy().to_lowercase();
        let mut hosts = Self { machine, ..Self::default() };
        let certificate = certificate.tbs_certificate();
        let alternatives = certificate.get_extension::<SubjectAltName>().ok().flatten();
        for name in alternatives.into_iter().flat_map(|(_, names)| names.0) {
            match name {
                GeneralName::DnsName(name) => hosts.names.push(name.as_str().to_lowercase()),
                GeneralName::IpAddress(bytes) => {
                    let v4 = <[u8; 4]>::try_from(bytes.as_bytes()).map(IpAddr::from);
                    let v6 = <[u8; 16]>::try_from(bytes.as_bytes()).map(IpAddr::from);
                    hosts.addresses.extend(v4.or(v6));
                }
                _ => {}
            }
        }
        // Without a DNS name among the alternatives, Java and OpenSSL go by the common name.
        if hosts.names.is_empty()
            && let Ok(Some(name)) = certificate.subject().common_name()
        {
            let name = name.value().to_lowercase();
            hosts.names.extend(Some(name).filter(|name| !name.contains(char::is_whitespace)));
        }
        hosts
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
        let listed = self.names.iter().map(String::as_str).filter(|name| !name.starts_with('*'));
        let is_this_machines = |name: &&str| name.split('.').next() == Some(&self.machine);
        let mut candidates = (local.into_iter().chain([&*self.machine]))
            .chain(listed.clone().filter(is_this_machines))
            .chain(listed.clone().filter(|name| *name != LOCALHOST))
            .chain(listed);
        candidates.find(|name| self.covers(name)).map(Into::into)
    }

    /// Whether the certificate is valid for `host`. A wildcard stands for exactly one label.
    fn covers(&self, host: &str) -> bool {
        let domain = host.split_once('.').map(|(_, domain)| domain);
        self.names.iter().any(|name| match name.strip_prefix("*.") {
            Some(wildcard) => domain == Some(wildcard),
            None => name == host,
        })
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
