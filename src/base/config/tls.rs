//! The settings of TLS, which have the same names in a broker's file and in a client's. Nothing
//! here reads the keys and certificates that they name.

use super::values::ListenerValues;
use super::{ConfigEntry, Result};

/// An entry that gives PEM text, as the path of a file or as its own value.
#[derive(Clone)]
pub enum PemSource {
    File(ConfigEntry),
    Inline(ConfigEntry),
}

/// A private key, and its certificate followed by those of its issuers.
#[derive(Clone)]
pub struct TlsIdentity {
    pub key: PemSource,
    pub chain: PemSource,
}

/// The versions and cipher suites of TLS that may be used.
#[derive(Clone)]
pub struct TlsConfig {
    pub protocols: ConfigEntry,
    pub suites: Option<ConfigEntry>,
}

/// One listener's settings of TLS.
#[derive(Clone)]
pub struct ServerTls {
    pub tls: TlsConfig,
    pub identity: TlsIdentity,
    /// `None` if clients are not asked for a certificate.
    pub client_auth: Option<ClientAuth>,
    /// The rules that map the subject of a client's certificate to a user.
    pub principal_rules: ConfigEntry,
}

/// How a listener checks its clients' certificates.
#[derive(Clone)]
pub struct ClientAuth {
    pub trust: PemSource,
    /// Whether a client that shows no certificate is refused.
    pub is_required: bool,
}

/// The settings of TLS for sapwood's own commands.
pub struct ClientTls {
    pub tls: TlsConfig,
    pub identity: Option<TlsIdentity>,
    /// `None` stands for the system's certificate authorities.
    pub trust: Option<PemSource>,
    pub checks_host_name: bool,
}

impl PemSource {
    pub fn setting(&self) -> &ConfigEntry {
        let (Self::File(setting) | Self::Inline(setting)) = self;
        setting
    }

    /// Finds the `inline` setting, else the first of `files`. But a listener's own entry beats the
    /// broker's, whichever form each has.
    fn find(settings: ListenerValues<'_>, inline: &str, files: &[&str]) -> Option<Self> {
        let files = files.iter().filter_map(|key| settings.find(key)).map(Self::File);
        let found = settings.find(inline).map(Self::Inline).into_iter().chain(files);
        found.min_by_key(|source| !source.setting().is_per_listener())
    }

    fn trust(settings: ListenerValues<'_>) -> Option<Self> {
        let files = ["ssl.truststore.location", "ssl.ca.location"];
        Self::find(settings, "ssl.truststore.certificates", &files)
    }
}

impl TlsIdentity {
    /// `ssl.key.location` and `ssl.certificate.location` are librdkafka's, for a client's file.
    fn find(settings: ListenerValues<'_>) -> Result<Option<Self>> {
        const STORE: &str = "ssl.keystore.location";
        let key_files = ["sapwood.ssl.key.location", "ssl.key.location", STORE];
        let key = PemSource::find(settings, "ssl.keystore.key", &key_files);
        let chain_files = ["ssl.certificate.location", STORE];
        let chain = PemSource::find(settings, "ssl.keystore.certificate.chain", &chain_files);
        let (found, problem) = match (key, chain) {
            (Some(key), Some(chain)) => return Ok(Some(Self { key, chain })),
            (None, None) => return Ok(None),
            (Some(key), None) => (key, "needs its certificate too; set ssl.keystore.location"),
            (None, Some(chain)) => (chain, "needs its key too; set ssl.keystore.key"),
        };
        Err(found.setting().error(problem))
    }
}

impl TlsConfig {
    fn resolve(settings: ListenerValues<'_>) -> Self {
        Self {
            protocols: settings.entry("ssl.enabled.protocols"),
            suites: settings.find("ssl.cipher.suites"),
        }
    }
}

impl ServerTls {
    /// `enabled_by` is the entry that turns TLS on for the listener. Without one, this gives
    /// `None`. As in Kafka, a listener that `has_other_auth`, by SASL or a token, heeds only its
    /// own `ssl.client.auth` and not the broker's.
    pub(super) fn resolve(
        settings: ListenerValues<'_>,
        enabled_by: Option<ConfigEntry>,
        has_other_auth: bool,
    ) -> Result<Option<Self>> {
        const NO_TLS: &str = "is for a listener without TLS; turn that on, or remove it";
        const NO_KEY: &str =
            "needs ssl.keystore.location: a PEM file with a key and its certificate";
        const NO_TRUST: &str =
            "needs ssl.truststore.location: a PEM file with the clients' authorities";
        let client_auth = settings.find("ssl.client.auth").filter(|entry| entry.value != "none");
        let Some(enabled_by) = enabled_by else {
            let stray = client_auth.filter(ConfigEntry::is_per_listener);
            return stray.map_or(Ok(None), |entry| Err(entry.error(NO_TLS)));
        };
        let client_auth = client_auth.filter(|entry| !has_other_auth || entry.is_per_listener());
        let client_auth = client_auth.map(|entry| {
            let trust = PemSource::trust(settings).ok_or_else(|| entry.error(NO_TRUST))?;
            Ok(ClientAuth { trust, is_required: entry.value == "required" })
        });
        Ok(Some(Self {
            tls: TlsConfig::resolve(settings),
            identity: TlsIdentity::find(settings)?.ok_or_else(|| enabled_by.error(NO_KEY))?,
            client_auth: client_auth.transpose()?,
            principal_rules: settings.entry("ssl.principal.mapping.rules"),
        }))
    }
}

impl ClientTls {
    pub(super) fn resolve(settings: ListenerValues<'_>) -> Result<Self> {
        let algorithm = settings.values.given("ssl.endpoint.identification.algorithm");
        Ok(Self {
            tls: TlsConfig::resolve(settings),
            identity: TlsIdentity::find(settings)?,
            trust: PemSource::trust(settings),
            checks_host_name: !matches!(algorithm, Some("" | "none")),
        })
    }
}
