//! The broker-wide layers under a topic's own settings, and which of them gives each value.

use super::table::{self, Setting};
use super::{Overrides, Values};

/// Where a value comes from, numbered as in DescribeConfigs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic = 1,
    Broker = 2,
    Cluster = 3,
    Static = 4,
    Default = 5,
    Group = 8,
}

const BROKER_WIDE: [Source; 4] = [Source::Broker, Source::Cluster, Source::Static, Source::Default];

/// Whom a broker-wide change is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Broker,
    Cluster,
}

#[derive(Clone, Default)]
pub struct Defaults {
    broker: Overrides,
    cluster: Overrides,
    at_start: Values,
}

/// One layer's value for a setting, under one of its names.
#[derive(Clone, Copy)]
pub struct Layered<'a> {
    pub name: &'static str,
    pub value: &'a str,
    pub source: Source,
}

/// A setting as DescribeConfigs shows it.
pub struct Description<'a> {
    pub setting: &'static Setting,
    pub value: Option<String>,
    /// Strongest first.
    pub synonyms: Vec<Layered<'a>>,
    pub read_only: bool,
}

impl Description<'_> {
    pub fn source(&self) -> Source {
        self.synonyms.first().map_or(Source::Default, |it| it.source)
    }
}

impl Defaults {
    pub fn new(at_start: Values) -> Self {
        Self { at_start, ..Self::default() }
    }

    pub fn producer_expiry_ms(&self) -> i64 {
        self.at_start.get("producer.id.expiration.ms")
    }

    /// What has been set while running.
    pub fn dynamic(&self, scope: Scope) -> &Overrides {
        match scope {
            Scope::Broker => &self.broker,
            Scope::Cluster => &self.cluster,
        }
    }

    #[must_use]
    pub fn with(mut self, scope: Scope, overrides: Overrides) -> Self {
        match scope {
            Scope::Broker => self.broker = overrides,
            Scope::Cluster => self.cluster = overrides,
        }
        self
    }

    #[must_use]
    pub fn inheriting(self, inherited: &Overrides) -> Self {
        Self { at_start: self.at_start.inheriting(inherited), ..self }
    }

    /// The value in force for a setting of a topic that has `overrides`.
    pub fn lookup(&self, overrides: &Overrides, setting: &Setting) -> (String, Source) {
        if let Some(value) = overrides.get(setting.name) {
            return (value.clone(), Source::Topic);
        }
        for synonym in setting.synonyms {
            let given = [Source::Broker, Source::Cluster, Source::Static];
            let found = given.into_iter().find_map(|source| self.layer(source, synonym.name));
            let Some(Layered { value, source, .. }) = found else { continue };
            return match value.parse::<i64>() {
                // A negative number means "no limit" in any unit.
                Ok(number @ 0..) => (number.saturating_mul(synonym.scale).to_string(), source),
                _ => (value.to_owned(), source),
            };
        }
        (setting.default.unwrap_or_default().to_owned(), Source::Default)
    }

    /// A setting of a topic or a group, whichever `source` says has these `overrides`.
    pub fn describe_own<'a>(
        &'a self,
        source: Source,
        overrides: &'a Overrides,
        setting: &'static Setting,
    ) -> Description<'a> {
        let own = overrides.get(setting.name);
        let own = own.map(|value| Layered { name: setting.name, value, source });
        let inherited = setting.synonyms.first().map(|first| self.synonyms(first.name, setting));
        Description {
            setting,
            value: Some(self.lookup(overrides, setting).0),
            synonyms: own.into_iter().chain(inherited.into_iter().flatten()).collect(),
            read_only: false,
        }
    }

    /// `None` for what the cluster's default leaves unset, since Kafka lists only the rest.
    pub fn describe_broker(
        &self,
        scope: Scope,
        setting: &'static Setting,
    ) -> Option<Description<'_>> {
        let name = setting.name;
        let synonyms: Vec<_> = match (scope, table::topic_with_synonym(name)) {
            (Scope::Cluster, _) => vec![self.layer(Source::Cluster, name)?],
            (Scope::Broker, Some(topic)) => self.synonyms(name, topic).collect(),
            (Scope::Broker, None) => {
                BROKER_WIDE.into_iter().filter_map(|source| self.layer(source, name)).collect()
            }
        };
        let value = synonyms.first().map(|it| it.value.to_owned());
        Some(Description { setting, value, synonyms, read_only: !table::is_dynamic(name) })
    }

    /// Kafka starts the list at the first value of `name` itself. So with only `log.roll.hours`
    /// set, `segment.ms` takes its value, lists nothing, and is called a default.
    fn synonyms(&self, name: &str, topic: &'static Setting) -> impl Iterator<Item = Layered<'_>> {
        let in_layer =
            move |source| topic.synonyms.iter().filter_map(move |it| self.layer(source, it.name));
        BROKER_WIDE.into_iter().flat_map(in_layer).skip_while(move |it| it.name != name)
    }

    fn layer(&self, source: Source, name: &'static str) -> Option<Layered<'_>> {
        let value = match source {
            Source::Topic | Source::Group => None,
            Source::Broker => self.broker.get(name).map(String::as_str),
            Source::Cluster => self.cluster.get(name).map(String::as_str),
            Source::Static => self.at_start.given(name),
            Source::Default => table::broker(name)?.default,
        };
        value.map(|value| Layered { name, value, source })
    }
}
