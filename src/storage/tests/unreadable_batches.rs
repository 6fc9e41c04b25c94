//! Stored batches that match their checksums, and that Java's consumer cannot get past.

use bytes::Bytes;

use super::*;
use crate::kafka::format::batch::FRAMING_BYTES;
use crate::storage::offline::repair::VerifyReport;

fn sound(codec: Codec) -> Batch {
    keyed("a=1 b=2", SimulatedClock::START, codec, Producer::NONE)
}

/// A batch with its records changed by `spoil`, and a length and a CRC to match.
fn spoiled(codec: Codec, spoil: impl FnOnce(&[u8]) -> Vec<u8>) -> Batch {
    let mut batch = sound(codec);
    batch.records = Bytes::from(spoil(&batch.records));
    batch.header.length = (batch.size() - FRAMING_BYTES) as i32;
    batch.renew_crc();
    batch
}

/// Stores `batch` between two sound ones, and repairs the log. Returns the report, and the offsets
/// of the records that are then read.
async fn repair_around(batch: Batch) -> (VerifyReport, Vec<i64>) {
    let machine = Machine::with(&[]);
    let appending = machine.run_and_stop(async |node| {
        for batch in [sound(Codec::None), batch, sound(Codec::None)] {
            node.append(0, batch).await.unwrap();
        }
    });
    appending.await;
    let report = machine.repair().await;
    assert!(machine.verify().await.1.damage.is_empty());
    let records = decode(&machine.read_log().await);
    assert!(records.iter().all(|each| each.value == Some(vec![b'1' + each.offset.0 as u8 % 2])));
    (report, records.iter().map(|record| record.offset.0).collect())
}

fn assert_names_the_second_batch(report: &VerifyReport) {
    let [damage] = &report.damage[..] else { panic!("{:?}", report.damage) };
    assert_eq!(damage.position, Some(sound(Codec::None).size() as u64));
    assert_eq!(damage.problem, "consumers cannot decode a batch's records");
}

#[tokio::test(start_paused = true)]
async fn one_whose_records_can_be_recovered_is_named_and_repaired_without_loss() {
    let no_end_mark = spoiled(Codec::Lz4, |frame| frame[..frame.len() - 4].to_vec());
    let half_an_end_mark = spoiled(Codec::Lz4, |frame| frame[..frame.len() - 2].to_vec());
    let padded_length = spoiled(Codec::None, |plain| {
        [&[plain[0] | 0x80, 0x80, 0x80, 0x80, 0x80, 0], &plain[1..]].concat()
    });
    for batch in [no_end_mark, half_an_end_mark, padded_length] {
        let (report, offsets) = repair_around(batch).await;
        assert_names_the_second_batch(&report);
        assert_eq!((report.losses, offsets), (vec![], Vec::from_iter(0..6)));
    }
}

#[tokio::test(start_paused = true)]
async fn one_that_nobody_can_decode_is_named_and_costs_only_its_own_offsets() {
    for codec in Codec::ALL {
        let batch = spoiled(codec, |stream| stream[..stream.len() / 2].to_vec());
        let (report, offsets) = repair_around(batch).await;
        assert_names_the_second_batch(&report);
        let lost = Vec::from_iter(report.losses.into_iter().map(|loss| loss.offsets));
        assert_eq!((&lost[..], offsets), (&[Offset(2)..Offset(4)][..], vec![0, 1, 4, 5]));
    }
}

#[tokio::test(start_paused = true)]
async fn padding_that_java_reads_is_no_damage() {
    let (report, offsets) = repair_around(spoiled(Codec::Lz4, |lz4| [lz4, &[0; 3]].concat())).await;
    assert_eq!((report.damage.len(), offsets), (0, Vec::from_iter(0..6)));
}
