//! The settings of TLS, which have the same names in a broker's file and in a client's. Nothing
//! here reads the keys and certificates that they name.

use super::values::ListenerValues;
use super::{ConfigEntry, Origin, Result, Review};

/// An entry that gives a store or a password, as the path of a file or as its own value.
#[derive(Clone)]
pub enum Source {
    File(ConfigEntry),
    Inline(ConfigEntry),
}

/// A key store or a trust store, in any format.
#[derive(Clone)]
pub struct Store {
    pub source: Source,
    pub password: Option<Source>,
    /// The setting that gives the password, for the error if it is missing.
    pub password_key: &'static str,
}

/// A private key, and its certificate with those of its issuers. One store often holds them all.
#[derive(Clone)]
pub struct TlsIdentity {
    pub key: Store,
    pub chain: Store,
    /// `None` if the key has the password of its store.
    pub key_password: Option<Source>,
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
    pub trust: Store,
    /// Whether a client that shows no certificate is refused.
    pub is_required: bool,
}

/// The settings of TLS for sapwood's own commands.
pub struct ClientTls {
    pub tls: TlsConfig,
    pub identity: Option<TlsIdentity>,
    /// `None` stands for the system's certificate authorities.
    pub trust: Option<Store>,
    pub checks_host_name: bool,
}

impl Source {
    pub fn setting(&self) -> &ConfigEntry {
        let (Self::File(setting) | Self::Inline(setting)) = self;
        setting
    }

    /// Finds the first of the `inline` settings, else the first of `files`. But a listener's own
    /// entry beats the broker's, and any entry beats a fallback, whichever form each has.
    fn find(settings: ListenerValues<'_>, inline: &[&str], files: &[&str]) -> Option<Self> {
        let inline = inline.iter().filter_map(|key| settings.find(key)).map(Self::Inline);
        let files = files.iter().filter_map(|key| settings.find(key)).map(Self::File);
        inline.chain(files).min_by_key(|source| {
            let entry = source.setting();
            (!entry.is_per_listener(), matches!(entry.origin, Origin::Fallback(_)))
        })
    }

    /// Finds the password that the setting `key` gives, or the file that holds it.
    fn password(settings: ListenerValues<'_>, key: &str) -> Option<Self> {
        Self::find(settings, &[key], &[&format!("sapwood.{key}.file")])
    }
}

impl Store {
    pub fn setting(&self) -> &ConfigEntry {
        self.source.setting()
    }

    fn new(settings: ListenerValues<'_>, source: Source, password_key: &'static str) -> Self {
        Self { source, password: Source::password(settings, password_key), password_key }
    }

    fn trust(settings: ListenerValues<'_>) -> Option<Self> {
        let inline = ["ssl.truststore.certificates", "ssl.ca.pem"];
        let source =
            Source::find(settings, &inline, &["ssl.truststore.location", "ssl.ca.location"]);
        Some(Self::new(settings, source?, "ssl.truststore.password"))
    }
}

impl TlsIdentity {
    /// The names `ssl.key.*` and `ssl.certificate.*` are librdkafka's, for a client's file.
    fn find(settings: ListenerValues<'_>) -> Result<Option<Self>> {
        const STORE: &str = "ssl.keystore.location";
        let find = |inline: &[&str], files: &[&str]| {
            let source = Source::find(settings, inline, files)?;
            Some(Store::new(settings, source, "ssl.keystore.password"))
        };
        let key = find(
            &["ssl.keystore.key", "ssl.key.pem"],
            &["sapwood.ssl.key.location", "ssl.key.location", STORE],
        );
        let chain = find(
            &["ssl.keystore.certificate.chain", "ssl.certificate.pem"],
            &["ssl.certificate.location", STORE],
        );
        let key_password = Source::password(settings, "ssl.key.password");
        let (found, problem) = match (key, chain) {
            (Some(key), Some(chain)) => return Ok(Some(Self { key, chain, key_password })),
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
    /// Everything that the listener's keys and certificates are read from.
    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        let TlsIdentity { key, chain, key_password } = &self.identity;
        let trust = self.client_auth.iter().map(|auth| &auth.trust);
        let stores = [key, chain].into_iter().chain(trust);
        stores.flat_map(|store| store.password.iter().chain([&store.source])).chain(key_password)
    }

    /// `enabled_by` is the entry that turns TLS on for the listener. Without one, this gives
    /// `None`. As in Kafka, a listener that `has_other_auth`, by SASL or a token, heeds only its
    /// own `ssl.client.auth` and not the broker's.
    pub(super) fn resolve(
        settings: ListenerValues<'_>,
        enabled_by: Option<ConfigEntry>,
        has_other_auth: bool,
        review: &mut Review,
    ) -> Option<Self> {
        const NO_TLS: &str = "is for a listener without TLS; turn that on in listener.security.protocol.map \
                              or with sapwood.metrics.tls, or remove it";
        const NO_KEY: &str = "needs ssl.keystore.location: a JKS, PKCS #12 or PEM file with a key \
                              and its certificate";
        const NO_TRUST: &str = "needs ssl.truststore.location: a JKS, PKCS #12 or PEM file with the \
                                clients' authorities";
        let client_auth = settings.find("ssl.client.auth").filter(|entry| entry.value != "none");
        let Some(enabled_by) = enabled_by else {
            let stray = client_auth.filter(ConfigEntry::is_per_listener)?;
            review.refuse(stray.error(NO_TLS));
            return None;
        };
        let client_auth = client_auth.filter(|entry| !has_other_auth || entry.is_per_listener());
        let client_auth = client_auth.map(|entry| {
            let trust = Store::trust(settings).ok_or_else(|| entry.error(NO_TRUST))?;
            Ok(ClientAuth { trust, is_required: entry.value == "required" })
        });
        let identity = TlsIdentity::find(settings)
            .and_then(|identity| identity.ok_or_else(|| enabled_by.error(NO_KEY)));
        // The key store is still loaded and checked if the clients' authorities are refused.
        let client_auth = client_auth.and_then(|client_auth| review.keep(client_auth));
        Some(Self {
            tls: TlsConfig::resolve(settings),
            identity: review.keep(identity)?,
            client_auth,
            principal_rules: settings.entry("ssl.principal.mapping.rules"),
        })
    }
}

impl ClientTls {
    pub(super) fn resolve(settings: ListenerValues<'_>) -> Result<Self> {
        let algorithm = settings.values.given("ssl.endpoint.identification.algorithm");
        Ok(Self {
            tls: TlsConfig::resolve(settings),
            identity: TlsIdentity::find(settings)?,
            trust: Store::trust(settings),
            checks_host_name: !matches!(algorithm, Some("" | "none")),
        })
    }
}
