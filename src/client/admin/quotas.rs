//! Lists and changes the quotas of users, clients and addresses.

use std::collections::BTreeMap;
use std::fmt;

use super::{Admin, Target};
use crate::client::{ClientError, Result};
use crate::kafka::protocol::messages::client_quotas::*;
use crate::security::quota::{CLIENT, EntityName, QuotaEntity, USER};

const IP: &str = "ip";

/// Whom a quota is for. Kafka has quotas for addresses too, which [`QuotaEntity`] lacks.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entity {
    pub ip: Option<EntityName>,
    pub user: Option<EntityName>,
    pub client: Option<EntityName>,
}

/// An entity's quotas, by Kafka's keys.
pub type Limits = BTreeMap<String, f64>;

impl Entity {
    /// Whether `other` has every part that this entity has.
    pub fn is_part_of(&self, other: &Self) -> bool {
        self.parts().all(|part| other.parts().any(|theirs| theirs == part))
    }

    fn parts(&self) -> impl Iterator<Item = (&'static str, &EntityName)> {
        let parts = [(USER, &self.user), (CLIENT, &self.client), (IP, &self.ip)];
        parts.into_iter().filter_map(|(kind, name)| Some((kind, name.as_ref()?)))
    }

    fn to_wire(&self) -> Vec<EntityPart> {
        let part = |(kind, name): (&str, &EntityName)| {
            let name = if let EntityName::Exact(name) = name { Some(name.clone()) } else { None };
            EntityPart { entity_type: kind.into(), name }
        };
        self.parts().map(part).collect()
    }

    /// Returns `None` for an entity with a type of part that Apache Kafka does not have.
    fn from_wire(parts: Vec<EntityPart>) -> Option<Self> {
        let mut entity = Self::default();
        for EntityPart { entity_type, name } in parts {
            let part = match &*entity_type {
                USER => &mut entity.user,
                CLIENT => &mut entity.client,
                IP => &mut entity.ip,
                _ => return None,
            };
            *part = Some(name.map_or(EntityName::Default, EntityName::Exact));
        }
        Some(entity)
    }
}

impl From<QuotaEntity> for Entity {
    fn from(QuotaEntity { user, client }: QuotaEntity) -> Self {
        Self { user, client, ip: None }
    }
}

impl fmt::Display for Entity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |(kind, name): (&str, &EntityName)| match name {
            EntityName::Default => format!("the default {kind}"),
            EntityName::Exact(name) => format!("{kind} {name:?}"),
        };
        f.write_str(&Vec::from_iter(self.parts().map(part)).join(" with "))
    }
}

impl Admin {
    /// Every quota of the cluster.
    pub async fn describe_client_quotas(&mut self) -> Result<BTreeMap<Entity, Limits>> {
        self.brokers.ask(Target::Any, &DescribeClientQuotasRequest::default(), quotas_in).await
    }

    /// Sets each quota that has a value and removes each that has none, all or nothing.
    pub async fn alter_client_quotas(
        &mut self,
        entity: &Entity,
        changes: &[(&str, Option<f64>)],
    ) -> Result<()> {
        let edit = |&(key, value): &(&str, Option<f64>)| QuotaEdit {
            key: key.into(),
            value: value.unwrap_or_default(),
            removes: value.is_none(),
        };
        let edits = changes.iter().map(edit).collect();
        let entries = vec![QuotaEdits { entity: entity.to_wire(), edits }];
        let request = AlterClientQuotasRequest { entries, validate_only: false };
        let read = |mut response: AlterClientQuotasResponse| {
            let answer = response.entries.pop();
            let answer = answer.ok_or_else(|| ClientError::Unanswered(entity.to_string()))?;
            ClientError::check(answer.error, answer.error_message, || entity.to_string())
        };
        self.brokers.ask(Target::Any, &request, read).await?;

        let filter = |EntityPart { entity_type, name }| {
            let match_type = if name.is_some() { EXACT_NAME } else { DEFAULT_NAME };
            QuotaFilter { entity_type, match_type, name }
        };
        let filters = entity.to_wire().into_iter().map(filter).collect();
        let shows = |response| {
            let Ok(mut quotas) = quotas_in(response) else { return true };
            let limits = quotas.remove(entity).unwrap_or_default();
            changes.iter().all(|(key, value)| limits.get(*key) == value.as_ref())
        };
        let request = DescribeClientQuotasRequest { filters, is_strict: true };
        self.await_everywhere(&request, shows).await;
        Ok(())
    }
}

fn quotas_in(response: DescribeClientQuotasResponse) -> Result<BTreeMap<Entity, Limits>> {
    ClientError::check(response.error, response.error_message, || "its quotas".into())?;
    let entry = |DescribedQuotas { entity, values }| {
        let limits = values.into_iter().map(|QuotaValue { key, value }| (key, value));
        Some((Entity::from_wire(entity)?, limits.collect()))
    };
    Ok(response.entries.into_iter().flatten().filter_map(entry).collect())
}
