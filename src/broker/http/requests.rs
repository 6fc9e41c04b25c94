//! The metrics of Kafka's requests.

use super::PageSources;
use super::page::{Family, Page, families};
use crate::base::metrics::{Amounts, Latencies, Sizes};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::APIS;

families! {
    DURATIONS = Histogram("sapwood_request_duration_seconds", "Time from a request's arrival to its answer, less long polls.");
    ERRORS = Counter("sapwood_request_errors_total", "Responses that had this error in them.");
    BYTES = Histogram("sapwood_produce_batch_bytes", "Size of each valid batch in Produce.");
    RECORDS = Histogram("sapwood_produce_batch_records", "Records in each valid batch in Produce.");
}

/// The errors whose series exist from the start, so that `increase()` sees their first occurrence.
/// Doing that for every pair of an API and an error would make 2,500 idle series.
fn watched_errors(api: &str) -> &'static [ErrorCode] {
    match api {
        "Produce" => &[
            ErrorCode::KAFKA_STORAGE_ERROR,
            ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
            ErrorCode::MESSAGE_TOO_LARGE,
            ErrorCode::CORRUPT_MESSAGE,
            ErrorCode::INVALID_RECORD,
            ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER,
        ],
        "Fetch" => &[ErrorCode::KAFKA_STORAGE_ERROR, ErrorCode::OFFSET_OUT_OF_RANGE],
        "OffsetCommit" => &[ErrorCode::COORDINATOR_NOT_AVAILABLE],
        _ => &[],
    }
}

pub fn add_to(page: &mut Page, sources: &PageSources) {
    let of_api = |key| sources.stats().filter_map(move |stats| stats.requests.if_used(key));
    for api in APIS {
        let durations = Latencies::merge(of_api(api.key).map(|stats| &stats.durations));
        page.add_histogram(DURATIONS, &[("api", api.name.into())], durations);
    }
    for api in APIS {
        for error in ErrorCode::ALL {
            let count: u64 = of_api(api.key).map(|stats| stats.errors(error.0).get()).sum();
            if count > 0 || watched_errors(api.name).contains(error) {
                let name = error.to_string();
                let labels = [("api", api.name.into()), ("error", name.as_str().into())];
                page.add(ERRORS, &labels, count);
            }
        }
    }
    page.add_histogram(BYTES, &[], Sizes::merge(sources.stats().map(|stats| &stats.batch_bytes)));
    let records = Amounts::merge(sources.stats().map(|stats| &stats.batch_records));
    page.add_histogram(RECORDS, &[], records);
}
