use std::collections::{BTreeMap, VecDeque};

use super::*;
use crate::base::Offset;
use crate::kafka::format::batch::{Batch, advance_sequence};
use crate::kafka::format::compression::Codec;
use crate::kafka::format::record::Record;
use crate::kafka::format::transaction::{Decision, ProducerIdentity};
use crate::storage::log::head::LogHead;
use crate::storage::stored::{self, Changes, PackedChanges};

fn batch(id: i64, base_sequence: i32) -> Batch {
    let producer = Producer { id, epoch: 0, base_sequence };
    Batch::build(&[Record::new(0, None, None)], Timestamp(0), Codec::None, producer)
}

fn header(id: i64, base_sequence: i32) -> Header {
    batch(id, base_sequence).header
}

/// Forgets all the producers that wrote before `time`, and gives their ids.
fn forget_before(head: &mut LogHead, time: i64) -> Vec<i64> {
    let is_silent = |last| last < Timestamp(time);
    let mut forgotten = Vec::new();
    while head.producers.oldest().is_some_and(is_silent) {
        forgotten.extend(head.forget_producers(is_silent));
    }
    forgotten
}

fn end_transaction(head: &mut LogHead, id: i64, decision: Decision, offset: i64) {
    let producer = ProducerIdentity { id, epoch: 0 };
    let batch = Marker { producer, decision, coordinator_epoch: 1 }.to_batch(Timestamp(offset));
    let header = Header { base_offset: Offset(offset), ..batch.header };
    head.track(&header, &batch.records, Timestamp(offset));
}

#[test]
fn a_stored_count_sizes_no_allocation() {
    let active = postcard::to_stdvec(&LogHead::default().active_to_stored().active).unwrap();
    let count = postcard::to_stdvec(&(1_u64 << 50)).unwrap();
    assert!(postcard::from_bytes::<Changes>(&count).is_err());
    assert!(postcard::from_bytes::<stored::LogHead>(&[active, count].concat()).is_err());
}

#[test]
fn only_a_producer_that_has_been_silent_is_forgotten() {
    let mut head = LogHead::default();
    for (time, header) in (0..).zip([header(1, 0), header(2, 0), header(1, 1)]) {
        head.track(&header, &[], Timestamp(time));
    }
    assert_eq!(forget_before(&mut head, 2), [2]);
    assert_eq!(head.producers.check(&header(2, 9)), Ok(None));
    let gap = ProducerError::OutOfOrder { expected: 2, found: 9 };
    assert_eq!(head.producers.check(&header(1, 9)), Err(gap));
}

#[test]
fn no_batch_passes_a_first_one_that_could_not_be_stored() {
    let mut producers = Producers::default();
    (5..7).for_each(|sequence| producers.expect_retry(&header(1, sequence), Timestamp(0)));
    let gap = ProducerError::OutOfOrder { expected: 5, found: 6 };
    assert_eq!(producers.check(&header(1, 6)), Err(gap));
    assert_eq!(producers.check(&header(1, 5)), Ok(None));
}

#[test]
fn a_producer_is_not_forgotten_until_its_transaction_has_ended() {
    let mut head = LogHead::default();
    head.track(&batch(0, 0).in_transaction().header, &[], Timestamp(0));
    (1..200).for_each(|id| _ = head.track(&header(id, 0), &[], Timestamp(0)));
    assert_eq!(forget_before(&mut head, 1).len(), 199);
    assert_eq!((head.producers.count(), head.producers.oldest()), (1, None));
    end_transaction(&mut head, 0, Decision::Commit, 200);
    assert_eq!(forget_before(&mut head, 200), [0; 0]);
    assert_eq!(forget_before(&mut head, 201), [0]);
    while head.take_changes().is_some() {}
    assert_eq!(head.footprint().bytes, 0);
}

#[test]
fn a_producer_with_five_batches_takes_under_48_bytes() {
    assert_eq!((size_of::<Producers>(), size_of::<Transactions>()), (8, 16));
    let mut producers = Producers::default();
    let mut next = Header { base_offset: Offset(1 << 32), last_offset_delta: 99, ..header(0, 0) };
    for base_sequence in (1_000_000..).step_by(100).take(5) {
        for id in (1 << 40..).take(2000) {
            next.producer = Producer { id, epoch: 0, base_sequence };
            next.base_offset = next.offsets().end;
            producers.record(&next, Timestamp(1_800_000_000_000));
        }
    }
    assert!(producers.bytes() < 2000 * 48, "{} bytes", producers.bytes());
}

#[test]
fn expiry_reads_only_the_pages_that_have_a_silent_producer() {
    let mut producers = Producers::default();
    let mut next = header(0, 0);
    for id in 0..20_000 {
        next.producer.id = id;
        producers.record(&next, Timestamp(id));
    }
    let read = std::cell::Cell::new(0);
    let must_stay = |_| read.replace(read.get() + 1) < 0;
    let table = producers.0.as_mut().unwrap();
    assert_eq!(table.forget_silent(|last| last < Timestamp(10), must_stay, 1000).len(), 10);
    assert!(read.get() <= 64, "{} producers were read", read.get());
}

/// What a producer has sent, kept in the plainest way.
#[derive(Default)]
struct Sent {
    batches: VecDeque<Header>,
    last_append: i64,
}

/// Random batches, markers and expiry go to a head and to a plain model. A second head hears only of
/// the changes, as a checkpoint does.
#[test]
fn a_head_agrees_with_a_plain_model_and_with_its_recorded_changes() {
    for seed in 0..12 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let ids = Vec::from_iter((0..300).map(|_| rng.i64(0..) >> rng.u32(..63)));
        let mut head = LogHead::default();
        let mut recorded = LogHead::default();
        let mut model = BTreeMap::<i64, Sent>::new();
        let mut open = BTreeMap::<i64, std::ops::Range<Offset>>::new();
        let mut committed_end = Offset(0);
        let mut end = 0;
        for _ in 0..2500 {
            let among = rng.usize(1..=ids.len());
            let id = ids[rng.usize(..among)];
            // Time is the log's end, so it runs in leaps too.
            end += rng.i64(0..1 << 40) >> rng.u32(..41);
            if open.contains_key(&id) && rng.bool() {
                let is_committed = rng.bool();
                end_transaction(&mut head, id, Decision::commit_if(is_committed), end);
                let ended = open.remove(&id).filter(|_| is_committed);
                committed_end = committed_end.max(ended.unwrap_or_default().end);
                model.get_mut(&id).unwrap().last_append = end;
                end += 1;
            } else {
                let sent = model.entry(id).or_default();
                let after = |last: &Header| {
                    advance_sequence(last.producer.base_sequence, last.last_offset_delta + 1)
                };
                let mut next = batch(id, sent.batches.back().map_or(rng.i32(0..), after));
                if open.contains_key(&id) || rng.u8(..4) == 0 {
                    next = next.in_transaction();
                }
                next.set_max_timestamp(Timestamp(rng.i64(0..)), rng.u8(..8) == 0);
                let last_offset_delta = rng.i32(0..1 << 28) >> rng.u32(..29);
                let next = Header { base_offset: Offset(end), last_offset_delta, ..next.header };
                assert_eq!(head.producers.check(&next), Ok(None));
                head.track(&next, &[], Timestamp(end));
                sent.last_append = end;
                sent.batches.push_back(next);
                if sent.batches.len() > 5 {
                    assert!(head.producers.check(&sent.batches.pop_front().unwrap()).is_err());
                }
                for retry in &sent.batches {
                    assert_eq!(head.producers.check(retry), Ok(Some(RecentBatch::of(retry))));
                    assert_eq!(head.producers.is_last_batch(retry), *retry == next);
                }
                if next.is_transactional() {
                    open.entry(id).or_insert(next.offsets()).end = next.offsets().end;
                } else {
                    committed_end = next.offsets().end;
                }
                end = next.offsets().end.0;
            }
            if rng.u8(..100) == 0 {
                let time = rng.i64(0..=end);
                let forgotten = forget_before(&mut head, time);
                recorded.restore_changes(Changes { forgotten, ..Changes::default() });
                model.retain(|id, sent| sent.last_append >= time || open.contains_key(id));
            }
            if rng.u8(..50) == 0 {
                while let Some(changes) = head.take_changes() {
                    recorded.restore_changes(PackedChanges::from(&changes).unpack().unwrap());
                }
                recorded.restore_active(head.active_to_stored());
                assert!(recorded == head, "seed {seed}");
                assert!(head.producers.iter().map(|(id, _)| id).eq(model.keys().copied()));
                let first = open.values().map(|offsets| offsets.start).min();
                let last = open.values().map(|offsets| offsets.end).fold(committed_end, Ord::max);
                assert_eq!(head.transactions.first_open(), first);
                assert_eq!(head.transactions.records_end(), last);
            }
            assert_eq!(head.producers.count(), model.len(), "seed {seed}");
        }
    }
}
