//! Where the broker listens, and what it tells clients to connect to.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use super::kind::list;
use super::security::Protocol;
use super::sources::is_same_listener;
use super::{
    ConfigError, METRICS_LISTENER, Mechanism, Origin, SaslConfig, ServerTls, Values, table,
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
    pub fn is_wildcard(&self) -> bool {
        // The resolver takes `0` and `0.0` for 0.0.0.0 as well.
        self.host.bytes().all(|byte| matches!(byte, b'0' | b'.'))
            || self.host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_unspecified())
    }

    /// With what it leaves open taken from a socket's own address.
    pub fn filled_from(&self, socket: SocketAddr) -> Self {
        let host = match self.host.is_empty() {
            true => socket.ip().to_canonical().to_string(),
            false => self.host.clone(),
        };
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

#[derive(Clone)]
pub struct Listener {
    pub name: String,
    pub bind: Endpoint,
    /// An empty host stands for the address that the client reached, and port 0 for the bound one.
    pub advertise: Endpoint,
    pub tls: Option<ServerTls>,
    pub sasl: Option<SaslConfig>,
}

impl Listener {
    /// Whether a client gets in without showing who it is.
    pub fn is_open(&self) -> bool {
        let certificates = self.tls.as_ref().and_then(|it| it.clients.as_ref());
        self.sasl.is_none() && certificates.is_none_or(|it| !it.is_required)
    }

    pub fn shows_passwords(&self) -> bool {
        self.tls.is_none()
            && self.sasl.as_ref().is_some_and(|it| it.mechanisms.contains(&Mechanism::Plain))
    }
}

/// The listeners that serve clients. A KRaft controller's are left out.
pub(super) fn resolve(
    values: &Values,
    warnings: &mut Vec<String>,
) -> Result<Vec<Listener>, ConfigError> {
    let controllers = values.given("controller.listener.names").unwrap_or_default().to_uppercase();
    let for_clients = |key| {
        let mut named = parse(values, key)?;
        named.retain(|(name, _)| !list(&controllers).any(|controller| controller == name));
        Ok(named)
    };
    let (bound, mut advertised) = (for_clients(LISTENERS)?, for_clients(ADVERTISED)?);
    if bound.is_empty() {
        return Err(
            values.error(LISTENERS, "has no listener for clients; add PLAINTEXT://host:port")
        );
    }
    if advertised.iter().any(|(_, to)| to.is_wildcard() && !to.host.is_empty()) {
        let problem = "is a wildcard, which no client can connect to; give this machine's name";
        return Err(values.error(ADVERTISED, problem));
    }

    if matches!(values.origin(ADVERTISED), Origin::Fallback(_)) {
        // It was written for the fallback's listeners, and the operator may have given others.
        advertised.retain(|(name, to)| find(&bound, name).is_some_and(|it| it.port == to.port));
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
        warnings.push(format!(
            "--listen moves the port, so the file's {stale} is not advertised; pass --advertise \
             to keep it"
        ));
    }
    if let Some((name, _)) = advertised.iter().find(|(name, _)| find(&bound, name).is_none()) {
        return Err(values.error(ADVERTISED, format!("names {name}, which is not in listeners")));
    }

    let names = || {
        bound
            .iter()
            .map(|(name, _)| name.as_str())
            .chain(list(&controllers))
            .chain([METRICS_LISTENER])
    };
    let is_stray = |key| {
        table::of_listener(key)
            .is_some_and(|(named, _)| !names().any(|it| is_same_listener(it, named)))
    };
    if let Some(stray) = values.all().find(|it| is_stray(&it.key)) {
        // A slip in the name would leave a listener without its guard.
        return Err(stray
            .error("is for a listener that is not in listeners; correct its name, or remove it"));
    }

    let listeners = bound.iter().map(|(name, bind)| {
        let (Protocol { has_tls, has_sasl }, settings) =
            (protocol(values, name)?, values.of_listener(name));
        let tls =
            ServerTls::resolve(settings, has_tls.then(|| values.setting(LISTENERS)), has_sasl)?;
        let sasl = has_sasl.then(|| SaslConfig::resolve(settings)).transpose()?;
        let mut advertise = find(&advertised, name).unwrap_or(bind).clone();
        if advertise.is_wildcard() {
            advertise.host.clear();
        }
        Ok(Listener { name: name.clone(), bind: bind.clone(), advertise, tls, sasl })
    });
    listeners.collect()
}

fn find<'a>(named: &'a [(String, Endpoint)], wanted: &str) -> Option<&'a Endpoint> {
    named.iter().find(|(name, _)| name == wanted).map(|(_, endpoint)| endpoint)
}

fn parse(values: &Values, key: &str) -> Result<Vec<(String, Endpoint)>, ConfigError> {
    let invalid = |why: &str| values.error(key, format!("is not valid: {why}"));
    let mut named = Vec::new();
    for item in list(&values.optional::<String>(key).unwrap_or_default()) {
        let (name, endpoint) = item.split_once("://").unwrap_or((PLAINTEXT, item));
        let name = name.trim().to_uppercase();
        if !name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)) {
            return Err(invalid("expected NAME://host:port, such as PLAINTEXT://localhost:9092"));
        }
        if find(&named, &name).is_some() {
            return Err(invalid("each listener needs a name of its own"));
        }
        named.push((name, endpoint.parse().map_err(invalid)?));
    }
    Ok(named)
}

fn protocol(values: &Values, name: &str) -> Result<Protocol, ConfigError> {
    let map = values.given(PROTOCOLS).unwrap_or_default().to_uppercase();
    let mut mapped = None;
    for item in list(&map) {
        let malformed = || values.error(PROTOCOLS, "is not valid: expected NAME:PROTOCOL,...");
        let (listener, protocol) = item.split_once(':').ok_or_else(malformed)?;
        mapped = mapped.or((listener.trim() == name).then(|| protocol.trim()));
    }
    Protocol::named(mapped.unwrap_or(name)).ok_or_else(|| {
        let problem = format!(
            "has a listener {name} with no known protocol; in {PROTOCOLS}, map it to {}",
            Protocol::NAMES
        );
        values.error(LISTENERS, problem)
    })
}
