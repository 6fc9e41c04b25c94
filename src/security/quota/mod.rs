//! Limits on the bytes that users and clients produce and fetch, and which of them applies to whom.

mod bucket;

use std::collections::BTreeMap;
use std::num::NonZero;

use serde::{Deserialize, Serialize};

pub use self::bucket::{Bucket, Buckets};

/// Kafka's names for the parts of an entity.
pub const USER: &str = "user";
pub const CLIENT: &str = "client-id";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Traffic {
    Produce,
    Fetch,
}

/// In bytes a second, by [`Traffic`].
pub type Rates = [Option<NonZero<u64>>; 2];

/// A user, a client id, or a pair of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Entity {
    pub user: Option<Name>,
    pub client: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Name {
    /// Each that has no quota of its own.
    Default,
    Exact(String),
}

#[derive(Clone, Default)]
pub struct Quotas(BTreeMap<Entity, Rates>);

/// A rate, and those who share it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Share<'a> {
    pub traffic: Traffic,
    pub rate: NonZero<u64>,
    pub user: Option<&'a str>,
    pub client: Option<&'a str>,
}

impl Entity {
    /// From each part's type, and its name unless it is the default.
    pub fn of_parts(parts: impl IntoIterator<Item = (String, Option<String>)>) -> Option<Self> {
        let mut entity = Self::default();
        for (kind, name) in parts {
            let part = match kind.as_str() {
                USER if entity.user.is_none() => &mut entity.user,
                CLIENT if entity.client.is_none() => &mut entity.client,
                _ => return None,
            };
            *part = Some(name.map_or(Name::Default, Name::Exact));
        }
        Some(entity).filter(|it| *it != Self::default())
    }
}

impl Traffic {
    pub const ALL: [Self; 2] = [Self::Produce, Self::Fetch];

    pub fn named(key: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.key() == key)
    }

    /// Its quota's name in Kafka.
    pub fn key(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Fetch => "consumer_byte_rate",
        }
    }
}

impl Quotas {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Entity, &Rates)> {
        self.0.iter()
    }

    pub fn of(&self, entity: &Entity) -> Rates {
        self.0.get(entity).copied().unwrap_or_default()
    }

    pub(super) fn set(&mut self, entity: Entity, rates: Rates) {
        match rates == Rates::default() {
            true => self.0.remove(&entity),
            false => self.0.insert(entity, rates),
        };
    }

    /// By Kafka's order: the user's name counts before the client's, and each before its default.
    pub fn share<'a>(&self, traffic: Traffic, user: &'a str, client: &'a str) -> Option<Share<'a>> {
        let choices = |name: &str| [Some(Name::Exact(name.into())), Some(Name::Default), None];
        let mut entities = choices(user)
            .into_iter()
            .flat_map(|user| choices(client).map(|client| Entity { user: user.clone(), client }));
        entities.find_map(|entity| {
            let rate = self.of(&entity)[traffic as usize]?;
            Some(Share {
                traffic,
                rate,
                user: entity.user.and(Some(user)),
                client: entity.client.and(Some(client)),
            })
        })
    }
}
