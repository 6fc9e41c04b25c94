//! A workload, and the topic that it writes.

use bytes::Bytes;
use sapwood::unstable::{Codec, Uuid};

use crate::{Result, session};

pub const BULK: Workload = Workload {
    name: "bulk",
    connections: 4,
    in_flight: 5,
    partitions: 16,
    stride: 1,
    batches_per_request: 1,
    records_per_batch: 250,
    record_bytes: 1024,
    codec: Codec::None,
    retention_bytes: Some(2 << 30),
};
pub const KEYED: Workload = Workload {
    name: "keyed",
    connections: 50,
    partitions: 288,
    batches_per_request: 16,
    records_per_batch: 1,
    retention_bytes: None,
    ..BULK
};

#[derive(Clone, Copy)]
pub struct Workload {
    /// The name of the case, and of its topic.
    pub name: &'static str,
    pub connections: usize,
    pub in_flight: usize,
    pub partitions: i32,
    /// Only partitions whose index is a multiple of this are written.
    pub stride: usize,
    pub batches_per_request: usize,
    pub records_per_batch: usize,
    pub record_bytes: usize,
    pub codec: Codec,
    /// A limit for the whole topic. Half of it is in active segments.
    pub retention_bytes: Option<i64>,
}

#[derive(Clone)]
pub struct Topic {
    pub workload: Workload,
    pub id: Uuid,
    /// The one batch that is written to the topic, again and again.
    pub batch: Bytes,
}

impl Workload {
    pub fn written_partitions(&self) -> impl Iterator<Item = i32> + Clone + use<> {
        (0..self.partitions).step_by(self.stride)
    }

    pub fn records_per_request(&self) -> u64 {
        (self.batches_per_request * self.records_per_batch) as u64
    }

    pub fn value_bytes(&self, records: u64) -> u64 {
        records * self.record_bytes as u64
    }
}

impl Topic {
    pub async fn create(address: &str, workload: Workload) -> Result<Self> {
        let mut connection = session::connect(address).await?;
        let written = workload.written_partitions().count() as i64;
        let half =
            workload.retention_bytes.map(|bytes| (bytes / 2 / written).min(128 << 20).to_string());
        let settings =
            half.iter().flat_map(|bytes| [("segment.bytes", &**bytes), ("retention.bytes", bytes)]);
        let Workload { name, partitions, .. } = workload;
        let id =
            session::create(&mut connection, name, partitions, &Vec::from_iter(settings)).await?;
        // Kafka may still be serving a deleted topic of the same name.
        session::until("an empty topic", async || {
            let ends = session::ends(&mut connection, name, partitions).await?;
            Ok(ends.iter().all(|end| *end == 0).then_some(()))
        })
        .await?;
        let values = (0..workload.records_per_batch).map(|_| value(&workload));
        Ok(Self { workload, id, batch: session::batch_of(&Vec::from_iter(values), workload.codec) })
    }

    pub async fn ends(&self, address: &str) -> Result<Vec<i64>> {
        let mut connection = session::connect(address).await?;
        session::ends(&mut connection, self.workload.name, self.workload.partitions).await
    }
}

/// Random bytes or, for a codec, JSON that shrinks to about a third.
fn value(workload: &Workload) -> Vec<u8> {
    const STATES: [&str; 4] = ["created", "paid", "shipped", "delivered"];
    let mut value = Vec::new();
    while value.len() < workload.record_bytes {
        match workload.codec {
            Codec::None => value.push(fastrand::u8(..)),
            _ => {
                let order = fastrand::u32(..);
                let state = STATES[fastrand::usize(..STATES.len())];
                let cents = fastrand::u16(..);
                value.extend(
                    format!(r#"{{"order":{order},"state":"{state}","cents":{cents}}},"#).bytes(),
                );
            }
        }
    }
    value.truncate(workload.record_bytes);
    value
}
