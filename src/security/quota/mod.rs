//! Limits on the bytes that users and clients produce and fetch, and which of them applies to whom.

mod bucket;

use std::num::NonZero;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::bucket::{TokenBucket, TokenBuckets};
use crate::base::shared_map::SharedMap;

/// Kafka's names for the parts of an entity.
pub const USER: &str = "user";
pub const CLIENT: &str = "client-id";
/// The memory of a quota, beyond its names.
const QUOTA_BYTES: usize = 240;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum QuotaType {
    Produce,
    Fetch,
}

/// An entity's limits in bytes a second, indexed by [`QuotaType`].
pub type Rates = [Option<NonZero<u64>>; 2];

/// Whom a quota is for: a user, a client id, or a pair of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct QuotaEntity {
    pub user: Option<EntityName>,
    pub client: Option<EntityName>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum EntityName {
    /// Stands for each user, or each client id, that has no quota of its own.
    Default,
    Exact(String),
}

#[derive(Clone, Default)]
pub struct Quotas {
    /// The entities of one user are next to each other.
    by_user: SharedMap<Arc<QuotaEntity>, Rates>,
    /// The same entities, under their client id and then their user.
    by_client: SharedMap<Arc<[Option<EntityName>; 2]>, Arc<QuotaEntity>>,
    bytes: usize,
}

/// The quota that applies to a client. Clients with equal keys share one token bucket. `user` or
/// `client` is `None` if the quota does not go by it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct BucketKey<'a> {
    pub kind: QuotaType,
    pub rate: NonZero<u64>,
    pub user: Option<&'a str>,
    pub client: Option<&'a str>,
}

/// Names an entity by its parts, such as "user=alice, default client-id".
pub fn describe_entity<'a>(parts: impl Iterator<Item = (&'a str, Option<&'a str>)>) -> String {
    let describe = |(kind, name)| match name {
        Some(name) => format!("{kind}={name}"),
        None => format!("default {kind}"),
    };
    Vec::from_iter(parts.map(describe)).join(", ")
}

impl QuotaEntity {
    /// Each part's type, and its name unless it is the default.
    pub fn parts(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        let parts = [(USER, &self.user), (CLIENT, &self.client)].into_iter();
        parts.filter_map(|(kind, name)| match name.as_ref()? {
            EntityName::Default => Some((kind, None)),
            EntityName::Exact(name) => Some((kind, Some(name.as_str()))),
        })
    }

    /// Builds an entity from each part's type and name, where `None` is the default. Returns `None`
    /// if there is no part, or one has an unknown or repeated type.
    pub fn from_parts(parts: impl IntoIterator<Item = (String, Option<String>)>) -> Option<Self> {
        let mut entity = Self::default();
        for (kind, name) in parts {
            let part = match kind.as_str() {
                USER if entity.user.is_none() => &mut entity.user,
                CLIENT if entity.client.is_none() => &mut entity.client,
                _ => return None,
            };
            *part = Some(name.map_or(EntityName::Default, EntityName::Exact));
        }
        Some(entity).filter(|entity| *entity != Self::default())
    }

    /// The entities whose quotas apply to this user and client id, strongest first. As in Kafka, a
    /// quota for the user beats one for the default user, which beats one for no user. Within each,
    /// the client id decides likewise.
    pub fn by_precedence(user: &str, client: &str) -> impl Iterator<Item = Self> {
        let choices =
            |name: &str| [Some(EntityName::Exact(name.into())), Some(EntityName::Default), None];
        choices(user)
            .into_iter()
            .flat_map(move |user| choices(client).map(|client| Self { user: user.clone(), client }))
    }
}

impl QuotaType {
    pub const ALL: [Self; 2] = [Self::Produce, Self::Fetch];

    pub fn from_key(key: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|quota| quota.key() == key)
    }

    /// The quota's name in Kafka.
    pub fn key(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Fetch => "consumer_byte_rate",
        }
    }
}

impl Quotas {
    pub fn is_empty(&self) -> bool {
        self.by_user.len() == 0
    }

    /// The memory that the quotas take.
    pub fn footprint(&self) -> usize {
        self.bytes
    }

    pub fn iter(&self) -> impl Iterator<Item = (&QuotaEntity, &Rates)> {
        self.by_user.into_iter().map(|(entity, rates)| (&**entity, rates))
    }

    /// The quotas whose entities have exactly this user, with any client id or none.
    pub fn of_user(&self, user: EntityName) -> impl Iterator<Item = (&QuotaEntity, &Rates)> {
        let first = QuotaEntity { user: Some(user), client: None };
        let found = self.by_user.range(first.clone()..).map(|(entity, rates)| (&**entity, rates));
        found.take_while(move |(entity, _)| entity.user == first.user)
    }

    /// The quotas whose entities have exactly this client id, with any user or none.
    pub fn of_client(&self, client: EntityName) -> impl Iterator<Item = (&QuotaEntity, &Rates)> {
        let client = Some(client);
        let found = self.by_client.range([client.clone(), None]..).map(|(_, entity)| &**entity);
        let found = found.take_while(move |entity| entity.client == client);
        found.map(|entity| (entity, &self.by_user[entity]))
    }

    /// The rates that are set for exactly this entity.
    pub fn rates(&self, entity: &QuotaEntity) -> Rates {
        self.by_user.get(entity).copied().unwrap_or_default()
    }

    pub(super) fn set(&mut self, entity: QuotaEntity, rates: Rates) {
        let names: usize = entity.parts().filter_map(|(_, name)| name).map(str::len).sum();
        let footprint = QUOTA_BYTES + 2 * names;
        let client_first = [entity.client.clone(), entity.user.clone()];
        if self.by_user.remove_cow(&entity).is_some() {
            self.by_client.remove_cow(&client_first);
            self.bytes -= footprint;
        }
        if rates != Rates::default() {
            let entity = Arc::new(entity);
            self.by_user.insert_cow(entity.clone(), rates);
            self.by_client.insert_cow(client_first.into(), entity);
            self.bytes += footprint;
        }
    }

    /// The quota that applies to this user and client id, if any.
    pub fn resolve<'a>(
        &self,
        kind: QuotaType,
        user: &'a str,
        client: &'a str,
    ) -> Option<BucketKey<'a>> {
        QuotaEntity::by_precedence(user, client).find_map(|entity| {
            let rate = self.rates(&entity)[kind as usize]?;
            let user = entity.user.and(Some(user));
            Some(BucketKey { kind, rate, user, client: entity.client.and(Some(client)) })
        })
    }
}
