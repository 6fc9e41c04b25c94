//! The fuzz targets that need storage's own parts. Each puts its input on a simulated disk.

use std::path::Path;
use std::rc::Rc;

use bytes::Bytes;

use super::checkpoint::Checkpoint;
use super::journal::{
    BadBlocks, JournalFiles, JournalItem, JournalPosition, JournalReader, sealed_frame,
};
use super::layout;
use super::offline::repair::segment_plan::{EndRule, SegmentPlan, SegmentSource, Step};
use super::segment::salvage::SegmentFacts;
use super::segment::scanner::{ExpectedOffset, Extent, Gaps, Scanner};
use super::segment::{ActiveSegment, IndexKind};
use super::state_log::{self, StateLog, StateMachine};
use crate::base::clock::in_simulated_time;
use crate::base::memory::Memory;
use crate::base::{Offset, Position, Timestamp};
use crate::disk::{Mode, Simulated, Volume};
use crate::kafka::format::batch::{self, Batch};
use crate::kafka::format::epochs::LeaderEpochs;
use crate::kafka::format::index;

const JOURNAL_ID: u64 = 0x0123_4567_89ab_cdef;

/// Runs `read` on a simulated disk that has `contents` at `path`.
fn on_disk<T>(path: &str, contents: Vec<u8>, read: impl AsyncFnOnce(&Volume) -> T) -> T {
    in_simulated_time(0, async {
        let volume = Volume::new(Rc::new(Simulated::new(0)), Path::new(Simulated::ROOT));
        for dir in [layout::STATE_DIR, layout::JOURNAL_DIR] {
            volume.create_dir(dir).await.unwrap();
        }
        volume.write(path, contents.into()).await.unwrap();
        read(&volume).await
    })
}

/// Splits off a part whose length is its first byte.
fn take_part<'a>(input: &mut &'a [u8]) -> &'a [u8] {
    let len = input.split_off_first().map_or(0, |len| usize::from(*len));
    input.split_off(..len.min(input.len())).unwrap_or_default()
}

/// The reverse of [`take_part`].
fn with_length(part: &[u8]) -> Vec<u8> {
    [&[part.len() as u8], part].concat()
}

/// Loads a state log. With `is_framed`, the input is only its records, and is given sound checksums
/// so that it reaches the decoder. Otherwise it is the whole file.
pub fn load_state_log<S: StateMachine>(bytes: &[u8], is_framed: bool) -> Option<S> {
    let file = if is_framed { state_log::encode_file(bytes).into() } else { bytes.into() };
    on_disk("file", file, async |volume| StateLog::load(volume, "file").await.ok())
}

pub fn checkpoint(bytes: &[u8], is_framed: bool) {
    let state = load_state_log::<Checkpoint>(bytes, is_framed);
    state.into_iter().flat_map(StateMachine::into_records).for_each(drop);
}

/// Returns the records of all the frames of a sound state log.
pub fn records_in(file: &[u8]) -> Vec<u8> {
    let mut records = Vec::new();
    let mut at = state_log::FRAMES_AT;
    while let Some(frame) = state_log::parse_frame(&file[at..]) {
        records.extend(frame);
        at += state_log::FRAME_HEADER_BYTES + frame.len();
    }
    records
}

/// Scans a segment, and plans its repair. The input is a mode byte, an offset index, a list of
/// gaps, and a log. From its lowest bits up, the mode chooses the kind of gaps (2 bits), the end
/// rule (2) and the offset to look up (4). Its top bit also takes the recorded end away.
pub fn segment(mut input: &[u8]) {
    let Some(&mode) = input.split_off_first() else { return };
    let [entries, gaps] = [(); 2].map(|()| Bytes::copy_from_slice(take_part(&mut input)));
    let base = Offset(0);
    let limit = Offset(6);
    let target = Offset((mode >> 4).into());
    let (at, expected) = match index::offset_floor(&entries, base, target) {
        Some((last, at)) => (at, ExpectedOffset::Last(last)),
        None => (Position::START, ExpectedOffset::Base(base)),
    };
    index::time_floor(&entries, base, Timestamp(target.0));
    let gaps = match mode & 3 {
        0 => Gaps::None,
        1 => Gaps::Unknown,
        _ => Gaps::Listed { base, entries: gaps },
    };
    let mut scanner = Scanner::new(at, expected, gaps.clone(), LeaderEpochs::default());
    let end = Position::START + input.len();
    let extent = Extent { end, largest_batch: 1 << 20, offset_limit: None };

    let recorded_end = (mode < 128).then_some((end.into(), limit));
    let facts = SegmentFacts::new(base..limit, &LeaderEpochs::default());
    let facts = SegmentFacts { recorded_end, gaps, index: Some(entries), ..facts };
    let end_rules = [EndRule::Closed, EndRule::Synced, EndRule::FirstGap, EndRule::Unbounded];
    let end_rule = end_rules[usize::from(mode >> 2 & 3)];
    let source = SegmentSource { path: "log".into(), facts, end_rule, acknowledged: target };

    on_disk("log", input.into(), async |volume| {
        let file = volume.open("log", Mode::DIRECT).await.unwrap();
        let budget = Memory::new(1 << 20).reads;
        while let Ok(Some(_)) = scanner.next(&file, extent, 1, &budget).await {}

        // A repair must leave sound batches, in order.
        let mut plan = SegmentPlan::of(volume, &source, &[]).await.unwrap();
        let mut next = base;
        while let Some(step) = plan.next().await.unwrap() {
            let offsets = match step {
                Step::Keep(batch) | Step::Mend(batch) | Step::Replay(batch) => {
                    assert!(batch::crc_matches(&batch.header, &batch.to_bytes()));
                    assert_eq!(batch.header.size(), batch.size());
                    batch.header.offsets()
                }
                Step::Fill { offsets, .. } | Step::Skip(offsets) => offsets,
                Step::Drop { .. } => continue,
            };
            assert!(next <= offsets.start && !offsets.is_empty() && offsets.end <= limit);
            next = offsets.end;
        }
    });
}

/// Sound inputs for [`segment`], from which the fuzzer starts.
pub fn segment_samples() -> Vec<Vec<u8>> {
    let sample = |(mode, offsets): (u8, &[i64])| {
        let mut segment = ActiveSegment::new(Offset(0));
        let mut log = Vec::new();
        for batch in offsets.iter().copied().map(Batch::sample) {
            segment.append(&batch.header, 100);
            log.extend(batch.to_bytes());
        }
        let [entries, gaps] =
            [IndexKind::Offset, IndexKind::Gaps].map(|kind| with_length(&segment.pending[kind]));
        [vec![mode], entries, gaps, log].concat()
    };
    let whole = &[0, 1, 2, 3, 4, 5][..];
    let compacted = &[1, 2, 4, 5][..];
    [(0x40, whole), (0x0c, whole), (0x88, whole), (0x02, compacted), (0x01, compacted)]
        .map(sample)
        .into()
}

/// Reads a journal. For each frame, the input has its sequence number, the number below which it
/// says that all frames are durable, the position of a byte to spoil (0 for none), and its entries.
pub fn journal(mut input: &[u8]) {
    let mut file = Vec::new();
    while let Some(&[sequence, durable_below, spoilt]) =
        input.split_off(..3).filter(|_| file.len() < 1 << 16)
    {
        let tail = JournalPosition { journal_id: JOURNAL_ID, sequence: sequence.into() };
        let at = file.len() + usize::from(spoilt);
        file.extend(sealed_frame(tail, durable_below.into(), take_part(&mut input)));
        file[at] ^= u8::from(spoilt > 0);
    }
    file.extend(input);
    on_disk(&layout::journal_file(0, 0), file, async |volume| {
        let tail = JournalPosition { journal_id: JOURNAL_ID, sequence: 0 };
        let files = JournalFiles { numbers: [0].into(), bytes: 0 };
        let mut reader =
            JournalReader::open(volume, 0, &files, tail, BadBlocks::Fail).await.unwrap();
        while let Some(found) = reader.next().await.unwrap() {
            if let JournalItem::Entries(entries) = found {
                entries.iter().for_each(|entry| batch::split(&entry.batches).for_each(drop));
            }
        }
        JournalReader::scavenge(volume, None, 0, drop).await.unwrap();
    });
}

/// Sound inputs for [`journal`], from which the fuzzer starts.
pub fn journal_samples() -> Vec<Vec<u8>> {
    let frame = |sequence: u8| {
        let batch = Batch::sample(0).to_bytes();
        let entry = [&[7; 16][..], &[0; 12], &(batch.len() as u32).to_le_bytes(), &batch].concat();
        [vec![sequence, sequence, 0], with_length(&entry)].concat()
    };
    vec![frame(0), (0..4).flat_map(frame).collect()]
}
