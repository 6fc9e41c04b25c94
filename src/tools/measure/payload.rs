//! Batches of random records, which no broker can compress.

use std::cell::RefCell;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::Settings;
use crate::base::clock::{Clock, SystemClock};
use crate::kafka::format::batch::{Batch, Producer};
use crate::kafka::format::compression::Codec;
use crate::kafka::format::record::Record;

/// One batch is sent again and again, since making each anew would measure this client. It is
/// renewed this often because old timestamps would upset retention.
const RENEW_AFTER: Duration = Duration::from_secs(1);

pub struct Payload {
    /// The number of records in each batch.
    pub records: u64,
    record_bytes: usize,
    /// The current batch, and when it was made.
    batch: RefCell<Option<(Instant, Bytes)>>,
}

impl Payload {
    pub fn new(settings: &Settings) -> Self {
        // What a record takes besides its value, at most.
        const OVERHEAD_BYTES: usize = 13;
        let records =
            (settings.batch_bytes / (settings.record_bytes + OVERHEAD_BYTES)).max(1) as u64;
        Self { records, record_bytes: settings.record_bytes, batch: RefCell::default() }
    }

    pub fn batch(&self) -> Bytes {
        let mut batch = self.batch.borrow_mut();
        batch.take_if(|(made, _)| made.elapsed() > RENEW_AFTER);
        batch.get_or_insert_with(|| (Instant::now(), self.make())).1.clone()
    }

    fn make(&self) -> Bytes {
        let mut values = vec![0; self.records as usize * self.record_bytes];
        fastrand::fill(&mut values);
        let records = (0..).zip(values.chunks(self.record_bytes));
        let records: Vec<_> =
            records.map(|(at, value)| Record::new(at, None, Some(value))).collect();
        Batch::build(&records, SystemClock.now(), Codec::None, Producer::NONE).to_bytes()
    }
}
