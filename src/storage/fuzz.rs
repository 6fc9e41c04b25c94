//! The fuzz targets that need storage's own parts. Each puts its input on a simulated disk.

use std::path::Path;
use std::rc::Rc;

use bytes::Bytes;

use super::checkpoint::Checkpoint;
use super::journal::{BadBlocks, Found, JournalFiles, JournalReader, JournalTail, sealed_frame};
use super::layout;
use super::offline::repair::{Reach, SegmentPlan, Source, Step};
use super::segment::salvage::Evidence;
use super::segment::scanner::{Expected, Extent, Gaps, Scanner};
use super::segment::{Active, IndexKind};
use super::state_log::{self, StateLog, StateMachine};
use crate::base::clock::in_simulated_time;
use crate::base::memory::Memory;
use crate::base::{Offset, Position, Timestamp};
use crate::disk::{Mode, Simulated, Volume};
use crate::kafka::format::batch::{self, Batch, Producer};
use crate::kafka::format::compression::Codec;
use crate::kafka::format::index;
use crate::kafka::format::record::Record;

const JOURNAL_ID: u64 = 0x0123_4567_89ab_cdef;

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

fn with_length(part: &[u8]) -> Vec<u8> {
    [&[part.len() as u8], part].concat()
}

pub fn ledger<L: StateMachine>(bytes: &[u8], is_framed: bool) -> Option<L> {
    let file = if is_framed { state_log::file_of(bytes).into() } else { bytes.into() };
    on_disk("file", file, async |volume| StateLog::load(volume, "file").await.ok())
}

pub fn checkpoint(bytes: &[u8], is_framed: bool) {
    drop(ledger::<Checkpoint>(bytes, is_framed).map(StateMachine::into_records));
}

/// Those of all the frames of a sound file.
pub fn records_in(file: &[u8]) -> Vec<u8> {
    let (mut records, mut at) = (Vec::new(), state_log::FRAMES_AT);
    while let Some(frame) = state_log::parse_frame(&file[at..]) {
        records.extend(frame);
        at += state_log::FRAME_HEADER_BYTES + frame.len();
    }
    records
}

/// A mode, an offset index, a list of gaps, and a log.
pub fn segment(mut input: &[u8]) {
    let Some(&mode) = input.split_off_first() else { return };
    let [entries, gaps] = [(); 2].map(|()| Bytes::copy_from_slice(take_part(&mut input)));
    let (base, target, len) = (Offset(0), Offset((mode >> 4).into()), input.len());
    let start = index::offset_floor(&entries, base, target);
    index::time_floor(&entries, base, Timestamp(target.0));
    let gaps = match mode & 3 {
        0 => Gaps::None,
        1 => Gaps::Unknown,
        _ => Gaps::Listed { base, entries: gaps },
    };
    let reach =
        [Reach::Closed, Reach::Synced, Reach::Whole, Reach::Unbounded][usize::from(mode >> 2 & 3)];
    let (recorded_end, limit) = ((mode < 128).then_some((len as u64, Offset(6))), Offset(6));
    let evidence = Evidence {
        base,
        recorded_end,
        limit,
        epochs: Default::default(),
        gaps: gaps.clone(),
        index: Some(entries),
    };
    let source = Source { path: "log".into(), evidence, reach, acknowledged: target };

    on_disk("log", input.into(), async |volume| {
        let (at, expected) = start.map_or((Position::START, Expected::Base(base)), |(last, at)| {
            (at, Expected::Last(last))
        });
        let extent =
            Extent { end: Position::START + len, largest_batch: 1 << 20, unlisted_to: None };
        let (file, budget) =
            (volume.open("log", Mode::DIRECT).await.unwrap(), Memory::new(1 << 20).reads);
        let mut scanner = Scanner::new(at, expected, gaps, Default::default());
        while let Ok(Some(_)) = scanner.next(&file, extent, 1, &budget).await {}

        // A repair must leave sound batches, in order.
        let (mut outline, mut next) = (SegmentPlan::of(volume, &source, &[]).await.unwrap(), base);
        while let Some(step) = outline.next().await.unwrap() {
            let offsets = match step {
                Step::Keep(it) | Step::Mend(it) | Step::Replay(it) => {
                    assert!(
                        batch::crc_matches(&it.header, &it.to_bytes())
                            && it.header.size() == it.size()
                    );
                    it.header.base_offset..it.header.last_offset().next()
                }
                Step::Fill { offsets, .. } | Step::Skip(offsets) => offsets,
                Step::Drop { .. } => continue,
            };
            assert!(next <= offsets.start && !offsets.is_empty() && offsets.end <= limit);
            next = offsets.end;
        }
    });
}

fn sample_batch(offset: i64) -> Batch {
    let mut batch = Batch::build(
        &[Record::new(0, None, Some(b"value"))],
        Timestamp(0),
        Codec::None,
        Producer::NONE,
    );
    (batch.header.base_offset, batch.header.leader_epoch) = (Offset(offset), 0);
    batch
}

pub fn segment_samples() -> Vec<Vec<u8>> {
    let sample = |(mode, offsets): (u8, &[i64])| {
        let (mut segment, mut log) = (Active::new(Offset(0)), Vec::new());
        for batch in offsets.iter().copied().map(sample_batch) {
            segment.append(&batch.header, 100);
            log.extend(batch.to_bytes());
        }
        let [entries, gaps] = [IndexKind::Offset, IndexKind::Gaps]
            .map(|it| with_length(&segment.pending[it as usize]));
        [vec![mode], entries, gaps, log].concat()
    };
    let (whole, compacted) = (&[0, 1, 2, 3, 4, 5][..], &[1, 2, 4, 5][..]);
    [(0x40, whole), (0x0c, whole), (0x88, whole), (0x02, compacted), (0x01, compacted)]
        .map(sample)
        .into()
}

/// For each frame: its sequence, the one below which it says all are durable, a byte to spoil if
/// that is not zero, and its entries.
pub fn journal(mut input: &[u8]) {
    let mut file = Vec::new();
    while let Some(&[sequence, durable_below, spoilt]) =
        input.split_off(..3).filter(|_| file.len() < 1 << 16)
    {
        let tail = JournalTail { journal_id: JOURNAL_ID, sequence: sequence.into() };
        let at = file.len() + usize::from(spoilt);
        file.extend(sealed_frame(tail, durable_below.into(), take_part(&mut input)));
        file[at] ^= u8::from(spoilt > 0);
    }
    file.extend(input);
    on_disk(&layout::journal_file(0, 0), file, async |volume| {
        let (tail, files) = (
            JournalTail { journal_id: JOURNAL_ID, sequence: 0 },
            JournalFiles { numbers: [0].into(), bytes: 0 },
        );
        let mut reader =
            JournalReader::open(volume, 0, (&files, tail), BadBlocks::Fail).await.unwrap();
        while let Some(found) = reader.next().await.unwrap() {
            if let Found::Frame(entries) = found {
                entries.iter().for_each(|entry| batch::split(&entry.batches).for_each(drop));
            }
        }
        JournalReader::scavenge(volume, (None, 0), drop).await.unwrap();
    });
}

pub fn journal_samples() -> Vec<Vec<u8>> {
    let frame = |sequence: u8| {
        let batch = sample_batch(0).to_bytes();
        let entry = [&[7; 16][..], &[0; 12], &(batch.len() as u32).to_le_bytes(), &batch].concat();
        [vec![sequence, sequence, 0], with_length(&entry)].concat()
    };
    vec![frame(0), (0..4).flat_map(frame).collect()]
}
