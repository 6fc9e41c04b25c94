//! DescribeClientQuotas and AlterClientQuotas.

use std::collections::BTreeSet;
use std::num::NonZero;

use super::{Context, Key, Refusal, change_each, code_and_message};
use crate::catalog::CatalogDraft;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::client_quotas::*;
use crate::security::MAX_USER_BYTES;
use crate::security::quota::{
    CLIENT, EntityName, QuotaEntity, QuotaType, Quotas, Rates, USER, describe_entity,
};

/// Kafka's third type of entity. The broker has no quotas by address, but tools ask for them all
/// the same.
const IP: &str = "ip";

/// An entity as requests have it: each part's type, and its name unless it is the default.
type Parts = Vec<(String, Option<String>)>;

impl Key for Parts {
    fn name(&self) -> String {
        describe_entity(self.iter().map(|(kind, name)| (kind.as_str(), name.as_deref())))
    }
}

pub fn describe_client_quotas(
    cx: &Context,
    request: DescribeClientQuotasRequest,
) -> DescribeClientQuotasResponse {
    let checked = check_filters(&request.filters);
    let is_wanted = |parts: &Parts| {
        let matches = |filter: &QuotaFilter| {
            parts.iter().any(|(kind, name)| {
                *kind == filter.entity_type
                    && (filter.match_type == ANY_NAME || *name == filter.name)
            })
        };
        request.filters.iter().all(matches)
            && (!request.is_strict || request.filters.len() == parts.len())
    };
    let catalog = cx.shard.catalog();
    let all = candidates(&catalog.security.quotas, &request.filters);
    let all = all.map(|(entity, rates)| (parts(entity), rates));
    let entries = all.filter(|(parts, _)| is_wanted(parts)).map(|(parts, rates)| {
        let values = QuotaType::ALL.into_iter().filter_map(|kind| {
            Some(QuotaValue { key: kind.key().into(), value: rates[kind as usize]?.get() as f64 })
        });
        DescribedQuotas { entity: to_wire(parts), values: values.collect() }
    });
    let entries = checked.is_ok().then(|| entries.collect());
    let (error, error_message) = code_and_message(checked);
    DescribeClientQuotasResponse { error, error_message, entries, throttle_time_ms: 0 }
}

/// The quotas among which are all that match `filters`. A filter by one name leaves few.
fn candidates<'a>(
    quotas: &'a Quotas,
    filters: &[QuotaFilter],
) -> Box<dyn Iterator<Item = (&'a QuotaEntity, &'a Rates)> + 'a> {
    let named = |kind| {
        let filter = filters.iter().find(|filter| filter.entity_type == kind)?;
        let name = filter.name.clone().map_or(EntityName::Default, EntityName::Exact);
        (filter.match_type != ANY_NAME).then_some(name)
    };
    match (named(USER), named(CLIENT)) {
        (Some(user), _) => Box::new(quotas.of_user(user)),
        (None, Some(client)) => Box::new(quotas.of_client(client)),
        (None, None) if filters.iter().any(|filter| filter.entity_type == IP) => {
            Box::new(std::iter::empty())
        }
        (None, None) => Box::new(quotas.iter()),
    }
}

fn check_filters(filters: &[QuotaFilter]) -> Result<(), Refusal> {
    let mut seen = BTreeSet::new();
    filters.iter().try_for_each(|QuotaFilter { entity_type, match_type, name }| {
        match (*match_type, name) {
            _ if ![USER, CLIENT, IP].contains(&entity_type.as_str()) => {
                Err(Refusal::new(ErrorCode::UNSUPPORTED_VERSION, "Unsupported entity type."))
            }
            _ if !seen.insert(entity_type) => {
                Err(Refusal::invalid("The filter has an entity type more than once."))
            }
            _ if entity_type == IP && filters.len() > 1 => {
                Err(Refusal::invalid("A filter by ip cannot also have a user or a client-id."))
            }
            (EXACT_NAME, Some(_)) | (DEFAULT_NAME | ANY_NAME, None) => Ok(()),
            _ => Err(Refusal::invalid("An exact match needs a name, and no other may have one.")),
        }
    })
}

pub async fn alter_client_quotas(
    cx: &Context,
    request: AlterClientQuotasRequest,
) -> AlterClientQuotasResponse {
    let asked = request.entries.into_iter().map(|QuotaEdits { entity, edits }| {
        (Parts::from_iter(entity.into_iter().map(|part| (part.entity_type, part.name))), edits)
    });
    let alter = move |draft: &mut CatalogDraft<'_>, parts: &Parts, edits: Vec<QuotaEdit>| {
        if is_address(parts) {
            // The edits are checked, but an address has no quota to remove.
            return match edits.iter().find(|edit| !edit.removes) {
                Some(edit) => Err(unknown_quota(&edit.key)),
                None => edited(Rates::default(), edits).map(drop),
            };
        }
        let entity = entity(parts)?;
        let rates = edited(draft.snapshot().security.quotas.rates(&entity), edits)?;
        if request.validate_only { Ok(()) } else { Ok(draft.configure_quota(entity, rates)?) }
    };
    let entries = change_each(cx, asked, alter).await.map(|(parts, outcome)| {
        let (error, error_message) = code_and_message(outcome);
        AlteredQuotas { error, error_message, entity: to_wire(parts) }
    });
    AlterClientQuotasResponse { entries: entries.collect(), throttle_time_ms: 0 }
}

/// As in Kafka, any key may be removed. Operators remove each quota that they do not set.
fn edited(mut rates: Rates, edits: Vec<QuotaEdit>) -> Result<Rates, Refusal> {
    let mut seen = BTreeSet::new();
    for QuotaEdit { key, value, removes } in &edits {
        if !seen.insert(key) {
            return Err(Refusal::invalid("The request has a quota more than once."));
        }
        match QuotaType::from_key(key) {
            Some(kind) if *removes => rates[kind as usize] = None,
            Some(kind) => rates[kind as usize] = Some(parse_rate(key, *value)?),
            None if *removes => {}
            None => return Err(unknown_quota(key)),
        }
    }
    Ok(rates)
}

fn parse_rate(key: &str, value: f64) -> Result<NonZero<u64>, Refusal> {
    let is_whole = value.fract() == 0.0 && value <= i64::MAX as f64;
    let invalid =
        || Refusal::invalid(format!("{key} must be a whole number of bytes a second, above 0."));
    NonZero::new(value as u64).filter(|_| is_whole).ok_or_else(invalid)
}

/// A quota that would not be enforced is refused, so that nobody relies on it.
fn unknown_quota(key: &str) -> Refusal {
    Refusal::invalid(format!(
        "Leave out {key}. sapwood has only the quotas producer_byte_rate and consumer_byte_rate, \
         for users and client ids."
    ))
}

fn is_address(parts: &Parts) -> bool {
    matches!(&parts[..], [(kind, _)] if kind == IP)
}

fn entity(parts: &Parts) -> Result<QuotaEntity, Refusal> {
    if parts.iter().any(|(_, name)| name.as_ref().is_some_and(|name| name.len() > MAX_USER_BYTES)) {
        return Err(Refusal::invalid(format!("A name has at most {MAX_USER_BYTES} bytes.")));
    }
    let invalid = || Refusal::invalid("A quota is for a user, a client-id, or one of each.");
    QuotaEntity::from_parts(parts.clone()).ok_or_else(invalid)
}

fn parts(entity: &QuotaEntity) -> Parts {
    entity.parts().map(|(kind, name)| (kind.into(), name.map(Into::into))).collect()
}

fn to_wire(parts: Parts) -> Vec<EntityPart> {
    parts.into_iter().map(|(entity_type, name)| EntityPart { entity_type, name }).collect()
}
