//! The partition that Kafka's Java client gives a key, so that our records land beside its.

const SEED: u32 = 0x9747_b28c;

pub fn partition_of(key: &[u8], partitions: i32) -> i32 {
    (murmur2::murmur2(key, SEED) as i32 & i32::MAX) % partitions
}
