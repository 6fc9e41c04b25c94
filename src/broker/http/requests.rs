//! The metrics of Kafka's requests.

use super::Sources;
use super::page::Kind::{Counter, Histogram};
use super::page::{Family, Page};
use crate::base::metrics::{Amounts, Latencies, Sizes};
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::APIS;

#[rustfmt::skip]
mod families {
    use super::*;

    pub const DURATIONS: Family = Family("sapwood_request_duration_seconds", Histogram, "Time from a request's arrival to its answer, less long polls.");
    pub const ERRORS: Family = Family("sapwood_request_errors_total", Counter, "Responses that had this error in them.");
    pub const BYTES: Family = Family("sapwood_produce_batch_bytes", Histogram, "Size of each valid batch in Produce.");
    pub const RECORDS: Family = Family("sapwood_produce_batch_records", Histogram, "Records in each valid batch in Produce.");
}
use families::*;

/// These start at 0, so that `increase()` sees the first. All pairs would be 2,500 idle series.
const WATCHED: [(&str, &[ErrorCode]); 3] = [
    (
        "Produce",
        &[
            ErrorCode::KAFKA_STORAGE_ERROR,
            ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
            ErrorCode::MESSAGE_TOO_LARGE,
            ErrorCode::CORRUPT_MESSAGE,
            ErrorCode::INVALID_RECORD,
            ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER,
        ],
    ),
    ("Fetch", &[ErrorCode::KAFKA_STORAGE_ERROR, ErrorCode::OFFSET_OUT_OF_RANGE]),
    ("OffsetCommit", &[ErrorCode::COORDINATOR_NOT_AVAILABLE]),
];

pub fn add_to(page: &mut Page, sources: &Sources) {
    let of_api = |key| sources.stats().filter_map(move |it| it.requests.if_used(key));
    for api in APIS {
        let durations = Latencies::merge(of_api(api.key).map(|it| &it.durations));
        page.add_histogram(DURATIONS, &[("api", api.name.into())], (durations, 1e9));
    }
    for api in APIS {
        let watched = WATCHED.iter().find(|(name, _)| *name == api.name).map_or(&[][..], |it| it.1);
        for error in ErrorCode::ALL {
            let count: u64 = of_api(api.key).map(|it| it.errors(error.0).get()).sum();
            if count > 0 || watched.contains(error) {
                let name = error.to_string();
                page.add(
                    ERRORS,
                    &[("api", api.name.into()), ("error", name.as_str().into())],
                    count,
                );
            }
        }
    }
    page.add_histogram(BYTES, &[], (Sizes::merge(sources.stats().map(|it| &it.batch_bytes)), 1.0));
    let records = Amounts::merge(sources.stats().map(|it| &it.batch_records));
    page.add_histogram(RECORDS, &[], (records, 1.0));
}
