//! A partition's queue against a model of the broker, and the report of what was written.

use std::collections::VecDeque;

use super::incomplete::Incomplete;
use super::pending::Fate;
use super::queue::{Answer, Limits, MAX_IN_FLIGHT, Queue, Setback};
use crate::base::Timestamp;
use crate::base::config::Endpoint;
use crate::client::{ClientError, RetryPolicy};
use crate::kafka::format::batch::{HEADER_BYTES, Header, Producer};
use crate::kafka::format::record::{self, Record};
use crate::kafka::protocol::ErrorCode;

const RETRY: RetryPolicy = RetryPolicy { limit: None, on_wait: |_, _| {} };
const LIMITS: Limits = Limits { batch_bytes: 1000, stop_line: u64::MAX, retry: RETRY };
const WRITTEN: Answer = Answer::Written { append_time: Timestamp::NONE };

fn leader() -> Endpoint {
    Endpoint { host: "leader".into(), port: 1 }
}

fn failed(code: ErrorCode, fate: Fate) -> Answer {
    let error = ClientError::Refused { subject: "it".into(), code, message: None };
    Answer::Failed { error, fate }
}

/// A queue with a record for each line, whose value is the line's number.
fn queue_of(lines: impl IntoIterator<Item = u64>) -> Queue {
    let mut queue = Queue::new(Producer { id: 1, epoch: 0, base_sequence: 0 });
    for line in lines {
        queue.push(line, Timestamp(0), Record::new(0, None, Some(&line.to_be_bytes())), LIMITS);
    }
    queue
}

/// A partition that judges sequence numbers as Kafka does.
#[derive(Default)]
struct Log {
    lines: Vec<u64>,
    /// The last five batches of the producer's epoch.
    recent: VecDeque<Header>,
    max_batch_bytes: usize,
    invalid_line: u64,
}

impl Log {
    fn append(&mut self, batch: &[u8]) -> Answer {
        let header = Header::parse(batch).unwrap();
        let line_of =
            |record: Record<'_>| u64::from_be_bytes(record.value.unwrap().try_into().unwrap());
        let lines: Vec<_> = record::iter(&batch[HEADER_BYTES..]).map(line_of).collect();
        if batch.len() > self.max_batch_bytes {
            return failed(ErrorCode::MESSAGE_TOO_LARGE, Fate::Unwritten);
        }
        if lines.contains(&self.invalid_line) {
            return failed(ErrorCode::INVALID_RECORD, Fate::Unwritten);
        }
        if self.recent.contains(&header) {
            return WRITTEN;
        }
        // A producer that the log does not know may start anywhere.
        let expected =
            self.recent.back().map(|last| last.producer.base_sequence + last.record_count);
        if expected.is_some_and(|expected| expected != header.producer.base_sequence) {
            return failed(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER, Fate::Unwritten);
        }
        self.lines.extend(lines);
        self.recent.push_back(header);
        self.recent.drain(..self.recent.len().saturating_sub(MAX_IN_FLIGHT));
        WRITTEN
    }

    /// Kafka's snapshot of a producer has only its last batch.
    fn restart(&mut self) {
        self.recent.drain(..self.recent.len().saturating_sub(1));
    }
}

#[test]
fn through_any_failures_each_line_before_an_invalid_one_is_written_once_and_in_order() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let invalid_line = random.u64(1..1000);
        let mut log =
            Log { max_batch_bytes: random.usize(100..2000), invalid_line, ..Log::default() };
        let mut queue = queue_of(1..=500);
        let mut limits = LIMITS;
        while !queue.is_settled(limits) {
            let mut answers = Vec::new();
            if random.u8(..4) == 0 {
                log.restart();
            }
            let loses_answers = random.u8(..8) == 0;
            while queue.next(Some(&leader()), limits).is_some() {
                let batch = queue.send(&leader(), limits).seal();
                answers.push(match random.u8(..10) {
                    0 => failed(ErrorCode::NOT_ENOUGH_REPLICAS, Fate::Unwritten),
                    fault if fault == 1 || loses_answers => {
                        log.append(&batch);
                        failed(ErrorCode::REQUEST_TIMED_OUT, Fate::InDoubt)
                    }
                    _ => log.append(&batch),
                });
            }
            assert!((1..=MAX_IN_FLIGHT).contains(&answers.len()), "seed {seed}");
            for answer in answers {
                match queue.answer(answer, limits) {
                    Some(Setback::Retry(_)) => queue.resume(),
                    Some(Setback::Shrink { batch_bytes }) => limits.batch_bytes = batch_bytes,
                    Some(Setback::GiveUp { line, .. }) => limits.stop_line = line,
                    Some(Setback::NewEpoch(_)) => {
                        panic!("seed {seed} has put a batch out of order")
                    }
                    Some(Setback::Split) | None => {}
                }
            }
        }
        assert_eq!(log.lines, Vec::from_iter(1..invalid_line.min(501)), "seed {seed}");
        assert_eq!(limits.stop_line.min(501), invalid_line.min(501), "seed {seed}");
    }
}

/// Sends the queue's first batch, and gives it this answer.
fn answered(mut queue: Queue, answer: Answer) -> Queue {
    queue.send(&leader(), LIMITS);
    queue.answer(answer, LIMITS);
    queue
}

/// A queue of lines 1 to 3, a batch for each, of which the last two have had these answers in one
/// flight.
fn after_flight(answers: [Answer; 2]) -> Queue {
    let mut queue = answered(queue_of([1]), WRITTEN);
    for line in [2, 3] {
        queue.push(line, Timestamp(0), Record::new(0, None, None), LIMITS);
        queue.send(&leader(), LIMITS);
    }
    answers.into_iter().for_each(|answer| _ = queue.answer(answer, LIMITS));
    queue
}

/// Sends the next batch, and has it refused as out of order. Returns the epoch and the sequence
/// number that it had.
fn out_of_order(queue: &mut Queue) -> ((i16, i32), Option<Setback>) {
    queue.resume();
    let producer = Header::parse(&queue.send(&leader(), LIMITS).seal()).unwrap().producer;
    let answer = failed(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER, Fate::Unwritten);
    ((producer.epoch, producer.base_sequence), queue.answer(answer, LIMITS))
}

#[test]
fn a_new_epoch_starts_only_when_the_broker_knows_none_of_the_batches_in_doubt() {
    let lost = || failed(ErrorCode::NETWORK_EXCEPTION, Fate::InDoubt);
    let mut queue = after_flight([lost(), lost()]);
    assert!(matches!(out_of_order(&mut queue), ((0, 1), Some(Setback::Retry(_)))));
    assert!(matches!(out_of_order(&mut queue), ((0, 2), Some(Setback::NewEpoch(_)))));
    assert_eq!(Vec::from_iter(queue.batches().map(|batch| batch.first_line())), [2, 3]);
    assert_eq!(out_of_order(&mut queue).0, (1, 0));
}

#[test]
fn a_batch_that_a_later_one_has_overtaken_is_not_written_out_of_order() {
    let refused = failed(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, Fate::Unwritten);
    let mut queue = after_flight([refused, WRITTEN]);
    assert!(matches!(out_of_order(&mut queue).1, Some(Setback::GiveUp { line: 2, .. })));
    assert!(report(2, &[queue]).contains("and also line 3. Nothing else"));
}

fn report(line: u64, queues: &[Queue]) -> String {
    Incomplete::new(line, "no".into(), queues).to_string()
}

#[test]
fn a_failure_lists_the_later_lines_that_were_written_or_may_have_been() {
    let refused =
        |lines| answered(queue_of(lines), failed(ErrorCode::POLICY_VIOLATION, Fate::Unwritten));
    assert_eq!(report(1, &[refused(vec![1, 2])]), "no. Nothing was written");

    let queues = [
        refused(vec![3, 4, 8]),
        answered(queue_of([1, 2, 5, 6, 7, 11]), WRITTEN),
        answered(queue_of([9, 10]), failed(ErrorCode::REQUEST_TIMED_OUT, Fate::InDoubt)),
    ];
    assert_eq!(
        report(3, &queues),
        "no. The lines before it were written, and also lines 5 to 7, line 11. \
         The broker may have written lines 9 to 10, but did not say so. Nothing else was written"
    );

    let odd = answered(queue_of((1..40).step_by(2)), WRITTEN);
    assert_eq!(
        report(2, &[refused((2..40).step_by(2).collect()), odd]),
        "no. The lines before it were written, and also partition 1's share of lines 3 to 39. \
         Nothing else was written"
    );
}
