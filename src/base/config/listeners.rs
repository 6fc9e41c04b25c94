//! Where the broker listens, and what it tells clients to connect to.

use std::collections::BTreeSet;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use super::kind::list;
use super::sasl::Protocol;
use super::values::is_same_listener;
use super::{
    ConfigValues, METRICS_LISTENER, Origin, Result, Review, SaslConfig, SaslMechanism, ServerTls,
    table,
};

const LISTENERS: &str = "listeners";
const ADVERTISED: &str = "advertised.listeners";
const PROTOCOLS: &str = "listener.security.protocol.map";
const PLAINTEXT: &str = "PLAINTEXT";

/// `host:port`. An empty host means every interface.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

impl Endpoint {
    /// Whether the host stands for every interface.
    pub fn is_wildcard(&self) -> bool {
        // The resolver takes `0` and `0.0` for 0.0.0.0 as well.
        self.host.bytes().all(|byte| matches!(byte, b'0' | b'.'))
            || self.host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_unspecified())
    }

    /// This endpoint, with an empty host or a port of 0 replaced by the socket's.
    pub fn filled_from(&self, socket: SocketAddr) -> Self {
        let ip = socket.ip().to_canonical();
        let host = if self.host.is_empty() { ip.to_string() } else { self.host.clone() };
        Self { host, port: if self.port == 0 { socket.port() } else { self.port } }
    }
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected host:port, such as localhost:9092 or [::1]:9092";
        let (host, port) = text.trim().rsplit_once(':').ok_or(EXPECTED)?;
        let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        let allowed = |c: char| {
            c.is_ascii_alphanumeric() || "-._%".contains(c) || (c == ':' && bracketed.is_some())
        };
        let host = Some(bracketed.unwrap_or(host)).filter(|host| host.chars().all(allowed));
        let port = port.parse().map_err(|_| "the port must be a number up to 65535")?;
        Ok(Self { host: host.ok_or(EXPECTED)?.into(), port })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// A listener that serves Kafka clients.
#[derive(Clone)]
pub struct Listener {
    pub name: String,
    pub bind: Endpoint,
    /// The address that Metadata gives to clients. An empty host stands for the address that the
    /// client reached, and port 0 for the bound one.
    pub advertise: Endpoint,
    pub tls: Option<ServerTls>,
    pub sasl: Option<SaslConfig>,
}

impl Listener {
    /// Whether a client gets in without proving who it is.
    pub fn allows_anonymous(&self) -> bool {
        let client_auth = self.tls.as_ref().and_then(|tls| tls.client_auth.as_ref());
        self.sasl.is_none() && client_auth.is_none_or(|auth| !auth.is_required)
    }

    /// Whether clients may send their passwords unencrypted, by PLAIN without TLS.
    pub fn sends_cleartext_passwords(&self) -> bool {
        let has_plain = |sasl: &SaslConfig| sasl.mechanisms.contains(&SaslMechanism::Plain);
        self.tls.is_none() && self.sasl.as_ref().is_some_and(has_plain)
    }
}

/// The addresses in a list of listeners, by name.
type Named = Vec<(String, Endpoint)>;

/// The listeners that serve clients. A KRaft controller's are left out.
pub(super) fn resolve(values: &ConfigValues, review: &mut Review) -> Vec<Listener> {
    let controllers = values.given("controller.listener.names").unwrap_or_default().to_uppercase();
    let [bound, advertised] = [LISTENERS, ADVERTISED].map(|key| {
        let mut named = parse(values, key, review);
        named.retain(|(name, _)| !list(&controllers).any(|controller| controller == name));
        named
    });
    if bound.is_empty() {
        if !review.is_in_doubt(LISTENERS) {
            let problem = "has no listener for clients; add PLAINTEXT://host:port";
            review.discard(LISTENERS, values.error(LISTENERS, problem));
        }
        return Vec::new();
    }
    let advertised = match_advertised(values, &bound, advertised, review);

    let mut names = Vec::from_iter(list(&controllers).chain([METRICS_LISTENER]));
    names.extend(bound.iter().map(|(name, _)| name.as_str()));
    check_prefixes(values, &names, review);

    let listeners = bound.iter().map(|(name, bind)| {
        let mut advertise = find(&advertised, name).unwrap_or(bind).clone();
        if advertise.is_wildcard() {
            advertise.host.clear();
        }
        let (tls, sasl) = security(values, name, review);
        Listener { name: name.clone(), bind: bind.clone(), advertise, tls, sasl }
    });
    listeners.collect()
}

/// Fits the `advertised` addresses to the `bound` listeners, of which there is at least one.
fn match_advertised(
    values: &ConfigValues,
    bound: &Named,
    mut advertised: Named,
    review: &mut Review,
) -> Named {
    if advertised.iter().any(|(_, to)| to.is_wildcard() && !to.host.is_empty()) {
        let problem = "is a wildcard, which no client can connect to; give this machine's name";
        review.refuse(values.error(ADVERTISED, problem));
    }
    if matches!(values.origin(ADVERTISED), Origin::Fallback(_)) {
        // It was written for the fallback's listeners, and the operator may have given others.
        advertised.retain(|(name, to)| find(bound, name).is_some_and(|at| at.port == to.port));
    }
    let from_flag = |key| matches!(values.origin(key), Origin::Flag("--listen" | "--advertise"));
    if from_flag(ADVERTISED) || from_flag(LISTENERS) {
        // A flag names no listener, so it goes with the first.
        advertised.truncate(1);
        advertised.iter_mut().for_each(|(name, _)| name.clone_from(&bound[0].0));
    }
    if from_flag(LISTENERS)
        && matches!(values.origin(ADVERTISED), Origin::File { .. })
        && let Some((_, stale)) = advertised.pop_if(|(_, to)| to.port != bound[0].1.port)
    {
        review.warn(format!(
            "--listen moves the port, so the file's {stale} is not advertised; pass --advertise \
             to keep it"
        ));
    }
    let names = advertised.iter().map(|(name, _)| name.as_str());
    let strays = Vec::from_iter(names.filter(|name| find(bound, name).is_none()));
    if !strays.is_empty() {
        let problem = format!(
            "names {}, which is not in listeners; correct the name, or remove it",
            strays.join(" and ")
        );
        review.refuse(values.error(ADVERTISED, problem));
    }
    advertised
}

/// Refuses each `listener.name.NAME.` entry whose listener is not among `names`. A typo in the name
/// would leave a listener without the security that was meant for it.
fn check_prefixes(values: &ConfigValues, names: &[&str], review: &mut Review) {
    for entry in values.all() {
        let Some((named, setting)) = table::split_listener_key(&entry.key) else { continue };
        if !names.iter().any(|name| is_same_listener(name, named)) {
            let problem =
                "is for a listener that is not in listeners; correct its name, or remove it";
            review.refuse(entry.error(problem));
            review.doubt(setting.name);
        }
    }
}

/// The TLS and the SASL of the listener `name`. Each is `None` if it is off, or has been refused.
fn security(
    values: &ConfigValues,
    name: &str,
    review: &mut Review,
) -> (Option<ServerTls>, Option<SaslConfig>) {
    let Some(Protocol { has_tls, has_sasl }) = review.keep(protocol(values, name)) else {
        return (None, None);
    };
    let settings = values.for_listener(name);
    let enables_tls = has_tls.then(|| values.entry(LISTENERS));
    let tls = ServerTls::resolve(settings, enables_tls, has_sasl, review);
    let sasl = has_sasl.then(|| SaslConfig::resolve(settings)).transpose();
    (tls, review.keep(sasl).flatten())
}

fn find<'a>(named: &'a Named, wanted: &str) -> Option<&'a Endpoint> {
    named.iter().find(|(name, _)| name == wanted).map(|(_, endpoint)| endpoint)
}

/// Parses the list of `NAME://host:port` under `key`. Names are put in upper case, and an item
/// without one is `PLAINTEXT`.
fn parse(values: &ConfigValues, key: &str, review: &mut Review) -> Named {
    let mut problems = BTreeSet::new();
    let mut named = Named::new();
    for item in list(&values.optional::<String>(key).unwrap_or_default()) {
        let (name, endpoint) = item.split_once("://").unwrap_or((PLAINTEXT, item));
        let name = name.trim().to_uppercase();
        if !name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)) {
            problems.insert("expected NAME://host:port, such as PLAINTEXT://localhost:9092");
            continue;
        }
        // A listener with a bad address is kept, so that its other settings are still checked.
        let endpoint = endpoint.parse().unwrap_or_else(|why| {
            problems.insert(why);
            Endpoint { host: String::new(), port: 0 }
        });
        if find(&named, &name).is_none() {
            named.push((name, endpoint));
        } else if problems.is_empty() {
            problems.insert("each listener needs a name of its own");
        }
    }
    for why in problems {
        review.discard(key, values.entry(key).invalid(why));
    }
    named
}

/// The listener's security protocol: the one that the map gives it, else the one that it is named
/// after.
fn protocol(values: &ConfigValues, name: &str) -> Result<Protocol> {
    let map = values.given(PROTOCOLS).unwrap_or_default().to_uppercase();
    let mut mapped = None;
    for item in list(&map) {
        let malformed = || values.entry(PROTOCOLS).invalid("expected NAME:PROTOCOL,...");
        let (listener, protocol) = item.split_once(':').ok_or_else(malformed)?;
        mapped = mapped.or((listener.trim() == name).then(|| protocol.trim()));
    }
    Protocol::named(mapped.unwrap_or(name)).ok_or_else(|| {
        let remedy = format!("in {PROTOCOLS}, map it to {}", Protocol::NAMES);
        values.error(LISTENERS, format!("has a listener {name} with no known protocol; {remedy}"))
    })
}
