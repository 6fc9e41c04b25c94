//! The fields that `sapwood inspect` prints for a segment, a batch, a record and an index entry.

use crate::cli::report::{Cell, Field, field};
use crate::kafka::format::batch::Header;
use crate::kafka::format::compression::Codec;
use crate::kafka::format::record::Record;
use crate::tools::inspect::{Entry, Kind, Segment, StoredBatch, Summary, control_type};

pub fn segment(segment: &Segment, summary: &Summary, is_damaged: bool) -> Vec<Field<'static>> {
    vec![
        field("file", segment.file_name(Kind::Log)).json_only(),
        field("base_offset", segment.base),
        field("state", if is_damaged { "damaged" } else { segment.state.name() }),
        field("first_offset", summary.first_offset),
        field("last_offset", summary.last_offset),
        field("first_timestamp", summary.first_timestamp),
        field("max_timestamp", summary.max_timestamp),
        field("size_bytes", summary.log_bytes).titled("bytes"),
        field("index_entries", summary.index_entries),
        field("time_entries", summary.time_index_entries),
        field("gap_entries", summary.gaps_entries).json_only(),
    ]
}

pub fn batch(batch: &StoredBatch) -> Vec<Field<'static>> {
    let header @ Header { producer, .. } = &batch.header;
    let if_idempotent = |number: i64| producer.is_idempotent().then_some(number);
    let horizon = header.delete_horizon();
    let flags: [Option<String>; 4] = [
        header.is_transactional().then(|| "transactional".into()),
        header.is_control().then(|| "control".into()),
        header.has_log_append_time().then(|| "log_append_time".into()),
        horizon.map(|time| format!("delete_horizon={}", Cell::Time(time))),
    ];
    vec![
        field("position", batch.position),
        field("size_bytes", header.size()).titled("bytes"),
        field("base_offset", header.base_offset),
        field("last_offset", header.last_offset()),
        field("records", header.record_count),
        field("max_timestamp", header.max_timestamp),
        field("codec", header.codec().map(Codec::name)),
        field("producer_id", if_idempotent(producer.id)),
        field("producer_epoch", if_idempotent(producer.epoch.into())).json_only(),
        field("base_sequence", if_idempotent(producer.base_sequence.into())).json_only(),
        field("leader_epoch", header.leader_epoch).json_only(),
        field("crc", header.crc).json_only(),
        field("transactional", header.is_transactional()).json_only(),
        field("control", header.is_control()).json_only(),
        field("log_append_time", header.has_log_append_time()).json_only(),
        field("delete_horizon_timestamp", horizon).json_only(),
        field("flags", flags.into_iter().flatten().reduce(|all, next| all + "," + &next))
            .text_only(),
    ]
}

pub fn record<'a>(batch: &StoredBatch, record: Record<'a>) -> Vec<Field<'a>> {
    vec![
        field("offset", batch.header.offset_of(&record)),
        field("timestamp", batch.header.timestamp_of(&record)),
        field("batch_position", batch.position).json_only(),
        field("marker", control_type(&batch.header, &record)),
        field("headers", Cell::Headers(record)),
        field("key", record.key),
        field("value", record.value),
    ]
}

pub fn entry(entry: &Entry) -> Vec<Field<'static>> {
    let number = field("entry", entry.number);
    let offset = field("offset", entry.offset);
    match (entry.timestamp, entry.aborted) {
        (Some(timestamp), _) => vec![number, field("timestamp", timestamp), offset],
        (_, Some(aborted)) => vec![
            number,
            field("producer_id", aborted.producer_id),
            field("first_offset", aborted.first_offset),
            offset,
            field("last_stable_offset", aborted.last_stable),
        ],
        _ => vec![number, offset, field("position", entry.position)],
    }
}
