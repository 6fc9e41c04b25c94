//! The settings of TLS, which a broker's file and a client's name alike.

use super::sources::Scoped;
use super::{ConfigError, Given};

#[derive(Clone)]
pub enum Pem {
    File(Given),
    Inline(Given),
}

/// A private key, and its certificate followed by those of its issuers.
#[derive(Clone)]
pub struct Identity {
    pub key: Pem,
    pub chain: Pem,
}

#[derive(Clone)]
pub struct TlsConfig {
    pub protocols: Given,
    pub suites: Option<Given>,
}

#[derive(Clone)]
pub struct ServerTls {
    pub tls: TlsConfig,
    pub identity: Identity,
    /// `None` if clients are not asked for a certificate.
    pub clients: Option<ClientCertificates>,
    pub names: Given,
}

#[derive(Clone)]
pub struct ClientCertificates {
    pub trust: Pem,
    pub is_required: bool,
}

pub struct ClientTls {
    pub tls: TlsConfig,
    pub identity: Option<Identity>,
    /// `None` stands for the system's.
    pub trust: Option<Pem>,
    pub checks_host_name: bool,
}

impl Pem {
    pub fn setting(&self) -> &Given {
        let (Self::File(setting) | Self::Inline(setting)) = self;
        setting
    }

    /// A listener's own setting beats the broker's, whichever form each has.
    fn find(settings: Scoped<'_>, inline: &str, files: &[&str]) -> Option<Self> {
        let files = files.iter().filter_map(|key| settings.given(key)).map(Self::File);
        let found = settings.given(inline).map(Self::Inline).into_iter().chain(files);
        found.min_by_key(|it| !Scoped::is_own(&it.setting().key))
    }

    fn trust(settings: Scoped<'_>) -> Option<Self> {
        Self::find(
            settings,
            "ssl.truststore.certificates",
            &["ssl.truststore.location", "ssl.ca.location"],
        )
    }
}

impl Identity {
    /// `ssl.key.location` and `ssl.certificate.location` are librdkafka's, for a client's file.
    fn find(settings: Scoped<'_>) -> Result<Option<Self>, ConfigError> {
        const STORE: &str = "ssl.keystore.location";
        let key = Pem::find(
            settings,
            "ssl.keystore.key",
            &["sapwood.ssl.key.location", "ssl.key.location", STORE],
        );
        let chain = Pem::find(
            settings,
            "ssl.keystore.certificate.chain",
            &["ssl.certificate.location", STORE],
        );
        match (key, chain) {
            (Some(key), Some(chain)) => Ok(Some(Self { key, chain })),
            (Some(key), None) => {
                Err(key.setting().error(format!("needs its certificate too; set {STORE}")))
            }
            (None, Some(chain)) => {
                Err(chain.setting().error("needs its key too; set ssl.keystore.key"))
            }
            (None, None) => Ok(None),
        }
    }
}

impl TlsConfig {
    fn resolve(settings: Scoped<'_>) -> Self {
        Self {
            protocols: settings.or_default("ssl.enabled.protocols"),
            suites: settings.given("ssl.cipher.suites"),
        }
    }
}

impl ServerTls {
    /// `wish` is the setting that asks for TLS, if one does. As in Kafka, a listener that has another way to know
    /// its clients heeds only its own `ssl.client.auth`.
    pub(super) fn resolve(
        settings: Scoped<'_>,
        wish: Option<Given>,
        has_other_way: bool,
    ) -> Result<Option<Self>, ConfigError> {
        let asked = settings.given("ssl.client.auth").filter(|it| it.value != "none");
        let Some(wish) = wish else {
            let own = asked.filter(|it| Scoped::is_own(&it.key));
            return own.map_or(Ok(None), |it| {
                Err(it.error("is for a listener without TLS; turn that on, or remove it"))
            });
        };
        let no_key =
            || wish.error("needs ssl.keystore.location: a PEM file with a key and its certificate");
        let asked = asked.filter(|it| !has_other_way || Scoped::is_own(&it.key));
        let clients = asked.map(|asked| {
            let no_trust = || {
                asked.error(
                    "needs ssl.truststore.location: a PEM file with the clients' authorities",
                )
            };
            Ok(ClientCertificates {
                trust: Pem::trust(settings).ok_or_else(no_trust)?,
                is_required: asked.value == "required",
            })
        });
        Ok(Some(Self {
            tls: TlsConfig::resolve(settings),
            identity: Identity::find(settings)?.ok_or_else(no_key)?,
            clients: clients.transpose()?,
            names: settings.or_default("ssl.principal.mapping.rules"),
        }))
    }
}

impl ClientTls {
    pub(super) fn resolve(settings: Scoped<'_>) -> Result<Self, ConfigError> {
        let algorithm = settings.values.given("ssl.endpoint.identification.algorithm");
        Ok(Self {
            tls: TlsConfig::resolve(settings),
            identity: Identity::find(settings)?,
            trust: Pem::trust(settings),
            checks_host_name: !matches!(algorithm, Some("" | "none")),
        })
    }
}
