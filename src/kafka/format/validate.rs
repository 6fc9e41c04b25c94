//! The checks that a produced batch must pass, in the order in which Kafka makes them.

use std::ops::ControlFlow;

use bytes::{Buf, Bytes};

use super::batch::{self, Batch, FRAMING_BYTES, HEADER_BYTES, Header, MAGIC, MAGIC_AT};
use super::codecs::{Codecs, Recompressed};
use super::compression::{Codec, DecompressError, Framing, Levels, ReadOptions};
use super::reader::{RecordHead, RecordsError};
use super::rewrite::{RewriteError, Target};
use crate::base::config::LogConfig;
use crate::base::{Offset, Timestamp};

/// The smallest length field of any message format: that of an empty message in the first.
const SMALLEST_LENGTH: i32 = 14;

/// Why a batch was refused. The text goes back to the producer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("the batch is corrupt: {0}")]
    Corrupt(&'static str),
    #[error("the batch is not valid: {0}")]
    Invalid(&'static str),
    #[error("record {index} is not valid: {why}")]
    InvalidRecord { index: i32, why: &'static str },
    #[error("the batch has {size} bytes, over the topic's max.message.bytes of {max}")]
    TooLarge { size: usize, max: usize },
    #[error("the batch has {size} bytes, and none above {} can be stored", batch::MAX_BYTES)]
    AboveAnyLimit { size: usize },
    #[error(
        "the batch would be over the topic's max.message.bytes of {max} once it is stored with the \
         codec {codec}"
    )]
    GrowsTooLarge { codec: &'static str, max: usize },
    #[error(
        "decompressing the batch needs more than {limit} bytes of memory; send smaller batches or \
         raise sapwood.memory.bytes"
    )]
    NeedsMemory { limit: usize },
    #[error(
        "the records expand to more than {limit} bytes; send smaller batches or raise \
         sapwood.batch.expanded.max.bytes"
    )]
    Expands { limit: usize },
    #[error("record {index} has timestamp {timestamp}, outside the topic's {setting}")]
    TimestampOutOfRange { index: i32, timestamp: Timestamp, setting: &'static str },
    #[error("only the broker may mark a batch as LogAppendTime")]
    ClaimsLogAppendTime,
    #[error("zstd needs Produce version 7 or later; upgrade the client")]
    ZstdTooEarly,
    #[error("the batch cannot be decoded: {0}")]
    Undecodable(&'static str),
}

impl From<RecordsError> for BatchError {
    fn from(error: RecordsError) -> Self {
        match error {
            RecordsError::UnknownCodec => Self::Undecodable("its codec is unknown"),
            RecordsError::Decompress(DecompressError::Undecodable) => {
                Self::Undecodable("its compressed stream is broken")
            }
            RecordsError::Decompress(DecompressError::TooLarge { limit }) => {
                Self::Expands { limit }
            }
            RecordsError::Decompress(DecompressError::NeedsMemory { limit }) => {
                Self::NeedsMemory { limit }
            }
            RecordsError::Malformed { index } => {
                Self::InvalidRecord { index, why: "it is malformed" }
            }
            RecordsError::Surplus => Self::Invalid("it holds more records than its count"),
        }
    }
}

/// What the checks need besides the batch itself.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub config: &'a LogConfig,
    pub now: Timestamp,
    /// Whether the request's version is one that may carry zstd.
    pub zstd_allowed: bool,
    pub max_expanded_bytes: usize,
}

/// A batch as it is to be stored, but for its offset, leader epoch and append time.
#[derive(Debug)]
pub struct Validated {
    pub batch: Batch,
    /// Whether the batch must be passed on before another is validated. See [`Recompressed`].
    pub holds_reservation: bool,
}

/// Checks one partition's bytes from a Produce request. An ordinary batch is checked at once.
pub async fn validate(
    mut bytes: Bytes,
    context: Context<'_>,
    codecs: &Codecs,
) -> Result<Validated, BatchError> {
    let Context { config, max_expanded_bytes, .. } = context;
    let (header, codec) = check_framing(&bytes, context)?;
    check_header(&header, config)?;

    bytes.advance(HEADER_BYTES);
    let records = bytes;
    let max_memory_bytes = codecs.max_memory_bytes();
    let options = ReadOptions { is_strict: true, max_expanded_bytes, max_memory_bytes };
    let mut open = codecs.open(&header, &records, options);
    let mut index = 0;
    let mut max_timestamp = Timestamp::NONE;
    let check = |head: RecordHead<'_>| {
        let checked = check_record(&head, index, codec, &context);
        index += 1;
        max_timestamp = max_timestamp.max(head.timestamp);
        checked.map_or_else(ControlFlow::Break, ControlFlow::Continue)
    };
    if let Some(error) = open.for_each_head(check).await? {
        return Err(error);
    }

    // A stream that only some clients can read is compressed anew, so that all can.
    let wanted = Codec::from_name(config.compression).unwrap_or(codec);
    let mut validated = if wanted == codec && open.stream().framing() == Some(Framing::Standard) {
        drop(open);
        Validated { batch: Batch { header, records }, holds_reservation: false }
    } else {
        let levels = Levels { gzip: config.gzip_level, zstd: config.zstd_level };
        let max = config.max_message_bytes.min(batch::MAX_BYTES);
        let target = Target { codec: wanted, levels, max_bytes: max };
        let recompressed = Box::pin(open.recompress(target)).await.map_err(|error| match error {
            RewriteError::Records(error) => error.into(),
            RewriteError::TooLarge { .. } => {
                BatchError::GrowsTooLarge { codec: wanted.name(), max }
            }
        });
        let Recompressed { batch, holds_reservation } = recompressed?;
        Validated { batch, holds_reservation }
    };
    if !config.log_append_time {
        validated.batch.set_max_timestamp(max_timestamp, false);
    }
    Ok(validated)
}

/// Checks that `bytes` are exactly one intact batch.
fn check_framing(bytes: &[u8], context: Context<'_>) -> Result<(Header, Codec), BatchError> {
    use BatchError::{Corrupt, Invalid};
    const NOT_ONE: BatchError = Invalid("a partition takes exactly one whole batch per request");

    let length = bytes.get(8..FRAMING_BYTES).ok_or(NOT_ONE)?.get_i32();
    if length < SMALLEST_LENGTH {
        return Err(Corrupt("its length is too small"));
    }
    let magic = *bytes.get(MAGIC_AT).ok_or(NOT_ONE)? as i8;
    if !(0..=MAGIC).contains(&magic) {
        return Err(Corrupt("its magic byte names no known format"));
    }
    if length as usize + FRAMING_BYTES != bytes.len() {
        return Err(NOT_ONE);
    }
    if magic < MAGIC {
        return Err(Invalid("message formats before version 2 are not supported"));
    }
    let header = Header::parse(bytes).ok_or(Corrupt("its length is too small"))?;
    let codec = header.codec().ok_or(RecordsError::UnknownCodec)?;
    if codec == Codec::Zstd && !context.zstd_allowed {
        return Err(BatchError::ZstdTooEarly);
    }
    if header.base_offset != Offset(0) {
        return Err(Invalid("its base offset must be 0"));
    }
    let size = bytes.len();
    if size > batch::MAX_BYTES {
        return Err(BatchError::AboveAnyLimit { size });
    }
    if size > context.config.max_message_bytes {
        return Err(BatchError::TooLarge { size, max: context.config.max_message_bytes });
    }
    if !batch::crc_matches(&header, bytes) {
        return Err(Corrupt("its checksum does not match"));
    }
    Ok((header, codec))
}

fn check_header(header: &Header, config: &LogConfig) -> Result<(), BatchError> {
    use BatchError::Invalid;
    if header.record_count <= 0 || header.last_offset_delta != header.record_count - 1 {
        return Err(Invalid("its record count must be its last offset delta plus 1"));
    }
    if header.is_control() {
        return Err(Invalid("clients may not write control batches"));
    }
    if header.producer.is_idempotent() && header.producer.base_sequence < 0 {
        return Err(Invalid("it has a producer id and a negative sequence"));
    }
    if header.has_log_append_time() && config.log_append_time {
        return Err(BatchError::ClaimsLogAppendTime);
    }
    Ok(())
}

#[inline]
fn check_record(
    head: &RecordHead<'_>,
    index: i32,
    codec: Codec,
    &Context { config, now, .. }: &Context<'_>,
) -> Result<(), BatchError> {
    let invalid = |why| BatchError::InvalidRecord { index, why };
    if codec != Codec::None && head.size > config.max_decompressed_record_bytes {
        return Err(invalid("it is over the topic's max.decompressed.message.bytes"));
    }
    // The batch's base offset is 0.
    if head.offset != Offset(index.into()) {
        const WHY: &str = "offset deltas must count from 0";
        return Err(if codec == Codec::None { invalid(WHY) } else { BatchError::Undecodable(WHY) });
    }
    if config.compact && head.key.is_none() {
        return Err(invalid("a compacted topic needs a key"));
    }
    let timestamp = head.timestamp;
    if !config.log_append_time && timestamp != Timestamp::NONE {
        let outside = |setting| BatchError::TimestampOutOfRange { index, timestamp, setting };
        if now.since(timestamp) > config.timestamp_before_max_ms {
            return Err(outside("message.timestamp.before.max.ms"));
        }
        if timestamp.since(now) > config.timestamp_after_max_ms {
            return Err(outside("message.timestamp.after.max.ms"));
        }
    }
    Ok(())
}

/// Validates a batch away from any shard or runtime.
#[cfg(any(test, fuzzing))]
pub fn validate_now(bytes: Bytes, config: &LogConfig, now: Timestamp) -> Result<Batch, BatchError> {
    use futures_util::FutureExt;

    let context = Context { config, now, zstd_allowed: true, max_expanded_bytes: 8 << 20 };
    let codecs = Codecs::default();
    let mut validation = std::pin::pin!(validate(bytes, context, &codecs));
    loop {
        if let Some(outcome) = validation.as_mut().now_or_never() {
            return outcome.map(|validated| validated.batch);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::kafka::format::batch::Producer;
    use crate::kafka::format::reader::RecordReader;
    use crate::kafka::format::record::Record;

    const NOW: Timestamp = Timestamp(1_800_000_000_000);

    fn sample(codec: Codec) -> Batch {
        let records = [
            Record { timestamp_delta: 9, ..Record::new(0, Some(b"k"), Some(&[b'a'; 300])) },
            Record::new(1, None, None),
        ];
        Batch::build(&records, NOW, codec, Producer::NONE)
    }

    fn check(bytes: Bytes, settings: &[(&str, &str)]) -> Result<Batch, BatchError> {
        validate_now(bytes, &LogConfig::with(settings), NOW)
    }

    #[test]
    fn a_good_batch_is_kept_byte_for_byte() {
        for bytes in Codec::ALL.map(|codec| sample(codec).to_bytes()) {
            assert_eq!(check(bytes.clone(), &[]).unwrap().to_bytes(), bytes);
        }
    }

    #[test]
    fn a_wrong_max_timestamp_is_corrected_under_a_new_crc() {
        let mut wrong = sample(Codec::Lz4);
        wrong.set_max_timestamp(Timestamp::NONE, false);
        assert_eq!(check(wrong.to_bytes(), &[]).unwrap().to_bytes(), sample(Codec::Lz4).to_bytes());
    }

    #[test]
    fn the_topics_codec_replaces_the_producers() {
        let stored =
            check(sample(Codec::Gzip).to_bytes(), &[("compression.type", "zstd")]).unwrap();
        assert_eq!(stored.to_bytes(), sample(Codec::Zstd).to_bytes());
    }

    #[test]
    fn size_is_checked_again_after_recompression() {
        let settings = [("compression.type", "uncompressed"), ("max.message.bytes", "200")];
        let refused = check(sample(Codec::Zstd).to_bytes(), &settings).unwrap_err();
        assert_eq!(refused, BatchError::GrowsTooLarge { codec: "none", max: 200 });
    }

    #[test]
    fn a_batch_that_no_setting_would_allow_does_not_blame_one() {
        let size = batch::MAX_BYTES + 1;
        let mut bytes = vec![0; size];
        let header = Header { length: (size - FRAMING_BYTES) as i32, ..sample(Codec::None).header };
        bytes[..HEADER_BYTES].copy_from_slice(&header.to_bytes());
        let refused = check(bytes.into(), &[("max.message.bytes", "2000000000")]).unwrap_err();
        assert_eq!(refused, BatchError::AboveAnyLimit { size });
    }

    /// The sample, with another stream in place of its own and a length and a CRC to match.
    fn with_stream(codec: Codec, stream: &[u8]) -> Bytes {
        let mut batch = Batch { records: Bytes::copy_from_slice(stream), ..sample(codec) };
        batch.header.length = (batch.size() - FRAMING_BYTES) as i32;
        batch.renew_crc();
        batch.to_bytes()
    }

    #[test]
    fn a_stream_that_is_cut_at_any_length_is_refused() {
        for codec in Codec::ALL {
            let stream = sample(codec).records;
            for length in 0..stream.len() {
                let outcome = check(with_stream(codec, &stream[..length]), &[]);
                assert!(outcome.is_err(), "{codec:?} cut to {length} of {}", stream.len());
            }
        }
    }

    #[test]
    fn padding_that_kafka_tolerates_is_not_stored() {
        for codec in [Codec::Gzip, Codec::Snappy, Codec::Lz4] {
            let padded = with_stream(codec, &[&sample(codec).records[..], &[0; 3]].concat());
            assert_eq!(check(padded, &[]).unwrap().to_bytes(), sample(codec).to_bytes());
        }
    }

    #[test]
    fn a_length_may_be_padded_to_five_bytes_and_no_further() {
        let plain = sample(Codec::None).records;
        let padded_to = |bytes: usize| {
            let length = [&[plain[0], plain[1] | 0x80][..], &vec![0x80; bytes - 3], &[0]].concat();
            check(with_stream(Codec::None, &[&length, &plain[2..]].concat()), &[]).map(drop)
        };
        assert_eq!(padded_to(5), Ok(()));
        let malformed = BatchError::InvalidRecord { index: 0, why: "it is malformed" };
        assert_eq!(padded_to(6), Err(malformed));
    }

    proptest! {
        #[test]
        fn whatever_passes_is_well_formed(
            codec in prop::sample::select(&Codec::ALL[..]),
            changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
        ) {
            let mut bytes = sample(codec).to_bytes().to_vec();
            for (at, byte) in changes {
                let at = at.index(bytes.len());
                bytes[at] = byte;
            }
            // A fitting CRC lets the damage reach the parsers behind it.
            let crc = crc_fast::crc32_iscsi(&bytes[21..]);
            bytes[17..21].copy_from_slice(&crc.to_be_bytes());
            if let Ok(batch) = check(bytes.into(), &[]) {
                prop_assert!(batch::crc_matches(&batch.header, &batch.to_bytes()));
                let mut reader = RecordReader::default();
                reader.open(&batch.header, batch.records).unwrap();
                let deltas = std::iter::from_fn(|| Some(reader.next_record().unwrap()?.offset_delta));
                prop_assert!(deltas.eq(0..batch.header.record_count));
            }
        }
    }
}
