//! Why a group is behind, in words.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::cli::report::Cell;
use crate::coordinator::lag::Cause;
use crate::kafka::protocol::messages::LagCause;

/// A paragraph names at most this many topics, and this many partitions of each.
const MAX_NAMED: usize = 8;

/// A paragraph for each cause and subject, in the order of the causes.
pub fn paragraphs(causes: &[LagCause]) -> String {
    let mut text = String::new();
    for same in merged(causes) {
        let LagCause { cause, explanation, remedy, .. } = same[0];
        let [cause, explanation, remedy] =
            [cause, explanation, remedy].map(|text| Cell::from(&**text));
        let _ = write!(
            text,
            "\n{cause}: {}\n  reason: {explanation}\n  remedy: {remedy}\n",
            heading(&same)
        );
    }
    text
}

/// A sentence for each finding that settles no cause.
pub fn doubts(findings: &[LagCause]) -> Vec<String> {
    let sentence = |same: Vec<&LagCause>| {
        format!("no cause is known for {}: {}", heading(&same), Cell::from(&*same[0].explanation))
    };
    merged(findings).map(sentence).collect()
}

/// Puts together the findings that differ only in their topic.
fn merged(causes: &[LagCause]) -> impl Iterator<Item = Vec<&LagCause>> {
    let mut merged = BTreeMap::<_, Vec<_>>::new();
    for one @ LagCause { cause, subject, client_id, explanation, .. } in causes {
        let key = (Cause::from_name(cause), subject, client_id, explanation);
        merged.entry(key).or_default().push(one);
    }
    merged.into_values()
}

/// Such as `orders:0,1 (partition 1, client etl)`.
fn heading(same: &[&LagCause]) -> String {
    let places = same.iter().map(|one| {
        format!("{}:{}", one.topic, some_of(one.partitions.iter().map(i32::to_string), ","))
    });
    let LagCause { cause, subject, client_id, .. } = same[0];
    let kind = match Cause::from_name(cause) {
        Some(Cause::OpenTransaction) => "transaction",
        Some(Cause::Quota) => "quota of",
        Some(Cause::HotPartition) => "partition",
        _ => "consumer",
    };
    let subject = (!subject.is_empty()).then(|| format!("{kind} {subject}"));
    let client = (!client_id.is_empty()).then(|| format!("client {client_id}"));
    let names = Vec::from_iter(subject.into_iter().chain(client)).join(", ");
    let names = if names.is_empty() { names } else { format!(" ({names})") };
    Cell::from(some_of(places, " ") + &names).to_string()
}

fn some_of(items: impl ExactSizeIterator<Item = String>, separator: &str) -> String {
    let more = items.len().checked_sub(MAX_NAMED).filter(|more| *more > 0);
    let named = Vec::from_iter(items.take(MAX_NAMED)).join(separator);
    named + &more.map(|more| format!(" and {more} more")).unwrap_or_default()
}
