//! The settings of SASL, and the names of its mechanisms and of the security protocols.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::values::ListenerValues;
use super::{Result, both, jaas};

/// The hash function of a SCRAM mechanism, with Kafka's number for it. The catalog stores it by its
/// position in this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ScramHash {
    Sha256 = 1,
    Sha512 = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SaslMechanism {
    Plain,
    Scram(ScramHash),
}

/// One of Kafka's four security protocols.
#[derive(Clone, Copy)]
pub(super) struct Protocol {
    pub has_tls: bool,
    pub has_sasl: bool,
}

/// One listener's settings of SASL.
#[derive(Clone)]
pub struct SaslConfig {
    pub mechanisms: Vec<SaslMechanism>,
    /// The passwords of the users that JAAS adds, for PLAIN, to those in the catalog.
    pub passwords: BTreeMap<String, String>,
    /// How soon a client must authenticate again. `None` if it never has to.
    pub max_session: Option<Duration>,
}

impl ScramHash {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    /// The hash that requests give this number.
    pub fn from_number(number: i8) -> Option<Self> {
        Self::ALL.into_iter().find(|hash| *hash as i8 == number)
    }
}

impl SaslMechanism {
    pub(super) const EXPECTED: &str = "sapwood has only PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512";

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Scram(ScramHash::Sha256) => "SCRAM-SHA-256",
            Self::Scram(ScramHash::Sha512) => "SCRAM-SHA-512",
        }
    }

    /// The class, without its package, under which a JAAS file has this mechanism's options.
    pub(super) fn login_module(self) -> &'static str {
        match self {
            Self::Plain => "PlainLoginModule",
            Self::Scram(_) => "ScramLoginModule",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        let mut all = ScramHash::ALL.map(Self::Scram).into_iter().chain([Self::Plain]);
        all.find(|mechanism| mechanism.name().eq_ignore_ascii_case(name))
    }
}

impl Protocol {
    pub const NAMES: &str = "PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL";

    pub fn named(name: &str) -> Option<Self> {
        let name = name.to_uppercase();
        let is_known = matches!(&*name, "PLAINTEXT" | "SSL" | "SASL_PLAINTEXT" | "SASL_SSL");
        is_known
            .then(|| Self { has_tls: name.ends_with("SSL"), has_sasl: name.starts_with("SASL") })
    }
}

impl SaslConfig {
    pub(super) fn resolve(settings: ListenerValues<'_>) -> Result<Self> {
        let enabled = settings.entry("sasl.enabled.mechanisms");
        let named = Vec::from_iter(enabled.items().map(SaslMechanism::from_name));
        let has_plain = named.contains(&Some(SaslMechanism::Plain));
        let unknown = || enabled.error(format!("cannot be honoured: {}", SaslMechanism::EXPECTED));
        let mechanisms: Option<Vec<_>> = named.into_iter().collect();
        let mechanisms = mechanisms.filter(|all| !all.is_empty()).ok_or_else(unknown);
        let (mechanisms, passwords) = both(mechanisms, plain_passwords(settings, has_plain))?;
        let session_ms = settings.entry("connections.max.reauth.ms").value.parse().ok();
        let max_session = session_ms.filter(|millis| *millis > 0).map(Duration::from_millis);
        Ok(Self { mechanisms, passwords, max_session })
    }
}

/// The `user_NAME` options of the first that the listener has of these, as in Kafka: its
/// `plain.sasl.jaas.config`, its own section of the JAAS file, and the section for all listeners.
fn plain_passwords(
    settings: ListenerValues<'_>,
    has_plain: bool,
) -> Result<BTreeMap<String, String>> {
    const PLACEHOLDER: &str = "has a ${placeholder}, which would become the password: sapwood has \
                               no config.providers. Use `sapwood user add`";
    let options = if let Some(entry) = settings.find("plain.sasl.jaas.config") {
        if entry.value.contains("${") {
            return Err(entry.error(PLACEHOLDER));
        }
        jaas::options(&entry)?
    } else if let Some(file) = settings.find(jaas::FILE).filter(|_| has_plain) {
        let own = format!("{}.KafkaServer", settings.listener.to_lowercase());
        jaas::options_in_file(&file, &[&own, "KafkaServer"], SaslMechanism::Plain.login_module())?
    } else {
        jaas::Options::new()
    };
    let user = |(name, password): (String, _)| Some((name.strip_prefix("user_")?.into(), password));
    Ok(options.into_iter().filter_map(user).collect())
}
