//! A type for each kind of number, so that mixing them up does not compile.

use std::fmt;
use std::ops::{Add, Sub};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number! {
    /// A record's place in its partition.
    Offset(i64)
}

number! {
    /// A byte's place in one `.log` file. Kafka's indexes keep it below 2 GiB.
    Position(u32)
}

number! {
    /// Milliseconds since the Unix epoch.
    Timestamp(i64)
}

impl Offset {
    pub const MAX: Self = Self(i64::MAX);

    pub fn next(self) -> Self {
        self + 1
    }
}

impl Add<i64> for Offset {
    type Output = Self;

    /// Saturates, since the offset may come from a damaged header that is yet to be checked.
    fn add(self, records: i64) -> Self {
        Self(self.0.saturating_add(records))
    }
}

impl Sub for Offset {
    type Output = i64;

    fn sub(self, earlier: Self) -> i64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl Position {
    pub const START: Self = Self(0);

    /// Rounds down to a multiple of `unit`.
    pub fn floor(self, unit: usize) -> Self {
        Self(self.0 - self.0 % unit as u32)
    }
}

impl Add<usize> for Position {
    type Output = Self;

    fn add(self, bytes: usize) -> Self {
        Self(self.0.saturating_add(u32::try_from(bytes).unwrap_or(u32::MAX)))
    }
}

impl Sub for Position {
    type Output = usize;

    /// The bytes from `earlier` to here, or 0 if it is not earlier.
    fn sub(self, earlier: Self) -> usize {
        self.0.saturating_sub(earlier.0) as usize
    }
}

impl From<Position> for u64 {
    fn from(position: Position) -> Self {
        position.0.into()
    }
}

impl Timestamp {
    /// Kafka's mark for a record that has no timestamp.
    pub const NONE: Self = Self(-1);

    /// Milliseconds since `earlier`; negative if it is later.
    pub fn since(self, earlier: Self) -> i64 {
        self.0.saturating_sub(earlier.0)
    }

    /// The time since `earlier`, or zero if that is later.
    pub fn duration_since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.since(earlier).max(0) as u64)
    }
}

/// The id of a topic or a cluster. Kafka prints it as 22 characters of URL-safe base64.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Uuid(pub [u8; 16]);

impl Uuid {
    pub const ZERO: Self = Self([0; 16]);

    pub fn parse(text: &str) -> Option<Self> {
        URL_SAFE_NO_PAD.decode(text).ok()?.try_into().ok().map(Self)
    }

    pub fn random(rng: &mut fastrand::Rng) -> Self {
        loop {
            let id = Self(rng.u128(2..).to_be_bytes()); // Kafka reserves 0 and 1.
            // A leading dash would read as a flag on a command line.
            if !id.to_string().starts_with('-') {
                return id;
            }
        }
    }
}

impl fmt::Display for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&URL_SAFE_NO_PAD.encode(self.0))
    }
}

impl fmt::Debug for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A partition, named by its topic's id, so that nothing meant for a deleted topic reaches a new
/// topic of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionId {
    pub topic: Uuid,
    pub index: i32,
}

impl PartitionId {
    /// The seed of the checksum in a segment's trailer. It ties the trailer to this partition, and
    /// to the run whose journal has this id.
    pub fn trailer_key(self, journal_id: u64) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&journal_id.to_le_bytes());
        hasher.update(&self.topic.0);
        hasher.update(&self.index.to_le_bytes());
        hasher.finalize()
    }
}
